import jax
import jax.numpy as jnp
from jax import Array


class Catch:
    """A ball falls down a board of 4 by 4 cells. The state is (row, column, paddle's column)."""

    action_names = ("left", "stay", "right")
    goal_text = "Move the green paddle under the red ball."

    def reset(self, key: Array, params: None) -> tuple:
        column, paddle = jax.random.randint(key, (2,), 0, 4)
        state = (0, column, paddle)
        return self.picture(state), state

    def step(self, key: Array, state: tuple, action: Array, params: None) -> tuple:
        row, column, paddle = state
        row, paddle = row + 1, jnp.clip(paddle + action - 1, 0, 3)
        state, done = (row, column, paddle), row == 3
        caught = done & (paddle == column)
        return self.picture(state), state, 1.0 * caught, done, {"success": caught}

    def picture(self, state: tuple) -> Array:
        row, column, paddle = state
        cells = jnp.zeros((4, 4, 3), jnp.uint8).at[row, column, 0].set(255)
        return cells.at[3, paddle, 1].set(255).repeat(16, axis=0).repeat(16, axis=1)
