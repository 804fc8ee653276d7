"""An environment's tools, as a policy's calls reach them."""

import asyncio
import json
import threading
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from support import Custom, Saying, chat_server, configured, played_by, replying, shown_in
from turnlab import End, EnvFault, InputError, Observation, Step, tool_call
from turnlab.log import warnings_of_a_stage
from turnlab.policies.chat.reply_format import split_reasoning
from turnlab.policies.endpoint import EndpointPolicy
from turnlab.tool_calls import MALFORMED, MalformedCall, read_calls


def divide(a: int, b: int, places: int | None = None) -> float:
    """Divide.

    Args:
        a: Above.
        b: Below.
        places: To round to.
    """
    return round(a / b, places) if places else a / b


class Till:
    def __init__(self):
        self.total = 0

    @property
    def native_tools(self):
        return [divide, self.pay, {"name": "ask", "parameters": {"type": "object", "properties": {"what": {}}}}]

    async def pay(self, coins: int):
        """Pay.

        Args:
            coins: How many.
        """
        await asyncio.sleep(0)
        self.total += len(range(coins))
        end = End.WON if self.total == 3 else None
        return Step(Observation(f"{self.total} paid."), self.total / 3, end, coins, {"paid": self.total})

    def call_tool(self, name, arguments):
        if arguments["what"] == "bug":
            return self.missing
        if arguments["what"] == "fault":
            raise EnvFault("down")
        return {"main thread": threading.current_thread() is threading.main_thread()}

    def reset(self, task):
        return Observation("Pay 3.")

    def step(self, action):
        return Step(Observation(f"You said {action}"), end=End.LOST)


def played(policy, make=Till, steps=1):
    config = configured()
    config.env = Custom(make=make, max_steps=steps)
    return played_by(policy, config, 1)[0]


def giving(result):
    class Giver(Till):
        def call_tool(self, name, arguments):
            return result

    return played(Saying(tool_call("ask", what="a")), Giver)


@pytest.mark.parametrize(
    ("result", "data"),
    [
        (
            {"count": np.int64(3), "left": np.bool_(False), np.int64(1): Fraction(1, 3)},
            {"count": 3, "left": False, "1": "1/3"},
        ),
        (np.arange(2000), list(range(2000))),
        (pd.DataFrame({"n": range(100)}), {"n": {str(n): n for n in range(100)}}),
        (({"b", "a"}, np.float32(0.5)), [["a", "b"], 0.5]),
    ],
)
def test_a_result_is_shown_whole_and_with_its_types(result, data):
    assert shown_in(giving(result)) == [json.dumps(data)]


@pytest.mark.parametrize("result", [object(), {"file": b"PNG"}, iter([1])])
def test_a_result_that_is_no_data_names_its_tool(result):
    with pytest.raises(InputError, match="the tool ask returned a"):
        giving(result)


def test_calls_run_in_order_until_one_ends_the_episode():
    calls = [tool_call("divide", a=1, b=4), *(tool_call("pay", coins=coins) for coins in (1, 2.0, 5))]
    episode = played(Saying("First this.\n" + "\n".join(calls)))
    step = episode.turns[0].step
    assert step.observation._results == ("0.25", "1 paid.", "3 paid.")
    assert (step.end, step.progress, step.native_reward) == (End.WON, 1, 3)
    assert episode.metrics == {"tool_calls": 3, "tool_errors": 0, "unparseable": 0, "paid": 3}


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("Three.", "You said Three."),
        (tool_call("divide", a=1, b=3, places=None), "0.3333333333333333"),
        (tool_call("ask", what="a"), '{"main thread": true}'),
        (tool_call("add"), "Error: there is no tool 'add'. The tools are divide, pay, ask"),
        (tool_call("divide", a=1), "Error: divide: 'b' is a required property"),
        (tool_call("divide", a=1, b="2"), "Error: divide: b: '2' is not of type 'integer'"),
        (tool_call("divide", a=1, b=None), "Error: divide: b: None is not of type 'integer'"),
        (tool_call("divide", a=1, b=2, c=3), "Error: divide: it has no argument 'c'"),
        (tool_call("divide", a=1, b=0), "Error: divide: ZeroDivisionError: division by zero"),
        ('<tool_call>{"name": "divide",}</tool_call>', "Not understood: a call is not valid JSON."),
        ('<tool_call>{"name": "divide"}', "Not understood: a call must end with </tool_call>."),
        ("<tool_call>" + "[" * 5000, "Not understood: a call is not valid JSON."),
    ],
)
def test_each_reply_gets_an_answer(reply, shown):
    with warnings_of_a_stage() as flags:
        episode = played(Saying(reply))
    assert shown_in(episode) == [shown] and not flags
    assert episode.metrics["tool_errors"] == shown.startswith("Error")


