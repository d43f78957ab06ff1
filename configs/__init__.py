"""Recipes and presets, as YAML files."""
