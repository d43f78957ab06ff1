# An empty room of XLand-MiniGrid from the agent's own view, for 100 turns. It needs the extra `xminigrid`.
env:
  name: gymnax
  config:
    id: MiniGrid-EmptyRandom-6x6
    goal: Walk to the green square.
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
    model.words: [Walk to the green square., Give one., forward, take, drop, toggle]
    rollout: {constrained: true, max_reply_tokens: 6}
    train: {steps: 40, decay_steps: 40, batch_size: 16, minibatch_size: 8, microbatch_size: 2}
    algorithm.entropy_coef: 0.05
    val: {episodes: 128, every: 40}
