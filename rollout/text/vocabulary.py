"""What a rollout needs to know about a tokenizer."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerFast, output_rows: int) -> None:
        """`output_rows` is the size of the model's output layer, which may have spare rows."""
        decoder = json.loads(tokenizer.backend_tokenizer.to_str())["decoder"]
        if not decoder or decoder["type"] != "ByteLevel":
            raise InputError("only byte-level BPE tokenizers are supported")
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.control_ids: dict[str, int] = {
            token.content: id_ for id_, token in added.items() if token.special
        }
        longest_first = sorted(self.control_ids, key=len, reverse=True)
        self.control_pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
        self.stop_id = self._reply_end()

        byte_of = _byte_level_alphabet()
        self.token_bytes = [b""] * output_rows
        for piece, id_ in tokenizer.get_vocab().items():
            if id_ not in added:
                self.token_bytes[id_] = bytes(byte_of[character] for character in piece)
            elif not added[id_].special:
                self.token_bytes[id_] = piece.encode()

        self.token_sizes = np.array([len(piece) for piece in self.token_bytes])

        # Control tokens and spare rows have no bytes. Of those, a policy may write only the stop.
        self.banned = self.token_sizes == 0
        self.banned[self.stop_id] = False

    def encode(self, text: str) -> list[int]:
        """Plain text: whatever it holds, no control token comes out."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def bytes_of(self, ids: Iterable[int]) -> bytes:
        return b"".join(self.token_bytes[id_] for id_ in ids)

    def text_of(self, ids: Iterable[int]) -> str:
        return self.bytes_of(ids).decode(errors="replace")

    def _reply_end(self) -> int:
        """The control token after a reply. For GLM it is the one that opens the user's turn."""
        said, roles = "\ue000", ("user", "assistant", "user")
        # Some templates take only a string, and some only a list of parts.
        for content in (said, [{"type": "text", "text": said}]):
            messages = [{"role": role, "content": content} for role in roles]
            with suppress(TemplateError, TypeError, AttributeError):
                pieces = str(self.tokenizer.apply_chat_template(messages, tokenize=False)).split(
                    said
                )
                if len(pieces) == 4 and (found := re.match(self.control_pattern, pieces[2])):
                    return self.control_ids[found[0]]
        return self.tokenizer.eos_token_id


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE writes visible Latin-1 as itself, and the other bytes from U+0100 upwards."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(0x100) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {
        chr(0x100 + place): byte for place, byte in enumerate(hidden)
    }
