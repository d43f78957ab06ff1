"""The device driver, which plays a batch of JAX games in one compiled program."""
