"""Opens the judge of a run, beside its policy."""

from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.judge.judges import Judge, open_judge
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.placement import devices_for_judge
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.runtime.placement import ShardedModel


def open_run_judge(config: Config, env: Game | None, policy: ShardedModel) -> Judge | None:
    """Returns the config's judge, or None if there is no game with a truth to judge by."""
    if env is None or not env.can_describe:
        return None
    devices = devices_for_judge(config.judge, policy.devices, policy.mesh)
    is_shared = devices[0] in policy.mesh.devices.flat
    return open_judge(config.judge, env, devices, is_shared, config.model.quantize is not None)


def mesh_model(judge: Judge | None) -> MeshModel | None:
    """Returns a judge's model, if that runs on our own devices."""
    return judge.backend if judge and isinstance(judge.backend, MeshModel) else None


def about_judge(config: JudgeConfig, judge: Judge | None) -> dict[str, Any] | None:
    """Returns what the config leaves unsaid about a judge that is a model."""
    if not config.uses_model or judge is None:
        return None
    spec = model.spec if (model := mesh_model(judge)) else None
    return {
        "prompt": judge.question.opening,
        "hub_origin": spec and spec.origin and spec.origin._asdict(),
        "weights": spec and spec.weights and spec.weights.fingerprint(),
    }
