# RLVMR on ALFWorld, after a cold start from the planner's games.
env:
  name: alfworld
  prompt_format: rlvmr
harness:
  name: no_concat
  window: 3
rollout:
  max_turns: 30
  temperature: 1.0
judge:
  kind: none
algorithm:
  estimator: grpo_mr
  dual_clip: 3.0
val:
  episodes: 128
presets:
  paper:
    model: {name: Qwen/Qwen2.5-1.5B-Instruct, critic: value_head}
    rollout.max_reply_tokens: 1024
    algorithm.kl_coef: 0.01
    train: {steps: 100, minibatch_size: 8, microbatch_size: 1, weight_decay: 0.01}
    cold_start: {steps: 100, batch_size: 10, learning_rate: 1e-5}  # 1,000 episodes.
  cpu-pretrained:
    host.max_open: 4
    cold_start.steps: 100
  cpu:
    host.max_open: 4
    rollout: {max_turns: 12, max_reply_tokens: 96}
    cold_start: {steps: 200, batch_size: 4, first_turn_share: 0}
    train: {steps: 20, decay_steps: 20, batch_size: 16, minibatch_size: 8, microbatch_size: 2, length_buckets: 1}
    val.episodes: 16
