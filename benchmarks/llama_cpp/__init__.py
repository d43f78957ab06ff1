"""llama.cpp's server as a peer of `benchmark rollout`."""