def test_three_malformed_calls_in_a_row_end_an_episode():
    episode = played(Saying(MALFORMED, tool_call("pay", coins=1), MALFORMED, MALFORMED, MALFORMED), steps=9)
    assert (episode.end, len(episode.turns), episode.metrics["unparseable"]) == (End.UNPARSEABLE, 5, 4)


def test_a_bug_in_a_tool_is_reported_and_a_fault_is_not_the_policy_s():
    with warnings_of_a_stage() as flags:
        assert shown_in(played(Saying(tool_call("ask", what="bug"))))[0].startswith("Error: ask: AttributeError")
    assert [each.code for each in flags] == ["tool_raised"]
    assert played(Saying(tool_call("ask", what="fault"))).fault == "down"


def test_tools_of_a_thread_safe_environment_get_threads():
    threaded = type("Threaded", (Till,), {"thread_safe": True})
    assert shown_in(played(Saying(tool_call("ask", what="a")), threaded)) == ['{"main thread": false}']


def test_an_attribute_named_tools_stays_the_environment_s_own():
    older = type("Older", (Till,), {"native_tools": None, "tools": [divide]})
    episode = played(Saying(call := tool_call("divide", a=1, b=2)), older)
    assert shown_in(episode) == [f"You said {call}"] and episode.chat()[0].keys() == {"role", "content"}


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ([lambda a: a], "docstring that names each argument"),
        ([divide, divide], "two tools are named divide"),
        ([{"description": "a"}], 'needs a "name"'),
        ([{"name": "a", "parameters": {"properties": {"b": {"type": "int"}}}}], "is no JSON schema"),
        ({"divide": divide}, "must be a list"),
    ],
)
def test_tools_that_cannot_be_offered_are_refused(tools, said):
    with pytest.raises(InputError, match=said):
        played(Saying("a"), type("Wrong", (Till,), {"native_tools": tools}))


def test_arguments_may_hold_any_marker():
    text = "</tool_call> </think> [/THINK] <tool_call>"
    reasoning, action = split_reasoning("<think>Hm.</think>" + tool_call("ask", name=text))
    assert (reasoning, read_calls(action)) == ("<think>Hm.</think>", ("", [("ask", {"name": text})]))
    with pytest.raises(MalformedCall):
        read_calls(MALFORMED + action)


def calling(*arguments):
    calls = [{"id": "x", "type": "function", "function": {"name": "divide", "arguments": each}} for each in arguments]
    return 200, {"choices": [{"message": {"content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}]}


def through_an_endpoint(script, **settings):
    with chat_server() as server:
        server.script = list(script)
        config = configured(policy="endpoint", endpoint__url=server.url, endpoint__model="m", **settings)
        return played(EndpointPolicy(config.endpoint, config.context, 9), steps=3), server.requests[-1]


def test_an_endpoint_is_offered_the_tools_and_gets_a_result_for_each_call():
    script = [calling('{"a": 1, "b": 2}', '{"a":3,"b":2}'), calling('{"a": '), (200, replying("Done."))]
    episode, last = through_an_endpoint(script)
    assert [tool["function"]["name"] for tool in last["tools"]] == ["divide", "pay", "ask"]
    assert last["tools"][0]["function"].keys() == {"name", "description", "parameters"}
    *_, asked, calls, first, second, malformed, told = last["messages"]
    assert [json.loads(call["function"]["arguments"])["a"] for call in calls["tool_calls"]] == [1, 3]
    results = [(each["role"], each["tool_call_id"], each["content"]) for each in (first, second)]
    assert results == [
        ("tool", call["id"], text) for call, text in zip(calls["tool_calls"], ["0.5", "1.5"], strict=True)
    ]
    assert asked == {"role": "user", "content": "Pay 3."} and "tool_calls" not in malformed
    assert told["role"] == "user" and told["content"].startswith("Not understood")
    assert shown_in(episode)[-1] == "You said Done."


def test_an_endpoint_can_have_the_plain_form_and_a_server_without_tools_is_told_of_it():
    script = [(200, replying(tool_call("divide", a=1, b=2))), (200, replying("Done."))]
    _, last = through_an_endpoint(script, context__native_tools=False)
    assert "tools" not in last and '{"name": "divide"' in last["messages"][0]["content"]
    assert last["messages"][-1] == {"role": "user", "content": "0.5"}
    with pytest.raises(InputError, match=r"context.native_tools=false"):
        through_an_endpoint([(400, {"error": '"auto" tool choice requires --enable-auto-tool-choice'})])
