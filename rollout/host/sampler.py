"""Samples the policy's replies under the host driver. The KV cache outlives the turn.

Prompts are read in pieces, so that any length and number of images takes the same programs. Only
the room for a picture and the room in the cache vary, each in powers of two.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.stages import Traced
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from vagen_jax.models.compiling import ModelProgram
from vagen_jax.models.decoding.weights import for_decoding
from vagen_jax.models.layers.vision.packs import PackedImages, PackShape, Picture
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding, shard_cache
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.history import HostHistory, Prompt
from vagen_jax.rollout.sampling.chunks import in_chunks
from vagen_jax.rollout.sampling.decoding import (
    Context,
    Request,
    SamplingParams,
    copies_weights,
    decode,
    prefill,
)
from vagen_jax.rollout.sampling.frames import encode_distinct
from vagen_jax.rollout.sampling.keys import episode_key
from vagen_jax.rollout.trajectory import Reply, Routes, Stop, bucket
from vagen_jax.runtime import hosts, overlap

_TEXT_IN_A_PIECE = 64
_LEAST_ROOM = 256

_Part = tuple[list[int], Picture | None]


class _State(NamedTuple):
    """What the policy keeps from each piece of a prompt, and each turn, to the next."""

    context: Context
    hidden: Float[Array, "episode width"]  # After the last token read.


class _Piece(NamedTuple):
    """A part of each episode's prompt, of a fixed width and with at most one image."""

    ids: Int[Any, "episode time"]
    length: Int[Any, " episode"]
    image: PackedImages | None
    resets: Bool[Any, " episode"]  # Forget all but the prefix before this is read.


