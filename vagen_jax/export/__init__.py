"""Exports checkpoints as Hugging Face folders or PEFT adapters, and uploads them to the Hub."""
