"""`GymnaxGame`, which lets any JAX environment with discrete actions play in a compiled rollout.

The environment needs gymnax's reset and step, and a picture or a text to show. Its optional
methods have the names and meanings of `Game`'s: `draw`, `caption`, `describe`, `solve` and
`fingerprint`.
"""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, UInt8

from vagen_jax.envs_jax.game import Action, Game, GameParams, GameState, Solution
from vagen_jax.envs_jax.levels.splits import is_validation
from vagen_jax.envs_jax.outside.api import DEFAULT_GOAL, GymnaxApi
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.envs_jax.template import Filled, alternatives
from vagen_jax.errors import InputError, TrainingError, first_line
from vagen_jax.inputs.returns import is_won

MAX_ACTIONS = 64
_LONGEST_SOLUTION = 64
_SMALLEST_PICTURE = 16  # A smaller array of floats is more likely a grid of features.


class CannotCompile(InputError):
    """Raised, with the reason, if only the host driver's adapter can play an environment."""


class GymnaxState(GameState):
    """An environment's own state, and what its last step gave."""

    own: tuple[Array, ...] | None  # Its leaves, as plain arrays that NumPy can hold.
    frame: UInt8[Array, "height width 3"] | None  # The observation, if that is what is shown.
    total: Float[Array, ""]  # Of the rewards so far.
    won: Bool[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    frame_fits: Bool[Array, ""]
    caption_fits: Bool[Array, ""]


class GymnaxGame(Game):
    """An outside environment as a game. Building it raises `CannotCompile` if it cannot be one."""

    config: GymnaxConfig
    config_type = GymnaxConfig
    is_built_in = False

    def __init__(self, config: GymnaxConfig, split: str) -> None:
        super().__init__(config, split)
        self.api = api = GymnaxApi(config.id, json.loads(config.kwargs), json.loads(config.params))
        self.action_names = _action_names(api, config)
        self.goal = config.goal or getattr(api.env, "goal_text", DEFAULT_GOAL)
        self.can_solve = api.defines("solve")
        self.can_describe = api.defines("describe") and not api.may_reset_itself
        self.shares_levels = not api.defines("fingerprint")
        if self.shares_levels:
            self.note = "with no method fingerprint, validation may start where training does"
        if api.defines("describe") and not self.can_describe:
            self.note = "describe is not used, since a step of its own may lose the last state"

        observation = self._trace_states()
        self._white = None if api.defines("draw") else _white_of(observation, api)
        is_seen = api.defines("draw") or self._white is not None
        if not is_seen and not api.defines("caption"):
            raise CannotCompile(
                "its observation is not one RGB picture, and it has no method draw or caption"
            )
        self.config = config.model_copy(update={"render_mode": "vision" if is_seen else "text"})
        self._trace_methods()

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[GymnaxState, Bool[Array, ""]]:
        state = self._state(*self.api.reset(key))
        return state, self.shares_levels | (is_validation(self.visible(state)) == validation)

    def generate(self, key: PRNGKeyArray, params: GameParams) -> tuple[GymnaxState, Array]:
        if self.shares_levels:
            return self._state(*self.api.reset(key)), jnp.asarray(True)
        return super().generate(key, params)

    def move(
        self, key: PRNGKeyArray, state: GymnaxState, action: Action
    ) -> tuple[GymnaxState, Float[Array, ""]]:
        # Padding is stepped too, before its result is dropped.
        step = self.api.step(key, self.own_state(state), jnp.maximum(action, 0))
        total, is_over = state.total + step.reward, step.terminated | step.truncated
        won = jnp.asarray(step.info.get("success", step.info.get("is_success", False)), bool)
        if self.config.success_return is not None:
            won = is_won(total, self.config.success_return, is_over)
        flags = {"won": won.reshape(()), "terminated": step.terminated, "truncated": step.truncated}
        moved = self._state(step.observation, step.state)
        return moved.replace(time=state.time, total=total, **flags), step.reward

    def is_won(self, state: GymnaxState) -> Bool[Array, ""]:
        return state.won

    def is_terminated(self, state: GymnaxState, params: Any = None) -> Bool[Array, ""]:
        return state.won | state.terminated

    def is_truncated(self, state: GymnaxState, params: GameParams) -> Bool[Array, ""]:
        return state.truncated

    def draw(self, state: GymnaxState) -> UInt8[Array, "height width 3"]:
        return self.api.env.draw(self.own_state(state)) if state.frame is None else state.frame

    def to_draw(self, states: GymnaxState) -> GymnaxState:
        own = states.own if states.frame is None else None
        return jax.tree.map(lambda _: None, states).replace(own=own, frame=states.frame)

    def caption(self, state: GymnaxState) -> Filled:
        if not self.api.defines("caption"):
            return Filled((), [])
        caption: Filled = self.api.env.caption(self.own_state(state))
        return caption

    def statement(self, state: GymnaxState) -> Filled:
        return self.caption(state)

    def describe(self, state: GymnaxState) -> str | None:
        if not self.can_describe:
            return None
        text = self.api.env.describe(self.own_state(jax.device_get(state)))
        if not isinstance(text, str) or not re.search(r"\w", text) or "<" in text:
            raise InputError(f"{self.config.id}: describe should return some words, with no '<'")
        return text

    def solve(self, state: GymnaxState, max_moves: int) -> Solution:
        if not self.can_solve:
            raise InputError(
                f"{self.config.id} has no method solve. To train it, set cold_start.steps=0, or "
                "cold_start.solver_moves=0 to teach the format with random moves"
            )
        solve, most = self.api.env.solve, min(max_moves, _LONGEST_SOLUTION)
        offered = {"max_moves": most, "params": self.api.params}
        asked = {
            name: offered[name] for name in offered.keys() & inspect.signature(solve).parameters
        }
        found = solve(self.own_state(state), **asked)
        moves = jnp.ravel(jnp.asarray(getattr(found, "moves", found), jnp.int32))
        length = (moves >= 0).sum()
        padded = jnp.pad(moves, (0, max(most - len(moves), 0)), constant_values=-1)[:most]
        return Solution(padded, jnp.where(length > 0, length, -1))

    def visible(self, state: GymnaxState) -> Any:
        if self.shares_levels:
            is_seen = self.config.render_mode == "vision"
            shown = self.draw(state) if is_seen else None, self.caption(state).picks()
        else:
            shown = self.api.env.fingerprint(self.own_state(state))
        return [_as_integers(jnp.asarray(leaf)) for leaf in jax.tree.leaves(shown)]

    def get_obs(self, state: GymnaxState, params: Any = None, key: Any = None) -> Array:
        return self.draw(state) if self.config.render_mode == "vision" else jnp.zeros(0)

    def check_states(self, states: GymnaxState) -> None:
        if not np.isfinite(states.total).all():
            raise TrainingError(f"{self.config.id} paid a reward that is not finite")
        if not np.all(states.frame_fits):
            raise TrainingError(
                f"{self.config.id} shows pixels far outside 0 to {self._white:g}; make them uint8"
            )
        if not np.all(states.caption_fits):
            raise TrainingError(f"{self.config.id} has a caption with a value outside its slot")

    def too_few_levels(self, split: str, evidence: str) -> str:
        return (
            f"too few of {self.config.id}'s starts are in the {split} split ({evidence}); with so "
            "few different ones, take away its method fingerprint"
        )

    def own_state(self, state: GymnaxState) -> Any:
        """Returns the state as the environment knows it."""
        leaves = zip(state.own or (), self._key_kinds, strict=True)
        return self._structure.unflatten(
            leaf if kind is None else jax.random.wrap_key_data(leaf, dtype=kind)
            for leaf, kind in leaves
        )

    def _state(self, observation: Any, own: Any) -> GymnaxState:
        leaves = zip(map(_without_keys, jax.tree.leaves(own)), self._dtypes, strict=True)
        frame, no, fits = None, jnp.asarray(False), jnp.asarray(True)
        if self._white is not None:
            [frame] = jax.tree.leaves(observation)
            if frame.dtype != jnp.uint8:
                fits = (
                    abs(frame / self._white - 0.5) < 1
                ).all()  # Lighting may overshoot a little.
                frame = jnp.round(frame * (255 / self._white)).clip(0, 255).astype(jnp.uint8)
        arrays = tuple(leaf.astype(dtype) for leaf, dtype in leaves)
        state = GymnaxState(jnp.int32(0), arrays, frame, jnp.float32(0), no, no, no, fits, ~no)
        if not isinstance(caption := self.caption(state), Filled):
            raise CannotCompile("its caption should return a Filled template")
        picks = jnp.concatenate([jnp.zeros(0, int), *map(jnp.ravel, caption.picks())])
        counts = np.array(list(map(len, alternatives(caption.template))), int)
        return state.replace(caption_fits=((picks >= 0) & (picks < counts)).all())

    def _trace_states(self) -> Any:
        """Notes the form of the environment's states, and returns that of its observations."""
        key = jax.random.key(0)
        with _tracing("reset"):
            observation, first = jax.eval_shape(self.api.reset, key)
        with _tracing("step"):
            second = jax.eval_shape(self.api.step, key, first, np.int32(0)).state
        before, after = (
            jax.eval_shape(lambda s: jax.tree.map(_without_keys, s), each)
            for each in (first, second)
        )
        if [a.shape for a in jax.tree.leaves(before)] != [a.shape for a in jax.tree.leaves(after)]:
            raise CannotCompile("a step changes the shape of its state")
        leaves = jax.tree.leaves(first)
        self._structure: Any = jax.tree.structure(first)
        self._key_kinds = [leaf.dtype if _is_key(leaf) else None for leaf in leaves]
        # A reset often writes 0 where a step puts a float.
        self._dtypes = list(map(jnp.result_type, jax.tree.leaves(before), jax.tree.leaves(after)))
        return observation

    def _trace_methods(self) -> None:
        key = jax.random.key(0)
        with _tracing("caption"):
            state = jax.eval_shape(lambda key: self._state(*self.api.reset(key)), key)
        with _tracing("step"):
            jax.eval_shape(self.move, key, state, np.int32(0))
        if self.api.defines("draw"):
            with _tracing("draw"):
                frame = jax.eval_shape(self.draw, state)
            if getattr(frame, "dtype", None) != jnp.uint8 or frame.shape[2:] != (3,):
                raise CannotCompile("its draw should return uint8 of [height, width, 3]")
        with _tracing("fingerprint"):
            jax.eval_shape(self.visible, state)
        if self.can_solve:
            with _tracing("solve"):
                jax.eval_shape(lambda own: self.solve(own, 1), state)


@contextmanager
def _tracing(method: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise CannotCompile(f"its {method} fails under jax.jit, with {cause}") from error


def _action_names(api: GymnaxApi, config: GymnaxConfig) -> tuple[str, ...]:
    names, space = config.actions or tuple(getattr(api.env, "action_names", ())), api.action_space
    if space is None and not names:
        raise InputError(f"{config.id} needs action_names or a method action_space")
    if space is not None and type(space).__name__ != "Discrete":
        raise CannotCompile(f"its actions are a {type(space).__name__}, and not Discrete")
    count = len(getattr(api.env, "action_names", names)) if space is None else int(space.n)
    if count > MAX_ACTIONS:
        raise CannotCompile(f"it has more than {MAX_ACTIONS} actions")
    names = names or tuple(map(str, range(count)))
    if not len(names) == len({name.lower() for name in names}) == count:
        raise InputError(f"env.config.actions should hold {count} different names")
    for name in names:
        if not re.fullmatch(r"[^\s<(]+( [^\s<(]+)*", name) or config.action_sep in name:
            raise CannotCompile(f"the compiled parser cannot read the action {name!r}")
    if config.answers and set(config.answers) != set(names):
        raise CannotCompile("env.answers are not the names of its actions")
    return names


def _white_of(observation: Any, api: GymnaxApi) -> float | None:
    """Returns the value of white, if the observation is one RGB picture and nothing else."""
    leaves = jax.tree.leaves(observation)
    if len(leaves) != 1 or leaves[0].shape[2:] != (3,):
        return None
    if leaves[0].dtype == jnp.uint8:
        return 255
    bounds = 0.0, 1.0 if jnp.issubdtype(leaves[0].dtype, jnp.floating) else 255.0
    with suppress(AttributeError, NotImplementedError):
        space = api.env.observation_space(api.params)
        bounds = float(np.min(space.low)), float(np.max(space.high))
    is_large = min(leaves[0].shape[:2]) >= _SMALLEST_PICTURE
    return bounds[1] if is_large and bounds in ((0, 1), (0, 255)) else None


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(leaf: Any) -> Array:
    array = leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf)
    return jax.random.key_data(array) if _is_key(array) else array


def _as_integers(array: Array) -> Array:
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    return jax.lax.bitcast_convert_type(array.astype(jnp.float32), jnp.int32)
