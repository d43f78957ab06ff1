"""The policy as the host driver's speaker. The cache outlives the turn.

Prompts are read in pieces of one width, so that any length and number of images takes the same
programs. Only the room in the cache grows, by doubling.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8, UInt32

from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding, empty_cache, spread_cache
from vagen_jax.rollout.host.dialogue import HostDialogue, bucket
from vagen_jax.rollout.host.episode import Episode, Prompt
from vagen_jax.rollout.sampling.chunks import in_shifts, shift_size
from vagen_jax.rollout.sampling.decoding import Cue, Memory, decode, feed, reader_and_writer
from vagen_jax.rollout.sampling.keys import episode_key
from vagen_jax.rollout.trajectory import Reply, Stop
from vagen_jax.runtime import hosts
from vagen_jax.training.learner.scoring import prefix_cache

_TEXT_IN_A_PIECE = 64
_LEAST_ROOM = 256


class _Mind(NamedTuple):
    memory: Memory
    hidden: Float[Array, "episode width"]  # After the last token read.


class _Piece(NamedTuple):
    ids: Int[Any, "episode time"]
    length: Int[Any, " episode"]
    frame: UInt8[Any, "episode height width 3"] | None
    forgets: Bool[Any, " episode"]  # All but the prefix, before this is read.


class Sampler:
    """For one batch of episodes. `seeds` has a row for each, and pads them to a compiled size."""

    def __init__(
        self,
        policy: Policy,
        dialogue: HostDialogue,
        mesh: Mesh,
        seeds: UInt32[np.ndarray, "row 2"],
        greedy: bool,
        top_p: float,
        episodes: Sequence[Episode],
    ) -> None:
        self._policy, self._dialogue, self._mesh, self._episodes = policy, dialogue, mesh, episodes
        self._seeds, self._greedy, self._top_p = seeds, greedy, top_p
        self._prefix = dialogue.contexts.shared_prefix(episodes)
        self._width = _TEXT_IN_A_PIECE + dialogue.frame_tokens
        self._slots, self._room = np.zeros(len(seeds), np.int32), 0
        self._reader, writer = _weights(policy, dialogue, mesh)
        self._writer = self._reader if writer is None else writer
        self._mind: _Mind | None = None

    def __call__(
        self, prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> dict[int, Reply]:
        dialogue, forgets = self._dialogue, np.ones(len(self._seeds), bool)
        for index, episode in enumerate(self._episodes):
            opens_row = index in prompts and prompts[index].opens_row
            forgets[index] = opens_row or episode.stop is not Stop.RUNNING
        pieces = {index: list(self._pieces(prompt)) for index, prompt in prompts.items()}
        self._slots[forgets] = 0
        for index, own in pieces.items():
            self._slots[index] += sum(len(ids) for ids, _ in own)
        budget = dialogue.summary_tokens if is_summary else dialogue.config.max_reply_tokens
        # Padding is written too, and a write past the end would land on earlier tokens.
        mind = self._with_room(int(self._slots.max()) + max(self._width, budget + 1))

        for column in zip_longest(*pieces.values(), fillvalue=([], None)):
            piece = self._stacked(dict(zip(pieces, column, strict=True)), forgets)
            weights, prefix = (self._policy, self._reader), len(self._prefix)
            mind = _read(*weights, mind, piece, prefix, dialogue, self._mesh)
            forgets = np.zeros_like(forgets)
        most_tokens = np.zeros(len(forgets), np.int32)
        for index in prompts:
            own_limit = None if is_summary else self._episodes[index].task.max_reply_tokens
            most_tokens[index] = min(own_limit or budget, budget)
        cue = *hosts.put((most_tokens, self._seeds), batch_sharding(self._mesh)), turn
        options = self._greedy, dialogue, self._mesh, is_summary, self._top_p
        self._mind, said = _write(self._writer, mind, *cue, *options)
        said = jax.device_get(said)
        self._slots += said.length
        return {index: jax.tree.map(itemgetter(index), said) for index in prompts}

    def _with_room(self, slots: int) -> _Mind:
        room, batch = bucket(slots, _LEAST_ROOM), len(self._seeds)
        had, self._room = self._room, max(self._room, room)
        if self._mind is None:
            prefix = np.array(self._prefix, np.int32)
            return _empty(self._policy, prefix, self._dialogue, self._mesh, batch, room)
        if room <= had:
            return self._mind
        return _widened(self._mind, self._mesh, room)

    def _pieces(self, prompt: Prompt) -> Iterator[tuple[list[int], int | None]]:
        """Each holds at most one image, whole, and comes with that frame's place."""
        dialogue, frames = self._dialogue, iter(prompt.frames)
        ids = prompt.ids[len(self._prefix) :] if prompt.opens_row else prompt.ids
        images = np.flatnonzero(np.equal(ids, dialogue.image_token_id))
        starts, at = images[:: max(dialogue.frame_tokens, 1)].tolist(), 0
        while at < len(ids):
            end = at + self._width
            has_image = bool(starts) and starts[0] + dialogue.frame_tokens <= end
            if has_image:
                starts.pop(0)
            end = min([end, *starts[:1]])
            yield ids[at:end], next(frames) if has_image else None
            at = end

    def _stacked(
        self, parts: Mapping[int, tuple[list[int], int | None]], forgets: Bool[np.ndarray, " row"]
    ) -> _Piece:
        rows, dialogue = len(forgets), self._dialogue
        ids, lengths = np.zeros((rows, self._width), np.int32), np.zeros(rows, np.int32)
        has_frame = any(place is not None for _, place in parts.values())
        frames = np.zeros((rows, *(dialogue.frame_shape or ()), 3), np.uint8) if has_frame else None
        for index, (own, place) in parts.items():
            ids[index, : len(own)], lengths[index] = own, len(own)
            if frames is not None and place is not None and not dialogue.blank_frames:
                frames[index] = self._episodes[index].frames[place]
        piece = _Piece(ids, lengths, frames, forgets)
        return hosts.put(piece, batch_sharding(self._mesh))


