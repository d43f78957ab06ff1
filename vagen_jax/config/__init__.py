"""A run's settings: the schema, and how recipes, presets and overrides fill it in."""
