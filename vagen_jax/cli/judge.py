"""`vagen-jax judge`: audit a judge, after fine-tuning it if asked."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import jax
import yaml

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.levels.batches import check_levels_exist
from vagen_jax.errors import InputError, TrainingError, listed
from vagen_jax.export.folder import write_config_files
from vagen_jax.export.staging import check_empty, staged
from vagen_jax.export.weights import LiveWeights, write_shards
from vagen_jax.judge.facts import notation_of
from vagen_jax.judge.judges import judgement_lines, open_judge
from vagen_jax.judge.model.audit import Audit, audit, audit_samples
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.placement import devices_for_judge_alone
from vagen_jax.judge.model.questions import QUESTIONS
from vagen_jax.judge.settings import MAX_AUDIT_SAMPLES, JudgeConfig
from vagen_jax.models.loading.spec import write_json
from vagen_jax.runtime.progress import progress, say
from vagen_jax.training.judge_tuning import Tuning, tune


def audit_or_tune(config: Config, samples: int, out: Path | None, tuning: Tuning | None) -> None:
    """Audits the config's judge on `samples` descriptions, after tuning it into `out` if asked."""
    # Without the cache, the rate is the judge's own.
    settings, env = config.judge.model_copy(update={"cache_size": 0}), build(config.game)
    if not 2 <= samples <= MAX_AUDIT_SAMPLES:
        raise InputError(f"--samples must be 2 to {MAX_AUDIT_SAMPLES}")
    if settings.kind == "none":
        raise InputError("judge.kind is none, so there is no judge to audit")
    if tuning is not None and settings.kind != "mesh":
        raise InputError("--tune needs judge.kind=mesh and judge.model")
    if out is not None:
        check_empty(out)
    notation_of(env)  # Refuses an unknown format before anything compiles.
    devices, int8 = devices_for_judge_alone(settings), config.model.quantize is not None
    check_levels_exist(env, "val")

    if tuning is not None and out is not None:
        base = MeshModel(settings, QUESTIONS[settings.method](env), devices)
        check_levels_exist(env, "train")
        _tune_into(out, base, settings.method, tuning, config.seed)
        say(f"wrote the tuned judge; use it with judge.model={out}")
        tuned = settings.model_copy(update={"model": str(out.absolute()), "revision": None})
        _write_audit(out, _run_audit(tuned, env, devices, samples, int8))
        return
    with staged(out) if out else nullcontext() as folder:
        result = _run_audit(settings, env, devices, samples, int8)
        if folder is not None:
            _write_audit(folder, result)
    if result.summary["agreement"] is None:
        raise TrainingError("there is nothing to report")


def _run_audit(
    settings: JudgeConfig, env: Game, devices: Sequence[jax.Device], count: int, int8: bool
) -> Audit:
    """Audits a judge on `count` descriptions, and prints the result."""
    judge = open_judge(settings, env, devices, int8=int8)
    chosen = audit_samples(judge, count)
    if isinstance(judge.backend, MeshModel):
        judge.backend.warm_up([sample.case for sample in chosen])
    result = audit(judge, chosen)
    result.check_server()
    summary = result.summary
    summary |= {"env": env.name, "kind": settings.kind, "method": settings.method}
    if summary["agreement"] is not None:
        low, high = summary["agreement_interval"]
        name = settings.model if settings.uses_model else settings.kind
        say(f"{name} ({settings.method}) on {summary['judged']} descriptions of {env.name}:")
        say(f"  agreement: {summary['agreement']:.3f} (95% interval {low:.3f} to {high:.3f})")
        for key in ("false_accepts", "false_rejects", "score_error", "judgements_per_second"):
            if summary[key] is not None:
                say(f"  {key.replace('_', ' ')}: {summary[key]:.3f}")
        if summary["failures"]:
            say(f"  left out, as the judge failed: {listed(summary['failures'])}")
    if warning := result.warning():
        say(f"warning: {warning}")
    return result


def _write_audit(folder: Path, result: Audit) -> None:
    lines = judgement_lines(({"sample": n}, each) for n, each in enumerate(result.judgements))
    (folder / "judgements.jsonl").write_text(lines, encoding="utf-8")
    write_json(folder / "audit.json", result.summary)


def _tune_into(out: Path, base: MeshModel, method: str, tuning: Tuning, seed: int) -> None:
    """Fine-tunes a judge, and writes it to `out` as a Hugging Face folder."""
    with staged(out) as folder:
        with progress("tuning", 0, tuning.steps) as advance:
            model = tune(base, tuning, seed, lambda step, loss: advance(step, f"loss {loss:.4f}"))
        write_config_files(base.spec, folder, "float32")
        write_shards(LiveWeights(model), folder, "float32")
        (folder / "README.md").write_text(_model_card(base, method, tuning, seed), encoding="utf-8")


def _model_card(base: MeshModel, method: str, tuning: Tuning, seed: int) -> str:
    env, origin = base.transcript.question.env, base.spec.origin
    header = {"library_name": "transformers", "tags": ["vagen-jax", "judge", env.name]}
    header |= {"base_model": origin.name} if origin else {}
    return (
        f"---\n{yaml.safe_dump(header)}---\n\n# A judge for {env.name}\n\n"
        f"Tuned by `vagen-jax judge --tune` for `judge.method={method}`, on generated "
        f"descriptions in {notation_of(env).name.lower()} notation, with "
        f"`{json.dumps(tuning.model_dump() | {'seed': seed})}`. `audit.json` holds its audit.\n"
    )
