# Nano, from random weights, on a few CPU cores. Nothing is downloaded.
model:
  name: nano
  dtype: float32
rollout:
  max_reply_tokens: 26
cold_start:
  steps: 800
  batch_size: 16
  learning_rate: 3e-3
train:
  steps: 400
  batch_size: 64
  minibatch_size: 32
  microbatch_size: 8
  learning_rate: 3e-4
  warmup_steps: 10
algorithm:
  entropy_coef: 0.01
val:
  every: 40
