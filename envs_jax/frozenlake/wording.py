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
