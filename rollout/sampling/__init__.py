"""Samples replies from the policy, for both drivers."""
