"""Weights & Biases and TensorBoard, when asked for. Whatever goes wrong there, training goes on."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.errors import first_line, missing_extra
from vagen_jax.inputs.pictures import from_data_url
from vagen_jax.model_servers.access import without_secrets
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime.progress import say

Shown = Mapping[str, Sequence[Mapping[str, Any]]]
"""Detailed records of episodes, by split."""
Log = Callable[[int, Mapping[str, float], Shown], None]

_COLUMNS = ["episode", "turn", "frames", "seen", "reply", "valid", "reward", "success"]
_MOST_FAILURES_IN_A_ROW = 3
_WANDB_SECONDS = {"login_timeout": 60, "finish_timeout": 300}  # It would wait for ever.


def check_trackers(config: Config) -> None:
    if config.tensorboard.enabled and find_spec("tensorboardX") is None:
        raise missing_extra("tensorboard.enabled", "tensorboard")


@contextmanager
def trackers(config: Config, run: RunFolder, first_step: int) -> Iterator[Log]:
    """Steps from `first_step` on are about to be logged, perhaps for the second time."""
    wanted: dict[str, Any] = {
        "Weights & Biases": config.wandb.project and partial(_wandb, config, run),
        "TensorBoard": config.tensorboard.enabled and partial(_tensorboard, run, first_step),
    }
    with ExitStack() as stack:
        logs = [stack.enter_context(_harmless(*pair)) for pair in wanted.items() if pair[1]]

        def log(step: int, metrics: Mapping[str, float], shown: Shown) -> None:
            for each in logs:
                each(step, metrics, shown)

        yield log


@contextmanager
def _harmless(name: str, start: Callable[[], Any]) -> Iterator[Log]:
    stack, inner, failures = ExitStack(), list[Log](), 0

    def survives(work: Callable[[], object], what: str) -> bool:
        try:
            work()
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            say(f"warning: {name} could not {what} ({cause}); metrics.jsonl has every figure")
            return False
        return True

    def log(step: int, metrics: Mapping[str, float], shown: Shown) -> None:
        nonlocal failures
        if inner and failures < _MOST_FAILURES_IN_A_ROW:
            is_logged = survives(partial(inner[0], step, metrics, shown), f"log step {step}")
            failures = 0 if is_logged else failures + 1
            if failures == _MOST_FAILURES_IN_A_ROW:
                say(f"warning: nothing more goes to {name} until the run is started again")

    survives(lambda: inner.append(stack.enter_context(start())), "start")
    try:
        yield log
    finally:
        survives(stack.close, "finish")


@contextmanager
def _wandb(config: Config, run: RunFolder) -> Iterator[Log]:
    if config.wandb.mode == "offline":
        os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb  # Slow to import, and most runs never need it.

    id_file = run.path / "wandb_id.txt"
    if not id_file.exists():
        write_atomically(id_file, uuid.uuid4().hex[:12])
    start = partial(
        wandb.init,
        project=config.wandb.project,
        entity=config.wandb.entity,
        name=str(run).rpartition("/")[2],
        id=id_file.read_text().strip(),
        resume="allow",
        dir=run.path,
        config=without_secrets(config.model_dump(mode="json")),
        settings=_WANDB_SECONDS,
    )
    try:
        tracker = start(mode=config.wandb.mode)
    except wandb.Error as error:
        tracker = start(mode="offline")
        say(f"warning: Weights & Biases logs offline, for `wandb sync`, since: {first_line(error)}")

    def row(record: Mapping[str, Any], number: int, turn: Mapping[str, Any]) -> list[Any]:
        frames = [wandb.Image(from_data_url(url)) for url in turn["frames"]]
        said = _seen(turn), turn["reply"], turn["format_valid"], sum(turn["rewards"].values())
        return [record["episode"], number, frames, *said, record["success"]]

    def log(step: int, metrics: Mapping[str, float], shown: Shown) -> None:
        tables = {
            f"{split}/episodes": wandb.Table(
                columns=_COLUMNS,
                data=[row(r, *turn) for r in records for turn in enumerate(r["turns"], start=1)],
            )
            for split, records in shown.items()
        }
        tracker.log({**metrics, **tables}, step=step, commit=True)

    try:
        yield log
    finally:
        tracker.finish()


@contextmanager
def _tensorboard(run: RunFolder, first_step: int) -> Iterator[Log]:
    """Not by `SummaryWriter`: after an error on its thread, its queue fills and blocks for good."""
    from tensorboardX import summary
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog

    def log(step: int, metrics: Mapping[str, float], shown: Shown) -> None:
        parts = [summary.scalar(name, value) for name, value in metrics.items()]
        for split, records in shown.items():
            for record in (each for each in records if each["turns"]):
                name, turns = f"{split}/episode_{record['episode']}", record["turns"]
                parts += [summary.text(name, _as_code(f"{_seen(t)}\n{t['reply']}" for t in turns))]
                urls = [url for turn in turns for url in turn["frames"]] + record["final_frames"]
                if urls:
                    strip = np.hstack([np.asarray(from_data_url(url)) for url in urls])
                    parts += [summary.image(name, strip, dataformats="HWC")]
        for part in parts:
            writer.write_event(Event(wall_time=time.time(), step=step, summary=part))
        writer.flush()

    (folder := run.path / "tensorboard").mkdir(exist_ok=True)
    # The suffix keeps a start within the same second from overwriting the last one's file.
    with closing(EventsWriter(str(folder / "events"), f".{first_step:09d}")) as writer:
        if first_step:  # TensorBoard then forgets what was logged from this step on.
            restart = SessionLog(status=SessionLog.START)
            writer.write_event(Event(wall_time=time.time(), step=first_step, session_log=restart))
        yield log


def _seen(turn: Mapping[str, Any]) -> str:
    return str(turn.get("board", turn.get("observation")))


def _as_code(texts: Iterable[str]) -> str:
    """TensorBoard reads text as Markdown, where an indented block stays as it is."""
    return "\n".join(f"    {line}" for line in "\n\n".join(texts).splitlines())
