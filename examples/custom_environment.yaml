env:
  name: __main__:NameTheColour
  config: {colours: [red, green, blue]}
  prompt_format: no_think
  answers: [red, green, blue]  # The grammar allows only these.
host: {isolation: thread}  # Another process could not import a class from a script.
rollout: {max_turns: 1, constrained: true}
algorithm: {estimator: grpo}
cold_start: {steps: 0}
train: {steps: 15, warmup_steps: 0, optimiser: adamw, length_buckets: 1}
val: {episodes: 64}