@partial(jax.jit, static_argnames=("dialogue", "mesh"))
def _weights(policy: Policy, dialogue: HostDialogue, mesh: Mesh) -> tuple[Policy, Policy | None]:
    """Returning the same weights twice would copy them."""
    reader, writer = reader_and_writer(policy, dialogue.config, mesh)
    return reader, None if writer is reader else writer


@partial(jax.jit, static_argnames=("dialogue", "mesh", "batch", "room"))
def _empty(
    policy: Policy,
    prefix: Int[ArrayLike, " prefix"],
    dialogue: HostDialogue,
    mesh: Mesh,
    batch: int,
    room: int,
) -> _Mind:
    config, nowhere = policy.config, jnp.zeros(batch, jnp.int32)
    read = prefix_cache(policy, dialogue.config, prefix, batch)
    memory = Memory(empty_cache(read, batch, room, config, mesh), nowhere, nowhere)
    hidden = jnp.zeros((batch, config.decoder.width), config.dtype)
    return _placed(_Mind(memory, hidden), mesh)


@partial(jax.jit, static_argnames=("mesh", "room"))
def _widened(mind: _Mind, mesh: Mesh, room: int) -> _Mind:
    cache = tuple(layer.widened(room) for layer in mind.memory.cache)
    return _placed(mind._replace(memory=mind.memory._replace(cache=cache)), mesh)


@partial(jax.jit, static_argnames=("dialogue", "mesh"), donate_argnames="mind")
def _read(
    policy: Policy,
    reader: Policy,
    mind: _Mind,
    piece: _Piece,
    prefix: Int[ArrayLike, ""],
    dialogue: HostDialogue,
    mesh: Mesh,
) -> _Mind:
    def work(mind: _Mind, piece: _Piece) -> tuple[_Mind, None]:
        images = None if piece.frame is None else policy.encode(piece.frame)
        grids = [] if images is None else dialogue.frame_grids
        memory, hidden = feed(reader, mind.memory, piece.ids, piece.length, images, grids)
        hidden = jnp.where(piece.length[:, None] > 0, hidden, mind.hidden)
        return _Mind(memory, hidden.astype(mind.hidden.dtype)), None

    mind, reads = mind._replace(memory=mind.memory.forget(piece.forgets, prefix)), piece.length > 0
    mind, _ = in_shifts(work, mind, piece, reads, *_shifts(dialogue, mesh, len(reads)))
    return _placed(mind, mesh)


@partial(
    jax.jit, static_argnames=("dialogue", "mesh", "is_summary", "top_p"), donate_argnames="mind"
)
def _write(
    writer: Policy,
    mind: _Mind,
    most_tokens: Int[Array, " episode"],
    seeds: UInt32[Array, "episode 2"],
    turn: Int[ArrayLike, ""],
    greedy: Bool[ArrayLike, ""],
    dialogue: HostDialogue,
    mesh: Mesh,
    is_summary: bool,
    top_p: float,
) -> tuple[_Mind, Reply]:
    def work(mind: _Mind, cue: Cue) -> tuple[_Mind, Reply]:
        memory, reply = decode(writer, dialogue, *mind, cue, is_summary, greedy, top_p)
        return mind._replace(memory=memory), reply

    cue, asked = Cue(most_tokens, jax.vmap(episode_key)(seeds), jnp.asarray(turn)), most_tokens > 0
    mind, reply = in_shifts(work, mind, cue, asked, *_shifts(dialogue, mesh, len(asked)))
    return _placed(mind, mesh), reply


def _shifts(dialogue: HostDialogue, mesh: Mesh, batch: int) -> tuple[int, int]:
    shards = batch_shards(mesh)
    return shards, shift_size(batch // shards, dialogue.config.episodes_at_once)


def _placed(mind: _Mind, mesh: Mesh) -> _Mind:
    """Always alike, so that each program's output suits the others as compiled."""
    (cache, *places), hidden = mind
    *places, hidden = jax.lax.with_sharding_constraint((*places, hidden), batch_sharding(mesh))
    return _Mind(Memory(spread_cache(cache, mesh), *places), hidden)
