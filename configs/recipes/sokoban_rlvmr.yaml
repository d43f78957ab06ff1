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
    # As in the other formats, what stands between two sections is one token.
    model.words: [
      </observation><planning>, </observation><explore>, </observation><reflection>, </observation><monitor>,
      </planning><action>, </explore><action>, </reflection><action>, </monitor><action>, </action><prediction>,
    ]
    # Only later turns show tags other than `planning`.
    cold_start: {steps: 3000, first_turn_share: 0.55}
    train:
      steps: 280
      decay_steps: 280
      learning_rate: 1.6e-3
