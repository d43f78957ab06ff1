"""Converts between text, token ids and the bytes that each token stands for."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from vagen_jax.errors import InputError

_SHORT_TEXT = 2048  # Characters.


class Vocabulary:
    """A tokenizer whose every token stands for some bytes, with the tables that a rollout needs.

    A control token is one of the tokenizer's special tokens, such as `<|im_end|>`.

    Args:
        tokenizer: the model's tokenizer, with its chat template.
        output_rows: the size of the model's output layer, which may have spare rows.

    Attributes:
        stop_id: the control token that ends a reply.
        token_bytes: each token's bytes, which are empty for control tokens and spare rows.
        banned: a mask of the tokens that a policy may never write.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerFast, output_rows: int) -> None:
        bytes_of = _reader_of_tokens(json.loads(tokenizer.backend_tokenizer.to_str())["decoder"])
        self.tokenizer = tokenizer
        self._encode_short = lru_cache(maxsize=4096)(self._encode)
        added = tokenizer.added_tokens_decoder
        self.control_ids: dict[str, int] = {
            token.content: id_ for id_, token in added.items() if token.special
        }
        self._controls = set(self.control_ids.values())
        longest_first = sorted(self.control_ids, key=len, reverse=True)
        self.control_pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
        tags = (token.content for token in added.values() if re.fullmatch("<.+>", token.content))
        self._inside_tags = f"(?<=<)(?={'|'.join(re.escape(tag[1:]) for tag in tags) or '(?!)'})"
        self.stop_id = self._reply_end()

        self.token_bytes = [b""] * output_rows
        for piece, id_ in tokenizer.get_vocab().items():
            if id_ not in added or not added[id_].special:
                self.token_bytes[id_] = bytes_of(piece, id_ in added)

        self.token_sizes = np.array([len(piece) for piece in self.token_bytes])

        # Control tokens and spare rows have no bytes. Of those, a policy may write only the stop.
        self.banned = self.token_sizes == 0
        self.banned[self.stop_id] = False

    def encode(self, text: str) -> list[int]:
        """Encodes plain text. Whatever it holds, no control token comes out."""
        # Markup and a game's few sentences come again and again, and the tokenizer is slow to call.
        return list(self._encode_short(text) if len(text) <= _SHORT_TEXT else self._encode(text))

    def _encode(self, text: str) -> list[int]:
        ids = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        if self._controls.isdisjoint(ids) or len(text) < 2:
            return list(ids)
        # SentencePiece keeps control tokens among its pieces, where merges may reach them.
        return self._encode(text[: len(text) // 2]) + self._encode(text[len(text) // 2 :])

    def spelt_out(self, text: str) -> list[str]:
        """Cuts a text within each tag that has a token of its own, such as `</tool_response>`."""
        return re.split(self._inside_tags, text)

    def bytes_of(self, ids: Iterable[int]) -> bytes:
        """Returns the bytes of these tokens, to which control tokens add nothing."""
        return b"".join(self.token_bytes[id_] for id_ in ids)

    def text_of(self, ids: Iterable[int]) -> str:
        """Decodes tokens, without control tokens, and with U+FFFD for any broken character."""
        return self.bytes_of(ids).decode(errors="replace")

    def _reply_end(self) -> int:
        """Finds the control token after a reply. For GLM it is the one that opens a user's turn."""
        said, roles = "\ue000", ("user", "assistant", "user")
        # Some templates take only a string, and some only a list of parts.
        for content in (said, [{"type": "text", "text": said}]):
            messages = [{"role": role, "content": content} for role in roles]
            with suppress(TemplateError, TypeError, AttributeError):
                rendered = self.tokenizer.apply_chat_template(messages, tokenize=False)
                pieces = str(rendered).split(said)
                if len(pieces) == 4 and (found := re.match(self.control_pattern, pieces[2])):
                    return self.control_ids[found[0]]
        return self.tokenizer.eos_token_id


def _reader_of_tokens(decoder: dict[str, Any] | None) -> Callable[[str, bool], bytes]:
    """Returns a function that gives a token's bytes, given whether it is an added one."""
    steps = [step["type"] for step in decoder.get("decoders", [decoder])] if decoder else []
    if steps == ["ByteLevel"]:
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        return lambda piece, added: (
            piece.encode() if added else bytes(map(byte_of.__getitem__, piece))
        )
    if steps != ["Replace", "ByteFallback", "Fuse"]:
        raise InputError(
            "only byte-level BPE is supported, and SentencePiece with byte fallback and no leading "
            "space, as Gemma has"
        )

    def of_piece(piece: str, _: bool) -> bytes:
        byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()

    return of_piece
