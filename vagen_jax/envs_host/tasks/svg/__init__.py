"""The SVG task, in which a model draws a picture, sees the result, and improves it."""
