"""Chooses how many image tokens a board gets when a new run's config does not say."""

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.grid import GridGame
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.models.loading.settings import NANO, RANDOM
from vagen_jax.models.loading.spec import ModelSpec


def with_default_resolution(
    model: ModelSpec, config: Config, frame_shape: tuple[int, int] | None
) -> ModelSpec:
    """Returns the model with a processor that gives each cell of a grid at least one token.

    Nano is sized by `env.cell_pixels`, and an export keeps the resolution that it learnt at.
    """
    is_nano = config.model.name.removeprefix(RANDOM) == NANO
    is_settled = config.model.image_pixels is not None or model.trained_prompt is not None
    shown = (build(env) for env in config.envs if isinstance(env, GameConfig))
    grids = [
        game.shape
        for game in shown
        if isinstance(game, GridGame) and game.config.render_mode == "vision"
    ]
    if is_nano or is_settled or frame_shape is None or not grids:
        return model
    rows, columns = map(max, zip(*grids, strict=True))
    is_the_only_grid = grids == [(rows, columns)] * len(config.envs)
    return model.for_grid(frame_shape, (rows, columns), align=is_the_only_grid)
