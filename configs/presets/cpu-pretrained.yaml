# A small pretrained model on a few CPU cores, with LoRA and a frozen tower.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  dtype: float32
  lora_rank: 16
  light_remat: true
mesh:
  data: 1  # At this size, threads share a matrix product well.
rollout:
  max_reply_tokens: 96
  constrained: true  # Models this small do not keep to a format unaided.
cold_start:
  batch_size: 8
  learning_rate: 5e-4
  objects_per_kind: 1
train:
  steps: 50
  batch_size: 32
  minibatch_size: 16
  microbatch_size: 8
  length_buckets: 1  # Each takes a minute or so to compile.
  learning_rate: 1e-4
  value_head_lr_scale: 0.1  # Hidden states are large, and a faster head overshoots.
  save_every: 10
val:
  episodes: 128
  every: 25
