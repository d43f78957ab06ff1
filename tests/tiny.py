"""Small jobs and episodes that several test files share, so that they share compilations too."""

import copy
from dataclasses import replace
from functools import cache, reduce

import jax
import numpy as np
import yaml

from vagen_jax.collectors.device import DeviceJob
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.models.loading.initialise import random_policy
from vagen_jax.models.loading.nano import nano_spec
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parameters import map_named
from vagen_jax.rollout.device.expert import replay
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.text.token_template import Tokens
from vagen_jax.training.advantages import make_targets, measure_baselines

WIN_RIGHT = "######\n#    #\n#@$. #\n#    #\n#    #\n######"
WIN_DOWN = "######\n# @ ##\n# $  #\n# .  #\n##   #\n######"
WIN_IN_FOUR = "######\n#@   #\n#    #\n#  $ #\n#  . #\n######"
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
    return resolve(recipe, "cpu", overrides)[0]


@cache
def job(*overrides, recipe="sokoban"):
    base = (
        "mesh.data=1",
        "env.strict_format=false",
        "train.batch_size=16",
        "rollout.temperature=0.7",
        "rollout.episodes_at_once=null",
        "train.length_buckets=1",
    )
    return DeviceJob.prepare(config(*base, *overrides, recipe=recipe), model())


def constrained_job(*overrides):
    return job("rollout.constrained=true", *overrides)


def variant(job, *overrides):
    """With other keys that no rollout reads, so that it shares what `job` has compiled."""
    values = job.config.model_dump()
    for override in overrides:
        name, _, text = override.partition("=")
        *groups, key = name.split(".")
        reduce(dict.get, groups, values)[key] = yaml.safe_load(text)
    return replace(job, config=Config.parse(values))


def policy(job, seed=0):
    """Random in every weight, and keen enough on tags and stops that its replies vary in length."""
    generator = np.random.default_rng(seed)
    vocabulary = job.dialogue.vocabulary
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

    return map_named(roughen, random_policy(job.model_config, job.mesh, seed))


def levels(job, boards):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(job.dialogue.env.from_text, boards))


def seeds(count, step=0):
    return episode_seeds(0, Phase.TRAINING, step, count)


def sample(job, weights, step=0, **decoding):
    boards = [WIN_RIGHT, WIN_DOWN] * 7 + [WIN_IN_FOUR] * 2
    return job.play(weights, levels(job, boards), seeds(16, step), **decoding)


def targets(config, passes, policy, reference, trajectory, critic=None):
    baselines = measure_baselines(config, passes, policy, reference, trajectory, critic)
    return make_targets(config, passes.dialogue, trajectory, baselines)


def wm(answer, observation="box below right", prediction="box same row left"):
    return (
        f"<observation>{observation}</observation><think>plan</think>"
        f"<answer>{answer}</answer><prediction>{prediction}</prediction>"
    )


def play_replies(job, board, replies, context_tokens=None):
    """One episode. A reply is text, which gets its stop token, or exact ids."""
    dialogue, rollout = job.dialogue, job.config.rollout
    ids = np.zeros((1, rollout.max_turns, rollout.max_reply_tokens), np.int32)
    lengths = np.zeros((1, rollout.max_turns), np.int32)
    for turn in range(rollout.max_turns):
        reply = replies[min(turn, len(replies) - 1)]
        if isinstance(reply, str):
            reply = [*dialogue.vocabulary.encode(reply), dialogue.vocabulary.stop_id]
        ids[0, turn, : len(reply)], lengths[0, turn] = reply, len(reply)
    limit = context_tokens or dialogue.context_tokens
    said = np.zeros((*lengths.shape, dialogue.harness.summary_tokens), np.int32)
    summary = [*dialogue.vocabulary.encode("box left"), dialogue.vocabulary.stop_id]
    if said.size:
        said[..., : len(summary)] = summary
    summaries = Tokens(said, np.full_like(lengths, len(summary)))
    return jax.device_get(
        replay(dialogue, levels(job, [board]), seeds(1), ids, lengths, limit, summaries)
    )


def row(job, trajectory, episode):
    """An episode's whole conversation, the system prompt included."""
    own = trajectory.ids[episode][trajectory.turn[episode] >= 0]
    return [*job.dialogue.prefix.tolist(), *own.tolist()]
