"""`vagen-jax judge`: auditing a judge outside a run, and fine-tuning it."""
