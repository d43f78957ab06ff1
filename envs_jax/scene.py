"""What the 3D games share. Their states hold whole millimetres, and so never a NaN."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt8, UInt32

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, render
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.splits import hash_vectors, joined
from vagen_jax.errors import InputError

_MAX_TEXT = 2**16
_LARGEST = 20_000  # Squared distances must fit 32 bits.


class SceneGame(Game):
    @abstractmethod
    def view(self, state: State) -> tuple[Scene, Camera]: ...

    @abstractmethod
    def is_possible(self, state: State) -> bool:
        """Whether every number that selects something is in range. Runs on the host."""

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.config.resolution, self.config.resolution

    def draw(self, state: State) -> UInt8[Array, "height width 3"]:
        return render(*self.view(state), self.config.resolution)

    def has_changed(self, before: State, after: State) -> Bool[Array, ""]:
        return (joined(self.looks(before)) != joined(self.looks(after))).any()

    def fingerprint(self, state: State) -> UInt32[Array, "2"]:
        numbers = joined(self.looks(state))
        return hash_vectors(jnp.stack([numbers, ~numbers[::-1]]))

    def looks(self, state: State) -> State:
        """Without what a frame does not show."""
        return state.replace(time=0)

    def to_text(self, state: State) -> str:
        return json.dumps({key: np.asarray(leaf).tolist() for key, leaf in _parts(state).items()})

    def from_text(self, board: str | Sequence[str]) -> State:
        text, wanted = "\n".join([board] if isinstance(board, str) else board), self._shapes()
        if len(text) > _MAX_TEXT:
            raise InputError(f"a state may take up to {_MAX_TEXT} characters")
        try:
            given = json.loads(text.removeprefix("\ufeff"))
            parts = {key: np.array(value) for key, value in given.items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError("a state should be a JSON object, as `to_text` writes it") from None
        if {key: part.shape for key, part in parts.items()} != wanted:
            raise InputError(f"a state of this {self.name} config has the shapes {wanted}")
        for key, part in parts.items():
            if part.dtype.kind not in "ib" or abs(part).max() > _LARGEST:
                raise InputError(f"the state's {key} should hold whole numbers up to {_LARGEST}")
        blank = _parts(self.blank_state)
        state = self.blank_state.replace(**{k: parts[k].astype(blank[k].dtype) for k in parts})
        if not self.is_possible(state):
            raise InputError(f"the state holds a number that is out of range for {self.name}")
        return state

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: leaf.shape for key, leaf in _parts(self.blank_state).items()}


def _parts(state: State) -> dict[str, Any]:
    return {each.name: getattr(state, each.name) for each in fields(state) if each.name != "time"}
