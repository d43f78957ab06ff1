# The paper's settings, for 8 x H100.
extends: paper
model:  # A packed row is short enough to keep its products.
  remat: false
  light_remat: true
