# Nano, from random weights, on a few CPU cores. Nothing is downloaded.
model:
  name: nano
  dtype: float32
rollout:
  max_reply_tokens: 26
  episodes_at_once: 8
cold_start:
  steps: 2000
  batch_size: 16
  optimiser: muon  # Learns to read the frame from far fewer examples than AdamW.
  learning_rate: 6e-3
  first_turn_share: 0.82
  solver_moves: 2
  objects_per_kind: 1  # Listing every box or hole would not fit the reply budget.
train:
  steps: 500
  batch_size: 64
  minibatch_size: 32
  microbatch_size: 8
  length_buckets: 2
  optimiser: muon
  learning_rate: 8e-4
  value_head_lr_scale: 1
  patch_embed_lr_scale: 0.03  # At the full rate, that layer's output swells fortyfold.
  warmup_steps: 10
  decay_steps: 500
  save_every: 50
algorithm:
  entropy_coef: 0.01
val:
  every: 25
