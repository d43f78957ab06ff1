# Qwen2.5-VL-7B on one card of 24 GB: LoRA on a base in int8, and a quarter of the paper's batch.
extends: gpu-small
model:
  name: Qwen/Qwen2.5-VL-7B-Instruct
  quantize: int8
  lora_rank: 16
  remat: true
  scan_layers: false  # A loop over layers keeps a second copy of their weights.
judge:
  batch_size: 32
train:
  batch_size: 32
  minibatch_size: 16
  microbatch_size: 2
  length_buckets: 1
