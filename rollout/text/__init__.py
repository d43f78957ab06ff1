"""Turns prompts and chat templates into tokens."""
