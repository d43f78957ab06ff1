"""Scores a policy on unseen levels."""
