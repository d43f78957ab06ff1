"""Offers Python functions to a model as tools, in any environment of the host driver."""
