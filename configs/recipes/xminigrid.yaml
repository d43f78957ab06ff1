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
presets:
  cpu:
    model.words: [Walk to the green square., Give one., forward, take, drop, toggle]
    rollout: {constrained: true, max_reply_tokens: 6}
    train: {steps: 100, decay_steps: 100, batch_size: 16, minibatch_size: 8, microbatch_size: 2}
    val.episodes: 32
