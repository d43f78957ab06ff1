"""Turns episodes and supervised examples into the one form that the learner reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from vagen_jax.rollout.record.batch import Targets, TopTokens
from vagen_jax.rollout.sampling.distribution import FREE_TEXT
from vagen_jax.rollout.trajectory import Layout, Trajectory

NO_TASK = -1


class Example(NamedTuple):
    """One supervised conversation."""

    ids: Sequence[int]
    taught: Sequence[int]  # The tokens that the loss covers, as indices into `ids`.
    frames: Sequence[Any] = ()  # In the order in which it shows them.


class Conversation(NamedTuple):
    """The tokens that the model reads in one context, from the system prompt on."""

    episode: int
    ids: Int[np.ndarray, " slot"]  # They end with the last scored token.
    frames: Int[np.ndarray, " place"]  # Among its episode's, in order. Any extra are not shown.
    scored: Int[np.ndarray, " token"]  # Indices into `ids`,
    entries: Int[np.ndarray, " token"]  # and the same tokens' indices into the `Labels`.
    experts: Int[np.ndarray, "slot expert_layer active"] | None = None  # Those the sampler took.


class Labels(NamedTuple):
    """What the policy's distribution and the loss need to know of each scored token."""

    grammar_state: Int[Any, "... token"]
    tokens_left: Int[Any, "... token"]  # In the reply's budget.
    task: Int[Any, "... token"]  # Which of EnvRL's tasks it answers, or `NO_TASK`.
    sequence: Int[Any, "... token"]  # Numbers the replies, and any summaries.
    is_sampled: Bool[Any, "... token"]  # No script wrote it, so it has a sampler's log-prob.
    targets: Targets
    teacher: TopTokens | None = None


class Bounds(NamedTuple):
    """The most that an episode can take. The learner's shapes follow from these, not from data."""

    prefix: int  # The tokens that all episodes begin with.
    slots: int  # Those after the prefix, in all its conversations.
    longest: int  # Those of one conversation, with the prefix.
    # The shares of an episode at full length, where every episode is close to them.
    scored_per_slot: float = 1.0
    frames_per_slot: float | None = None
    pictures: int | None = None  # Its distinct frames, if those are of any size.

    @classmethod
    def of(cls, examples: Sequence[Example], prefix: int) -> Self:
        """Returns the bounds of examples that begin with the same `prefix` tokens."""
        longest = max(len(example.ids) for example in examples)
        return cls.of_rows(prefix, 1, max(longest - prefix, 1))

    @classmethod
    def of_rows(cls, prefix: int, rows: int, width: int) -> Self:
        """Returns the bounds of so many conversations, each of `width` tokens after the prefix."""
        return cls(prefix, rows * width, prefix + width)

    def with_shares(self, scored: int, frames: int) -> Self:
        """Adds how many scored tokens and frames an episode at full length has."""
        shares = min(scored / self.slots, 1.0), frames / self.slots
        return self._replace(scored_per_slot=shares[0], frames_per_slot=shares[1])

    def unshared(self) -> "Bounds":
        """Returns the bounds if each episode brings a prefix of its own."""
        slots, frames = self.prefix + self.slots, self.frames_per_slot
        own = self.slots / slots
        shares = self.scored_per_slot * own, frames and frames * own
        return Bounds(0, slots, self.longest, *shares, self.pictures)

    def plus(self, other: "Bounds") -> "Bounds":
        """Returns the bounds of an episode that has the conversations of both."""
        sums = self.prefix + other.prefix, self.slots + other.slots
        return Bounds(*sums, max(self.longest, other.longest), pictures=self.pictures)


