"""Packs made-up episodes as the learner would, to find how much a typical pass computes.

Every turn is played, and replies are spread evenly from a tenth of their budget to all of it.
Episodes have nothing in common but the system prompt.
"""

import math
from statistics import median_high
from typing import NamedTuple

import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.models.layers.padded_map import chunks_of
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.batch import Slots
from vagen_jax.rollout.trajectory import Layout
from vagen_jax.runtime.flops import Work
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.data import Example, TrainingData
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.memory import episode_bounds

_EPISODES = 1024  # In all the minibatches that are averaged.


class Pass(NamedTuple):
    """What the learner's program does with one microbatch."""

    shape: int
    chunks: dict[str, int]  # The trips of each loop over chunks, by its scope.
    slots: Slots
    computed: Work
    seen_share: float  # Of all pairs of a row's slots, those that attention computes.


class Typical(NamedTuple):
    """The passes over several minibatches, and the work that those hold."""

    minibatches: int
    passes: list[Pass]
    useful: Work

    @property
    def passes_each(self) -> float:
        return len(self.passes) / self.minibatches

    @property
    def chunks_each(self) -> int:
        """How often a pass usually goes round the longer of its loops over frames and logits."""
        return median_high(max(each.chunks.values()) for each in self.passes)

    @property
    def padding_share(self) -> float:
        return Slots.total(each.slots for each in self.passes).empty_share


def typical(
    config: Config, dialogue: Dialogue, learner: Learner, episodes: int, examples: int = 0
) -> Typical:
    """Packs minibatches of so many episodes, and of so many further examples of one turn."""
    generator, turns = np.random.default_rng(0), config.rollout.max_turns
    rows, row_turns = dialogue.sizes.rows, dialogue.sizes.row_turns
    sizes = [(row_turns, math.ceil(turns / rows))] * (episodes * rows) + [(1, 1)] * examples
    frames = np.arange(len(sizes) * row_turns).reshape(-1, row_turns)
    given = Layout(0, tuple(dialogue.frame_grids)), frames if dialogue.frame_grids else None
    count, passes, useful = math.ceil(_EPISODES / len(sizes)), list[Pass](), []
    for _ in range(count):
        written = [_conversation(dialogue, *size, generator) for size in sizes]
        data = TrainingData.of_examples(written, episode_bounds(config, dialogue), *given)
        passes += [_pass(learner, b) for b in learner.microbatches(data, episodes + examples)]
        lengths = np.array([len(each.ids) - len(dialogue.prefix) for each in written])
        scored, shown = (sum(len(each[part]) for each in written) for part in (1, 2))
        useful.append(Work.of(len(dialogue.prefix), lengths, scored, shown, dialogue.frame_tokens))
    return Typical(count, passes, Work.total(useful))


def _conversation(
    dialogue: Dialogue, turns: int, scored_turns: int, generator: np.random.Generator
) -> Example:
    budget, image = dialogue.config.max_reply_tokens, dialogue.model_config.image_token_id
    ids, replies = [2**29] * len(dialogue.prefix), list[range]()
    for turn in range(turns):
        seen = dialogue.sizes.observation if turn else dialogue.sizes.first_observation
        length = int(generator.integers(math.ceil(budget / 10), budget + 1))
        if turn and len(ids) + seen + length > dialogue.context_tokens:
            break
        word = 2**30 + int(generator.integers(2**30))  # Its own, and no image token.
        ids += [word] * (seen - dialogue.frame_tokens) + [image] * dialogue.frame_tokens
        replies.append(range(len(ids), len(ids) + length))
        ids += [word] * length
    taught = [place for reply in replies[-scored_turns:] for place in reply]
    return Example(ids, taught, range(ids.count(image) // max(dialogue.frame_tokens, 1)))


def _pass(learner: Learner, batch: Microbatch) -> Pass:
    model, shape, rows = learner.model, batch.shapes[batch.shape], len(batch.rows.ids)
    frame_tokens, frames = batch.layout.frame_tokens, (1, shape.frames)
    scored = chunks_of(shape.scored, scoring.tokens_per_chunk(model), int(batch.computed_logits))
    if model.vision and frame_tokens and not shape.at_once:
        most = model.vision.frames_per_chunk(frame_tokens, learner.mesh.devices.flat[0].platform)
        frames = chunks_of(batch.shapes[-1].frames, most, int(batch.most_frames))
    seen = float((batch.rows.until - np.arange(batch.rows.until.shape[1])).sum())
    if model.attention == "cudnn":  # It skips only what is not causal.
        seen = rows * shape.slots**2 / 2
    counts = rows * shape.slots, seen, rows * math.prod(scored), rows * math.prod(frames)
    chunks = {scoring.LOGITS_SCOPE: scored[0], scoring.FRAMES_SCOPE: frames[0]}
    share = seen / (rows * shape.slots**2)
    return Pass(int(batch.shape), chunks, batch.slots, Work(*counts, frame_tokens), share)
