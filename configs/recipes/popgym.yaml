# POPGym Arcade's Navigator from pixels, for 100 turns. It needs the extra `popgym`.
env:
  name: gymnax
  config:
    id: NavigatorMedium
    goal: Move to the treasure and hit it. Keep off the barriers.
    actions: [up, down, left, right, hit]
    success_return: 0.01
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
    model.words: [Move to the treasure and hit it., Keep off the barriers., Give one., hit]
    rollout: {constrained: true, max_reply_tokens: 6}
    train: {steps: 40, decay_steps: 40, batch_size: 16, minibatch_size: 8, microbatch_size: 2}
    algorithm.entropy_coef: 0.05
    val: {episodes: 128, every: 40}
