"""Plays a batch with the policy in one compiled program. The KV cache outlives the turn."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from vagen_jax.envs_jax.game import State
from vagen_jax.models.compiling import ModelProgram
from vagen_jax.models.decoding.weights import for_decoding
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.driver import Prompt, play
from vagen_jax.rollout.record.batch import Slots
from vagen_jax.rollout.sampling.chunks import chunk_size, in_chunks
from vagen_jax.rollout.sampling.decoding import (
    Context,
    Request,
    copies_weights,
    decode,
    decoding_steps,
    prefill,
)
from vagen_jax.rollout.sampling.frames import encode_distinct
from vagen_jax.rollout.trajectory import Reply, Routes, Trajectory


class _RoutesByRow(NamedTuple):
    """The experts of each episode's rows. A context has only those of its latest."""

    rows: Int[Array, "episode row slot expert_layer active"]
    latest: Int[Array, " episode"]

    def noted(self, routes: Routes, opens_row: Bool[Array, " episode"] | None) -> "_RoutesByRow":
        latest, width = self.latest + (0 if opens_row is None else opens_row), self.rows.shape[2]
        own = routes.slots[:, :width]
        write = jax.vmap(lambda rows, at, new: rows.at[at, : len(new)].set(new, mode="drop"))
        return _RoutesByRow(write(self.rows, latest, own), latest)


class _State(NamedTuple):
    """What the policy keeps from each turn to the next."""

    context: Context
    window: Float[Array, "episode frame token feature"] | None  # The latest frames, encoded.


_Memory = tuple[_State, _RoutesByRow | None]


@partial(ModelProgram, decodes=True, static_argnames=("dialogue", "mesh", "top_p"))
def rollout(
    policy: Policy,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    greedy: Bool[ArrayLike, ""],
    *,
    dialogue: DeviceDialogue,
    mesh: Mesh,
    top_p: float = 1.0,
) -> Trajectory:
    """Draws, encodes, prefills, decodes, parses and steps, for every turn.

    `greedy` is data, so that training and validation share one compiled program.
    """
    batch, config, contexts = len(seeds), dialogue.config, dialogue.contexts
    # A prompt's padding is written too, and may reach past a context limit.
    room = dialogue.row_tokens + max(contexts.prompt_tokens, dialogue.turn_tokens)
    if contexts.rows(config.max_turns) == 1 and not dialogue.summary_tokens:
        room = min(room, config.max_turns * dialogue.turn_tokens)
    empty = Context.after(policy, dialogue.prefix, batch, room, mesh, config.share_prefix)
    prepared = for_decoding(policy, mesh) if copies_weights(policy.config, config, mesh) else policy

    def generate(
        memory: _Memory, prompt: Prompt, is_summary: bool
    ) -> tuple[_Memory, Reply, Array | None]:
        state, by_row = memory

        def read(state: _State, prompt: Prompt) -> tuple[_State, tuple[Array, Array | None]]:
            images = None
            if prompt.frames is not None:
                images = encode_distinct(policy, prompt.frames, prompt.length > 0, mesh)
            (context, window), shown = _before_prompt(dialogue, state, prompt, images)
            grids = [] if shown is None else dialogue.frame_grids * (contexts.window + 1)
            context, hidden = prefill(prepared, context, prompt.ids, prompt.length, shown, grids)
            return _State(context, window), (hidden, images if policy.config.frozen_tower else None)

        params, asked = dialogue.sampling(top_p, is_summary), prompt.length > 0
        chunks = batch_shards(mesh), config.episodes_at_once
        state, (hidden, images) = in_chunks(read, state, prompt, asked, *chunks)
        request = Request(params.max_tokens * asked, prompt.keys, prompt.turn, jnp.asarray(greedy))
        context, reply = decode(prepared, params, state.context, hidden, request, *chunks)
        if by_row is not None and context.routes is not None:
            by_row = by_row.noted(context.routes, prompt.opens_row)
        return (state._replace(context=context), by_row), reply, images

    start = _State(empty, _empty_window(policy, dialogue, batch)), _no_routes(dialogue, empty)
    trajectory, (_, by_row) = play(
        dialogue, generate, start, levels, seeds, dialogue.context_tokens
    )
    if empty.routes is not None:
        routes = empty.routes._replace(slots=jax.lax.collapse(by_row.rows, 1, 3))
        trajectory = replace(trajectory, routes=routes)
    return jax.lax.with_sharding_constraint(trajectory, batch_sharding(mesh))


def slots_computed(
    dialogue: DeviceDialogue, trajectory: Trajectory, shards: int
) -> dict[str, Slots]:
    """Counts the tokens of `rollout`'s "prefill" and "decoding", the system prompt aside."""
    config, contexts = dialogue.config, dialogue.contexts

    def count(prompt: int, reply: Reply | None) -> np.ndarray:
        if reply is None:
            return np.zeros(2, int)
        by_device = np.asarray(reply.length).T.reshape(config.max_turns, shards, -1)
        size = chunk_size(by_device.shape[-1], config.episodes_at_once)
        chunks = np.maximum(
            -(-(by_device > 0).sum(-1).max(-1) // size), size == by_device.shape[-1]
        )
        steps = sum(decoding_steps(lengths, size) for lengths in by_device)
        return shards * size * np.array([prompt * chunks.sum(), steps])

    replies = count(contexts.prompt_tokens, trajectory.reply)
    read, decoded = (replies + count(contexts.request_tokens, trajectory.summary)).tolist()
    generated, tokens = int(trajectory.advantage_mask.sum()), int((trajectory.turn >= 0).sum())
    return {"prefill": Slots(read, tokens - generated), "decoding": Slots(decoded, generated)}


def _no_routes(dialogue: DeviceDialogue, empty: Context) -> _RoutesByRow | None:
    if empty.routes is None:
        return None
    batch, _, *per_token = empty.routes.slots.shape
    shape = batch, dialogue.sizes.rows, dialogue.row_tokens, *per_token
    return _RoutesByRow(jnp.zeros_like(empty.routes.slots, shape=shape), empty.slot)


def _empty_window(policy: Policy, dialogue: DeviceDialogue, batch: int) -> Array | None:
    if not dialogue.contexts.window or not dialogue.frame_grids:
        return None
    frame = jax.ShapeDtypeStruct((1, *dialogue.env.frame_shape, 3), jnp.uint8)
    like = jax.eval_shape(Policy.encode, policy, frame)
    return jnp.zeros((batch, dialogue.contexts.window + 1, *like.shape[1:]), like.dtype)


def _before_prompt(
    dialogue: DeviceDialogue, state: _State, prompt: Prompt, images: Array | None
) -> tuple[_State, Float[Array, "episode image_token feature"] | None]:
    """Resets the rows that open anew, and returns the state with the prompt's images."""
    context, window = state
    if prompt.opens_row is not None:
        context = context.reset(prompt.opens_row, len(dialogue.prefix))
    if window is None or images is None:
        return _State(context, window), images
    last = dialogue.contexts.window
    window = jnp.where(prompt.turn > last, jnp.roll(window, -1, axis=1), window)
    window = window.at[:, jnp.minimum(prompt.turn, last)].set(images)
    return _State(context, window), jax.lax.collapse(window, 1, 3)
