"""What `Trainer.fit` says and logs of a step, its validation included."""

from collections.abc import Callable

import numpy as np

from vagen_jax.errors import EnvironmentsFailed
from vagen_jax.evaluation.validation import Validation, gain_metrics, successes
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.episodes import read_successes
from vagen_jax.runtime.progress import say
from vagen_jax.training import messages
from vagen_jax.training.recorder import Recorder


class Reporter:
    """Reports steps, and remembers step 0's validation, against which each gain is measured."""

    def __init__(self, validation: Validation) -> None:
        self._validation = validation
        self.first_successes: np.ndarray | None = None

    def recall(self, run: RunFolder) -> None:
        """Reads step 0's validation from the folder of a run that resumes."""
        self.first_successes = read_successes(file := run.validation_file(0))
        if not len(self.first_successes):
            say(f"note: {file.name} is missing or damaged, so no gain is logged")

    def report(
        self,
        recorder: Recorder,
        batch: Batch,
        metrics: dict[str, float],
        validate: Callable[[], Batch] | None,
    ) -> None:
        """Warns of what went wrong in a step, adds any validation to its metrics, and logs it."""
        step, batches = batch.step, {"train": batch}
        messages.say_trained(batch, in_full=bool(validate) or step == recorder.first_step)
        try:
            batches |= {"val": validate()} if validate else {}
        except EnvironmentsFailed as error:  # If they are down, the next step finds that out too.
            say(f"warning: step {step} has no validation, since {recorder.explain(error)}")
        if "val" in batches:
            figures, won = self._validation.metrics(batches["val"]), successes(batches["val"])
            messages.say_validated(step, figures, batches["val"])
            if step == 0:
                self.first_successes = won
            elif self.first_successes is not None:
                figures |= gain_metrics(self.first_successes, won)
            metrics |= {f"val/{name}": value for name, value in figures.items()}
        recorder.log(metrics, batches)
