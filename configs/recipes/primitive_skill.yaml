# PrimitiveSkill, with PPO, Bi-Level GAE and both world-model rewards.
env:
  name: primitive_skill
  env_id: PlaceTwoCube
  prompt_format: wm
  strict_format: true
  format_reward: 0.01
  stage_reward: 0.1  # So that the slowest win beats a loss with every stage and description paid.
rollout:
  max_turns: 3
judge:
  kind: exact
  state_estimation_reward: 0.04
  transition_modeling_reward: 0.04
  score_base: 0.5  # What matching the listed centres to two cubes by chance scores.
algorithm:
  estimator: bi_level_gae
  gamma_turn: 0.8
presets:
  cpu:
    env.resolution: 64
    harness.name: no_concat
    rollout.max_reply_tokens: 76  # Enough for two cubes.
    cold_start: {steps: 2500, first_turn_share: 0.7}
    train: {steps: 150, decay_steps: 150, learning_rate: 6.0e-4}
    algorithm.entropy_coef: 0  # Most tokens are copied digits, which noise only spoils.
    model.freeze_tower: true  # Its random features serve as well as trained ones.
    model.words: [
      You work a robot arm., Put the, cube on the, "Lengths are in mm, with x towards you, y to your right and z up.",
      You reach, Cubes are, wide, The centres are listed without names., "Give each centre, as in", Centres,
      "pick lifts what is centred at a point, and holds it at", place sets it down.,
      "push slides the gripper from point to point, with an object", ahead of it.,
      "pick(x,y,z), place(x,y,z), push(x1,y1,z1,x2,y2,z2)", pick(, place(, push(, red, green, purple, apple, drawer,
      "(", "),", ",-", ",20", "100", "200", at, and, the,
    ]
  cpu-pretrained:
    rollout.max_reply_tokens: 180  # Most tokenizers spend a token on each digit.
  paper:
    env.prompt_format: grounding_worldmodeling
    judge: {kind: mesh, method: verdict, score_base: 0}
    algorithm.gamma_turn: 0.95
