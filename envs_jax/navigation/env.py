"""Navigation: its prompts, its choice of levels and its observations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, UInt8

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene
from vagen_jax.envs_jax.game import (
    Action,
    Actions,
    ExampleTurn,
    FullPromptText,
    ShortPromptText,
    Solution,
)
from vagen_jax.envs_jax.levels.sampling import Dice
from vagen_jax.envs_jax.levels.splits import sample_layout
from vagen_jax.envs_jax.navigation import rooms, rules, solver
from vagen_jax.envs_jax.navigation.objects import NAMES, PHRASINGS, THINGS, instructions
from vagen_jax.envs_jax.navigation.rules import NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig
from vagen_jax.envs_jax.scene import SceneGame
from vagen_jax.envs_jax.template import Choice, Filled, Integer

_FARTHEST = 80  # In decimetres, along either axis.


class Navigation(SceneGame):
    """VAGEN's navigation task in our own rooms: walk up to the object that an instruction names."""

    config_type = NavigationConfig
    action_names = rules.ACTIONS

    @property
    def wording(self) -> ShortPromptText:
        return ShortPromptText(
            f"You are in a room. Get within {self.config.success_threshold:g} m of the target. A "
            f"step is {self.config.step_length:g} m, and a turn is a quarter circle.",
            self.action_names,
            'Place the target from you, as in "lamp ahead left" or "target behind".',
            'Place the target from you, as in {"lamp": "ahead left"} or {"target": "behind"}.',
        )

    @property
    def guide(self) -> FullPromptText:
        looks = "\n".join(f"{thing.name}: {thing.look}" for thing in THINGS)
        directions = "ahead, behind, left or right, or two of those together"
        return FullPromptText(
            "You are walking through a room. The task tells you which object is your target, and "
            f"you win when you are within {self.config.success_threshold:g} m of it. Walls, "
            "furniture and objects block your way. If you cannot see the target, turn to look for "
            "it.",
            "Each turn you get the task, and a picture of what is in front of you. Walls are "
            "beige, the floor has grey tiles, and furniture is plain brown blocks. The objects are "
            f"simple shapes:\n{looks}",
            "The moves move_forward, move_backward, move_left and move_right each take one step of "
            f"{self.config.step_length:g} m without turning. turn_left and turn_right turn you by "
            f"90 degrees. look_up and look_down tilt your view by {rules.PITCH_DEGREES} degrees.",
            f"Name the target, and say where it is from you: {directions}.",
            f"Give JSON with the target's name and where it is from you: {directions}.",
        )

    def example_turn(self, max_moves: int) -> ExampleTurn:
        """Walks towards a lamp that is too far away for the turn to end early."""
        start, stride = 2000, self.config.stride
        ahead = round(1000 * self.config.success_threshold) + 2 * stride
        left = round(0.4 * ahead) + 3 * stride // 2  # Two steps turn "ahead left" into "ahead".
        before = self.blank_state.replace(
            room=np.array([10_000, 10_000]),
            blocks=np.zeros((0, 5), int),
            kinds=np.array([NAMES.index("lamp")]),
            places=np.array([[start + ahead, start + left]]),
            position=np.array([start, start]),
        )
        actions = np.array([rules.LEFT, rules.LEFT, rules.FORWARD][:max_moves])
        return ExampleTurn(
            f"Suppose that your target is the lamp, and that it stands about {ahead / 1000:.1f} m "
            f"ahead and {left / 1000:.1f} m to the left.",
            "The way is clear, so I step to the left to line up with it, and then walk forward.",
            before,
            actions,
            self.state_after(before, actions),
        )

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[NavigationState, Bool[Array, ""]]:
        """Furnishes a room, then picks a start at the wanted distance from the target."""
        config = self.config
        layout_key, start_key = jax.random.split(key)
        layout, in_split = sample_layout(partial(rooms.furnish, config), layout_key, validation)
        room, blocks, kinds, places = layout
        dice = Dice(start_key, 3)
        state = NavigationState(
            time=jnp.int32(0),
            room=room,
            blocks=blocks,
            kinds=kinds,
            places=places,
            phrasing=dice.between(0, PHRASINGS - 1),
            position=jnp.zeros(2, jnp.int32),
            heading=dice.between(0, 3),
            pitch=jnp.int32(0),
            bumped=jnp.asarray(False),
        )
        points = solver.lattice(config, state).reshape(-1, 2)
        low, high = (round(1000 * metres) ** 2 for metres in config.start_range)
        distance, walk = rules.squared_distance(state, points), solver.walks(config, state).ravel()
        eligible = (low <= distance) & (distance <= high) & (walk <= config.longest_walk)
        start = (eligible.cumsum() > dice.between(0, jnp.maximum(eligible.sum() - 1, 0))).argmax()
        return state.replace(position=points[start]), in_split & eligible[start]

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

    def visible(self, state: NavigationState) -> NavigationState:
        return super().visible(state).replace(bumped=False)

    def view(self, state: NavigationState) -> tuple[Scene, Camera]:
        return rooms.view(state, self.config.fov)

    def draw(self, state: NavigationState) -> UInt8[Array, "height width 3"]:
        """Renders a frame. On a CPU a batch is drawn one by one, to skip what is out of view."""
        at_once = super().draw
        one_by_one = jax.custom_batching.sequential_vmap(at_once)
        return jax.lax.platform_dependent(state, cpu=one_by_one, default=at_once)

    def caption(self, state: NavigationState) -> Filled:
        """Returns the instruction, and says if the last move bumped into something."""
        target = state.kinds[0]
        other = state.kinds[1] if len(state.kinds) > 1 else (target + 1) % len(NAMES)
        task = Choice(instructions(self.config.eval_set))
        bumped = Choice(("", " You bumped into something."))
        chosen = (state.phrasing * len(NAMES) + target) * len(NAMES) + other
        return Filled(("Task:", task, bumped), [chosen, state.bumped])

    def statement(self, state: NavigationState) -> Filled:
        """Says how far the target is ahead and to the right, in decimetres."""
        length = Integer(_FARTHEST, -_FARTHEST)
        offset = [(each + 50) // 100 for each in rules.target_offset(state)]
        return Filled(("target", length, " dm ahead,", length, " dm right"), offset)

    def objects(self, state: NavigationState) -> dict[str, list[tuple[int, ...]]]:
        """Returns the target's name, and its millimetres ahead and to the right."""
        return {NAMES[state.kinds[0]]: [tuple(map(int, rules.target_offset(state)))]}

    def solve(self, state: NavigationState, max_moves: int) -> Solution:
        return solver.solve(self.config, state, max_moves)

    def wander(self, state: NavigationState, key: PRNGKeyArray) -> Actions:
        """Returns one turn to look around, or a walk that goes mostly forwards."""
        count = self.config.max_actions_per_step
        dice = Dice(key, count + 2)
        walk = jnp.array([*[rules.FORWARD] * 3, rules.LEFT, rules.RIGHT])[dice.between(0, 4, count)]
        turn = dice.between(rules.TURN_RIGHT, rules.TURN_LEFT)
        is_looking = dice.between(0, 4) < jnp.where(state.bumped, 4, 2)
        return jnp.where(is_looking, jnp.where(jnp.arange(count) == 0, turn, -1), walk)

    def is_possible(self, state: NavigationState) -> bool:
        ranges: list[tuple[Array, int, int | Array]] = [
            (state.room, 1, self.config.room_sides[1]),
            (state.position, 0, state.room),
            (state.places, 0, state.room),
            (state.kinds, 0, len(NAMES) - 1),
            (state.phrasing, 0, PHRASINGS - 1),
            (state.heading, 0, 3),
            (state.pitch, rules.LOWEST_PITCH, rules.HIGHEST_PITCH),
        ]
        return all(((low <= value) & (value <= high)).all() for value, low, high in ranges)
