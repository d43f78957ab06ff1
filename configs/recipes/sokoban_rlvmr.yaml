# RLVMR on Sokoban: tagged reasoning, its verifiable rewards, and GRPO-MR.
env:
  name: sokoban
  min_solution_steps: [1, 5]
  prompt_format: rlvmr_wm  # With both descriptions, which are measured and not paid.
  strict_format: true
  format_reward: 0.03
judge:
  kind: none
algorithm:
  estimator: grpo_mr
presets:
  cpu:
    rollout.max_reply_tokens: 45  # Nano spells the tags out.
    train:
      steps: 280
      decay_steps: 280
      learning_rate: 1.6e-3
