"""`vagen-jax paper`: the paper's experiments on the two grid games, beside its figures."""

from collections.abc import Sequence
from typing import NamedTuple

from vagen_jax.config.resolve import resolve
from vagen_jax.errors import unknown_name
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.metrics import read_steps
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say
from vagen_jax.training.trainer import Trainer

_NOTES = """\
These experiments have never been run at full size. They differ from the paper's:
- prompts and sprites are our own;
- validation layouts never appear in training, where the paper's test seeds were training seeds;
- a win pays 1 and shaping at most 0.09 a turn, where the paper pays 10 and up to 1.5 a turn;
- a win is also paid the shaping of the turns that it did not need, so that stalling does not pay;
- rewards land on each turn, where the paper's runs without a judge put them all on the last token;
- the judge is the preset's, not GPT-4.1 nano, and sampling uses top-p 1, not 0.95;
- Vanilla PPO is left out: we never train on observations, so at the paper's rates it is `base`."""
_GAMES = ("sokoban", "frozenlake")
_WITHOUT_JUDGE = ("algorithm.estimator=masked_gae", "judge.kind=none")


class Method(NamedTuple):
    prompt_format: str
    published: tuple[float, ...]  # Success in each game.
    keys: tuple[str, ...] = _WITHOUT_JUDGE


def _baseline(estimator: str, *published: float) -> Method:
    keys = f"algorithm.estimator={estimator}", "judge.kind=none", "algorithm.gamma_turn=1"
    no_critic = ("model.critic=value_head",) * (estimator == "grpo")
    return Method("grounding_worldmodeling", published, (*keys, *no_critic))


_METHODS = {
    "grpo": _baseline("grpo", 0.20, 0.57),
    "turn-ppo": _baseline("turn_gae", 0.38, 0.70),
    "no-think": Method("no_think", (0.57, 0.09)),
    "free-think": Method("free_think", (0.57, 0.68)),
    "state-estimation": Method("grounding", (0.56, 0.68)),
    "transition-modeling": Method("worldmodeling", (0.41, 0.76)),
    "base": Method("grounding_worldmodeling", (0.61, 0.71)),
    "base-structured": Method("grounding_worldmodeling_structured", (0.28, 0.63)),
    "base-symbolic": Method("grounding_worldmodeling_symbolic", (0.49, 0.49)),
    "full": Method("grounding_worldmodeling", (0.79, 0.74), keys=()),
}


def run_experiments(
    out: str, only: Sequence[str], preset: str, overrides: Sequence[str], dry_run: bool
) -> None:
    """Trains each experiment in turn, in a folder under `out`. The same command resumes."""
    experiments = {
        f"{game}-{name}": (game, method, published)
        for name, method in _METHODS.items()
        for game, published in zip(_GAMES, method.published, strict=True)
    }
    for name in set(only) - experiments.keys():
        raise unknown_name("experiment", name, experiments)
    say(_NOTES)
    runs = {}
    for name in only or experiments:
        game, method, published = experiments[name]
        keys = [f"env.prompt_format={method.prompt_format}", *method.keys, *overrides]
        config, about_preset = resolve(game, preset, keys)
        runs[name] = config, about_preset, f"{out.rstrip('/')}/{name}", published
        say(f"{name}: --config {game} --preset {config.preset} {' '.join(keys)}")
    if dry_run:
        return
    for config, about_preset, folder, _ in runs.values():
        say(about_preset)
        with Trainer(config, folder) as trainer:
            trainer.fit()
    for name, (*_, folder, published) in runs.items() if hosts.is_leader() else ():
        last = read_steps(RunFolder.at(folder).metrics_file)[-1]
        low, high = last["val/success_low"], last["val/success_high"]
        say(f"{name}: {last['val/success']:.2f} ({low:.2f} to {high:.2f}); the paper: {published}")
