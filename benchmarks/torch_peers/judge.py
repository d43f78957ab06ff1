"""The peer of `benchmark judge`: transformers' `generate`, with our prompt and allowed answers."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from vagen_jax.benchmarks.torch_peers.device import use_the_whole_machine
from vagen_jax.judge.model.questions import Case, Question


class TransformersJudge:
    """A language model in float32, which writes only the answers that a question allows."""

    def __init__(self, folder: Path, question: Question, device: str) -> None:
        use_the_whole_machine()
        self._question, self._device = question, device
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device)
        self._stop = self._tokenizer.eos_token_id
        self._options = [
            [(self._tokenizer.encode(text, add_special_tokens=False), ends) for text, ends in each]
            for each in question.options()
        ]
        self._prefix = self._encode(question.opening, add_generation_prompt=False)
        with torch.no_grad():
            ids = torch.tensor([self._prefix], device=self._device)
            self._prefix_cache = self._model(ids, logits_to_keep=1).past_key_values

    def generate(self, cases: Sequence[Case], keep_prefix: bool) -> list[str | None]:
        """Returns each case's answer. With `keep_prefix`, the instruction's KV cache is reused.

        A row stops with the last token of its answer, without a step for the stop token.
        """
        kept = len(self._prefix) * keep_prefix
        prompts = [
            self._encode(self._question.messages(c), add_generation_prompt=True) for c in cases
        ]
        width = max(map(len, prompts))
        # Padding goes on the left, or just after the part that is kept.
        padded = [p[:kept] + [-1] * (width - len(p)) + p[kept:] for p in prompts]
        ids, cache = torch.tensor(padded, device=self._device), None
        if keep_prefix:
            cache = copy.deepcopy(self._prefix_cache)
            cache.batch_repeat_interleave(len(cases))

        def is_done(rows: Any, *_: object, **__: object) -> Any:
            done = [not self._next_tokens(row[width:].tolist()) for row in rows]
            return torch.tensor(done, device=self._device)

        written = self._model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            past_key_values=cache,
            do_sample=False,
            max_new_tokens=sum(max(len(ids) for ids, _ in each) for each in self._options),
            pad_token_id=self._stop,
            prefix_allowed_tokens_fn=lambda _, row: (
                self._next_tokens(row[width:].tolist()) or [self._stop]
            ),
            stopping_criteria=[is_done],
        )
        return list(self._tokenizer.batch_decode(written[:, width:], skip_special_tokens=True))

    def _encode(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> list[int]:
        return self._tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            return_dict=False,
        )

    def _next_tokens(self, written: list[int]) -> list[int]:
        """Returns the tokens that may follow, which are none once the answer is whole."""
        for options in self._options:
            taken = [(ids, ends) for ids, ends in options if written[: len(ids)] == ids]
            if not taken:
                return [ids[len(written)] for ids, _ in options if ids[: len(written)] == written]
            [(ids, ends)] = taken
            if ends:
                break
            written = written[len(ids) :]
        return []
