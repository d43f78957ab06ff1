"""Chat files as other trainers write them. The shapes come from each trainer's own manual."""

import base64
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import tiny
from vagen_jax.errors import InputError
from vagen_jax.training.cold_start import chat_file
from vagen_jax.training.cold_start.chat_file import read_chats
from vagen_jax.training.cold_start.chats import ChatDataset


def user(content, **fields):
    return {"role": "user", "content": content} | fields


def assistant(content, **fields):
    return {"role": "assistant", "content": content} | fields


def text(words, **fields):
    return {"type": "text", "text": words} | fields


def read_text(folder, content):
    (file := folder / "chats.jsonl").write_text(content, encoding="utf-8")
    return list(read_chats(file))


def read(folder, record):
    [chat] = read_text(folder, json.dumps(record))
    return chat


def taught(chat):
    return ["".join(message.parts) for message in chat.messages if message.is_taught]


TURNS = [user("Go."), assistant("down"), user("Again."), assistant("up")]
SYSTEM = {"role": "system", "content": "Play."}
SHAREGPT = [
    {"from": {"user": "human", "assistant": "gpt"}[each["role"]], "value": each["content"]}
    for each in TURNS
]
PAIRS = [{"human": "Go.", "assistant": "down"}, {"human": "Again.", "assistant": "up"}]
EARLIER = {"system": "Play.", "history": [["Go.", "down"]]}
FORMS = {
    "developer": {"messages": [SYSTEM | {"role": "developer"}, *TURNS]},
    "system beside": {"messages": TURNS, "system": "Play."},
    "system in both": {"messages": [SYSTEM, *TURNS], "system": "Rest."},
    "ShareGPT": {"id": 7, "conversations": SHAREGPT, "system": "Play.", "tools": "[]"},
    "ms-swift's pairs": {"conversation": PAIRS, "system": "Play."},
    "Alpaca": EARLIER | {"instruction": "Again.", "input": "", "output": "up"},
    "query": EARLIER | {"query": "Again.", "response": "up"},
    "completion": {"prompt": [SYSTEM, TURNS[0]], "completion": TURNS[1:], "label": True},
    "Arrow's nulls": {
        "messages": [each | {"loss": None, "tool_calls": None} for each in [SYSTEM, *TURNS]],
        **dict.fromkeys(["images", "tools", "rejected_response", "weight"]),
    },
    "LLaMA-Factory's parts": {
        "messages": [
            each | {"content": [{"type": "text", "value": each["content"]}]}
            for each in [SYSTEM, *TURNS]
        ]
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_conversation(form, tmp_path):
    chat = read(tmp_path, FORMS[form])
    assert chat.system == "Play."
    assert chat.messages == [(m["role"], (m["content"],), m["role"] != "user") for m in TURNS]


def test_an_instruction_and_its_input_are_one_message(tmp_path):
    chat = read(tmp_path, {"instruction": "Go.", "input": "Now.", "output": "up", "system": ""})
    assert (chat.system, chat.messages[0].parts, taught(chat)) == (None, ("Go.\nNow.",), ["up"])


def test_only_a_completion_is_learnt(tmp_path):
    assert taught(read(tmp_path, {"prompt": TURNS[:3], "completion": TURNS[3:]})) == ["up"]
    assert taught(read(tmp_path, {"prompt": "Go.", "completion": "up"})) == ["up"]


@pytest.mark.parametrize(
    "field", ["weight", "loss", "loss_scale", "loss_weight", "train", "training", "label"]
)
@pytest.mark.parametrize(("off", "on"), [(False, True), (0, 1.0), ("False", "1")])
def test_a_reply_can_be_marked_as_not_to_be_learnt(field, off, on, tmp_path):
    turns = [TURNS[0], TURNS[1] | {field: off}, TURNS[2], TURNS[3] | {field: on}]
    assert taught(read(tmp_path, {"messages": turns})) == ["up"]
    turns[1] = assistant([text("do", **{field: off}), text("wn", **{field: off})])
    assert taught(read(tmp_path, {"messages": turns})) == ["up"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking"])
def test_a_thought_beside_a_reply_is_learnt_with_it(field, tmp_path):
    chat = read(tmp_path, {"messages": [TURNS[0], assistant("up", **{field: "Hm."})]})
    assert taught(chat) == ["<think>Hm.</think>up"]


@pytest.mark.parametrize(
    ("first", "second", "images"),
    [
        ("<image>Go.", "a<image>b", ["a.png", "b.png"]),
        ("<image>Go.", "a<image>b", [{"bytes": None, "path": "a.png"}, {"path": "b.png"}]),
        ([{"type": "image", "text": None}, text("Go.")], [text("a<image>b")], ["a.png", "b.png"]),
        ([{"type": "image", "image": "a.png"}, text("Go.")], "a<image>b", "b.png"),
    ],
)
@pytest.mark.parametrize("field", ["images", "image"])
def test_listed_pictures_take_their_markers_places(first, second, images, field, tmp_path):
    turns = [user(first), assistant("down"), user(second), assistant("<image>")]
    shown = [each.parts for each in read(tmp_path, {"messages": turns, field: images}).messages]
    assert shown[::2] == [(tmp_path / "a.png", "Go."), ("a", tmp_path / "b.png", "b")]
    assert shown[3] == ("<image>",)


def test_a_picture_may_be_inline_or_a_file_url(tmp_path):
    data = base64.b64encode(b"pixels").decode()
    parts = [
        {"type": "image", "base64": data},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        {"type": "image", "image": f"file://{tmp_path}/a.png"},
    ]
    chat = read(tmp_path, {"messages": [user(parts), TURNS[1]]})
    assert chat.messages[0].parts == (*[b"pixels"] * 3, tmp_path / "a.png")


def replying(**fields):
    return {"messages": [TURNS[0], TURNS[1] | fields]}


CALL = {"type": "function", "function": {"name": "move", "arguments": "{}"}}
REFUSED = [
    (replying() | {"images": ["a.png"]}, '"images" lists 1, and .* mark 0'),
    ({"messages": [user("<image><image>"), TURNS[1]], "images": ["a.png"]}, "lists 1, .* mark 2"),
    ({"messages": [user("<image>"), TURNS[1]]}, "lists 0, .* mark 1"),
    *((replying() | {field: [CALL]}, f'"{field}"') for field in ("tools", "functions")),
    *((replying() | {field: ["a.mp4"]}, f'"{field}"') for field in ("videos", "audios", "objects")),
    *((replying() | {field: False}, f'"{field}"') for field in ("label", "kto_tag", "loss")),
    *((replying() | {field: 0.5}, f'"{field}"') for field in ("weight", "sample_weight")),
    *((replying() | {field: [1, 0]}, f'"{field}"') for field in ("labels", "completion_mask")),
    *((replying() | {field: "no"}, f'"{field}"') for field in ("rejected", "rejected_response")),
    (replying() | {"chat_template_kwargs": {"enable_thinking": False}}, '"chat_template_kwargs"'),
    (replying(tool_calls=[CALL]), '"tool_calls"'),
    (replying(content=None, function_call=CALL), '"function_call"'),
    (replying(role="function_call"), "'function_call'.*tool"),
    (replying(loss_scale=2.0), '"loss_scale" should be 0 or 1'),
    (replying(train_detail=[{"begin_offset": 0, "end_offset": 1, "train": False}]), "train_detail"),
    (replying(content=[text("a", train=False), text("b")]), "learnt whole"),
    (replying(content="<think>a</think>b", reasoning_content="c"), '"reasoning_content"'),
    ({"messages": [user("Go.", train=True), TURNS[1]]}, '"train".*only the assistant'),
    ({"messages": [user("Go.", images=["a.png"]), TURNS[1]]}, '"images"'),
    (replying(content="a" * 2**20), "limit is 1048576"),
    (replying(content=[""] * 40_000), "limit of 32768 parts"),
    (replying() | {"images": ["a"] * 40_000}, "limit of 32768 images"),
]


@pytest.mark.parametrize(("record", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_what_cannot_be_honoured_is_refused_by_name(record, cause, tmp_path):
    with pytest.raises(InputError, match=f"chats.jsonl:2: .*{cause}"):
        read_text(tmp_path, f"{json.dumps(replying())}\n{json.dumps(record)}")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_reads_as_its_items_would_on_lines(indent, tmp_path, monkeypatch):
    monkeypatch.setattr(chat_file, "MAX_LINE_BYTES", 200)  # So that the file takes many reads.
    records = [replying(content=f"é{number}") for number in range(30)]
    content = "\ufeff\n" + json.dumps(records, indent=indent, ensure_ascii=False) + "\n"
    chats = read_text(tmp_path, content)
    assert list(map(taught, chats)) == [[f"é{number}"] for number in range(30)]
    assert chats[-1].where.endswith(":2" if indent is None else f":{3 + 29 * 12}")


@pytest.mark.parametrize("ending", ["", ",", ",]", "] []", " {}]", ", 1]"])
def test_a_broken_array_is_refused_with_its_line(ending, tmp_path):
    with pytest.raises(InputError, match=r"chats\.jsonl:2: "):
        read_text(tmp_path, f"[\n{json.dumps(replying())}{ending}")


@pytest.mark.parametrize("layout", ["{0}\n{0}\n", "[{0},\n{0}]"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_may_be_in_any_unicode_encoding(layout, encoding, tmp_path):
    content = layout.format(json.dumps(replying(content="é\u2028"), ensure_ascii=False))
    (file := tmp_path / "chats.jsonl").write_bytes(content.encode(encoding))
    assert list(map(taught, read_chats(file))) == [["é\u2028"]] * 2


def test_joined_files_are_read_and_a_bad_byte_is_named_with_its_line(tmp_path):
    line = json.dumps(replying(content="é"), ensure_ascii=False) + "\n"
    (file := tmp_path / "chats.jsonl").write_bytes(
        line.encode("utf-8-sig") * 2 + line.encode("cp1252")
    )
    with pytest.raises(InputError, match=r"chats\.jsonl:3: this is not UTF-8"):
        list(read_chats(file))


@pytest.mark.parametrize(("layout", "value"), [("%s", "{}"), ("[%s]", "[]")])
def test_millions_of_empty_values_are_refused_without_being_parsed(layout, value, tmp_path):
    content = layout % f'{{"messages": [{f"{value}," * 10**7}0]}}'
    start = time.process_time()
    with pytest.raises(InputError, match=r"jsonl:1: .*limit of 1048576 values"):
        read_text(tmp_path, content)
    assert time.process_time() - start < 3


def values_within(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return sum(1 + values_within(item) for item in items)


MARKS = st.text('[]{},"\\ a', max_size=4)
NESTED = st.recursive(st.none() | MARKS, lambda own: st.lists(own) | st.dictionaries(MARKS, own))


@settings(max_examples=60)
@given(NESTED, st.sampled_from([None, 1]))
def test_the_limit_on_values_is_exact_and_is_for_each_record(tmp_path_factory, other, indent):
    record, folder = replying() | {"id": other}, tmp_path_factory.getbasetemp()
    content = json.dumps([record] * 3, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_file, "MAX_RECORD_VALUES", values_within(record))
        assert len(read_text(folder, content)) == 3
        patch.setattr(chat_file, "MAX_RECORD_VALUES", values_within(record) - 1)
        with pytest.raises(InputError, match=r"limit of \d+ values"):
            read_text(folder, content)


def test_pictures_are_counted_before_their_tokens_are_laid_out(tmp_path):
    record = {"messages": [user("<image>" * 2000), TURNS[1]], "images": ["a.png"] * 2000}
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (file := tmp_path / "chats.jsonl").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"jsonl:1: .*2000 images.*the limit is 32768"):
        ChatDataset(tiny.collector().config, tiny.collector().dialogue, file)


FIELDS = [
    *("messages", "conversation", "prompt", "completion", "instruction", "output", "history"),
    *("system", "images", "role", "content", "human", "assistant", "type", "text", "url", "source"),
    *("weight", "loss", "label", "reasoning", "bytes"),
]
WORDS = ["user", "assistant", "system", "text", "image", "<image>", "data:,é", "", "\ud800"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 0.5, *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=5,
)
CHANGES = st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2)


@settings(max_examples=200)
@given(CHANGES, CHANGES, CHANGES)
def test_any_record_is_a_whole_conversation_or_is_refused(tmp_path_factory, own, asked, said):
    record = {"messages": [user([text("Go.") | asked]), TURNS[1] | said]} | own
    try:
        chat = read(tmp_path_factory.getbasetemp(), record)
    except InputError as error:
        outcome = "chats.jsonl:1: " in str(error)
    else:
        roles = [message.role for message in chat.messages]
        outcome = roles == ["user", "assistant"] * (len(roles) // 2) and chat.messages[-1].is_taught
    assert outcome
