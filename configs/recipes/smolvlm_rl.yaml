# RL alone, with no cold start, on the real SmolVLM-256M: one turn on a small lake.
preset: cpu-pretrained
env:
  name: frozenlake
  size: 3
  p: 0.9
  min_solution_steps: [1, 4]
  render_mode: vision
  cell_pixels: 16
  prompt_format: no_think
  strict_format: true
  max_actions_per_step: 6
  format_reward: 0.03
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  image_pixels: 64
  lora_rank: 16
  lora_targets: [q_proj, v_proj, down_proj]
rollout:
  prompt: short  # Far fewer tokens for two cores, and what the recorded results used.
  merged_tags: false
  max_turns: 1
  max_reply_tokens: 18
  constrained: true
judge:
  kind: none
algorithm:
  value_coef: 0.05
  entropy_coef: 0
train:
  steps: 36
  batch_size: 32
  minibatch_size: 16
  microbatch_size: 16
  learning_rate: 2e-4
  warmup_steps: 3
  decay_steps: 48
val:
  episodes: 256
  every: 36
  greedy: false  # The policy that RL optimises is the sampled one.
presets:
  tpu-small:
    mesh.tp: 1  # The model has nine heads.
