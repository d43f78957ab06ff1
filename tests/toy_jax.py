"""Small JAX environments, as users would write them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from vagen_jax.envs_jax import Choice, Filled, Integer


@struct.dataclass
class Place(environment.EnvState):
    at: int
    home: int


@struct.dataclass
class Rules(environment.EnvParams):
    max_steps_in_episode: int = 5
    cost: float = 0.25
    slip: float = 0.2


class Corridor(environment.Environment):
    """Of gymnax 1.0, which applies the time limit itself."""

    action_names = ("left", "right")
    default_params = Rules()

    def reset_env(self, key, params):
        at, side = jax.random.randint(key, (2,), jnp.array([2, 0]), jnp.array([62, 4]))
        state = Place(0, at, at + jnp.array([-2, -1, 1, 2])[side])
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        stride = (2 * action - 1) * (jax.random.uniform(key) >= params.slip)
        state = state.replace(time=state.time + 1, at=jnp.clip(state.at + stride, 0, 63))
        won = state.at == state.home
        return self.get_obs(state), state, won - params.cost, won, {"success": won}

    def observe(self, key, state, action, params):
        return self.get_obs(state)

    def get_obs(self, state, params=None, key=None):
        cells = jnp.zeros((64, 3)).at[state.at, 0].set(1).at[state.home, 1].set(1)
        return cells.reshape(8, 8, 3).repeat(4, axis=0).repeat(4, axis=1)

    def action_space(self, params=None):
        return spaces.Discrete(2)


class OldCorridor:
    """Of the API before 1.0: one `done`, and a limit that it never reads."""

    action_names, default_params = Corridor.action_names, Rules(max_steps_in_episode=1)
    reset_env, get_obs = Corridor.reset_env, Corridor.get_obs

    def is_terminal(self, state, params):
        return state.at == state.home

    def step_env(self, key, state, action, params):
        seen, state, reward, won, info = Corridor.step_env(self, key, state, action, params)
        return seen, state, reward, won | (state.time >= 5), info | {"truncated": ~won}


class Known(Corridor):
    """With every optional method."""

    def caption(self, state):
        words = "You are at", Integer(63), Choice((".", ", at home."))
        return Filled(words, [state.at, state.at == state.home])

    def describe(self, state):
        side = ["home left", "home same", "home right"][np.sign(state.home - state.at) + 1]
        return f"{side}, row {state.at // 8}"

    def solve(self, state):
        return 1 * (state.home > state.at)

    def fingerprint(self, state):
        return state.at, state.home


class Scaled(Known):
    """Has work of its own in `step`, which resets, and returns one `done`."""

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, params)

    def step(self, key, state, action, params):
        seen, state, reward, won, is_late, info = super().step(key, state, action, params)
        return seen, state, 100 * reward, won | is_late, info


class Glares(Corridor):
    def get_obs(self, state, params=None, key=None):
        return 255 * super().get_obs(state)


class DrawsInNumpy(Corridor):
    def draw(self, state):
        return np.full((32, 32, 3), int(state.at), np.uint8)


class Written(Known):
    def get_obs(self, state, params=None, key=None):
        return state.at


class Numbers(Corridor):
    get_obs = Written.get_obs


class Branches(Corridor):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, 1 if action else 0, params)


class Steers(Corridor):
    def action_space(self, params=None):
        return spaces.Box(0, 1, (1,))


class Blank(Corridor):
    def get_obs(self, state, params=None, key=None):
        return jnp.zeros((32, 32, 3), jnp.uint8)


class PaysNan(Corridor):
    default_params = Rules(cost=np.nan)


class Miscounts(Known):
    def caption(self, state):
        return Filled(("You are at", Integer(9)), [state.at])


class Misleads(Known):
    def solve(self, state):
        return 1 * (state.home < state.at)


class OneStart(Known):
    def fingerprint(self, state):
        return 0
