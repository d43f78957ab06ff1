# The paper's settings, for 8 x H100.
extends: paper
