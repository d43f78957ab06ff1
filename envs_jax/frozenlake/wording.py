"""What a model is told about FrozenLake."""

GOAL = "You play FrozenLake. Walk over the ice to the target. Falling into a hole ends the game."

LEGEND = {
    "_": "ice",
    "O": "hole",
    "G": "target",
    "P": "you",
    "X": "you in a hole",
    "V": "you on target",
}

RULES = (
    "You are playing FrozenLake. You win by walking over the ice to the target, and you lose if "
    "you step into a hole. A move off the edge of the lake leaves you where you are."
)
SLIPPING = " The ice is slippery, so a move may take you in another direction than you chose."
PICTURE = (
    "You are the small figure in red. The target is a green flag on a yellow square. A hole is a "
    "dark blue circle, and safe ice is pale blue."
)

EXAMPLE_MAP = "FFG\nSHF"
EXAMPLE_MOVES = "up", "right"
EXAMPLE_THOUGHT = "The hole is next to me on the right, so I go up first and pass above it."
