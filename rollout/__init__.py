"""Plays episodes: prompts go to the policy, its replies go to the environments."""