@dataclass(frozen=True)
class TrainingData:
    """Conversations with their frames and labels, in host memory."""

    conversations: Sequence[Conversation]
    labels: Labels
    bounds: Bounds
    layout: Layout
    episodes: int
    frames: Any = None  # [episode, frame], as in a `Trajectory`.
    images: Float[np.ndarray, "episode frame image_token feature"] | None = None

    @classmethod
    def of_episodes(cls, trajectory: Trajectory, targets: Targets | None = None) -> Self:
        """Scores every generated token. The labels are those of [episode, turn, token], flat."""
        mask = trajectory.advantage_mask
        targets = Targets.supervised(mask) if targets is None else targets
        is_reply = np.arange(mask.shape[-1]) >= mask.shape[-1] - trajectory.reply.ids.shape[-1]
        turns = np.arange(mask[..., 0].size, dtype=np.int32).reshape(*mask.shape[:2], 1)
        labels = Labels(
            grammar_state=trajectory.generated.grammar_state,
            tokens_left=np.arange(mask.shape[-1], 0, -1, dtype=np.int32),
            task=np.int32(NO_TASK),
            sequence=2 * turns + is_reply,
            is_sampled=np.any(targets.policy_weights, axis=(1, 2), keepdims=True),
            targets=targets,
        )
        return cls._of_slots(trajectory, trajectory.generated_slots, mask, labels)

    @classmethod
    def of_every_slot(cls, trajectory: Trajectory) -> Self:
        """Scores the observations' tokens too. The labels are those of [episode, slot], flat."""
        mask = trajectory.turn >= 0
        slots = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
        data = cls._of_slots(trajectory, slots, mask, _plain_labels(1, NO_TASK))
        return replace(data, bounds=data.bounds._replace(scored_per_slot=1.0))

    @classmethod
    def of_examples(
        cls, examples: Sequence[Example], bounds: Bounds, layout: Layout, frames: Any = None
    ) -> Self:
        """Makes an episode of each example, whose frames are indices into its own of `frames`."""
        conversations, labels = _taught(list(enumerate(examples)), NO_TASK)
        return cls(conversations, labels, bounds, layout, len(examples), frames)

    def with_task(self, task: int, examples: Sequence[Sequence[Example]], bounds: Bounds) -> Self:
        """Adds each episode's examples of one of EnvRL's tasks, which show its own frames."""
        numbered = [(episode, each) for episode, own in enumerate(examples) for each in own]
        return replace(self._extended(*_taught(numbered, task)), bounds=self.bounds.plus(bounds))

    def joined(self, other: "TrainingData") -> Self:
        """Appends episodes of the same layout."""
        later = [c._replace(episode=c.episode + self.episodes) for c in other.conversations]
        frames = jax.tree.map(lambda *leaves: np.concatenate(leaves), self.frames, other.frames)
        episodes = self.episodes + other.episodes
        return replace(self._extended(later, other.labels), episodes=episodes, frames=frames)

    def with_teacher(self, top: TopTokens) -> Self:
        """Adds a teacher's likeliest tokens to the first labels, which are the episodes' own."""
        others = len(self.labels.task) - len(top.ids)
        top = jax.tree.map(lambda leaf: np.pad(leaf, ((0, others), (0, 0))), top)
        return replace(self, labels=self.labels._replace(teacher=top))

    def with_old_logprobs(self, logprobs: Float[Any, " token"]) -> Self:
        """Replaces the log-probs that the loss's ratio starts from."""
        targets = self.labels.targets._replace(old_logprobs=logprobs)
        return replace(self, labels=self.labels._replace(targets=targets))

    def select(self, episodes: Int[Any, " chosen"]) -> Self:
        """Keeps the conversations of some episodes."""
        chosen = set(np.asarray(episodes).tolist())
        return self._only(lambda conversation: conversation.episode in chosen)

    def for_critic(self) -> Self:
        """Keeps the conversations that a separate critic learns from."""
        weights = self.labels.targets.value_weights
        return self._only(lambda each: bool(weights[each.entries].any())).for_another_model()

    def for_another_model(self) -> Self:
        """Forgets the sampler's experts, so that a model which did not sample chooses its own."""
        return replace(self, conversations=[c._replace(experts=None) for c in self.conversations])

    def _only(self, is_kept: Callable[[Conversation], bool]) -> Self:
        return replace(self, conversations=list(filter(is_kept, self.conversations)))

    def _extended(self, conversations: Sequence[Conversation], labels: Labels) -> Self:
        """Adds conversations. A frozen tower has not encoded their frames, so it runs on all."""
        first = len(self.labels.task)
        more = [each._replace(entries=first + each.entries) for each in conversations]
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), self.labels, labels)
        return replace(self, conversations=[*self.conversations, *more], labels=joined, images=None)

    @classmethod
    def _of_slots(cls, trajectory: Trajectory, slots: Any, mask: Any, labels: Labels) -> Self:
        layout, (count, prefix) = trajectory.layout, trajectory.prefix.shape
        entries, rows = np.flatnonzero(mask), trajectory.row_frames.shape[1]
        row, place = np.divmod(np.ravel(slots)[entries], layout.row_width)
        row += entries // mask[0].size * rows
        ids = np.reshape(trajectory.ids, (count * rows, -1))
        starts = np.flatnonzero(np.diff(row, prepend=-1)).tolist()
        conversations, shown = [], np.asarray(trajectory.row_frames)
        for start, end in zip(starts, [*starts[1:], len(row)], strict=False):
            episode, own = divmod(int(row[start]), rows)
            read = np.append(trajectory.prefix[episode], ids[row[start], : place[end - 1] + 1])
            scored, frames = prefix + place[start:end], shown[episode, own]
            experts = None
            if (routes := trajectory.routes) is not None:
                in_row = routes.slots[episode, own * layout.row_width :][: len(read) - prefix]
                experts = np.vstack([routes.prefix[episode], in_row])
            own_entries = entries[start:end]
            conversations.append(Conversation(episode, read, frames, scored, own_entries, experts))
        labels = jax.tree.map(lambda leaf: np.broadcast_to(leaf, mask.shape).ravel(), labels)
        pictures: Any = trajectory.frames, trajectory.images
        return cls(conversations, labels, _bounds_of(trajectory), layout, count, *pictures)


def _bounds_of(trajectory: Trajectory) -> Bounds:
    prefix, layout = trajectory.prefix.shape[1], trajectory.layout
    bounds = Bounds.of_rows(prefix, trajectory.row_frames.shape[1], layout.row_width)
    if layout.pack is not None:
        return bounds._replace(pictures=trajectory.frames.shape[1])
    # The host driver rounds its widths up, and summaries leave rows empty.
    if layout.game is None or trajectory.summary is not None:
        return bounds
    return bounds.with_shares(trajectory.reply.ids[0].size, trajectory.row_frames[0].size)


def _taught(
    examples: Sequence[tuple[int, Example]], task: int
) -> tuple[list[Conversation], Labels]:
    """Returns the conversations of examples, each with its episode, and their labels."""
    conversations, count = [], 0
    for episode, (ids, taught, frames) in examples:
        if len(taught):
            read, entries = np.array(ids[: max(taught) + 1]), count + np.arange(len(taught))
            shown, count = np.array(frames, int), count + len(taught)
            conversations.append(Conversation(episode, read, shown, np.array(taught), entries))
    return conversations, _plain_labels(max(count, 1), task)


def _plain_labels(count: int, task: int) -> Labels:
    """Labels tokens that follow no grammar. EnvRL's have a term of their own in the loss."""
    zeros = np.zeros(count, np.int32)
    targets = Targets.supervised(np.full(count, task == NO_TASK))
    return Labels(zeros + FREE_TEXT, zeros, zeros + task, zeros, zeros.astype(bool), targets)
