"""What a checkpoint takes, and that a run which cannot keep its checkpoints never begins."""

import re
import shutil
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from tests import pretrained, tiny
from tests.commands import SMALL_RUN, run
from tests.saved_runs import nudged
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.errors import InputError
from vagen_jax.models.parameters import named_leaves
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.disk_space import check_disk_space
from vagen_jax.runs.folder import RunFolder
from vagen_jax.training.state import checkpoint_bytes, checkpoint_parts, saved_state


def leave_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=free))


@pytest.mark.parametrize(
    ("keys", "is_the_base"),
    [
        (["mesh.fsdp=2"], True),
        (["cold_start.steps=5"], False),
        (["cold_start.run=other"], False),
    ],
)
def test_the_reference_is_left_out_only_if_it_is_the_base_model(keys, is_the_base, tmp_path):
    base = pretrained.folder("qwen2", "bfloat16")
    keys = pretrained.keys("qwen2", f"model.name={base}", "algorithm.kl_coef=0.1", *keys)
    collector, folder = (
        DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0]),
        RunFolder(tmp_path),
    )
    start = (
        collector.model.initial_policy(collector.config.seed)
        if is_the_base
        else nudged(collector.model.initial_policy(collector.config.seed), 0)
    )
    state = tiny.first_state(collector, start)
    state = state._replace(actor=state.actor.with_policy(nudged(start, 1)))
    ownership.start(folder, collector.config, collector.model.spec, "")
    parts = checkpoint_parts(collector.config, collector.model, state)
    with CheckpointStore(folder.checkpoints, keep=1) as store:
        store.save(1, parts)
        store.wait()
        restored = named_leaves(
            saved_state(collector.config, collector.model, folder, store, 1).reference
        )
        shapes = [shape for part in parts for shape in store.shapes(1, part).values()]
        assert ("lm_head.kernel" not in store.shapes(1, "reference")) == is_the_base
    for name, weight in named_leaves(start).items():
        np.testing.assert_array_equal(restored[name], weight)
        assert restored[name].sharding.is_equivalent_to(weight.sharding, weight.ndim)
    assert checkpoint_bytes(collector.config, collector.model) == 4 * sum(map(np.prod, shapes))


def test_the_room_asked_for_is_the_most_that_the_run_would_take(tmp_path_factory, monkeypatch):
    config, size, counts = tiny.config(), 1000, strategies.integers

    @hypothesis.settings(max_examples=60)
    @hypothesis.given(
        strategies.dictionaries(counts(0, 9), counts(1, 1200), max_size=4),
        *(counts(0, 12), counts(1, 5), counts(1, 4)),
    )
    def check(present, last, every, keep):
        folder = RunFolder(tmp_path_factory.mktemp("run"))
        for step, taken in present.items():
            (folder.checkpoints / str(step)).mkdir(parents=True)
            (folder.checkpoints / f"{step}/arrays").write_bytes(bytes(taken))
        on_disk = [present[step] for step in sorted(present)]
        needed = 0
        for step in range(max(present, default=-1) + 1, last + 1):
            if step % every == 0 or step == last:
                needed = max(needed, sum(on_disk) + size - sum(present.values()))
                on_disk = [*on_disk, size][-keep:]

        own = config.changed(train={"steps": last, "save_every": every, "keep_checkpoints": keep})
        leave_free(monkeypatch, needed)
        check_disk_space(folder, own, tiny.model(), size)
        if needed:
            leave_free(monkeypatch, needed - 1)
            with pytest.raises(InputError, match="the run needs"):
                check_disk_space(folder, own, tiny.model(), size)

    check()


def test_a_local_models_copy_counts_too(tmp_path, monkeypatch):
    config, _ = resolve("frozenlake", overrides=pretrained.keys("qwen2", "train.steps=0"))
    model = DeviceCollector.prepare(config).model.spec
    weights = (pretrained.folder("qwen2") / "model.safetensors").stat().st_size
    leave_free(monkeypatch, weights + 10)
    check_disk_space(RunFolder(tmp_path), config, model, 10)
    with pytest.raises(InputError, match="make room"):
        check_disk_space(RunFolder(tmp_path), config, model, 11)


def test_a_run_that_cannot_fit_writes_nothing_and_says_what_would(tmp_path, monkeypatch, capsys):
    config = resolve(SMALL_RUN[1], overrides=SMALL_RUN[2:])[0]
    size = checkpoint_bytes(config, DeviceCollector.prepare(config).model)
    leave_free(monkeypatch, 3 * size)
    assert run("train", "--run-dir", tmp_path / "run", *SMALL_RUN, "train.save_every=1") == 2
    message = capsys.readouterr().err
    assert "set train.keep_checkpoints=2" in message
    assert float(re.search(r"takes ([\d.]+) MB", message)[1]) == round(size / 1e6, 1)
    assert not list(tmp_path.iterdir())
