# Shows what the world-model rewards teach: one turn of Sokoban, after a cold start that is too
# short for the policy to read the frame well.
preset: cpu
env:
  name: sokoban
  min_solution_steps: [1, 3]
  prompt_format: wm
  strict_format: true
  format_reward: 0.02
rollout:
  max_turns: 1
judge:
  kind: exact
  state_estimation_reward: 0.14
  transition_modeling_reward: 0.14
  credit_site: section_end
  batch_size: 8  # Nano repeats itself, so few texts get past the cache.
presets:
  cpu:
    cold_start:
      steps: 300
      value_coef: 0  # So that runs with other rewards start from the same weights.
    train:
      steps: 300
      decay_steps: 300
      learning_rate: 5e-4
      patch_embed_lr_scale: 1  # What the recorded results used.
    val:
      every: 50
