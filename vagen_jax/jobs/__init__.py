"""A config made ready to play: its driver, mesh, judge and levels, and what it will take."""
