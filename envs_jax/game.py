"""`Game`, the base class of the environments that run on the device, and its small records."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8, UInt32

from vagen_jax.envs_jax.levels.sampling import rejection_sample
from vagen_jax.envs_jax.levels.splits import flatten, hash_vectors
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.envs_jax.template import Filled
from vagen_jax.errors import InputError

State = Any
"""A game's own subclass of `GameState`."""
Action = Int[ArrayLike, "*word"]
"""An index into `action_names`. If actions take arguments, a vector: the index, then those."""
Actions = Int[Array, "action *word"]
"""A sequence of actions, padded with -1."""

MAX_TRIES = 5000


class GameState(struct.PyTreeNode):
    """The base of every game's state. As in gymnax, `time` counts the moves made."""

    time: Int[ArrayLike, ""]


class GameParams(struct.PyTreeNode):
    """gymnax's parameters, with the split to draw from and the attempts that a level may take."""

    max_steps_in_episode: int
    validation: Bool[ArrayLike, ""] = False
    max_tries: Int[ArrayLike, ""] = MAX_TRIES


class Solution(NamedTuple):
    """The moves that win from a state, and how many they are."""

    moves: Actions
    length: Int[Array, ""]  # -1 if none was found


class ShortPromptText(NamedTuple):
    """A game's part of the short system prompt."""

    goal: str
    moves: tuple[str, ...]
    describe_in_words: str
    describe_as_record: str
    move_limit: str | None = None  # In place of the usual sentence.


class FullPromptText(NamedTuple):
    """A game's part of the full system prompt, in whole sentences."""

    rules: str
    picture: str  # What a frame shows, and how each thing in it looks.
    moves: str
    describe_in_words: str
    describe_as_record: str


class ExampleTurn(NamedTuple):
    """One well-played turn, from which the full system prompt writes its worked example."""

    situation: str | None  # Stands in for the frame, which a system prompt cannot hold.
    thought: str
    before: State
    actions: Int[np.ndarray, "action *word"]
    after: State


