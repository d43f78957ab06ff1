# VAGEN's FrozenLake task, with PPO, Bi-Level GAE and both world-model rewards.
env:
  name: frozenlake
  size: 4
  p: 0.8
  is_slippery: false
  min_solution_steps: [1, 9]  # What three turns of three moves can reach.
  render_mode: vision
  prompt_format: grounding_worldmodeling  # The prediction comes first, so it can guide the moves.
  strict_format: true
  max_actions_per_step: 3
  success_reward: 1.0
  format_reward: 0.03
rollout:
  max_turns: 3
judge:
  kind: exact
  state_estimation_reward: 0.03
  transition_modeling_reward: 0.03
algorithm:
  estimator: bi_level_gae
  gamma_turn: 0.8
presets:
  cpu:
    env:
      cell_pixels: 16  # One image token per cell.
    cold_start:
      steps: 1400
      solver_moves: 1
    train:
      steps: 200
      decay_steps: 200
  paper:
    judge.kind: mesh
    algorithm.gamma_turn: 0.95
