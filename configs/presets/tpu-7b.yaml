# The paper's settings with its larger model, for a v5p-32.
extends: tpu
model:
  name: Qwen/Qwen2.5-VL-7B-Instruct
