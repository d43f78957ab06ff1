"""Draws frames on the device: sprites for grids, and a ray caster for 3D scenes."""
