# The real SmolVLM-256M learns to read the frame from its own wins, on the lakes of `smolvlm_rl`.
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
  freeze_projector: false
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
self_imitation:
  coef: 4
  examples: 4
train:
  steps: 40
  batch_size: 32
  minibatch_size: 4
  microbatch_size: 20  # Four episodes, and their examples.
  optimiser: muon  # For the projector. The adapters get Adam.
  learning_rate: 1e-3
  value_head_lr_scale: 0.01
  warmup_steps: 3
  decay_steps: 40
val:
  episodes: 256
  every: 40
presets:
  tpu-small:
    mesh.tp: 1  # The model has nine heads.
