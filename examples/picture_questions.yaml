preset: cpu-pretrained
env:
  name: dataset
  config: {instruction: Answer with a number.}
model: {image_pixels: 256, lora_targets: [q_proj, v_proj, down_proj]}
rollout: {max_turns: 1, max_reply_tokens: 4, constrained: false}
algorithm: {estimator: grpo, group_size: 8, entropy_coef: 0}
cold_start: {steps: 0}
train: {steps: 20, microbatch_size: 4, learning_rate: 4e-4, warmup_steps: 3, decay_steps: 20}
val: {every: 20}
