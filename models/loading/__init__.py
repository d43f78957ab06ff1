"""Finds a model's files, reads them, and puts its weights on the mesh."""