class Game(ABC):
    """An environment with gymnax's API, which a model can play inside one compiled program.

    A game needs a state, `action_names`, the three abstract methods, and `draw` or `statement` to
    show itself by. Each further method is optional, and says what it unlocks. `GridGame` and
    `SceneGame` write many of them for our own games, and `GymnaxGame` takes them from an outside
    environment, which is the easy way to add one.

    Methods that take a state must work under `jit` and `vmap`, unless they say that they run on
    the host. `reset`, `step`, the success reward, the step limit and the spaces are provided.

    Example:
        env, params = make("frozenlake")
        frame, state = env.reset(key, params)
        action = env.solve(state, max_moves=16).moves[0]
        frame, state, reward, terminated, info = env.step_env(key, state, action, params)
    """

    config_type: ClassVar[type[GameConfig]]
    action_names: tuple[str, ...]
    goal = "Win the game."
    """The first line of the system prompt, unless `wording` and `guide` are the game's own."""
    is_built_in = True
    """Otherwise its starts may repeat, and its turns may cost more than we can know."""
    can_solve = True
    """Whether it has `solve`."""
    can_describe = True
    """Whether it has `describe`, or `objects` that the judge knows."""
    argument_counts: ClassVar[tuple[int, ...]] = ()
    """How many arguments each action takes, if any action takes some."""
    legend: ClassVar[Mapping[str, str]] = {}
    """The meaning of each symbol of text mode, in the order of the tile numbers."""
    fixed_level: State | None = None
    """The only level, if the config gives one."""
    shares_levels = False
    """Whether both splits draw from one set of several levels."""
    note: str | None = None
    """What a run should tell its user about the levels."""
    max_progress_reward = 0.0
    """The most that `move` pays over an episode which does not win."""
    min_progress_reward_of_win = 0.0
    """The least that `move` pays over a winning episode, besides `success_reward`."""

    def __init__(self, config: Any, split: str) -> None:
        self.config, self.split = config, split

    # What every game must have.

    @abstractmethod
    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[State, Bool[Array, ""]]:
        """Samples a level once. Returns it, and whether it is in the split and meets the filter.

        `generate` retries until one does. `levels.splits.sample_layout` keeps the splits apart.
        """

    @abstractmethod
    def move(
        self, key: PRNGKeyArray, state: State, action: Action
    ) -> tuple[State, Float[Array, ""]]:
        """Returns the next state, with `time` unchanged, and any reward for progress."""

    @abstractmethod
    def is_won(self, state: State) -> Bool[Array, ""]:
        """Returns whether the goal is reached."""

    # What a game may have.

    def draw(self, state: State) -> UInt8[Array, "height width 3"]:
        """Renders a state as an RGB frame, for vision mode."""
        raise InputError(f"{self.name} draws no frames; set env.render_mode=text")

    def statement(self, state: State) -> Filled:
        """Returns all that matters of a state, as a template to fill in, for text mode."""
        return Filled((), [])

    def solve(self, state: State, max_moves: int) -> Solution:
        """Returns a solution of at most `max_moves` moves, for the cold start and baselines."""
        raise InputError(
            f"{self.name} has no solver; give it a method solve, or set cold_start.steps=0, or "
            "cold_start.solver_moves=0 to teach the format with random moves"
        )

    def describe(self, state: State) -> str | None:
        """Returns true facts, split by commas, for the world-model rewards. Runs on the host."""
        return None

    def objects(self, state: State) -> Any:
        """Returns what a description is checked against, such as positions. Runs on the host."""
        text = self.describe(state)
        return None if text is None else {"description": text}

    @property
    def frame_shape(self) -> tuple[int, int]:
        """The height and width of a frame, in pixels."""
        height, width, _ = jax.eval_shape(self.draw, self.blank_state).shape
        return height, width

    @property
    def wording(self) -> ShortPromptText:
        """The game's sentences in the short system prompt."""
        advice = self._how_to_describe
        limit = "Give one." if self.config.max_actions_per_step == 1 else None
        return ShortPromptText(self.goal, self.action_names, advice, advice, limit)

    @property
    def guide(self) -> FullPromptText:
        """The game's sentences in the full system prompt."""
        shown = "a picture" if self.config.render_mode == "vision" else "a text"
        moves, advice = f"The moves are: {', '.join(self.action_names)}.", self._how_to_describe
        return FullPromptText(
            self.goal, f"Each turn you get {shown} of the game.", moves, advice, advice
        )

    def example_turn(self, max_moves: int) -> ExampleTurn:
        """Plays up to `max_moves` moves for the full prompt. By default it only shows the form."""
        first = np.zeros(1, np.int32)
        after = (
            self.state_after(self._first_level, first) if self.can_describe else self._first_level
        )
        return ExampleTurn(None, "This move may help.", self._first_level, first, after)

    def from_text(self, board: str | Sequence[str]) -> State:
        """Parses what `to_text` writes, or raises `InputError`. Runs on the host."""
        raise InputError(f"{self.name} cannot read a state from text")

    def to_text(self, state: State) -> str:
        """Writes a state as text, for logs and for people. Runs on the host."""
        return self.describe(state) or self.render_text(state)

    def to_draw(self, states: State) -> State:
        """Returns states without what `draw` does not read, for the learner."""
        return states

    def check_states(self, states: State) -> None:  # noqa: B027
        """Raises if states in host memory are unsound, since compiled code cannot."""

    def is_terminated(self, state: State, params: GameParams | None = None) -> Bool[Array, ""]:
        """Returns whether the episode is won or lost. By default it cannot be lost."""
        return self.is_won(state)

    def caption(self, state: State) -> Filled:
        """Returns the text of an observation: by default the statement, in text mode only."""
        return Filled((), []) if self.config.render_mode == "vision" else self.statement(state)

    def visible(self, state: State) -> State:
        """Returns the state with zeros for whatever a frame does not show."""
        return state.replace(time=0)

    def has_changed(self, before: State, after: State) -> Bool[Array, ""]:
        """Returns whether a move had a visible effect."""
        return (flatten(self.visible(before)) != flatten(self.visible(after))).any()

    def fingerprint(self, state: State) -> UInt32[Array, "2"]:
        """Returns a 64-bit hash that is equal for states which look alike."""
        numbers = flatten(self.visible(state))
        return hash_vectors(jnp.stack([numbers, ~numbers[::-1]]))

    def wander(self, state: State, key: PRNGKeyArray) -> Actions:
        """Returns a turn of exploring moves that ignore the goal. By default they are uniform."""
        return self.random_actions(key, self.config.max_actions_per_step)

    def random_actions(self, key: PRNGKeyArray, count: int) -> Actions:
        """Samples `count` actions uniformly."""
        return jax.random.randint(key, (count,), 0, self.num_actions)

    def move_as_intended(self, state: State, action: Action) -> State:
        """Returns the next state when chance plays no part. A game of chance overrides it."""
        return self.move(jax.random.key(0), state, action)[0]

    def mirrored(self, state: State, actions: Actions, key: PRNGKeyArray) -> tuple[State, Actions]:
        """Returns a random rotation or reflection of a state, and the same actions in it.

        Self-imitation trains on the result, so in place of a validation level it returns its
        arguments. By default it always does.
        """
        return state, actions

    def too_few_levels(self, split: str, evidence: str) -> str:
        """Returns the error message for a config under which `try_level` hardly ever succeeds."""
        return f"too few {self.name} levels are in the {split} split ({evidence})"

    # What is built on those.

    def generate(self, key: PRNGKeyArray, params: GameParams) -> tuple[State, Bool[Array, ""]]:
        """Returns a level, and whether it was found within `params.max_tries` attempts."""
        if self.fixed_level is not None:
            return jax.tree.map(jnp.asarray, self.fixed_level), jnp.asarray(True)
        attempt = partial(self.try_level, validation=params.validation)
        return rejection_sample(attempt, key, params.max_tries)

    def reset_env(self, key: PRNGKeyArray, params: GameParams) -> tuple[Array, State]:
        """Returns the first observation and state of a new level."""
        state, _ = self.generate(key, params)
        return self.get_obs(state), state

    @partial(jax.jit, static_argnames="self")
    def step(
        self,
        key: PRNGKeyArray,
        state: State,
        action: Action,
        params: GameParams | None = None,
    ) -> tuple[Array, State, Float[Array, ""], Bool[Array, ""], Bool[Array, ""], dict[str, Array]]:
        """Makes one move and auto-resets, as gymnax does, but seeks a level only if one is due."""
        params = params or self.default_params
        move_key, level_key = jax.random.split(key)
        seen, state, reward, terminated, info = self.step_env(move_key, state, action, params)
        truncated = self.is_truncated(state, params)
        done = terminated | truncated
        fresh, _ = self.generate(level_key, params.replace(max_tries=done * params.max_tries))
        if jax.tree.map(jnp.shape, fresh) != jax.tree.map(jnp.shape, state):
            raise InputError(
                "this board's size or number of pieces differs from the environment's, so `step` "
                "cannot reset it; use `step_env`, or `make` an environment that matches"
            )
        state = jax.tree.map(lambda new, old: jnp.where(done, new, old), fresh, state)
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": seen}
        return self.get_obs(state), state, reward, terminated, truncated, info

    def step_env(
        self, key: PRNGKeyArray, state: State, action: Action, params: GameParams
    ) -> tuple[Array, State, Float[Array, ""], Bool[Array, ""], dict[str, Array]]:
        """Makes one move with no auto-reset. A finished episode stays as it is, and earns 0."""
        playing = ~self.is_terminated(state)
        moved, progress = self.move(key, state, action)
        won = self.is_won(moved)
        reward = progress + won * self.config.success_reward - self.config.step_penalty
        moved = moved.replace(time=state.time + 1)
        after = jax.tree.map(lambda new, old: jnp.where(playing, new, old), moved, state)
        info = {"success": self.is_won(after), "effective": self.has_changed(state, after)}
        reward = jnp.where(playing, reward, 0.0).astype(jnp.float32)
        return self.get_obs(after), after, reward, self.is_terminated(after), info

    def is_truncated(self, state: State, params: GameParams) -> Bool[Array, ""]:
        return state.time >= params.max_steps_in_episode

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Array:
        """Returns the observation, which by default is the frame."""
        return self.draw(state)

    def render_text(self, state: State) -> str:
        """Returns the statement of a state as a string. Runs on the host."""
        return self.statement(state).text()

    def state_after(self, state: State, actions: Int[np.ndarray, "action *word"]) -> State:
        """Plays the actions as intended, and returns the last state. Runs on the host."""
        return jax.device_get(reduce(jax.jit(self.move_as_intended), actions, state))

    def choices(self, actions: Int[Any, "..."]) -> Int[Any, "..."]:
        """Returns each action's index into `action_names`, without its arguments."""
        return actions[..., 0] if self.argument_counts else actions

    def write_actions(self, actions: Int[Any, "action *word"]) -> list[str]:
        """Returns the actions as a reply writes them, without the padding."""
        written = []
        for choice, *given in np.reshape(actions, (len(actions), -1)).tolist():
            if choice >= 0:
                arguments = given and given[: self.argument_counts[choice]]
                call = f"({','.join(map(str, arguments))})" if arguments else ""
                written.append(self.action_names[choice] + call)
        return written

    def params_for(self, split: str) -> GameParams:
        """Returns the parameters under which `reset` draws from that split."""
        return GameParams(max_steps_in_episode=self.config.max_steps, validation=split == "val")

    @property
    def default_params(self) -> GameParams:
        return self.params_for(self.split)

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @cached_property
    def blank_state(self) -> State:
        """A state of zeros, in the shapes and dtypes of a level."""
        level = jax.eval_shape(self.generate, jax.random.key(0), self.default_params)[0]
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), level)

    @cached_property
    def _first_level(self) -> State:
        return jax.device_get(
            jax.jit(self.generate)(jax.random.key(0), self.params_for("train"))[0]
        )

    @property
    def _how_to_describe(self) -> str:
        example = self.describe(self._first_level) if self.can_describe else None
        return f'List the facts, as in "{example}".' if example else "Say what you see."

    def action_space(self, params: GameParams | None = None) -> Any:
        return gymnax_spaces().Discrete(self.num_actions)

    def observation_space(self, params: GameParams | None = None) -> Any:
        return gymnax_spaces().Box(0, 255, (*self.frame_shape, 3), jnp.uint8)


def gymnax_spaces() -> Any:
    """Returns gymnax's module of spaces. It is imported late, since importing gymnax starts JAX."""
    return import_module("gymnax.environments.spaces")
