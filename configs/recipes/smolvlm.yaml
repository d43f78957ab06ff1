# The real SmolVLM-256M learns FrozenLake from pixels, on two CPU cores.
preset: cpu-pretrained
env:
  name: frozenlake
  size: 4
  p: 0.9
  min_solution_steps: [1, 6]  # What two turns of three moves can reach.
  render_mode: vision
  cell_pixels: 16
  prompt_format: no_think
  strict_format: true
  max_actions_per_step: 3
  format_reward: 0.03
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  image_pixels: 64  # One patch per cell, and one image token per frame.
  lora_rank: 16
  lora_targets: [q_proj, v_proj, down_proj]
  freeze_projector: false
rollout:
  prompt: short  # Far fewer tokens for two cores, and what the recorded results used.
  merged_tags: false
  max_turns: 2
  max_reply_tokens: 12
  constrained: true
judge:
  kind: none
algorithm:
  gamma_turn: 0.8
  value_coef: 0.2
cold_start:
  steps: 460
  batch_size: 12
  learning_rate: 1e-3
  first_turn_share: 0.85
  value_coef: 0.2
  solver_moves: 6  # Whole solutions: a CPU has time for only a few thousand episodes.
train:
  steps: 15
  batch_size: 32
  minibatch_size: 16
  microbatch_size: 16
  length_buckets: 2
  learning_rate: 5e-5
  value_head_lr_scale: 0.1
val:
  episodes: 256
  every: 15
presets:
  tpu-small:
    mesh.tp: 1  # The model has nine heads.
