"""The run folder: its checkpoints, its logs and the page that shows them."""
