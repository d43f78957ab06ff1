"""The arrays of a batch of episodes. Both drivers write them, and every later stage reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.models.layers.vision.packs import PackShape, Picture
from vagen_jax.rollout.text.token_template import Tokens


class Stop(IntEnum):
    """Why an episode ended. Estimators treat all alike: no value is bootstrapped past the end."""

    RUNNING = 0
    SUCCESS = 1
    FAILURE = 2  # The rules ended it, as a hole does.
    TURN_LIMIT = 3
    STEP_LIMIT = 4
    CONTEXT_LIMIT = 5
    ENVIRONMENT_ERROR = 6  # The episode has no turns, and counts towards nothing.
    BROKEN = 7  # The environment failed on a reply, which may have been the cause. It is a loss.


class Reply(NamedTuple):
    """Generated tokens, the stop token included. Everything is zero past `length`."""

    ids: Int[Array, "... token"]
    length: Int[Array, "..."]
    logprobs: Float[Array, "... token"]
    values: Float[Array, "... token"]  # The critic's estimate before each token.
    forced: Bool[Array, "... token"]  # The grammar left no choice.
    grammar_state: Int[Array, "... token"]

    @classmethod
    def from_ids(cls, ids: Int[Array, "... token"], length: Int[Array, "..."]) -> "Reply":
        """Makes a reply that no model sampled, so its log-probs and values are zero."""
        blank = jnp.zeros(ids.shape)
        return cls(ids, length, blank, blank, blank.astype(bool), jnp.zeros_like(ids))

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.ids, self.length)


class Routes(NamedTuple):
    """The experts that the sampler took for each token, which the learner then takes too."""

    prefix: Int[Array, "episode prefix expert_layer active"]
    slots: Int[Array, "episode slot expert_layer active"]


class Rewards(NamedTuple):
    """Each turn's reward by component. The rollout fills in the first two."""

    task: Float[Array, "episode turn"]
    format: Float[Array, "episode turn"]
    state_estimation: Float[Array, "episode turn"]
    transition_modeling: Float[Array, "episode turn"]
    unplayed_turns: Float[Array, "episode turn"]
    by_rule: dict[str, Float[Array, "episode turn"]]  # Only the rules that are switched on.

    @property
    def components(self) -> dict[str, Float[Array, "episode turn"]]:
        """The rewards by name, those of the rules included."""
        return dict(zip(self._fields[:-1], self[:-1], strict=True)) | self.by_rule

    @property
    def total(self) -> Float[Array, "episode turn"]:
        return self.total_without()

    def total_without(self, *names: str) -> Float[Array, "episode turn"]:
        """Returns the sum of all the components but the named ones."""
        first, *rest = (part for name, part in self.components.items() if name not in names)
        return sum(rest, first)


@dataclass(frozen=True)
class Layout:
    """The static shapes of a batch. Batches with equal layouts share their compiled programs."""

    row_width: int
    frame_grids: tuple[tuple[int, int], ...] = ()  # A frame's tokens, in rows and columns.
    blank_frames: bool = False
    game: Game | None = None  # If set, frames are stored as its states, and drawn when needed.
    pack: PackShape | None = None  # If set, frames are `Picture`s, none larger than this.

    @property
    def frame_tokens(self) -> int:
        if self.pack is not None:
            return self.pack.tokens
        return sum(rows * columns for rows, columns in self.frame_grids)


