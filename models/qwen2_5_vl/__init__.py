"""Qwen2.5-VL: its config reader, vision tower, position rule and weight table."""
