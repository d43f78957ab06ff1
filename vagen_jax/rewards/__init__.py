"""What a batch earns beside the task's own reward."""
