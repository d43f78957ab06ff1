"""The policy as the device driver's speaker. The cache outlives the turn."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from vagen_jax.envs_jax.game import State
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding, empty_cache
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.driver import Prompt, play
from vagen_jax.rollout.sampling.chunks import in_shifts, shift_size
from vagen_jax.rollout.sampling.decoding import Cue, Memory, decode, feed, reader_and_writer
from vagen_jax.rollout.trajectory import Reply, Trajectory
from vagen_jax.training.learner.scoring import prefix_cache


class Decoding(NamedTuple):
    """Passed as data, so that training and validation share one compiled program."""

    greedy: Bool[ArrayLike, ""]
    context_tokens: Int[ArrayLike, ""]


class _Kept(NamedTuple):
    memory: Memory
    window: Float[Array, "episode frame token feature"] | None  # The latest frames, encoded.


@partial(jax.jit, static_argnames=("dialogue", "mesh", "top_p"))
def rollout(
    policy: Policy,
    levels: State,
    seeds: UInt32[Array, "episode 2"],
    decoding: Decoding,
    *,
    dialogue: DeviceDialogue,
    mesh: Mesh,
    top_p: float = 1.0,
) -> Trajectory:
    """Draw, encode, prefill, decode, parse and step, for every turn, in one compiled program."""
    batch, config, shards = len(seeds), dialogue.config, batch_shards(mesh)
    # A prompt's padding is written too, and may reach past a context limit.
    room = dialogue.row_tokens + max(dialogue.harness.prompt_tokens, dialogue.turn_tokens)
    if dialogue.harness.rows(config.max_turns) == 1 and not dialogue.harness.summary_tokens:
        room = min(room, config.max_turns * dialogue.turn_tokens)
    prefix = prefix_cache(policy, config, dialogue.prefix, batch)
    empty = Memory(
        cache=empty_cache(prefix, batch, room, policy.config, mesh),
        slot=jnp.zeros(batch, jnp.int32),
        position=jnp.full(batch, len(dialogue.prefix), jnp.int32),
    )
    reader, writer = reader_and_writer(policy, config, mesh)

    def answer(
        is_summary: bool, kept: _Kept, prompt: Prompt
    ) -> tuple[_Kept, tuple[Reply, Array | None]]:
        images = None if prompt.frames is None else policy.encode(prompt.frames)
        (memory, window), shown = _before_prompt(dialogue, kept, prompt, images)
        grids = [] if shown is None else dialogue.frame_grids * (dialogue.harness.window + 1)
        memory, hidden = feed(reader, memory, prompt.ids, prompt.length, shown, grids)
        budget = dialogue.summary_tokens if is_summary else config.max_reply_tokens
        cue = Cue(budget * (prompt.length > 0), prompt.keys, prompt.turn)
        memory, reply = decode(
            writer, dialogue, memory, hidden, cue, is_summary, decoding.greedy, top_p
        )
        return _Kept(memory, window), (reply, images if policy.config.frozen_tower else None)

    def speak(is_summary: bool, kept: _Kept, prompt: Prompt) -> tuple[_Kept, Reply, Array | None]:
        size = shift_size(batch // shards, config.episodes_at_once)
        work = partial(answer, is_summary)
        kept, said = in_shifts(work, kept, prompt, prompt.length > 0, shards, size)
        return kept, *said

    speakers = partial(speak, False), partial(speak, True)
    start = _Kept(empty, _empty_window(policy, dialogue, batch))
    trajectory = play(dialogue, *speakers, start, levels, seeds, decoding.context_tokens)
    return jax.lax.with_sharding_constraint(trajectory, batch_sharding(mesh))


def _empty_window(policy: Policy, dialogue: DeviceDialogue, batch: int) -> Array | None:
    if not dialogue.harness.window or not dialogue.frame_grids:
        return None
    frame = jax.ShapeDtypeStruct((1, *dialogue.env.frame_shape, 3), jnp.uint8)
    like = jax.eval_shape(Policy.encode, policy, frame)
    return jnp.zeros((batch, dialogue.harness.window + 1, *like.shape[1:]), like.dtype)


def _before_prompt(
    dialogue: DeviceDialogue, kept: _Kept, prompt: Prompt, images: Array | None
) -> tuple[_Kept, Float[Array, "episode image_token feature"] | None]:
    """What the prompt goes on from, and all the images that it holds."""
    memory, window = kept
    if prompt.opens_row is not None:
        memory = memory.forget(prompt.opens_row, len(dialogue.prefix))
    if window is None or images is None:
        return _Kept(memory, window), images
    last = dialogue.harness.window
    window = jnp.where(prompt.turn > last, jnp.roll(window, -1, axis=1), window)
    window = window.at[:, jnp.minimum(prompt.turn, last)].set(images)
    return _Kept(memory, window), jax.lax.collapse(window, 1, 3)
