"""Models behind an API as players, each through its maker's SDK."""
