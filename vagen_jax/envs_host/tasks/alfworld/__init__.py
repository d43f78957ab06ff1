"""ALFWorld, on its own engine, with its official games or generated ones."""
