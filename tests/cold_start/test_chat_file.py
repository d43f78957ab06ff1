import json

import numpy as np
import pytest
from PIL import Image

from vagen_jax.errors import InputError
from vagen_jax.training.cold_start import chat_file
from vagen_jax.training.cold_start.chat_file import decode, image_part, read_chats

USER, ASSISTANT = {"role": "user", "content": "Où?"}, {"role": "assistant", "content": "up"}


def line(*messages, **others):
    return json.dumps({"messages": messages} | others, ensure_ascii=False)


def showing(*parts):
    return line({"role": "user", "content": parts}, ASSISTANT)


def read(folder, content):
    (file := folder / "chats.jsonl").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return [(chat.system, chat.messages) for chat in read_chats(file)]


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    plain = line({"role": "system", "content": "Play."}, USER, ASSISTANT)
    expected = [("Play.", [("user", ("Où?",), False), ("assistant", ("up",), True)])] * 2
    capitals = plain.replace("role", "Role").replace("user", "USER").replace("messages", "Messages")
    assert read(tmp_path, f"{plain}\n{plain}\n") == expected
    assert read(tmp_path, f"\ufeff{capitals}\r\n\r\n  \r\n{plain}") == expected


def test_an_image_is_a_data_url_or_a_file_beside_the_chats(tmp_path):
    frame = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    Image.fromarray(frame).save(tmp_path / "a b.png")
    [(_, [user, _])] = read(
        tmp_path, showing(image_part(frame), {"type": "image", "path": "a b.png"})
    )
    np.testing.assert_array_equal([decode(part, (4, 6)) for part in user.parts], [frame, frame])
    with pytest.raises(InputError, match="cannot read an image"):
        decode(b"not an image", (4, 6))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"messages": [', "one whole JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", 'list of "messages"'),
        (line(USER, ASSISTANT, version=2), "version 1 only"),
        (line(USER, USER, ASSISTANT), "'assistant' is due"),
        (line(USER, ASSISTANT | {"weight": 0}), "no assistant message"),
        (line(USER, ASSISTANT | {"weight": 0.5}), "0 or 1"),
        (line(USER, ASSISTANT | {"content": None}), "should be text"),
        (showing({"type": "image", "url": "https://example.invalid/a.png"}), "never fetched"),
        (showing({"type": "audio"}), "a part should be"),
        (" " * 200_001, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, monkeypatch, bad, cause):
    monkeypatch.setattr(chat_file, "MAX_LINE_BYTES", 200_000)
    with pytest.raises(InputError, match=f"chats.jsonl:3: .*{cause}"):
        read(tmp_path, f"{line(USER, ASSISTANT)}\n\n{bad}\n")
