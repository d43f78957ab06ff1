"""Checks that only a user's own hardware and a model's real weights can make."""
