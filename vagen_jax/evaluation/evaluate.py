"""Plays unseen levels in waves, keeps every episode, and sums them up."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from vagen_jax.config.schema import Config, Provenance
from vagen_jax.config.versions import ADDED_KEYS
from vagen_jax.config.yaml_files import write_yaml
from vagen_jax.errors import EnvironmentsFailed, InputError, TrainingError, listed
from vagen_jax.evaluation.journal import (
    Entry,
    Journal,
    check_journal_is_ours,
    open_journal,
    read_header,
)
from vagen_jax.evaluation.metrics import tallies, users_metrics
from vagen_jax.evaluation.players import EvalPlayer, open_player
from vagen_jax.evaluation.summary import (
    as_scored,
    cut_off_warning,
    error_warning,
    judge_warning,
    summarise,
)
from vagen_jax.evaluation.validation import Validation
from vagen_jax.inputs import plugins
from vagen_jax.inputs.redaction import without_credentials
from vagen_jax.rewards.run_judge import about_judge, open_run_judge
from vagen_jax.rollout.record.history import Tally
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import identity
from vagen_jax.runs.logs.episodes import as_lines, episode_records, failure_record, judgement_lines
from vagen_jax.runtime.progress import progress, say

SUMMARY_VERSION = 1
_RESULTS = ("summary.json", "episodes.jsonl", "judgements.jsonl", "config.yaml")


def evaluate(
    config: Config,
    out: Path,
    run: RunFolder | None = None,
    backend: str | None = None,
    repeats: int = 1,
) -> dict[str, Any]:
    """Writes the results to `out`, and returns the summary. The same call again resumes."""
    check_journal_is_ours(out)
    for name in () if read_header(out) else _RESULTS:
        if (out / name).exists():
            raise InputError(f"{out} already holds {name}; use another --out")
    for path in (*config.rewards.rules, *config.metrics):
        plugins.load(path)

    with open_player(_config_to_resume(config, out), run, backend) as player:
        collector, env = player.collector, player.collector.dialogue.env
        judge = open_run_judge(config, env, collector.model)
        validation = Validation(collector.config, collector.validation_levels(), judge)
        if env is not None and env.note:
            say(f"note: {env.note}")
        keys = {**player.identity, "repeats": repeats, "metrics": config.metrics}
        keys["the judge's checksum"] = zlib.crc32(ascii(about_judge(config.judge, judge)).encode())
        with open_journal(out, keys | identity(player.config)) as journal:
            entries = _play_remaining(player, validation, repeats, journal)
            summary = _summary(player, validation, entries, backend is None)
            _write(out, player.config, entries, summary)
            if not any(entry.is_left_out for entry in entries):
                journal.remove()
    return summary


def _config_to_resume(config: Config, out: Path) -> Config:
    """Returns the config, with version 1's defaults if the evaluation began under those."""
    earlier, header = config.with_defaults_of_version_1(), read_header(out)
    keys = json.loads(json.dumps(identity(earlier)))
    if all(header.get(key) == keys.get(key) for key in (*keys, *ADDED_KEYS)):
        return earlier.with_provenance(Provenance())
    return config


def _play_remaining(
    player: EvalPlayer, validation: Validation, repeats: int, journal: Journal
) -> list[Entry]:
    """Plays what the journal lacks. Episodes that failed before go last: they may always fail."""
    size, total = validation.size, validation.size * repeats
    most, wave_size = player.config.host.max_failure_rate, player.collector.config.train.batch_size
    untried = [number for number in range(total) if number not in journal.entries]
    failed = sorted(number for number, entry in journal.entries.items() if entry.has_failed)
    if len(failed) < len(journal.entries) and len(failed) <= most * len(journal.entries):
        # Unless errors stopped the evaluation, a second try at a loss could only raise the score.
        failed = [number for number in failed if journal.entries[number].is_left_out]
    finished, played = total - len(untried) - len(failed), list[Entry]()
    if journal.entries:
        say(f"resuming with {finished} of {total} episodes")
    with progress("episodes", finished, total) as advance:
        for wave in (*_waves(untried, size, wave_size), *_waves(failed, size, wave_size)):
            journal.add(_play(player, validation, wave))
            played += [journal.entries[number] for number in wave]
            errors = sum(entry.has_failed for entry in played)
            if len(journal.entries) < total and errors > most * len(played):
                raise _too_many_errors(played, most)
            advance(finished + len(played), f"{errors} errors" if errors else "playing")
    entries = [journal.entries[number] for number in range(total)]
    if (errors := sum(entry.has_failed for entry in entries)) == total or errors > most * total:
        raise _too_many_errors(entries, most)
    return entries


