"""Breadth-first search backwards from the solved positions, in fixed memory.

Pulling boxes reaches exactly the solvable positions, nearest first. So one search serves both
as a shortest-path solver and as the source of levels whose difficulty is known.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.game import Solution
from vagen_jax.envs_jax.levels.splits import hash_vectors
from vagen_jax.envs_jax.sokoban.board import SokobanState, cell_steps

_EMPTY = 2**31 - 1


class Search(NamedTuple):
    """The state of a search: a queue of positions in order of distance, and a hash table.

    A position is the cell of the player, and then the sorted cells of the boxes.
    """

    positions: Int[Array, "capacity piece"]
    distance: Int[Array, " capacity"]
    move: Int[Array, " capacity"]  # The first move of a shortest solution,
    successor: Int[Array, " capacity"]  # and the queue index of the position that it leads to.
    table: Int[Array, " slot"]  # Open addressing; holds queue indices.
    expanded: Int[Array, ""]
    size: Int[Array, ""]  # Exceeds the capacity if the search ran out of room.
    found: Int[Array, ""]  # Queue index of the wanted position, or -1.

    @property
    def overflowed(self) -> Bool[Array, ""]:
        return self.size > len(self.distance)


def search(
    walls: Bool[Array, "rows columns"],
    targets: Int[Array, " box"],
    max_distance: int,
    max_states: int,
    wanted: Int[Array, " piece"] | None = None,
) -> Search:
    """Lists the positions within `max_distance` moves of a win, nearest first.

    It stops early when it finds `wanted`, or has listed `max_states`.
    """
    rows, columns = walls.shape
    inside, boxes = (rows - 2) * (columns - 2), len(targets)
    capacity = min(max_states, math.comb(inside, boxes) * (inside - boxes))
    chunk = max(16, min(capacity // 32, 1024))
    cells = jnp.arange(rows * columns)
    # Floor on the border can only lie outside the room's walls.
    floor = jnp.pad(~walls[1:-1, 1:-1], 1).ravel()
    # The table never fills: it holds at most the queue and one round of candidates.
    slots = 1 << (2 * (capacity + max(8 * chunk, len(cells)))).bit_length()

    def enqueue(queue: Search, positions: Array, legal: Array, moves: Array, by: Array) -> Search:
        table, slot, new = _claim_slots(queue, positions, legal)
        index = jnp.where(new, queue.size + jnp.cumsum(new) - 1, _EMPTY)
        distance = jnp.where(by >= 0, queue.distance[by] + 1, 0)
        found = queue.found
        if wanted is not None:
            hit = (index < capacity) & (positions == wanted).all(-1)
            found = jnp.where(hit, index, -1).max()
        return queue._replace(
            positions=queue.positions.at[index].set(positions, mode="drop"),
            distance=queue.distance.at[index].set(distance, mode="drop"),
            move=queue.move.at[index].set(moves, mode="drop"),
            successor=queue.successor.at[index].set(by, mode="drop"),
            table=table.at[jnp.where(new, slot, slots)].set(index, mode="drop"),
            size=queue.size + new.sum(),
            found=found,
        )

    def expand(queue: Search) -> Search:
        index = queue.expanded + jnp.arange(chunk)
        live = (index < queue.size) & (queue.distance[index] < max_distance)
        positions, legal = jax.vmap(lambda position: _predecessors(floor, columns, position))(
            queue.positions[index]
        )
        return enqueue(
            queue._replace(expanded=jnp.minimum(queue.expanded + chunk, queue.size)),
            positions.reshape(-1, boxes + 1),
            (legal & live[:, None]).ravel(),
            jnp.tile(jnp.arange(4), 2 * chunk),
            jnp.repeat(index, 8),
        )

    def unfinished(queue: Search) -> Bool[Array, ""]:
        waiting = (queue.expanded < queue.size) & (queue.distance[queue.expanded] < max_distance)
        return waiting & ~queue.overflowed & (queue.found < 0)

    unset = jnp.full(capacity, -1)
    empty = Search(
        positions=jnp.zeros((capacity, boxes + 1), jnp.int32),
        distance=unset,
        move=unset,
        successor=unset,
        table=jnp.full(slots, _EMPTY),
        expanded=jnp.int32(0),
        size=jnp.int32(0),
        found=jnp.int32(-1),
    )
    solved = jnp.column_stack([cells, jnp.tile(jnp.sort(targets), (len(cells), 1))])
    standing = floor & (cells[:, None] != targets).all(-1)
    none = jnp.full(len(cells), -1)
    return jax.lax.while_loop(unfinished, expand, enqueue(empty, solved, standing, none, none))


def search_for(state: SokobanState, max_moves: int, max_states: int) -> Search:
    """Searches until it reaches the state's own position."""
    wanted = jnp.append(state.player, jnp.sort(state.boxes))
    return search(jnp.asarray(state.walls), state.targets, max_moves, max_states, wanted)


def solve(state: SokobanState, max_moves: int, max_states: int) -> Solution:
    """Returns a shortest solution, if one is found among `max_states` positions."""
    queue = search_for(state, max_moves, max_states)

    def follow(index: Array, _: None) -> tuple[Array, Array]:
        return (
            jnp.where(index >= 0, queue.successor[index], -1),
            jnp.where(index >= 0, queue.move[index], -1),
        )

    _, moves = jax.lax.scan(follow, queue.found, length=max_moves)
    return Solution(moves, jnp.where(queue.found >= 0, queue.distance[queue.found], -1))


def _predecessors(
    floor: Bool[Array, " cell"], columns: int, position: Int[Array, " piece"]
) -> tuple[Int[Array, "8 piece"], Bool[Array, "8"]]:
    """Returns the positions one move earlier (four walks, four pushes), and which are legal."""
    player, boxes = position[0], position[1:]
    steps = cell_steps(columns)
    behind = player - steps
    free = floor[behind] & (behind[:, None] != boxes).all(-1)
    pushed = (player + steps)[:, None] == boxes
    pulled = jnp.where(pushed, player, boxes)
    walks = jnp.column_stack([behind, jnp.tile(boxes, (4, 1))])
    pushes = jnp.column_stack([behind, jnp.sort(pulled) if len(boxes) > 1 else pulled])
    return jnp.concatenate([walks, pushes]), jnp.concatenate([free, free & pushed.any(-1)])


def _claim_slots(
    queue: Search, positions: Int[Array, "candidate piece"], legal: Bool[Array, " candidate"]
) -> tuple[Int[Array, " slot"], Int[Array, " candidate"], Bool[Array, " candidate"]]:
    """Enters candidates in the hash table. Returns it, their slots, and which of them are new.

    Of equal candidates the first wins, which keeps distances least.
    """
    capacity, slots = len(queue.distance), len(queue.table)
    claims = capacity + jnp.arange(len(positions))

    def probe(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        table, slot, new, pending = carry
        vacant = pending & (table[slot] == _EMPTY)
        table = table.at[jnp.where(vacant, slot, slots)].min(claims, mode="drop")
        owner = table[slot]
        held = jnp.where(
            (owner < capacity)[:, None], queue.positions[owner], positions[owner - capacity]
        )
        collided = pending & (held != positions).any(-1)
        return table, (slot + collided) % slots, new | (owner == claims), collided

    first_slot = (hash_vectors(positions) % slots).astype(jnp.int32)
    table, slot, new, _ = jax.lax.while_loop(
        lambda carry: carry[3].any(), probe, (queue.table, first_slot, jnp.zeros_like(legal), legal)
    )
    return table, slot, new
