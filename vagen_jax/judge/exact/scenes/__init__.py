"""Descriptions of the 3D games."""
