"""Scoring a policy on unseen levels."""
