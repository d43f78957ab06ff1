"""Small collectors and episodes that test files share, so that they share compilations too."""

import copy
from dataclasses import replace
from functools import cache, reduce

import jax
import numpy as np
import yaml

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.evaluation.validation import Validation
from vagen_jax.models.loading.initialise import assemble, random_weight
from vagen_jax.models.loading.nano import nano_spec
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parameters import map_named
from vagen_jax.models.policy import split_weights
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.device.record import record
from vagen_jax.rollout.device.replay import replay
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.training import state
from vagen_jax.training.advantages import make_targets, measure_baselines
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import loss_gradients
from vagen_jax.training.learner.passes import Learner

WIN_RIGHT = "######\n#    #\n#@$. #\n#    #\n#    #\n######"
WIN_DOWN = "######\n# @ ##\n# $  #\n# .  #\n##   #\n######"
WIN_IN_FOUR = "######\n#@   #\n#    #\n#  $ #\n#  . #\n######"
PLAIN = "env.prompt_format=wm", "self_imitation.coef=0"
# A summary falls due before the third turn.
COMPACT = (
    "harness.name=compact",
    "harness.compact_budget=260",
    "harness.compact_summary_budget=6",
)


@cache
def model():
    """Nano's tokenizer on a model that uses every feature: merged patches and uneven windows."""
    nano = nano_spec(width=64, layers=2, vision_layers=2)
    config = copy.deepcopy(nano.config_json)
    config["vision_config"] |= {
        "patch_size": 8,
        "spatial_merge_size": 2,
        "window_size": 64,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 2,
    }
    return ModelSpec(config, nano.tokenizer, nano.image_json)


def config(*overrides, recipe="sokoban"):
    """The grid games' tests write replies with `wm`, and ask for self-imitation if they want it."""
    plain = PLAIN if recipe in ("sokoban", "frozenlake") else ()
    return resolve(recipe, "cpu", (*plain, *overrides))[0]


@cache
def collector(*overrides, recipe="sokoban"):
    base = (
        "mesh.data=1",
        "env.strict_format=false",
        "train.batch_size=16",
        "rollout.temperature=0.7",
        "rollout.episodes_at_once=null",
        "train.length_buckets=1",
    )
    return DeviceCollector.prepare(config(*base, *overrides, recipe=recipe), model())


def constrained_collector(*overrides):
    return collector("rollout.constrained=true", *overrides)


def variant(collector, *overrides):
    """With other keys that no rollout reads, so that it shares what `collector` has compiled."""
    values = collector.config.model_dump()
    for override in overrides:
        name, _, text = override.partition("=")
        *groups, key = name.split(".")
        reduce(dict.get, groups, values)[key] = yaml.safe_load(text)
    return replace(collector, config=Config.parse(values))


def random_policy(config, mesh, seed):
    return assemble(config, mesh, lambda name, like: random_weight(name, like, seed))


def policy(collector, seed=0):
    """Random in every weight, and keen enough on tags and stops that its replies vary in length."""
    generator = np.random.default_rng(seed)
    vocabulary = collector.dialogue.vocabulary
    keen = [piece.startswith(b"</") and piece.endswith(b">") for piece in vocabulary.token_bytes]
    keen[vocabulary.stop_id] = keen[vocabulary.token_bytes.index(b",")] = True

    def roughen(name, weights):
        values = np.asarray(weights) + 0.03 * generator.standard_normal(weights.shape, np.float32)
        # A channel that is always high acts as the bias that the output layer lacks.
        if name.endswith("embedding"):
            values[:, 0] = 4
        if name == "lm_head.kernel":
            values[0] = 0.8 * np.array(keen)
        return jax.device_put(values, weights.sharding)

    return map_named(roughen, random_policy(collector.model.config, collector.model.mesh, seed))


def levels(collector, boards):
    return jax.tree.map(
        lambda *leaves: np.stack(leaves), *map(collector.dialogue.env.from_text, boards)
    )


def seeds(count, step=0):
    return episode_seeds(0, Phase.TRAINING, step, count)


def sample(collector, weights, step=0, **decoding):
    boards = [WIN_RIGHT, WIN_DOWN] * 7 + [WIN_IN_FOUR] * 2
    return collector.play(weights, levels(collector, boards), seeds(16, step), **decoding)


def learner(collector):
    return Learner.of(collector.config, collector.dialogue.distribution, collector.model)


def first_state(collector, policy):
    return state.first_state(collector.config, collector.model.mesh, policy)


def validation(collector, judge=None):
    return Validation(collector.config, collector.validation_levels(), judge)


def scores(collector, policy, trajectory):
    """The learner's log-probs, entropies and values."""
    flat = learner(collector).forward(policy, TrainingData.of_episodes(trajectory))
    return jax.tree.map(lambda leaf: leaf.reshape(trajectory.advantage_mask.shape), flat)


def judged(collector, trajectory, judge=None):
    """The batch of a device trajectory, with all its rewards."""
    return add_rewards(collector.config, record(collector.dialogue, trajectory), judge)


def targets(collector, policy, reference, trajectory, critic=None):
    config = collector.config
    baselines = measure_baselines(config, learner(collector), policy, reference, trajectory, critic)
    return make_targets(config, collector.dialogue, trajectory, baselines)


def gradients(learner, policy, data, weights):
    """The gradients and metrics of all the data as one minibatch."""
    trained = split_weights(policy, as_critic=learner.distribution is None)
    return loss_gradients(learner, *trained, learner.microbatches(data), weights)


def wm(answer, observation="box below right", prediction="box same row left"):
    return (
        f"<observation>{observation}</observation><think>plan</think>"
        f"<answer>{answer}</answer><prediction>{prediction}</prediction>"
    )


def play_replies(collector, board, replies, context_tokens=None):
    """One episode. A reply is text, which gets its stop token, or exact ids."""
    dialogue, rollout = collector.dialogue, collector.config.rollout
    ids = np.zeros((1, rollout.max_turns, rollout.max_reply_tokens), np.int32)
    lengths = np.zeros((1, rollout.max_turns), np.int32)
    for turn in range(rollout.max_turns):
        reply = replies[min(turn, len(replies) - 1)]
        if isinstance(reply, str):
            reply = [*dialogue.vocabulary.encode(reply), dialogue.vocabulary.stop_id]
        ids[0, turn, : len(reply)], lengths[0, turn] = reply, len(reply)
    limit = context_tokens or dialogue.context_tokens
    said = np.zeros((*lengths.shape, dialogue.contexts.summary_tokens), np.int32)
    summary = [*dialogue.vocabulary.encode("box left"), dialogue.vocabulary.stop_id]
    if said.size:
        said[..., : len(summary)] = summary
    summaries = Tokens(said, np.full_like(lengths, len(summary)))
    return jax.device_get(
        replay(dialogue, levels(collector, [board]), seeds(1), ids, lengths, limit, summaries)
    )


def row(collector, trajectory, episode):
    """An episode's whole conversation, the system prompt included."""
    own = trajectory.ids[episode][trajectory.turn[episode] >= 0]
    return [*collector.dialogue.prefix.tolist(), *own.tolist()]
