"""Gymnasium and gymnax environments, put into words."""
