env: {name: gymnax, config: {id: "catch:Catch"}}
rollout: {max_turns: 3, constrained: true}
harness: {name: no_concat}
algorithm: {entropy_coef: 0.1}  # With less, nano settles on one move before it can see.
cold_start: {steps: 0}
train: {steps: 200, decay_steps: 200}
