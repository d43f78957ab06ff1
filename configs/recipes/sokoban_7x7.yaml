# Sokoban on 7x7 boards that take 3 to 9 moves: VAGEN-Full, with self-imitation.
env:
  name: sokoban
  dim_room: [7, 7]
  num_boxes: 1
  min_solution_steps: [3, 9]
  render_mode: vision
  prompt_format: grounding_worldmodeling  # The prediction comes first, so it can guide the moves.
  strict_format: true
  max_actions_per_step: 3
  success_reward: 1.0
  format_reward: 0.01
rollout:
  max_turns: 4
judge:
  kind: exact
  state_estimation_reward: 0.02  # Much more, and a slower win could beat a faster one.
  transition_modeling_reward: 0.02
algorithm:
  estimator: bi_level_gae
  gamma_turn: 0.8
presets:
  cpu:
    harness.name: no_concat
    rollout.max_reply_tokens: 30
    self_imitation: {coef: 4, examples: 12}
    train:
      steps: 150
      decay_steps: 150
      minibatch_size: 8
      learning_rate: 1.6e-3
  paper:
    judge.kind: mesh
    algorithm.gamma_turn: 0.95
