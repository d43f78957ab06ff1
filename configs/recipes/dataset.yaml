# GRPO on a file of questions, with no cold start. Name the file with env.config.path.
env:
  name: dataset
rollout:
  max_turns: 1  # Each reply that calls tools takes one more.
  constrained: false
judge:
  kind: none
algorithm:
  estimator: grpo
  entropy_coef: 0  # While no answer is right, Adam would follow this alone, and ruin the model.
cold_start:
  steps: 0
presets:
  paper:
    rollout.max_reply_tokens: 1024  # Room to work an answer out.
