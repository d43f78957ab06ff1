# Nano, from random weights, on a few CPU cores. Nothing is downloaded.
model:
  name: nano
  dtype: float32
rollout:
  max_reply_tokens: 26
cold_start:
  steps: 1100
  batch_size: 16
  optimiser: muon  # Learns to read the frame from far fewer examples than AdamW.
  learning_rate: 6e-3
  first_turn_share: 0.75
  solver_moves: 1
train:
  steps: 400
  batch_size: 64
  minibatch_size: 32
  microbatch_size: 8
  optimiser: muon
  learning_rate: 8e-4
  value_head_lr_scale: 1
  warmup_steps: 10
  decay_steps: 400
  save_every: 50
algorithm:
  entropy_coef: 0.003
val:
  every: 25
