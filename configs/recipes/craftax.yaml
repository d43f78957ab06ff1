# Craftax-Classic from pixels, for 100 turns. It needs the extra `craftax`.
env:
  name: gymnax
  config:
    id: Craftax-Classic-Pixels-v1
    goal: Survive, gather, and make as many different things as you can.
    actions: [
      noop, left, right, up, down, do, sleep, place_stone, place_table, place_furnace, place_plant,
      make_wood_pickaxe, make_stone_pickaxe, make_iron_pickaxe, make_wood_sword, make_stone_sword, make_iron_sword,
    ]
    success_return: 5  # The game has no win. Each achievement pays 1.
rollout:
  max_turns: 100
harness:
  name: no_concat
judge:
  kind: none
algorithm:
  estimator: bi_level_gae
cold_start:
  steps: 0
val:
  greedy: false  # A policy with no memory could repeat one move for ever.
presets:
  cpu:
    model.words: [
      "Survive, gather, and make as many different things as you can.", Give one., noop, do, sleep,
      place_stone, place_table, place_furnace, place_plant, make_wood_pickaxe, make_stone_pickaxe,
      make_iron_pickaxe, make_wood_sword, make_stone_sword, make_iron_sword,
    ]
    rollout: {constrained: true, max_reply_tokens: 6}
    train: {steps: 40, decay_steps: 40, batch_size: 16, minibatch_size: 8, microbatch_size: 2}
    algorithm.entropy_coef: 0.05
    val: {episodes: 128, every: 40}
