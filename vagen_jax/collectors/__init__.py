"""Binds a config's environments and model to one of the two drivers."""
