# PrimitiveSkill, with PPO, Bi-Level GAE and both world-model rewards.
env:
  name: primitive_skill
  env_id: PlaceTwoCube
  prompt_format: wm
  strict_format: true
  format_reward: 0.01
  stage_reward: 0.05
rollout:
  max_turns: 3
judge:
  kind: exact
  state_estimation_reward: 0.02
  transition_modeling_reward: 0.02
  score_base: 0  # No guess comes within 10 mm.
algorithm:
  estimator: bi_level_gae
  gamma_turn: 0.8
presets:
  cpu:
    env.resolution: 64
    harness.name: no_concat
    rollout.max_reply_tokens: 76  # Enough for two cubes.
    cold_start: {steps: 1500, first_turn_share: 0.7}
    train: {steps: 100, decay_steps: 100}
    model.words: [
      You work a robot arm., Put the, cube on the, "Lengths are in mm, with x towards you, y to your right and z up.",
      You reach, Cubes are, wide, The centres are listed without names., "Give each centre, as in", Centres,
      "pick(x,y,z), place(x,y,z), push(x1,y1,z1,x2,y2,z2)", pick(, place(, push(, red, green, purple, apple, drawer,
      "(", "),", ",-", ",20", "100", "200", at, and, the,
    ]
  paper:
    env.prompt_format: grounding_worldmodeling
    judge: {kind: mesh, method: verdict}
    algorithm.gamma_turn: 0.95