@struct.dataclass
class Trajectory:
    """A batch of episodes as arrays, with the very tokens that were sampled.

    An episode is one or more rows. A row is one conversation, less a prefix that all rows share.
    Reward functions and metrics are given a trajectory in host memory, as NumPy arrays:

        def brevity(trajectory, dialogue):
            return -0.001 * trajectory.reply.length  # [episode, turn]

    Turns that were not played hold zeros, and `played` tells them from the others.
    """

    layout: Layout = struct.field(pytree_node=False)
    prefix: Int[Array, "episode prefix"]
    # An episode's rows, each `layout.row_width` long and padded on the right, end to end.
    ids: Int[Array, "episode slot"]
    turn: Int[Array, "episode slot"]  # The turn that a token is read for, or -1 on padding.
    frames: Any  # [episode, frame]: `Picture`s, or states of `layout.game`. None without any.
    row_frames: Int[Array, "episode row place"]  # The frames that each row shows, in order.
    frames_until: Int[Array, "episode turn+1"]  # How many frames the observations so far need.

    # Leading axes: episode, turn.
    reply: Reply
    reply_start: Int[Array, "episode turn"]  # The slot of the reply's first token.
    cut_off: Bool[Array, "episode turn"]  # It ran out of budget before a stop token.
    format_valid: Bool[Array, "episode turn"]
    tag: Int[Array, "episode turn"]  # Its pick among a format's tags, or -1 if it is not valid.
    spans: Int[Array, "episode turn description 2"]  # In bytes.
    section_ends: Int[Array, "episode turn section"]  # In bytes, or -1 if the sections are unknown.
    # Those that ran, then -1. Under the host driver, their hashes.
    actions: Int[Array, "episode turn action"]
    effective_moves: Int[Array, "episode turn"]  # How many of them changed the state.
    rewards: Rewards

    # Leading axes: episode, turn + 1. Turn t leads from state t to state t + 1.
    states: State  # None under the host driver.
    fingerprints: UInt32[Array, "episode turn+1 2"]  # Equal for states that look alike.
    stop: Int[Array, " episode"]
    # What the policy wrote before a turn, under the `compact` harness. It counts as of that turn.
    summary: Reply | None = None
    summary_start: Int[Array, "episode turn"] | None = None
    # Each turn's frame as a frozen tower encoded it.
    images: Float[Array, "episode turn image_token feature"] | None = None
    # The token on which each description's reward lands. Otherwise it is the turn's last.
    description_paid_at: Int[Array, "episode turn description"] | None = None
    arguments: Int[Array, "episode turn action argument"] | None = None  # In a game that has them.
    routes: Routes | None = None  # If a mixture of experts has played.

    @property
    def whole_actions(self) -> Int[Array, "episode turn action *word"]:
        """The actions with any arguments, as a game takes them."""
        if self.arguments is None:
            return self.actions
        return _side_by_side(self.actions[..., None], self.arguments)

    @property
    def action_words(self) -> Int[Array, "episode turn word"]:
        """Each turn's actions as one vector, which is equal for turns that did the same."""
        return self.whole_actions.reshape(*self.actions.shape[:2], -1)

    @property
    def played(self) -> Bool[Array, "episode turn"]:
        return self.reply.length > 0

    @property
    def success(self) -> Bool[Array, " episode"]:
        return self.stop == Stop.SUCCESS

    @property
    def counted(self) -> Bool[Array, " episode"]:
        """False for an episode that is left out, since it failed through no fault of the policy."""
        return self.stop != Stop.ENVIRONMENT_ERROR

    @property
    def generated(self) -> Reply:
        """All that the policy wrote in each turn: the room for any summary, and then the reply."""
        if self.summary is None:
            return self.reply
        both = zip(self.summary, self.reply, strict=True)
        rank = self.reply.ids.ndim
        return Reply(*(_side_by_side(a, b) if a.ndim == rank else a + b for a, b in both))

    @property
    def generated_slots(self) -> Int[Array, "episode turn token"]:
        """Where each generated token lies in `ids`."""
        slots = self.reply_start[..., None] + _places(self.reply)
        if self.summary is None or self.summary_start is None:
            return slots
        return _side_by_side(self.summary_start[..., None] + _places(self.summary), slots)

    @property
    def advantage_mask(self) -> Bool[Array, "episode turn token"]:
        """Marks every generated token. The critic and the estimators use these."""
        mask = self.reply.length[..., None] > _places(self.reply)
        if self.summary is None:
            return mask
        summarised = self.summary.length * self.played
        return _side_by_side(summarised[..., None] > _places(self.summary), mask)

    @property
    def loss_mask(self) -> Bool[Array, "episode turn token"]:
        """Marks the generated tokens that the policy chose, and the grammar did not force."""
        return self.advantage_mask & ~self.generated.forced

    @property
    def turn_end(self) -> Bool[Array, "episode turn token"]:
        """Marks each reply's last token."""
        return self.after_summary(self.reply.length[..., None] == _places(self.reply) + 1)

    @property
    def token_rewards(self) -> Float[Array, "episode turn token"]:
        """The rewards, each on the token that is paid for it."""
        rewards, paid_at = self.rewards, self.description_paid_at
        if paid_at is None:
            return jnp.where(self.turn_end, rewards.total[..., None], 0.0)
        described = jnp.stack([rewards.state_estimation, rewards.transition_modeling], axis=-1)
        sites = paid_at[..., None] == _places(self.reply)
        others = rewards.total_without("state_estimation", "transition_modeling")
        at_end = jnp.where(self.turn_end, others[..., None], 0.0)
        return at_end + self.after_summary(jnp.where(sites, described[..., None], 0.0).sum(axis=2))

    def after_summary(self, of_reply: Any, fill: float = 0) -> Any:
        """Pads an array over a reply's tokens into one over all the turn's generated tokens."""
        if self.summary is None:
            return of_reply
        return _side_by_side(np.full(self.summary.ids.shape, fill, of_reply.dtype), of_reply)

    def reply_ids(self, episode: int, turn: int) -> list[int]:
        """Returns the ids of one reply, its stop token included."""
        return self.reply.ids[episode, turn, : self.reply.length[episode, turn]].tolist()

    def state_at(self, episode: int, turn: int) -> State:
        """Returns a game's state before a turn. Only the device driver keeps states."""
        return jax.tree.map(lambda leaf: leaf[episode, turn], self.states)


def join_turns(array: Array) -> Array:
    """Lays each episode's replies end to end: [episode, turn, token] becomes [episode, time]."""
    return jnp.reshape(array, (len(array), -1))


def picture_array(
    episodes: Sequence[Sequence[Picture]], room: int
) -> Shaped[np.ndarray, "episode room"]:
    """Returns each episode's pictures as a trajectory holds them, padded with None."""
    pictures = np.full((len(episodes), room), None)
    for index, own in enumerate(episodes):
        pictures[index, : len(own)] = own
    return pictures


def bucket(size: int, least: int = 1) -> int:
    """Rounds a size up to a power of two, since every size is compiled."""
    return max(1 << max(size - 1, 0).bit_length(), least)


def _places(reply: Reply) -> Int[np.ndarray, " token"]:
    return np.arange(reply.ids.shape[-1])


def _side_by_side(first: Any, second: Any) -> Any:
    """Joins two arrays along their last axis. Arrays in host memory stay there."""
    return (np if isinstance(second, np.ndarray) else jnp).concatenate([first, second], axis=-1)
