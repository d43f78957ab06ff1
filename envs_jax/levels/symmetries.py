"""The rotations and reflections of a grid, as maps of its cells and of its moves."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, Shaped


class Symmetry(NamedTuple):
    """One rotation or reflection of a grid whose cells are numbered row by row."""

    sources: Int[Array, "rows columns"]  # The cell that lands in each place.
    new_cells: Int[Array, " cell"]
    new_moves: Int[Array, " move"]

    @classmethod
    def random(
        cls, shape: tuple[int, ...], offsets: Sequence[tuple[int, int]], key: PRNGKeyArray
    ) -> "Symmetry":
        """Picks one of those that keep the grid's shape: eight for a square, and otherwise four.

        `offsets` are the rows and columns that each move goes.
        """
        cells, options = np.arange(np.prod(shape)).reshape(shape), []
        for down, right in (1, 1), (1, -1), (-1, 1), (-1, -1):
            flipped, steps = cells[::down, ::right], [(down * r, right * c) for r, c in offsets]
            options.append((flipped, steps))
            if shape[0] == shape[1]:
                options.append((flipped.T, [(c, r) for r, c in steps]))
        tables = zip(
            *((s, s.argsort(None), list(map(offsets.index, steps))) for s, steps in options),
            strict=True,
        )
        chosen = jax.random.randint(key, (), 0, len(options))
        return cls(*(jnp.asarray(np.array(table, np.int32))[chosen] for table in tables))

    def of_grid(self, grid: Shaped[ArrayLike, "rows columns"]) -> Shaped[Array, "rows columns"]:
        return jnp.ravel(grid)[self.sources]

    def of_cells(self, cells: Int[ArrayLike, "*shape"]) -> Int[Array, "*shape"]:
        return self.new_cells[cells]

    def of_moves(self, moves: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Maps indices of moves, and leaves their padding of -1."""
        return jnp.where(moves >= 0, self.new_moves[moves], -1)
