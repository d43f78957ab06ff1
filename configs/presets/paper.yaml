# The paper's settings. The accelerator presets extend this one, and say where they depart from it.
model:
  name: Qwen/Qwen2.5-VL-3B-Instruct
  critic: separate
  lora_rank: 0
  freeze_tower: false
  dtype: bfloat16
  remat: true
  scan_layers: true
mesh:
  fsdp: null
rollout:
  max_turns: 3
  max_reply_tokens: 200
  temperature: 0.7
judge:
  model: Qwen/Qwen3-4B-Instruct-2507
  dtype: bfloat16
  devices: 0  # No even split of the batch leaves a device over, and the judge's work is brief.
  fsdp: 1
  batch_size: 128
algorithm:
  gamma_turn: 0.95
  kl_coef: 0.001
  entropy_coef: 0.001
train:
  steps: 300
  batch_size: 128
  minibatch_size: 32
  microbatch_size: 32
  length_buckets: 4
  learning_rate: 1e-6
  critic_learning_rate: 1e-5
  value_head_lr_scale: 1
  adam_beta2: 0.999  # This and the weight decay are verl's defaults, which VAGEN keeps.
  weight_decay: 0.01
val:
  every: 20
runtime:
  compilation_cache: ~/.cache/vagen-jax/programs
