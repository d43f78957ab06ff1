# The nearest to the paper's settings that fits one H100.
extends: paper
model:
  critic: value_head
  freeze_tower: true
  lora_rank: 64
  remat: false  # A packed row is short enough to keep its products.
  light_remat: true
  scan_layers: null  # On one GPU, a loop over layers only costs a copy of them in every pass.
judge:
  batch_size: 256
train:
  microbatch_size: 16
  length_buckets: null  # One width on one GPU, whose host must wait at a choice of them.
  learning_rate: 1e-5  # Adapters need about ten times the rate.
