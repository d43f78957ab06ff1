"""Our JAX games behind VAGEN's four methods, with the device driver's words, rules and levels."""

import threading
from functools import cache, partial
from typing import Any, ClassVar, Literal

import jax
import numpy as np
from jaxtyping import Array, UInt32
from pydantic import Field

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_jax import build, config_class
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import check_levels_exist, generate_levels
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.games import facts_of
from vagen_jax.rollout.expert import Expert
from vagen_jax.rollout.formats import format_named
from vagen_jax.rollout.record.history import draw, game_view
from vagen_jax.rollout.replies.reply_machine import ReplyMachine
from vagen_jax.rollout.rules import TurnResult, action_grammar, is_valid_reply, play_turn
from vagen_jax.rollout.sampling.keys import as_pair, episode_key
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import Stop

# Episodes run in threads, and each would otherwise compile the same programs.
_JAX_LOCK = threading.Lock()


class GameOptions(Settings):
    """What the constructor takes beside the game's own keys."""

    split: Literal["train", "val"] = "train"
    prompt: prompts.PromptLength = "short"
    episode_seed: int | None = None  # For slips and the expert's wandering, apart from the level.
    expert: Literal["solver", "random"] = "solver"
    solver_moves: int | None = Field(default=None, ge=0, le=1000)
    objects_per_kind: int | None = Field(default=None, ge=1)


class _JaxGame(GymImageEnv):
    """One episode of the built-in game that a subclass names."""

    game: ClassVar[str]

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        ours = {key: env_config[key] for key in GameOptions.model_fields if key in env_config}
        its = {key: value for key, value in env_config.items() if key not in ours}
        self._options = GameOptions.parse(ours)
        with _JAX_LOCK:
            kind = GymnaxConfig if self.game == "gymnax" else config_class(self.game)
            self._env = build(kind.parse(its | {"name": self.game}))
            check_levels_exist(self._env, self._options.split)

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        own = self._options.episode_seed
        self._seeds = as_pair(seed if own is None else own)
        with _JAX_LOCK:
            level = generate_levels(self._env, self._options.split, as_pair(seed)[None])
        self._state, self._fingerprints = jax.tree.map(lambda leaf: leaf[0], level), list[Any]()
        obs, info = self._observed(idled=False)
        about = {
            "max_format_reward": self._env.config.format_reward,
            "expert": self._options.expert,
        }
        return obs, info | about

    async def system_prompt(self) -> Obs:
        describe = facts_of(self._env).describe
        with _JAX_LOCK:
            return make_obs(prompts.system_prompt(self._env, self._options.prompt, describe))

    async def step(self, action_str: str, cut_off: bool = False) -> tuple[Obs, float, bool, Info]:
        env, most = self._env, self._env.config.max_actions_per_step
        is_well_formed, wanted = _machine(env).read(action_str.encode(errors="replace"))
        actions = np.array([*wanted, *np.full((most, *env.action_space().shape), -1)])[:most]
        valid, turn = is_valid_reply(is_well_formed, cut_off), len(self._fingerprints) - 1
        with _JAX_LOCK:
            result = jax.device_get(_play(env, self._state, actions, valid, self._seeds, turn))
        self._state, ran = result.state, env.write_actions(result.actions)
        obs, info = self._observed(idled=not ran)
        of_turn = {"action_is_valid": bool(ran), "action_is_effective": bool(result.effective)}
        won = bool(result.stop == Stop.SUCCESS)
        for_format = env.config.format_reward if result.format_reward else 0.0
        info |= {
            "success": won,
            "truncated": bool(result.stop == Stop.STEP_LIMIT),
            "actions": ran,
            "turn_skipped": not (ran or env.is_built_in),
            "effective_action_count": int(result.effective),
            "format_correct": valid,
            "format_reward": for_format,
            "metrics": {"turn_metrics": of_turn, "traj_metrics": {"success": won}},
        }
        return obs, float(result.reward) + for_format, bool(result.stop != Stop.RUNNING), info

    async def expert_reply(self) -> str:
        env, options = self._env, self._options
        moves = env.config.max_steps if options.solver_moves is None else options.solver_moves
        expert = Expert(env, moves if options.expert == "solver" else None, self._describe)
        with _JAX_LOCK:
            turn = expert.next_turn(self._state, self._seeds, self._fingerprints[:-1])
        return "".join(turn.reply(env))

    def _describe(self, state: State) -> str:
        return facts_of(self._env).describe(state, per_kind=self._options.objects_per_kind)

    def _observed(self, idled: bool) -> tuple[Obs, Info]:
        env, state, turn = self._env, self._state, len(self._fingerprints)
        env.check_states(state)
        with _JAX_LOCK:
            view = game_view(env, state, turn, idled, self._options.prompt)
            frames = [np.asarray(draw(env, state)) for _ in view.frames]
            self._fingerprints.append(_fingerprint(env, state).tolist())
        # A 3D task's statement leaves out some of what its frame shows.
        known = {"state_id": str(self._fingerprints[-1]), "objects": env.objects(state)}
        known["expert_summary"] = self._describe(state)
        return make_obs(view.text, frames) if frames else make_obs(view.text), view.info | known


class SokobanGame(_JaxGame):
    """Sokoban as a host environment."""

    game = "sokoban"


class FrozenLakeGame(_JaxGame):
    """FrozenLake as a host environment."""

    game = "frozenlake"


class NavigationGame(_JaxGame):
    """Navigation as a host environment."""

    game = "navigation"


class PrimitiveSkillGame(_JaxGame):
    """PrimitiveSkill as a host environment."""

    game = "primitive_skill"


class GymnaxAsGame(_JaxGame):
    """An outside JAX environment that could be compiled, with the same episodes as if it were."""

    game = "gymnax"


@cache
def _machine(env: Game) -> ReplyMachine:
    return ReplyMachine(format_named(env.config.prompt_format), action_grammar(env))


@partial(jax.jit, static_argnums=0)
def _play(
    env: Game, state: State, actions: Any, is_valid: Any, seeds: UInt32[Any, "2"], turn: Any
) -> TurnResult:
    return play_turn(env, state, actions, is_valid, episode_key(seeds), turn)


@partial(jax.jit, static_argnums=0)
def _fingerprint(env: Game, state: State) -> UInt32[Array, "2"]:
    return env.fingerprint(state)
