"""On-policy distillation: a frozen teacher scores the tokens that the policy has sampled."""