def _too_many_errors(entries: list[Entry], most: float) -> TrainingError:
    return TrainingError(
        f"{error_warning(entries)}, too many for host.max_failure_rate={most}; the same command "
        "goes on, and plays them again"
    )


def _waves(numbers: Sequence[int], levels: int, size: int) -> Iterator[list[int]]:
    """Cuts episodes into waves, of which none spans two repeats."""
    for _, group in groupby(numbers, lambda number: number // levels):
        own = list(group)
        yield from (own[first : first + size] for first in range(0, len(own), size))


def _play(player: EvalPlayer, validation: Validation, numbers: list[int]) -> Iterator[Entry]:
    """Plays one wave of episodes, and yields each one's entry in the journal."""
    config, size = player.config, validation.size
    try:
        batch = validation.play(player.play, numbers[0] // size, [n % size for n in numbers])
    except EnvironmentsFailed as error:
        if not error.histories:
            raise
        for number, history in zip(numbers, error.histories, strict=True):
            record = failure_record(history) | {"episode": number}
            yield Entry(record, {"environment_errors": Tally(1)})
        return
    # Such a metric is of a whole wave, so each of its episodes carries it.
    custom, records = users_metrics(config, batch), episode_records(batch, detailed=len(numbers))
    for place, (number, record) in enumerate(zip(numbers, records, strict=True)):
        own, weight = batch.select([place]), record["success"] is not None
        assert own.verdicts is not None
        yield Entry(
            record | {"episode": number},
            tallies(own) | {name: Tally(value * weight, weight) for name, value in custom.items()},
            judgement_lines(own, number) * config.judge.log,
            tuple(str(j.answer.failure) for j in own.verdicts.judgements[own.verdicts.missing]),
        )


def _summary(
    player: EvalPlayer, validation: Validation, entries: list[Entry], is_our_model: bool
) -> dict[str, Any]:
    repeats, errors = len(entries) // validation.size, error_warning(entries)
    wins = sum(bool(entry.record["success"]) for entry in entries)
    if any(entry.is_left_out for entry in entries):
        errors = (
            f"{errors}; as losses they would make the success rate {wins / len(entries):.3f}; "
            "the same command plays those that were left out again"
        )
    warnings = [
        player.warning,
        validation.reach_warning(),
        cut_off_warning(entries, player.config, is_our_model),
        judge_warning(entries),
        _broken_warning(entries),
        errors,
        repeats > 1
        and is_our_model
        and player.config.val.greedy
        and "a greedy model repeats itself unless the game is random; set val.greedy=false",
    ]
    return {
        "version": SUMMARY_VERSION,
        "player": player.name,
        "warnings": list(filter(None, warnings)),
        "unseen_levels": validation.is_unseen(player.collector.dialogue.env),
        "repeats": repeats,
        **summarise(entries, validation.size, validation.solution_lengths),
    }


def _broken_warning(entries: list[Entry]) -> str | None:
    causes = Counter(each.record["error"] for each in entries if each.record["stop"] == "broken")
    if not causes:
        return None
    return (
        f"{causes.total()} episodes are losses because the environment failed on a reply "
        f"({listed(dict(causes.most_common(3)))}); episodes.jsonl has any traceback"
    )


def _write(out: Path, config: Config, entries: list[Entry], summary: dict[str, Any]) -> None:
    keys = without_credentials(config.model_dump(mode="json"))
    write_atomically(out / "config.yaml", write_yaml(keys))
    write_atomically(out / "episodes.jsonl", as_lines(as_scored(each).record for each in entries))
    if config.judge.log:
        write_atomically(out / "judgements.jsonl", "".join(entry.judgements for entry in entries))
    write_atomically(out / "summary.json", json.dumps(summary, indent=2) + "\n")
