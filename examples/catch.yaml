env: {name: gymnax, config: {id: "catch:Catch"}}
rollout: {max_turns: 3, constrained: true}
harness: {name: no_concat}
algorithm: {estimator: grpo}
cold_start: {steps: 0}
train: {steps: 100, decay_steps: 100}
