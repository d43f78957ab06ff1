# VAGEN on SVG: draw a generated icon, see the result, and improve it once.
env:
  name: svg
  prompt_format: grounding_worldmodeling
rollout:
  max_turns: 2
  constrained: false  # The grammar allows no "<" in an answer.
judge:
  kind: none
algorithm:
  estimator: bi_level_gae
val:
  episodes: 32
presets:
  paper:
    rollout.max_reply_tokens: 1024
  cpu-pretrained:
    rollout.max_reply_tokens: 256
  cpu:
    env.prompt_format: no_think
    env.config: {shapes: 1, shown_pixels: 64, dino_weight: 0}  # Nothing is downloaded.
    rollout.max_reply_tokens: 96
    cold_start: {steps: 400, first_turn_share: 0}
    train: {steps: 20, decay_steps: 20, batch_size: 32, length_buckets: 1}
