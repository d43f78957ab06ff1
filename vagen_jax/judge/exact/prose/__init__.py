"""Reads the places of a grid game's objects from English, by rule. `reader` is the way in."""
