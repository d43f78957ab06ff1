"""What the vision towers of all families share."""
