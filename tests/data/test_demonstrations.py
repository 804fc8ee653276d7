import hashlib
import json

import pytest

from turnlab.data.demonstrations import fingerprint, read_chats
from turnlab.errors import InputError
from turnlab.types import replies

CHAT = [{"role": "user", "content": "Café\u2028one"}, {"role": "assistant", "content": "look"}]
LINE = json.dumps({"messages": CHAT}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (path := tmp_path / "demos.jsonl").write_bytes(f"{LINE}\r\n\r\n{LINE}".encode(encoding))
    assert read_chats(path) == [CHAT, CHAT]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{'messages': []}", "not JSON"),
        pytest.param("[" * 100_000, "it is nested too deeply", id="deep"),
        (json.dumps({"messages": [CHAT[0] | {"feedback": "\ud800"}, CHAT[1]]}), ".*half of a surrogate pair"),
        (json.dumps({"messages": [CHAT[0] | {"images": ["iVBORw0KGgoAAAAN"]}, CHAT[1]]}), ".*complete PNG files"),
        ('{"text": "hi"}', 'there is no list of "messages"'),
        (json.dumps({"messages": CHAT[:1]}), "there is no message from the assistant"),
        (json.dumps({"messages": CHAT[::-1]}), "message 1 has the role 'assistant'"),
        ('{"messages": [{"role": "user", "content": null}]}', 'message 1 has no "content"'),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "demos.jsonl").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: {cause}"):
        read_chats(path)


def read(tmp_path, *rows):
    (path := tmp_path / "demos.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return read_chats(path)


def with_reply(**fields):
    return {"messages": [CHAT[0], CHAT[1] | fields]}


@pytest.mark.parametrize(
    "fields", [{"weight": 0}, {"weight": 0.0}, {"train": False}, {"loss": False}, {"loss_mask": 0}, {"masked": True}]
)
def test_a_masked_reply_is_kept_as_context(tmp_path, fields):
    (chat,) = read(tmp_path, {"messages": [*with_reply(**fields)["messages"], *CHAT]}, with_reply(**fields))
    assert chat == [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT]
    assert read(tmp_path, {"messages": chat}) == [chat]  # as jobs read the stored copy
    assert replies(chat) == [(CHAT[0], "look")]  # as networks and workflows read it


def test_fields_that_change_nothing_leave_the_fingerprint_alone(tmp_path):
    row = with_reply(weight=1, tool_calls=[], prefix=False, reasoning_content=None, id="a", points=[[1, 2]]) | {
        "source": "web"
    }
    chats = read(tmp_path, row, row | {"weight": 0})
    assert fingerprint(chats) == hashlib.sha256(json.dumps([CHAT]).encode()).hexdigest()


@pytest.mark.parametrize("name", ["reasoning_content", "thinking", "reasoning"])
def test_reasoning_in_a_field_of_its_own_is_learnt(tmp_path, name):
    assert read(tmp_path, with_reply(**{name: "Hm.\n"})) == [with_reply(content="<think>Hm.</think>look")["messages"]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (with_reply(weight=0.5), '"weight" of message 2 is 0.5'),
        (with_reply(weight=1, train=False), "disagree"),
        (with_reply(mask=1), 'has "mask"'),  # it means "learn" to some trainers, and the opposite to others
        (with_reply(train_detail=[{"train": False}]), 'has "train_detail"'),
        (with_reply(content=None, tool_calls=[{"function": {"name": "look"}}]), 'has "tool_calls"'),
        (with_reply(functionCall={"name": "look"}), 'has "functionCall"'),
        (with_reply(thinking="Hm.", content="<think>Ah.</think>look"), "more in another field"),
        ({"messages": [CHAT[0] | {"train": True}, CHAT[1]]}, "only replies can be"),
        (with_reply() | {"functions": [{"name": "look"}]}, 'has "functions"'),
        (with_reply() | {"images": ["a.png"]}, 'has "images"'),
        (with_reply() | {"system": "Be brief."}, 'has "system"'),
        (with_reply() | {"label": False}, 'has "label"'),
        (with_reply(weight=0), "only ones with a weight of 0"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, row)
