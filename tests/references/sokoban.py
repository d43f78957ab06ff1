"""Sokoban on sets of coordinates, with a forward breadth-first search."""

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1)]


def cells(board, symbols):
    rows = enumerate(board.split("\n"))
    return frozenset((r, c) for r, row in rows for c, cell in enumerate(row) if cell in symbols)


def shortest_solution(board):
    walls, targets, (player,) = cells(board, "#"), cells(board, ".*+"), cells(board, "@+")
    frontier = {(player, cells(board, "$*"))}
    seen, moves = set(frontier), 0
    while frontier:
        if any(boxes == targets for _, boxes in frontier):
            return moves
        reached = set()
        for (row, column), boxes in frontier:
            for down, right in STEPS:
                ahead, beyond = (row + down, column + right), (row + 2 * down, column + 2 * right)
                if ahead not in walls and ahead not in boxes:
                    reached.add((ahead, boxes))
                elif ahead in boxes and beyond not in walls and beyond not in boxes:
                    reached.add((ahead, boxes - {ahead} | {beyond}))
        frontier, moves = reached - seen, moves + 1
        seen |= frontier
    return None
