"""Navigation as a gymnax environment."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, UInt8

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene
from vagen_jax.envs_jax.game import Action, Actions, ExampleTurn, Guide, Solution, Wording
from vagen_jax.envs_jax.levels.dice import Dice
from vagen_jax.envs_jax.navigation import drawing, guide, levels, rules, solver, wording
from vagen_jax.envs_jax.navigation.rules import NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig
from vagen_jax.envs_jax.navigation.things import NAMES
from vagen_jax.envs_jax.scene import SceneGame
from vagen_jax.envs_jax.template import Choice, Filled, Integer

_FARTHEST = 80  # In decimetres, along either axis.


class Navigation(SceneGame):
    config_type = NavigationConfig
    action_names = rules.ACTIONS

    @property
    def wording(self) -> Wording:
        return wording.wording(self.config)

    @property
    def guide(self) -> Guide:
        return guide.guide(self.config)

    def example_turn(self, most_moves: int) -> ExampleTurn:
        return guide.example_turn(self.config, most_moves)

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[NavigationState, Bool[Array, ""]]:
        return levels.try_level(self.config, key, validation)

    def too_few_levels(self, split: str, evidence: str) -> str:
        return (
            f"too few navigation levels in the {split} split have a start at start_distance="
            f"{list(self.config.start_range)} with a walk of up to {self.config.longest_walk} "
            f"steps ({evidence}); change that, or raise max_steps or success_threshold"
        )

    def move(
        self, key: PRNGKeyArray, state: NavigationState, action: Action
    ) -> tuple[NavigationState, Float[Array, ""]]:
        return rules.move(state, jnp.asarray(action), self.config.stride), jnp.float32(0)

    def is_won(self, state: NavigationState) -> Bool[Array, ""]:
        return jnp.asarray(solver.is_near(self.config, state, state.position))

    def looks(self, state: NavigationState) -> NavigationState:
        return super().looks(state).replace(bumped=False)

    def view(self, state: NavigationState) -> tuple[Scene, Camera]:
        return drawing.view(state, self.config.fov)

    def draw(self, state: NavigationState) -> UInt8[Array, "height width 3"]:
        """Most of a room is out of view, but only a frame that is drawn alone can skip it."""
        at_once = super().draw
        one_by_one = jax.custom_batching.sequential_vmap(at_once)
        return jax.lax.platform_dependent(state, cpu=one_by_one, default=at_once)

    def caption(self, state: NavigationState) -> Filled:
        target = state.kinds[0]
        other = state.kinds[1] if len(state.kinds) > 1 else (target + 1) % len(NAMES)
        task = Choice(wording.instructions(self.config.eval_set))
        chosen = (state.phrasing * len(NAMES) + target) * len(NAMES) + other
        return Filled(("Task:", task, Choice(wording.BUMPED)), [chosen, state.bumped])

    def statement(self, state: NavigationState) -> Filled:
        length = Integer(_FARTHEST, -_FARTHEST)
        offset = [(each + 50) // 100 for each in rules.target_offset(state)]
        return Filled(("target", length, " dm ahead,", length, " dm right"), offset)

    def objects(self, state: NavigationState) -> dict[str, list[tuple[int, ...]]]:
        """The target, by its name: millimetres ahead, and to the right."""
        return {NAMES[state.kinds[0]]: [tuple(map(int, rules.target_offset(state)))]}

    def solve(self, state: NavigationState, max_moves: int) -> Solution:
        return solver.solve(self.config, state, max_moves)

    def wander(self, state: NavigationState, key: PRNGKeyArray) -> Actions:
        """One turn to look around, or a walk that goes mostly forwards."""
        count = self.config.max_actions_per_step
        dice = Dice(key, count + 2)
        walk = jnp.array([*[rules.FORWARD] * 3, rules.LEFT, rules.RIGHT])[dice.between(0, 4, count)]
        turn = dice.between(rules.TURN_RIGHT, rules.TURN_LEFT)
        looks = dice.between(0, 4) < jnp.where(state.bumped, 4, 2)
        return jnp.where(looks, jnp.where(jnp.arange(count) == 0, turn, -1), walk)

    def is_possible(self, state: NavigationState) -> bool:
        ranges: list[tuple[Array, int, int | Array]] = [
            (state.room, 1, solver.room_sides(self.config)[1]),
            (state.position, 0, state.room),
            (state.places, 0, state.room),
            (state.kinds, 0, len(NAMES) - 1),
            (state.phrasing, 0, wording.PHRASINGS - 1),
            (state.heading, 0, 3),
            (state.pitch, rules.LOWEST_PITCH, rules.HIGHEST_PITCH),
        ]
        return all(((low <= value) & (value <= high)).all() for value, low, high in ranges)
