"""`sft.data` with tool calls."""

import json
import re

import pytest

from turnlab import tool_call
from turnlab.data.demonstrations import checked_chat
from turnlab.study.definition.loading import HOME

ROW = json.loads(re.search(r"```json\n(.*?)```", (HOME / "docs" / "tools.md").read_text(), re.DOTALL)[1])
ASKED, CALLED, RESULT, ANSWER = ROW["messages"]
CALL = CALLED["tool_calls"][0]


def read(*messages, **fields):
    return checked_chat(ROW | {"messages": list(messages)} | fields)


def test_the_documented_line_becomes_turns_that_read_the_same_when_they_are_stored():
    chat = checked_chat(ROW)
    assert [message["content"] for message in chat] == [
        "",
        ASKED["content"],
        tool_call("multiply", a=3, b=4),
        "12",
        "12",
    ]
    assert chat[0]["tools"] == ROW["tools"]
    assert json.dumps(checked_chat(json.loads(json.dumps({"messages": chat})))) == json.dumps(chat)


def test_the_forms_that_exports_have_give_the_same_chat():
    flat = {"name": "multiply", "arguments": {"a": 3, "b": 4}}
    filled = {"tool_calls": None, "tool_call_id": None, "name": None}  # a table has every column in every row
    for chat in (
        read(ASKED, CALLED, RESULT, ANSWER, tools=json.dumps(ROW["tools"]), parallel_tool_calls=False),
        read(ASKED, CALLED | {"content": None, "tool_calls": [flat]}, {"role": "tool", "content": 12}, ANSWER),
        read(ASKED, CALLED, RESULT | {"content": [{"type": "text", "text": "12"}], "name": "multiply"}, ANSWER),
        read(*(filled | each for each in ROW["messages"]), tools=[tool["function"] for tool in ROW["tools"]]),
    ):
        assert chat == checked_chat(ROW)


def test_results_are_matched_to_calls_by_id_and_a_last_call_needs_none():
    both = CALLED | {"tool_calls": [CALL, CALL | {"id": "b"}]}
    chat = read(ASKED, both, RESULT | {"tool_call_id": "b", "content": "second"}, RESULT, CALLED | {"weight": 0})
    assert (chat[3]["results"], chat[4]["weight"]) == (["12", "second"], 0)


@pytest.mark.parametrize(
    ("messages", "fields", "said"),
    [
        ([ASKED, CALLED, RESULT], {"tools": None}, 'needs the schemas in "tools"'),
        ([ASKED, CALLED, ANSWER], {}, "message 2 makes 1 call(s), and 0 result(s)"),
        ([ASKED, ANSWER, RESULT], {}, "message 3 has the role 'tool', and answers no call"),
        ([ASKED, CALLED, RESULT | {"tool_call_id": "z"}], {}, 'another "tool_call_id"'),
        ([ASKED, CALLED, RESULT | {"weight": 1}], {}, "only replies can be"),
        ([ASKED, CALLED, RESULT, ASKED, ANSWER], {}, "message 4 is a user's, after results"),
        ([ASKED, CALLED | {"tool_calls": [{"name": "multiply", "arguments": "{a: 3}"}]}], {}, "not valid JSON"),
        ([ASKED, ANSWER | {"function_call": CALL["function"]}], {}, 'Put calls in the "tool_calls"'),
        ([ASKED, ANSWER], {"tools": [{"parameters": {}}]}, 'needs a "name"'),
    ],
)
def test_what_cannot_be_learnt_as_it_stands_is_refused(messages, fields, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        read(*messages, **fields)
