# VAGEN's Sokoban task, with PPO, Bi-Level GAE and both world-model rewards. Nano adds self-imitation.
env:
  name: sokoban
  dim_room: [6, 6]
  num_boxes: 1
  min_solution_steps: [1, 5]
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
    cold_start.steps: 1000
    self_imitation: {coef: 4, examples: 4}
    train:
      steps: 220
      decay_steps: 220
      learning_rate: 1.6e-3
  paper:
    judge.kind: mesh
    algorithm.gamma_turn: 0.95
