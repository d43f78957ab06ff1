"""The cold start's default data: the scripted expert's episodes.

They teach the reply format, true descriptions, and how to finish a game. The expert follows the
solver only when a win is near, and moves at random otherwise. So RL is left the real problem, which
is getting there. The critic learns these episodes' returns, so that RL starts with a baseline.
"""

from dataclasses import replace

import numpy as np

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.rollout.record.history import failure_warning
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.rollout.trajectory import Stop, Trajectory
from vagen_jax.runtime.progress import say
from vagen_jax.training.advantages import observed_returns
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.passes import Learner

_STEPS_PER_DRAW = 8  # Demonstrations are cheaper in bulk.


class Demonstrations:
    """Gives each step of a cold start a minibatch of the expert's episodes."""

    def __init__(self, config: Config, collector: Collector, learner: Learner) -> None:
        self._config, self._collector, self._learner = config, collector, learner
        self._drawn: dict[tuple[int, bool], TrainingData] = {}
        # With as much room as RL's minibatches, one compiled pass can serve both.
        is_shared = learner.distribution == collector.dialogue.distribution
        self._room = max(config.cold_start.batch_size, config.update_size * is_shared)

    def __call__(self, step: int) -> list[Microbatch]:
        config, (draw, place) = self._config.cold_start, divmod(step - 1, _STEPS_PER_DRAW)
        # First turns are much the cheapest, and have no older frame to mistake for the current one.
        key = draw, step <= config.first_turn_share * config.steps
        if key not in self._drawn:
            self._drawn = {key: self._draw(*key)}
        episodes = place * config.batch_size + np.arange(config.batch_size)
        return self._learner.microbatches(self._drawn[key].select(episodes), self._room)

    def _draw(self, draw: int, only_first_turns: bool) -> TrainingData:
        played = demonstrations(self._config, self._collector, draw)
        returns = np.asarray(observed_returns(self._config, played))
        targets = Targets.supervised(played.loss_mask, returns)
        if only_first_turns:
            played = _only_turns(played, np.arange(played.played.shape[1]) == 0)
        return TrainingData.of_episodes(played, targets)


def demonstrations(config: Config, collector: Collector, draw: int) -> Trajectory:
    """Plays and scores the episodes of several steps. Each `draw` has levels of its own."""
    count = _STEPS_PER_DRAW * config.cold_start.batch_size
    batch = collector.collect(collector.demonstrate, Phase.COLD_START, draw, count)
    if warning := failure_warning(batch.histories):
        say(f"warning: in the cold start, {warning}")
    trajectory = add_rewards(config, batch).trajectory
    if (channel := collector.dialogue.channel) is not None:
        trajectory = _with_thoughts_untaught(trajectory, channel.end_id)
    # What broke an environment is nothing to imitate.
    return _only_turns(trajectory, np.asarray(trajectory.stop != Stop.BROKEN)[:, None])


def _with_thoughts_untaught(trajectory: Trajectory, end_id: int) -> Trajectory:
    """Masks the script's thoughts, which are so short that the model would stop thinking."""
    closes = np.asarray(trajectory.reply.ids) == end_id
    up_to_the_close = np.arange(closes.shape[-1]) <= closes.argmax(-1, keepdims=True)
    is_thought = up_to_the_close & closes.any(-1, keepdims=True)
    return replace(trajectory, reply=trajectory.reply._replace(forced=is_thought))


def _only_turns(trajectory: Trajectory, is_kept: np.ndarray) -> Trajectory:
    """Marks all but the kept turns as not played, so that nothing is learnt from them."""
    reply = trajectory.reply
    return replace(trajectory, reply=reply._replace(length=reply.length * is_kept))
