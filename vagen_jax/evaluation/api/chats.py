"""What passes between a player and any vendor's client."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from vagen_jax.rollout.host.protocol import Failure

Part = str | bytes
"""Text, or a PNG."""


class Chat(NamedTuple):
    system: str
    turns: Sequence[Sequence[Part]]  # The user's and the model's by turns, ending with the user's.
    max_tokens: int


class Said(NamedTuple):
    """A refusal is a reply too, and an empty one: it is the model's doing, and no error."""

    text: str
    is_cut_off: bool
    read: int
    written: int


OVERFLOW = Failure("the conversation is longer than the model's context")

Ask = Callable[[Chat], Awaitable[Said | Failure]]
"""A failure is named, never quoted: a server's error text can echo the key."""
