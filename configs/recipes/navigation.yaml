# Navigation, with PPO, Bi-Level GAE and both world-model rewards.
env:
  name: navigation
  eval_set: base
  prompt_format: wm
  strict_format: true
  format_reward: 0.01
rollout:
  max_turns: 6  # Of five actions each, for all of `max_steps`.
judge:
  kind: exact
  state_estimation_reward: 0.005  # Any more, and a slower win could beat a faster one.
  transition_modeling_reward: 0.005
  score_base: 0.25  # What a guess scores.
algorithm:
  estimator: bi_level_gae
  gamma_turn: 0.8
presets:
  cpu:
    env: {resolution: 64, objects: 2, furniture: 2, step_length: 0.5, max_actions_per_step: 3}
    harness.name: no_concat
    rollout: {max_turns: 5, max_reply_tokens: 20}
    # RL teaches nano little of what it sees, so the cold start is long.
    cold_start: {steps: 8000, first_turn_share: 0.9, solver_moves: 5}
    train: {steps: 150, decay_steps: 150}
    model.words: [
      You are in a room., Get within, m of the target., A step is, "m, and a turn is a quarter circle.",
      "Place the target from you, as in", Task, Go to the, Find the, Walk up to the, You bumped into something.,
      move_forward, move_backward, move_right, move_left, turn_right, turn_left, look_up, look_down, ahead, behind,
      lamp, plant, basketball, fridge, television, bin, stool, vase, globe, extinguisher, gift, safe, candle, washer,
    ]
  paper:
    env: {prompt_format: grounding_worldmodeling, step_length: 0.5, success_threshold: 1.5, max_steps: 25}
    rollout: {max_turns: 5, max_reply_tokens: 256}
    judge: {kind: mesh, method: verdict, score_base: 0}
    algorithm.gamma_turn: 0.95
