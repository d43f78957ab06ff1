"""What a model is told about Sokoban."""

GOAL = "You play Sokoban. Push every box onto a target. You cannot pull a box or cross a wall."

LEGEND = {
    "#": "wall",
    "_": "floor",
    "O": "target",
    "X": "box",
    "√": "box on target",
    "P": "you",
    "S": "you on target",
}

RULES = (
    "You are playing Sokoban. You win when every box stands on a target. Walking into a box pushes "
    "it one cell, unless a wall or another box is behind it. You cannot pull a box or walk through "
    "a wall."
)
PICTURE = (
    "You are the small figure in blue. A box is a yellow crate, which turns green on a target. A "
    "target is a red ring around a red dot. Walls are grey bricks, and the floor is nearly black."
)

EXAMPLE_BOARD = "#####\n# @ #\n#.$ #\n#####"
EXAMPLE_MOVES = "right", "down", "left"
EXAMPLE_THOUGHT = "The box has to go left, so I walk round to its right side and push it."
