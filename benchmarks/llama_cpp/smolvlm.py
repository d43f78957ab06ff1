"""Plays and times the episodes of `benchmark rollout` on llama.cpp's server."""

import base64
import io
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers
from jaxtyping import Int, UInt8
from PIL import Image

from vagen_jax.benchmarks.llama_cpp.conversion import write_decoder, write_tower
from vagen_jax.benchmarks.llama_cpp.server import Server, serving
from vagen_jax.benchmarks.llama_cpp.spelling import FRAME_MARKER, Spelling
from vagen_jax.benchmarks.models.workload import PeerInputs, Workload
from vagen_jax.benchmarks.timing import Timing, seconds_of

_Slots = Int[np.ndarray, "turn token"]
_Completion = dict[str, Any]


class ServedPolicy(NamedTuple):
    """A SmolVLM in float32, on a server with a slot for each episode of `inputs`."""

    server: Server
    spelling: Spelling
    inputs: PeerInputs

    def forget(self) -> None:
        """Empties the slots in order. With a vision tower, they can only be overwritten."""
        for slot in range(len(self.inputs.ids)):
            self.server.complete(prompt=self._placeholder, id_slot=slot, n_predict=1)

    def play(self, reply_slots: _Slots, **sampling: Any) -> list[list[_Completion]]:
        """Samples `reply_slots` after `forget`, and returns the completions by episode and turn."""
        episodes = len(self.inputs.ids)
        self._share_system_prompt()
        with ThreadPoolExecutor(episodes) as pool:
            return list(pool.map(partial(self._episode, reply_slots, sampling), range(episodes)))

    def _episode(self, reply_slots: _Slots, sampling: Any, episode: int) -> list[_Completion]:
        inputs, frames, completions = self.inputs, [], []
        ids, cached = inputs.ids[episode].copy(), inputs.prefix_tokens
        request = {
            "id_slot": episode,
            "samplers": ["temperature"],
            "temperature": 1.0,
            "logit_bias": [[token, False] for token in np.flatnonzero(inputs.banned).tolist()],
            "return_tokens": True,
        } | sampling
        for slots, frame in zip(reply_slots, inputs.frames[episode], strict=False):
            frames.append(_encoded(frame))
            text = self.spelling.text(ids[: slots[0]])
            prompt = {"prompt_string": text, "multimodal_data": frames}
            completions += self.server.complete(prompt=prompt, n_predict=len(slots), **request)
            _check_work(completions[-1], slots[0], read=slots[0] - cached, sampled=len(slots))
            ids[slots] = completions[-1]["tokens"]
            cached = slots[-1]  # The last token was sampled, but has not been read.
        return completions

    def _share_system_prompt(self) -> None:
        """Reads the system prompt once, and has the server copy its keys and values to every slot.

        With a vision tower, the server has no call for this. But prompts that name no slot take
        the slots in order, and each first saves its state to the prompt cache, then takes a better
        match out of it. So a full slot fills an empty one after it, and each request doubles them.
        """
        episodes, length = len(self.inputs.ids), self.inputs.prefix_tokens
        system = self.inputs.ids[0, :length].tolist()
        for doubling in reversed(range((episodes - 1).bit_length() + 1)):
            stride = 2**doubling
            prompts = [self._placeholder if slot % stride else system for slot in range(episodes)]
            cached = stride < episodes
            completions = self.server.complete(prompt=prompts, n_predict=1, cache_prompt=cached)
            for completion in completions[::stride]:
                _check_work(completion, length, read=1 if cached else length, sampled=1)

    @property
    def _placeholder(self) -> list[int]:
        """Returns a prompt of one token, which has nothing in common with the system prompt."""
        return [int(self.inputs.ids[0, 0] == 0)]


@contextmanager
def served_policy(inputs: PeerInputs) -> Iterator[ServedPolicy]:
    """Converts the model of `inputs` in a temporary folder, and serves it."""
    source = Path(inputs.model_folder)
    config = transformers.AutoConfig.from_pretrained(source)
    spelling = Spelling(inputs, config.image_token_id)
    with tempfile.TemporaryDirectory() as folder:
        decoder, tower, log = (Path(folder, name) for name in ("decoder.gguf", "tower.gguf", "log"))
        write_decoder(source, config, spelling.pieces, decoder)
        write_tower(source, config, inputs.frames.shape[2], tower)
        options = {"model": decoder, "mmproj": tower} | _options(*inputs.ids.shape)
        with serving(options, FRAME_MARKER, log) as server:
            yield ServedPolicy(server, spelling, inputs)


def rollouts(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    """Returns the episodes per second of a rollout, under a name that describes the server."""
    load, inputs = Workload.parse(work), PeerInputs.load(inputs_file)
    with served_policy(inputs) as policy:
        policy.forget()
        policy.play(inputs.reply_slots[:1, :2])  # Nothing is compiled, so a short call warms it up.
        rates = []
        for _ in range(load.rounds):
            policy.forget()  # A trainer's weights change between rollouts.
            rates.append(load.episodes / seconds_of(lambda: policy.play(inputs.reply_slots)))
        name = "llama.cpp, built without AVX" if policy.server.lacks_avx() else "llama.cpp"
        return {name: Timing.of(rates)._replace(peak_gib=policy.server.peak_gib())}


def _options(episodes: int, length: int) -> dict[str, object]:
    """Returns the server's options for so many episodes of so many tokens."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "threads": cores,
        "parallel": episodes,
        "cont-batching": True,
        "ctx-size": episodes * (length + 2),
        "cache-type-k": "f32",
        "cache-type-v": "f32",
        "flash-attn": "off",  # It is no faster on a CPU, and rounds keys and values to float16.
        "no-kv-unified": True,  # In one buffer, each episode's attention runs over all of them.
        "cache-prompt": True,
        # `_share_system_prompt` needs slots that are taken in order, and left alone when idle.
        "slot-prompt-similarity": 0,
        "no-cache-idle-slots": True,
    }


def _check_work(completion: _Completion, length: int, read: int, sampled: int) -> None:
    """Raises unless the server's own counts show that it did the work that we do."""
    timings = completion["timings"]
    theirs = completion["tokens_evaluated"], timings["prompt_n"], timings["predicted_n"]
    ours = int(length), int(read), sampled
    if theirs != ours:
        raise RuntimeError(
            "llama-server did other work than ours: its counts of tokens in the prompt, read and "
            f"sampled are {theirs}, and should be {ours}"
        )


def _encoded(frame: UInt8[np.ndarray, "height width 3"]) -> str:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
