"""`SceneGame`, the base class of the 3D games."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from jaxtyping import Array, UInt8

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, render
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.errors import InputError

_MAX_TEXT = 2**16
_LARGEST = 20_000  # Squared distances must fit 32 bits.


class SceneGame(Game):
    """A game that the ray caster draws, and whose states are written as JSON.

    A subclass sets `config_type`, which extends `SceneConfig`, and `action_names`. It writes
    `view`, `is_possible`, `try_level`, `move`, `is_won`, `solve`, `statement`, `objects`,
    `wording`, `guide` and `example_turn`. `Navigation` is an example.

    A state holds only booleans and integers, with lengths in millimetres, and so never a NaN.
    """

    @abstractmethod
    def view(self, state: State) -> tuple[Scene, Camera]:
        """Returns the solids to draw, and the camera that looks at them."""

    @abstractmethod
    def is_possible(self, state: State) -> bool:
        """Returns whether the numbers of a parsed state are in range. Runs on the host."""

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.config.resolution, self.config.resolution

    def draw(self, state: State) -> UInt8[Array, "height width 3"]:
        return render(*self.view(state), self.config.resolution)

    def to_text(self, state: State) -> str:
        return json.dumps({key: np.asarray(leaf).tolist() for key, leaf in _parts(state).items()})

    def from_text(self, board: str | Sequence[str]) -> State:
        text = board if isinstance(board, str) else "\n".join(board)
        if len(text) > _MAX_TEXT:
            raise InputError(f"a state may take up to {_MAX_TEXT} characters")
        try:
            given = json.loads(text.removeprefix("\ufeff"))
            parts = {key: np.array(value) for key, value in given.items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError("a state should be a JSON object, as `to_text` writes it") from None
        blank = _parts(self.blank_state)
        wanted = {key: leaf.shape for key, leaf in blank.items()}
        if {key: part.shape for key, part in parts.items()} != wanted:
            raise InputError(f"a state of this {self.name} config has the shapes {wanted}")
        for key, part in parts.items():
            if part.dtype.kind not in "ib" or part.min() < -_LARGEST or part.max() > _LARGEST:
                raise InputError(f"the state's {key} should hold whole numbers up to {_LARGEST}")
        state = self.blank_state.replace(**{k: parts[k].astype(blank[k].dtype) for k in parts})
        if not self.is_possible(state):
            raise InputError(f"the state holds a number that is out of range for {self.name}")
        return state


def _parts(state: State) -> dict[str, Any]:
    """Returns the state's fields by name, except for `time`."""
    return {each.name: getattr(state, each.name) for each in fields(state) if each.name != "time"}
