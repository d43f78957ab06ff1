"""The PyTorch side of each comparison, written to be as fast as plain PyTorch allows."""
