import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlab.envs.browser.calls import TOOLS, Call, Unparseable, parse

VALUES = {"text": 'a "b"\nclick 3 é', "keys": "Control+a", "url": "http://a/b?c=d", "answer": "42", "direction": "up"}


@pytest.mark.parametrize("syntax", ["json", "short"])
def test_every_form_of_every_tool_is_read_back_as_it_was_written(syntax):
    assert len(TOOLS) == 13
    calls = [Call(name, {key: VALUES.get(key, 7) for key in form}) for name, own in TOOLS.items() for form in own.forms]
    for call in (*calls, Call("click", {"x": 1, "y": 2.5, "button": "right"})):
        assert parse(f"I should {{think}}.\n{call.written(syntax)}\n{call.written(syntax)}", syntax) == [call, call]


def test_calls_as_chat_models_wrap_them():
    reply = (
        '<tool_call>\n{"arguments": {"keys": ["Tab", "Enter"]},\n "name": "press_keys"}\n</tool_call>{"name": "done"}'
    )
    assert parse(reply, "json") == [Call("press_keys", {"keys": "Tab Enter"}), Call("done")]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("I give up", "from 1 to 10 calls"),
        ('{"name": "click", "arguments": {', "not valid JSON"),
        ('{"name": "tap"}', "no tool 'tap'"),
        ('{"name": "click", "arguments": {"x": 3}}', r"takes \(element\) or \(x,y\)"),
        ('{"name": "click", "arguments": {"x": NaN, "y": 1}}', "x of click must be a number"),
        ('{"name": "wait", "arguments": {"seconds": 600}}', "0 to 10"),
        ('{"name": "write", "arguments": {"text": "\\ud800"}}', "must be text"),
    ],
)
def test_the_policy_is_told_what_was_wrong(reply, cause):
    with pytest.raises(Unparseable, match=cause):
        parse(reply, "json")


@given(st.lists(st.sampled_from([*TOOLS, "3", "-1", "1e999", '"a"', '"', "[]", "{}", "x=1", "button=[]", "up", "\n"])))
def test_any_words_give_calls_or_a_complaint(words):
    try:
        assert all(call.name in TOOLS for call in parse(" ".join(words), "short"))
    except Unparseable as complaint:
        assert str(complaint)
