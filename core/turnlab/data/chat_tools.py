"""Tool calls in demonstrations: from OpenAI's messages to turns in which replies and observations alternate.

A reply's calls go into its text, in the form of `turnlab.tool_calls`, and their results become one observation.
"""

import json
from collections.abc import Iterator
from typing import Any

from turnlab.data.chat_fields import given, honoured
from turnlab.tool_calls import MalformedCall, Schema, checked_call, checked_schema, with_calls
from turnlab.types import REASONING

Message = dict[str, Any]


def tools_of(row: Any, messages: list[Message]) -> list[Schema]:
    """From beside "messages", or from the system message, where `turnlab demos` puts them."""
    places = [row if isinstance(row, dict) else {}, *(each for each in messages[:1] if each.get("role") == "system")]
    found = [given(place)["tools"] for place in places if "tools" in given(place)]
    if len(found) > 1:
        raise ValueError('there are "tools" both beside "messages" and in the system message')
    tools = _parsed(found[0], '"tools"') if found else []
    if not isinstance(tools, list):
        raise ValueError('"tools" is not a list of schemas')
    return [checked_schema(tool) for tool in tools]


def as_turns(messages: list[Message], has_tools: bool) -> Iterator[tuple[int, Message]]:
    """Each with the number of the message that it begins at."""
    index = 0
    while index < len(messages):
        message, number = dict(messages[index]), index + 1
        index += 1
        if message.get("role") == "system" and number == 1:
            message.pop("tools", None)
        if message.get("role") == "tool":
            raise ValueError(f"message {number} has the role 'tool', and answers no call")
        if message.get("role") != "assistant" or "tool_calls" not in given(message):
            yield number, message
            continue
        if not has_tools:
            raise ValueError(f'message {number} has "tool_calls", so the conversation needs the schemas in "tools"')
        calls = _parsed(message.pop("tool_calls"), f'the "tool_calls" of message {number}')
        yield number, message | {"content": _with_calls(message.get("content"), calls, number)}

        answers = []
        while index < len(messages) and messages[index].get("role") == "tool":
            answers.append(messages[index])
            index += 1
        if not answers and index == len(messages):
            return
        results = _in_order(calls, answers, number)
        seen = {"role": "user", "content": "\n".join(results), "results": results}
        if index < len(messages) and messages[index].get("role") == "user":
            if not messages[index].get("images"):
                raise ValueError(f"message {index + 1} is a user's, after results. Put its text in the last of those")
            seen = messages[index] | {"feedback": seen["content"], "results": results}
            index += 1
        yield number + 1, seen


def results_of(message: Message, number: int) -> list[str]:
    results = message["results"]
    if not isinstance(results, list) or not all(isinstance(result, str) for result in results):
        raise ValueError(f'the "results" of message {number} are not as `turnlab demos` writes them')
    return results


def _parsed(value: Any, what: str) -> Any:
    """Tables hold these as JSON text, since their fields differ from row to row."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{what} is text that is not JSON") from error


def _with_calls(content: Any, calls: Any, number: int) -> str:
    if not isinstance(calls, list):
        raise ValueError(f'the "tool_calls" of message {number} are not a list')
    if not isinstance(content := content or "", str):
        raise ValueError(f'message {number} has no "content" that is text')
    reasoning = found[0] if (found := REASONING.match(content)) else ""
    try:
        return reasoning + with_calls(content[len(reasoning) :], map(checked_call, calls))
    except MalformedCall as error:
        raise ValueError(f"in message {number}, {error}") from error


def _in_order(calls: list[Message], answers: list[Message], number: int) -> list[str]:
    """That of the calls. Results of calls that ran side by side may be in any other."""
    if len(answers) != len(calls):
        raise ValueError(f"message {number} makes {len(calls)} call(s), and {len(answers)} result(s) follow it")
    asked, answered = [call.get("id") for call in calls], [answer.get("tool_call_id") for answer in answers]
    if all(asked) and all(answered) and asked != answered:
        if sorted(map(str, asked)) != sorted(map(str, answered)):
            raise ValueError(f'the results after message {number} have another "tool_call_id" than its calls')
        answers = sorted(answers, key=lambda answer: list(map(str, asked)).index(str(answer["tool_call_id"])))
    return [_text_of(answer, number) for answer in answers]


def _text_of(answer: Message, number: int) -> str:
    content: Any = answer.get("content")
    is_parts = (
        isinstance(content, list) and content and all(isinstance(each, dict) and "type" in each for each in content)
    )
    if is_parts and all(isinstance(part.get("text"), str) for part in content):
        content = "\n".join(part["text"] for part in content)
    elif content is None or is_parts or answer.get("images"):
        raise ValueError(f'a result after message {number} has no "content" that is text or JSON data')
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    rest = {name: value for name, value in answer.items() if name not in ("tool_call_id", "tool_name")}
    honoured(rest | {"content": text}, f"a result after message {number}")
    return text