class Sampler:
    """The policy as the agent of one batch. `seeds` is padded to the compiled number of rows."""

    def __init__(
        self,
        policy: Policy,
        dialogue: HostDialogue,
        mesh: Mesh,
        seeds: UInt32[np.ndarray, "row 2"],
        greedy: bool,
        top_p: float,
        histories: Sequence[HostHistory],
    ) -> None:
        self._policy, self._dialogue, self._mesh = policy, dialogue, mesh
        self._histories = histories
        self._seeds, self._greedy, self._top_p = seeds, greedy, top_p
        self._prefix = dialogue.contexts.shared_prefix(histories)
        self._slots, self._room = np.zeros(len(seeds), np.int32), 0
        is_copied = copies_weights(policy.config, dialogue.config, mesh)
        self._prepared = _for_decoding(policy, mesh) if is_copied else policy
        self._state: _State | None = None

    def __call__(
        self, prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> dict[int, Reply]:
        dialogue, resets = self._dialogue, np.ones(len(self._seeds), bool)
        for index, history in enumerate(self._histories):
            opens_row = index in prompts and prompts[index].opens_row
            resets[index] = opens_row or history.stop is not Stop.RUNNING
        shown = {i: [self._histories[i].pictures[at] for at in prompts[i].frames] for i in prompts}
        pack = dialogue.pack_shape(chain(*shown.values()))
        has_room = pack and (dialogue.frame_tokens or any(shown.values()))
        width = _TEXT_IN_A_PIECE + (pack.tokens if pack and has_room else 0)
        pieces = {i: list(self._pieces(prompt, shown[i], width)) for i, prompt in prompts.items()}
        self._slots[resets] = 0
        for index, own in pieces.items():
            self._slots[index] += sum(len(ids) for ids, _ in own)
        params = dialogue.sampling(self._top_p, is_summary)
        budget = params.max_tokens
        # Padding is written too, and a write past the end would land on earlier tokens.
        state = self._state_with_room(int(self._slots.max()) + max(width, budget + 1))

        for column in zip_longest(*pieces.values(), fillvalue=([], None)):
            piece = self._stacked(dict(zip(pieces, column, strict=True)), resets, width, pack)
            weights, prefix = (self._policy, self._prepared), len(self._prefix)
            state = _prefill(*weights, state, piece, prefix, dialogue, self._mesh)
            resets = np.zeros_like(resets)
        max_tokens = np.zeros(len(resets), np.int32)
        for index in prompts:
            own_limit = None if is_summary else self._histories[index].task.max_reply_tokens
            max_tokens[index] = min(own_limit or budget, budget)
        asked = hosts.put((max_tokens, self._seeds), batch_sharding(self._mesh))
        self._state, said = _decode(
            self._prepared, state, *asked, turn, self._greedy, params, dialogue, self._mesh
        )
        said = hosts.fetch(overlap.computed(said), self._mesh)
        self._slots += said.length
        if (routes := self._state.context.routes) is not None:
            self._note_routes(hosts.fetch(routes, self._mesh), prompts)
        return {index: jax.tree.map(itemgetter(index), said) for index in prompts}

    def _note_routes(self, routes: Routes, prompts: Mapping[int, Prompt]) -> None:
        """Gives each episode that has replied the experts of its whole conversation."""
        for index, prompt in prompts.items():
            rows, own = self._histories[index].routes, routes.slots[index, : self._slots[index]]
            rows[len(rows) - (not prompt.opens_row) :] = [np.vstack([routes.prefix[index], own])]

    def _state_with_room(self, slots: int) -> _State:
        """Returns the state, with a cache that holds at least so many slots."""
        room, batch = bucket(slots, _LEAST_ROOM), len(self._seeds)
        had, self._room = self._room, max(self._room, room)
        if self._state is None:
            prefix = np.array(self._prefix, np.int32)
            return _empty(self._policy, prefix, self._dialogue, self._mesh, batch, room)
        if room <= had:
            return self._state
        return _grow_cache(self._state, self._mesh, room)

    def _pieces(self, prompt: Prompt, pictures: Sequence[Picture], width: int) -> Iterator[_Part]:
        """Cuts a prompt into pieces of at most one whole image, each with that picture."""
        ids = prompt.ids[len(self._prefix) :] if prompt.opens_row else prompt.ids
        images = np.flatnonzero(np.equal(ids, self._dialogue.image_token_id))
        firsts = np.cumsum([0, *(each.tokens for each in pictures)])[:-1]
        starts, left, at = images[firsts].tolist(), list(pictures), 0
        while at < len(ids):
            end, picture = at + width, None
            if left and starts[0] + left[0].tokens <= end:
                _, picture = starts.pop(0), left.pop(0)
            end = min([end, *starts[:1]])
            yield ids[at:end], picture
            at = end

    def _stacked(
        self,
        parts: Mapping[int, _Part],
        resets: Bool[np.ndarray, " row"],
        width: int,
        pack: PackShape | None,
    ) -> _Piece:
        ids, lengths = np.zeros((len(resets), width), np.int32), np.zeros(len(resets), np.int32)
        packs: list[list[Picture]] = [[] for _ in resets]
        for index, (own, picture) in parts.items():
            ids[index, : len(own)], lengths[index] = own, len(own)
            packs[index] += [picture] if picture else []
        images = PackedImages.of(packs, pack) if pack and any(packs) else None
        return hosts.put(_Piece(ids, lengths, images, resets), batch_sharding(self._mesh))


def traced_programs(
    policy: Policy, dialogue: HostDialogue, mesh: Mesh, batch: int
) -> tuple[Traced, Traced]:
    """Traces prefill and decoding from shapes alone, with a cache for the dialogue's `sizes`."""
    pack, params = dialogue.pack_shape([]), dialogue.sampling(1.0, is_summary=False)
    width = _TEXT_IN_A_PIECE + dialogue.frame_tokens
    room = bucket(dialogue.sizes.row_tokens + width, _LEAST_ROOM)
    empty = _empty.trace(policy, dialogue.prefix.astype(np.int32), dialogue, mesh, batch, room)
    state, prepared = _outputs_of(empty), policy
    if copies_weights(policy.config, dialogue.config, mesh):
        prepared = _outputs_of(_for_decoding.trace(policy, mesh))
    counts, images = np.zeros(batch, np.int32), None
    if pack is not None and dialogue.frame_tokens:
        images = PackedImages.of([[]] * batch, pack)
    piece = _Piece(np.zeros((batch, width), np.int32), counts, images, counts > 0)
    piece, *asked = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=batch_sharding(mesh)),
        (piece, counts, np.zeros((batch, 2), np.uint32)),
    )
    return (
        _prefill.trace(policy, prepared, state, piece, len(dialogue.prefix), dialogue, mesh),
        _decode.trace(prepared, state, *asked, 0, False, params, dialogue, mesh),
    )


