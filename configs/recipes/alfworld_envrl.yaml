# EnvRL with GRPO on ALFWorld. For GiGPO, add algorithm.estimator=gigpo.
env:
  name: alfworld
  prompt_format: think_action
harness:
  name: no_concat
  window: 2
rollout:
  max_turns: 50
  temperature: 1.0
judge:
  kind: none
algorithm:
  estimator: grpo
  dual_clip: 3.0
rewards:
  format_penalty: 0.1
envrl:
  enabled: true
val:
  episodes: 128
presets:
  paper:
    model: {name: Qwen/Qwen2.5-1.5B-Instruct, critic: value_head}
    rollout.max_reply_tokens: 512
    algorithm.kl_coef: 0.01
    train: {steps: 150, minibatch_size: 8, microbatch_size: 1, weight_decay: 0.01}
  cpu-pretrained:
    host.max_open: 4
  cpu:
    host.max_open: 4
    rollout: {max_turns: 12, max_reply_tokens: 96}
    cold_start: {steps: 200, batch_size: 4, first_turn_share: 0}
    train: {steps: 20, decay_steps: 20, batch_size: 16, minibatch_size: 8, microbatch_size: 2, length_buckets: 1}
    val.episodes: 16
