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
