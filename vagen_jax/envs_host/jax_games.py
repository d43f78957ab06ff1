"""Our JAX games behind VAGEN's four methods, with the device driver's words, rules and levels."""

import threading
from functools import cache, partial
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt32
from pydantic import Field

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_jax import build, config_class
from vagen_jax.envs_jax.game import Actions, Game, State, look
from vagen_jax.envs_jax.levels.batches import check_levels_exist, draw_levels
from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.subjects import facts_of
from vagen_jax.rollout.device.expert import meta_tags
from vagen_jax.rollout.device.strategies import SolveWithin, Strategy, uniform
from vagen_jax.rollout.formats import META, format_named
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.replies.reply_machine import ReplyMachine
from vagen_jax.rollout.replies.writing import write_reply
from vagen_jax.rollout.rules import action_grammar, run_actions, stop_reason
from vagen_jax.rollout.sampling.keys import Stream, as_pair, episode_key, stream_key
from vagen_jax.rollout.text import prompts
from vagen_jax.rollout.trajectory import Stop

# Episodes run in threads, and each would otherwise compile the same programs.
_ONE_AT_A_TIME = threading.Lock()


class GameOptions(Settings):
    """What the constructor takes beside the game's own keys."""

    split: Literal["train", "val"] = "train"
    prompt: prompts.PromptLength = "short"
    episode_seed: int | None = None  # For slips and the expert's wandering, apart from the level.
    expert: Literal["solver", "random"] = "solver"
    solver_moves: int | None = Field(default=None, ge=0, le=1000)
    objects_per_kind: int | None = Field(default=None, ge=1)


class _Moved(NamedTuple):
    state: State
    ran: Actions
    reward: Array
    effective: Array
    stop: Array


class _JaxGame(GymImageEnv):
    game: ClassVar[str]

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        ours = {key: env_config[key] for key in GameOptions.model_fields if key in env_config}
        its = {key: value for key, value in env_config.items() if key not in ours}
        self._options = GameOptions.parse(ours)
        with _ONE_AT_A_TIME:
            self._env = build(config_class(self.game).parse(its | {"name": self.game}))
            check_levels_exist(self._env, self._options.split)
        self._format = format_named(self._env.config.prompt_format)

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        own = self._options.episode_seed
        self._seeds = as_pair(seed if own is None else own)
        with _ONE_AT_A_TIME:
            level = draw_levels(self._env, self._options.split, as_pair(seed)[None])
        self._states = [jax.tree.map(lambda leaf: leaf[0], level)]
        obs, info = self._observed(idled=False)
        about = {
            "max_format_reward": self._env.config.format_reward,
            "expert": self._options.expert,
        }
        return obs, info | about

    async def system_prompt(self) -> Obs:
        describe = facts_of(self._env).describe
        with _ONE_AT_A_TIME:
            return make_obs(prompts.system_prompt(self._env, self._options.prompt, describe))

    async def step(self, action_str: str, cut_off: bool = False) -> tuple[Obs, float, bool, Info]:
        env, config = self._env, self._env.config
        is_well_formed, wanted = _machine(env).read(action_str.encode(errors="replace"))
        valid = is_well_formed and not cut_off
        moved = self._move(wanted if valid or not config.strict_format else [])
        self._states.append(moved.state)
        ran = env.write_actions(moved.ran)
        obs, info = self._observed(idled=not ran)
        for_format = config.format_reward if valid and moved.effective else 0.0
        of_turn = {"action_is_valid": bool(ran), "action_is_effective": bool(moved.effective)}
        won = bool(moved.stop == Stop.SUCCESS)
        info |= {
            "success": won,
            "truncated": bool(moved.stop == Stop.STEP_LIMIT),
            "actions": ran,
            "effective_action_count": int(moved.effective),
            "format_correct": valid,
            "format_reward": for_format,
            "metrics": {"turn_metrics": of_turn, "traj_metrics": {"success": won}},
        }
        return obs, float(moved.reward) + for_format, bool(moved.stop != Stop.RUNNING), info

    async def expert_reply(self) -> str:
        env, moves, per_kind = self._env, self._options.solver_moves, self._options.objects_per_kind
        solver = SolveWithin(env.config.max_steps if moves is None else moves)
        strategy = solver if self._options.expert == "solver" else uniform
        turn = len(self._states) - 1
        with _ONE_AT_A_TIME:
            planned = np.asarray(_plan(env, strategy, self._states[-1], self._seeds, turn))
        moved = self._move(planned.tolist())
        with _ONE_AT_A_TIME:
            before, after = (
                facts_of(env).describe(s, per_kind) for s in (self._states[-1], moved.state)
            )
            states = jax.tree.map(lambda *leaves: np.stack(leaves), *self._states, moved.state)
            tag = int(_tags(env, states)[-1]) if self._format.has(META.tag) else 0
        return "".join(write_reply(env, before, env.write_actions(moved.ran), after, tag))

    def _move(self, wanted: list[Any]) -> _Moved:
        most, turn = self._env.config.max_actions_per_step, len(self._states) - 1
        actions = np.array([*wanted, *np.full((most, *self._env.action_space().shape), -1)])
        with _ONE_AT_A_TIME:
            moved = _run(self._env, self._states[-1], actions[:most], self._seeds, turn)
            return jax.device_get(moved)

    def _observed(self, idled: bool) -> tuple[Obs, Info]:
        env, state, turn = self._env, self._states[-1], len(self._states)
        with _ONE_AT_A_TIME:
            caption, statement, frame = jax.device_get(look(env, state))
            fingerprint = _fingerprint(env, state).tolist()
        text = prompts.observation(caption, turn, turn - 1, idled).text()
        text += IMAGE * (frame is not None) + prompts.after_observation(env, self._options.prompt)
        obs = make_obs(text) if frame is None else make_obs(text, [frame])
        # A 3D task's statement leaves out some of what its frame shows.
        named = {"state_text": statement.text(), "state_id": str(fingerprint)}
        return obs, named | {"objects": env.objects(state)}


class SokobanGame(_JaxGame):
    game = "sokoban"


class FrozenLakeGame(_JaxGame):
    game = "frozenlake"


class NavigationGame(_JaxGame):
    game = "navigation"


class PrimitiveSkillGame(_JaxGame):
    game = "primitive_skill"


@cache
def _machine(env: Game) -> ReplyMachine:
    return ReplyMachine(format_named(env.config.prompt_format), action_grammar(env))


@partial(jax.jit, static_argnums=0)
def _run(env: Game, state: State, actions: Any, seeds: UInt32[Any, "2"], turn: Any) -> _Moved:
    outcome = run_actions(env, state, actions, episode_key(seeds), turn)
    return _Moved(*outcome, stop_reason(env, outcome.state))


@partial(jax.jit, static_argnums=(0, 1))
def _plan(
    env: Game, strategy: Strategy, state: State, seeds: UInt32[Any, "2"], turn: Any
) -> Actions:
    return strategy(env, state, stream_key(episode_key(seeds), Stream.SCRIPT, turn, 0))


@partial(jax.jit, static_argnums=0)
def _fingerprint(env: Game, state: State) -> UInt32[Array, "2"]:
    return env.fingerprint(state)


_tags = jax.jit(meta_tags, static_argnums=0)
