# The paper's settings, for a v5p-32.
extends: paper
