"""Checkpoints out: Hugging Face folders, PEFT adapters, and uploads."""
