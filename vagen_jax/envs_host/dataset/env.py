"""`env.name=dataset`: each episode asks one row's question, and scores the reply."""

import numbers
from typing import Any

import numpy as np

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.contract import ContractError
from vagen_jax.envs_host.dataset import scoring
from vagen_jax.envs_host.dataset.settings import DatasetConfig
from vagen_jax.envs_host.dataset.splits import named_question, open_dataset
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs import plugins
from vagen_jax.inputs.pictures import read_picture
from vagen_jax.inputs.redaction import kind_of
from vagen_jax.rollout.host.protocol import IMAGE, Observation

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_BUILT_IN = {"exact": scoring.matches_exactly, "math": scoring.matches_in_value}


class DatasetEnv(GymImageEnv):
    """The row whose index in its split is the seed. It is shown as the row's own messages."""

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self._settings = settings = DatasetConfig.parse(env_config, prefix="env.config.")
        if settings.reward == "math":
            scoring.check_math_verify()
        self._reward = None if settings.reward in _BUILT_IN else plugins.load(settings.reward)

    async def reset(self, seed: int) -> tuple[Any, Info]:
        splits = open_dataset(self._settings)
        split = splits.val if self._settings.split == "val" else splits.train
        self._where, self._row = split.row(seed % split.size)
        messages, sources, self._answers = named_question(
            self._where, self._row, self._settings, split.table
        )
        try:
            images = tuple(np.asarray(read_picture(each, _FORMATS)) for each in sources)
        except InputError as error:
            raise InputError(f"{self._where}: {error}") from None
        system = messages[: messages[0][0] == "system"]
        count = sum(text.count(IMAGE) for _, text in system)
        self._system = _observation(system, images[:count])
        about = f"{splits.train.size:,} rows to train on, and {splits.val.size:,} held out"
        if splits.shared:
            about += f"; but {splits.shared:,} of the held-out questions are among the others too"
        info = {"split_size": split.size, "about": about, "task_name": self._where}
        return _observation(messages[len(system) :], images[count:]), info

    async def system_prompt(self) -> Any:
        return self._system

    async def step(self, action_str: str, cut_off: bool = False) -> tuple[Obs, float, bool, Info]:
        if self._reward is not None:
            reward = self._users_reward(action_str)
        elif cut_off and scoring.marked_answer(action_str, is_whole=False) is None:
            reward = 0.0  # The first digit of a longer number is no answer.
        else:
            reward = float(_BUILT_IN[self._settings.reward](action_str, self._answers))
        info = {"success": reward >= self._settings.success_return}
        return make_obs(""), reward, True, info | {"actions": [scoring.final_answer(action_str)]}

    async def expert_reply(self) -> str:
        """Returns the row's answer, as it stands if it marks a final one."""
        if not self._answers:
            raise NotImplementedError
        answer = str(self._answers[0])
        return answer if scoring.marked_answer(answer) else f"<answer>{answer}</answer>"

    def _users_reward(self, reply: str) -> float:
        assert self._reward is not None
        try:
            reward = self._reward(reply, self._row)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise RuntimeError(
                f"{self._settings.reward} failed on {self._where}: {cause}"
            ) from error
        if not isinstance(reward, numbers.Real | np.bool_):
            raise ContractError(f"{self._settings.reward} returned {kind_of(reward)}, not a number")
        return float(reward)


def _observation(messages: list[tuple[str, str]], images: tuple[np.ndarray, ...]) -> Observation:
    return Observation("\n".join(text for _, text in messages), images, tuple(messages))
