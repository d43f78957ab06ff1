"""Language models as judges, on a mesh or behind an API, with their audit and tuning data."""
