# The nearest to the paper's settings that fits a v5e-8.
extends: paper
model:
  critic: value_head
  freeze_tower: true
mesh:
  tp: 2
judge:
  tp: null
  batch_size: 32
train:
  microbatch_size: 4
  value_head_lr_scale: 10  # The critic's rate.
