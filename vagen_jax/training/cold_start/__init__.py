"""Supervised fine-tuning before RL, on demonstrations or on a chat file."""