def _outputs_of(program: Traced) -> Any:
    """Returns the shapes of a program's outputs, with the shardings that the compiler chose."""
    return program.lower().compile().out_info


_for_decoding = jax.jit(for_decoding, static_argnums=1)


@partial(jax.jit, static_argnames=("dialogue", "mesh", "batch", "room"))
def _empty(
    policy: Policy,
    prefix: Int[ArrayLike, " prefix"],
    dialogue: HostDialogue,
    mesh: Mesh,
    batch: int,
    room: int,
) -> _State:
    context = Context.after(policy, prefix, batch, room, mesh, dialogue.config.share_prefix)
    hidden = jnp.zeros((batch, policy.config.decoder.width), policy.config.dtype)
    return _sharded(_State(context, hidden), mesh)


@partial(jax.jit, static_argnames=("mesh", "room"))
def _grow_cache(state: _State, mesh: Mesh, room: int) -> _State:
    cache = tuple(layer.widened(room) for layer in state.context.cache)
    if (routes := state.context.routes) is not None:
        more = (0, 0), (0, room - routes.slots.shape[1]), (0, 0), (0, 0)
        routes = routes._replace(slots=jnp.pad(routes.slots, more))
    return _sharded(
        state._replace(context=state.context._replace(cache=cache, routes=routes)), mesh
    )


@partial(ModelProgram, static_argnames=("dialogue", "mesh"), donate_argnames="state")
def _prefill(
    policy: Policy,
    prepared: Policy,
    state: _State,
    piece: _Piece,
    prefix: Int[ArrayLike, ""],
    dialogue: HostDialogue,
    mesh: Mesh,
) -> _State:
    def work(state: _State, piece: _Piece) -> tuple[_State, None]:
        images = None
        if piece.image is not None:
            images = encode_distinct(policy, piece.image, piece.length > 0, mesh)
        grids = [] if piece.image is None else piece.image.places
        context, hidden = prefill(prepared, state.context, piece.ids, piece.length, images, grids)
        hidden = jnp.where(piece.length[:, None] > 0, hidden, state.hidden)
        return _State(context, hidden.astype(state.hidden.dtype)), None

    state = state._replace(context=state.context.reset(piece.resets, prefix))
    most = dialogue.config.episodes_at_once
    state, _ = in_chunks(work, state, piece, piece.length > 0, batch_shards(mesh), most)
    return _sharded(state, mesh)


@partial(
    ModelProgram,
    decodes=True,
    static_argnames=("params", "dialogue", "mesh"),
    donate_argnames="state",
)
def _decode(
    prepared: Policy,
    state: _State,
    max_tokens: Int[Array, " episode"],
    seeds: UInt32[Array, "episode 2"],
    turn: Int[Array, ""],
    greedy: Bool[Array, ""],
    params: SamplingParams,
    dialogue: HostDialogue,
    mesh: Mesh,
) -> tuple[_State, Reply]:
    request = Request(max_tokens, jax.vmap(episode_key)(seeds), turn, greedy)
    chunks = batch_shards(mesh), dialogue.config.episodes_at_once
    context, reply = decode(prepared, params, *state, request, *chunks)
    return _sharded(state._replace(context=context), mesh), reply


def _sharded(state: _State, mesh: Mesh) -> _State:
    """Shards the state always alike, so that each program's output suits the others."""
    (cache, *places), hidden = state
    *places, hidden = jax.lax.with_sharding_constraint((*places, hidden), batch_sharding(mesh))
    return _State(Context(shard_cache(cache, mesh), *places), hidden)
