"""The record of a batch of episodes, which every later stage reads."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.envs_jax.grid import State


class Stop(IntEnum):
    """Why an episode ended. Estimators treat all alike: no value is bootstrapped past the end."""

    RUNNING = 0
    SUCCESS = 1
    FAILURE = 2  # The rules ended it, as a hole does.
    TURN_LIMIT = 3
    STEP_LIMIT = 4
    CONTEXT_LIMIT = 5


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
        """A reply that no model sampled."""
        blank = jnp.zeros(ids.shape)
        return cls(ids, length, blank, blank, blank.astype(bool), jnp.zeros_like(ids))


class Rewards(NamedTuple):
    """Each turn's reward by component. The rollout fills in the first two."""

    task: Float[Array, "episode turn"]
    format: Float[Array, "episode turn"]
    state_estimation: Float[Array, "episode turn"]
    transition_modeling: Float[Array, "episode turn"]
    unplayed_turns: Float[Array, "episode turn"]

    @property
    def total(self) -> Float[Array, "episode turn"]:
        return sum(self[1:], self[0])


@struct.dataclass
class Trajectory:
    # One contiguous row of tokens per episode, which follows the shared system prompt.
    ids: Int[Array, "episode slot"]
    positions: Int[Array, "episode slot 3"]
    turn: Int[Array, "episode slot"]  # -1 on padding

    # Leading axes: episode, turn.
    reply: Reply
    reply_start: Int[Array, "episode turn"]  # The slot of the reply's first token.
    cut_off: Bool[Array, "episode turn"]  # It ran out of budget before a stop token.
    format_valid: Bool[Array, "episode turn"]
    spans: Int[Array, "episode turn description 2"]
    actions: Int[Array, "episode turn action"]  # Those that ran, then -1.
    rewards: Rewards

    states: State  # Leading axes: episode, turn + 1. Turn t leads from state t to state t + 1.
    stop: Int[Array, " episode"]
    # Each turn's frame as a frozen tower encoded it. Otherwise frames are redrawn from the states.
    images: Float[Array, "episode turn image_token feature"] | None = None
    # The token on which each description's reward lands. Otherwise it is the turn's last.
    description_paid_at: Int[Array, "episode turn description"] | None = None

    @property
    def played(self) -> Bool[Array, "episode turn"]:
        return self.reply.length > 0

    @property
    def success(self) -> Bool[Array, " episode"]:
        return self.stop == Stop.SUCCESS

    @property
    def advantage_mask(self) -> Bool[Array, "episode turn token"]:
        """Every generated token. The critic and the estimators use these."""
        return self.reply.length[..., None] > np.arange(self.reply.ids.shape[-1])

    @property
    def loss_mask(self) -> Bool[Array, "episode turn token"]:
        """The generated tokens that the policy chose."""
        return self.advantage_mask & ~self.reply.forced

    @property
    def turn_end(self) -> Bool[Array, "episode turn token"]:
        return self.reply.length[..., None] == np.arange(self.reply.ids.shape[-1]) + 1

    @property
    def token_rewards(self) -> Float[Array, "episode turn token"]:
        rewards, paid_at = self.rewards, self.description_paid_at
        if paid_at is None:
            return jnp.where(self.turn_end, rewards.total[..., None], 0.0)
        described = jnp.stack([rewards.state_estimation, rewards.transition_modeling], axis=-1)
        sites = paid_at[..., None] == np.arange(self.reply.ids.shape[-1])
        nothing = jnp.zeros_like(rewards.task)
        others = rewards._replace(state_estimation=nothing, transition_modeling=nothing).total
        at_end = jnp.where(self.turn_end, others[..., None], 0.0)
        return at_end + jnp.where(sites, described[..., None], 0.0).sum(axis=2)

    def reply_ids(self, episode: int, turn: int) -> list[int]:
        return self.reply.ids[episode, turn, : self.reply.length[episode, turn]].tolist()

    def state_at(self, episode: int, turn: int) -> State:
        return jax.tree.map(lambda leaf: leaf[episode, turn], self.states)


def join_turns(array: Array) -> Array:
    """[episode, turn, token] to [episode, time]: an episode's replies end to end."""
    return jnp.reshape(array, (len(array), -1))
