"""The tasks that the host driver plays: a config's environments, each with its seeds."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt32

from vagen_jax.collectors.collector import Places
from vagen_jax.collectors.epochs import row_at
from vagen_jax.config.data import LARGEST_DRAWN_SEED, MAX_ROWS, EnvConfig, EnvEntry
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.registry import BENCHMARK_TASKS, GYMNAX_AS_GAME, short_name
from vagen_jax.envs_host.remote.settings import for_server
from vagen_jax.envs_host.tools.schemas import schemas_of
from vagen_jax.envs_jax import ENVIRONMENTS, build
from vagen_jax.envs_jax.levels.batches import check_levels_exist, distinct_seeds
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.rollout.host.protocol import Task
from vagen_jax.rollout.sampling.keys import as_seed


class Source(NamedTuple):
    """One environment of a run, with the seeds that it is played on."""

    env: EnvConfig
    task: Task  # But for its seed.
    seeds: Sequence[int] | None  # None for any.
    size: int | None = None  # If known: seeds that differ by so many give the same task.


class TaskSampler:
    """Gives the tasks of each training batch, and those of validation."""

    def __init__(self, config: Config) -> None:
        self._config, data = config, config.data
        self.train = self._sources(data.train, "train", salt=f"train {config.seed}")
        self.val = self._sources(data.val or data.train, "val", salt="val")
        self._ends = np.cumsum([len(source.seeds or ()) for source in self.train])

    def training_tasks(
        self, seeds: UInt32[np.ndarray, "episode 2"], places: Places | None = None
    ) -> list[Task]:
        """Returns a task for each seed. A batch repeats no row of a file while it has others."""
        env, task, listed, size = self.train[0]
        if listed is None and env.name == "dataset" and size and places:
            key = self._config.seed, int(places.phase)
            return [task._replace(seed=row_at(n, size, *key)) for n in places.numbers.tolist()]
        if listed is None:
            return [task._replace(seed=_training_seed(env, pair)) for pair in seeds]
        distinct, inverse = np.unique(seeds, axis=0, return_inverse=True)
        rows, generator = self._ends[-1], np.random.default_rng(distinct[0])
        chosen = generator.choice(rows, min(rows, len(distinct)), replace=False)
        return [_row(self.train, row) for row in chosen[inverse.ravel() % len(chosen)]]

    def validation_tasks(self) -> list[Task]:
        """Returns the validation tasks, which are the same for every run and seed, none twice."""
        count, sources = self._config.val.episodes, list(map(_without_repeats, self.val))
        if self._config.data.val:
            rows = sum(len(source.seeds or ()) for source in sources)
            spread = np.arange(min(count, rows)) * rows // min(count, rows)
            return [_row(sources, row) for row in spread.tolist()]
        shares = [len(range(number, count, len(sources))) for number in range(len(sources))]
        return [
            source.task._replace(seed=seed)
            for source, share in zip(sources, shares, strict=True)
            for seed in self.validation_seeds(source, min(share, source.size or count))
        ]

    def shares_tasks(self) -> bool:
        """Tells whether training can meet a validation task. Our own environments have splits."""
        return any(
            val.env.name in BENCHMARK_TASKS
            or (self._config.data.val and set(val.seeds or ()).intersection(train.seeds or ()))
            for val, train in itertools.product(self.val, self.train)
            if _is_same_world(val.task, train.task) and val.env.name != "dataset"
        )

    def validation_seeds(self, source: Source, count: int) -> Sequence[int]:
        """Returns a source's first seeds: those of its file, or else some that training lacks."""
        if self._config.data.val:
            return (source.seeds or ())[:count]
        if isinstance(env := source.env, GameConfig):
            check_levels_exist(build(env), "val")
            return list(map(as_seed, distinct_seeds(build(env), "val", count))) if count else []
        if env.name == "dataset":  # Spread out, since a file may be sorted.
            return [n * (source.size or count) // count for n in range(count)]
        others = () if env.name in BENCHMARK_TASKS else self.train
        seen = {seed for other in others for seed in other.seeds or ()}
        unseen, by_task = (seed for seed in itertools.count() if seed not in seen), dict[int, int]()
        while len(by_task) < count:
            seed = next(unseen)
            by_task.setdefault(seed % source.size if source.size else seed, seed)
        return list(by_task.values())

    def _sources(self, entries: Sequence[EnvEntry], split: str, salt: str) -> list[Source]:
        usual = self._config.env
        if not entries:
            env = self._config.as_played(usual)
            return [Source(env, self._task(env, split, short_name(env.name)), None)]
        sources = []
        for number, entry in enumerate(entries):
            env = self._config.as_played(entry.env_config(usual))
            label = entry.data_source or short_name(entry.name)
            task = self._task(env, split, label)._replace(
                max_turns=entry.max_turns,
                max_reply_tokens=entry.response_length_per_turn,
                max_observation_tokens=entry.max_env_response_per_turn,
            )
            sources.append(Source(env, task, entry.seeds(f"{salt} {number}")))
        return sources

    def _task(self, env: EnvConfig, split: str, label: str) -> Task:
        host, cold_start = self._config.host, self._config.cold_start
        if isinstance(env, GameConfig):
            config = env.model_dump(mode="json", exclude={"name"}) | {
                "split": split,
                "episode_seed": None,
                # Training's expert gives the demonstrations, and validation's is the solver.
                "solver_moves": cold_start.solver_moves if split == "train" else None,
                "objects_per_kind": cold_start.objects_per_kind,
            }
            if self._config.rollout.prompt != "short":  # An older server knows no such key.
                config["prompt"] = self._config.rollout.prompt
        elif env.name in BENCHMARK_TASKS:
            asked = {} if env.prompt_format is None else {"prompt_format": env.prompt_format}
            config = {"split": split} | asked | env.own_config
        else:
            config = env.own_config
        name = GYMNAX_AS_GAME if isinstance(env, GymnaxConfig) else env.name
        task = Task(name, config, 0, label, split=split)
        if not isinstance(env, GameConfig) and env.tools:
            task = task._replace(tools=env.tools, tool_schemas=schemas_of(env.tools))
        if host.url is None or env.name == "remote":
            return task
        client = {"base_urls": host.url, "timeout": max(host.reset_timeout, host.step_timeout)}
        served = {"served_name": env.name, "served_config": config}
        return task._replace(name="remote", config=client | served)


def with_game_options(task: Task, **own: int | str) -> Task:
    """Sets options of a built-in game's task. Any other environment's stays as it is."""
    name = task.config.get("served_name") if task.name == "remote" else task.name
    if name not in (*ENVIRONMENTS, GYMNAX_AS_GAME):
        return task
    if task.name == "remote":
        return task._replace(config={**task.config, "served_config": for_server(task.config) | own})
    return task._replace(config={**task.config, **own})


def _without_repeats(source: Source) -> Source:
    if not source.seeds or not source.size:
        return source
    return source._replace(seeds=list({seed % source.size: seed for seed in source.seeds}.values()))


def _is_same_world(*tasks: Task) -> bool:
    first, second = (
        (task.name, for_server(task.config) if task.name == "remote" else task.config)
        for task in tasks
    )
    return first == second


def _training_seed(env: EnvConfig, pair: UInt32[np.ndarray, "2"]) -> int:
    """Returns a seed that validation never has. Outside our games, it counts up from 0."""
    if isinstance(env, GameConfig):
        return as_seed(pair)
    return int(np.random.default_rng(pair).integers(MAX_ROWS, LARGEST_DRAWN_SEED))


def _row(sources: Sequence[Source], row: int) -> Task:
    for source in sources:
        if row < len(seeds := source.seeds or ()):
            return source.task._replace(seed=seeds[row])
        row -= len(seeds)
    raise IndexError(row)
