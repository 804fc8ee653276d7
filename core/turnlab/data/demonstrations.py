"""Demonstrations: choosing them among episodes, and reading a user's JSONL, with one conversation a line.

Tool calls arrive as OpenAI's messages. A reply's calls go into its text, in the form of `turnlab.tool_calls`, and their
results become one observation, so that replies and observations alternate.
"""

import base64
import hashlib
import io
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnlab.data.chat_fields import content_and_weight, non_empty, row_is_learnt
from turnlab.data.dom import Page
from turnlab.data.files import errors_at, json_lines
from turnlab.errors import InputError
from turnlab.tool_calls import MalformedCall, checked_call, checked_schema, with_calls
from turnlab.types import REASONING, Chat, is_learnt

SHAPE = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'
NEXT_ROLES = {None: ("system", "user"), "system": ("user",), "user": ("assistant",), "assistant": ("user",)}

Message = dict[str, Any]


def read_chats(path: Path) -> list[Chat]:
    """Read the conversations of a file that have a reply to train on."""
    chats = []
    for number, row in json_lines(path, SHAPE):
        with errors_at(f"{path}, line {number}", SHAPE):
            chat = checked_chat(row)
            if row_is_learnt(row) and any(map(is_learnt, chat)):
                chats.append(chat)
    if not chats:
        raise InputError(f"{path} holds no demonstrations, or only ones with a weight of 0. {SHAPE}")
    return chats


def shortest_wins(episodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each task's won episode with the fewest turns, and then the shortest replies, as in rejection sampling."""

    def length(episode: dict[str, Any]) -> tuple[int, int]:
        replies = [message["content"] for message in episode["messages"] if message["role"] == "assistant"]
        return episode["steps"], sum(map(len, replies))

    best: dict[str, dict[str, Any]] = {}
    for episode in episodes:
        if episode["success"]:
            best[episode["task"]] = min(best.get(episode["task"], episode), episode, key=length)
    return list(best.values())


def fingerprint(chats: list[Chat]) -> str:
    return hashlib.sha256(json.dumps(chats).encode()).hexdigest()


def checked_chat(row: Any) -> Chat:
    """Convert a line of a user's file to a chat. Raise ValueError for anything that cannot be trained on as given."""
    row = row if isinstance(row, dict) else {"messages": row}
    if not isinstance(row.get("messages"), list) or not all(isinstance(each, dict) for each in row["messages"]):
        raise ValueError('there is no list of "messages", each of which is an object')
    messages = [dict(message) for message in row["messages"]]
    has_system = bool(messages) and messages[0].get("role") == "system"
    # `turnlab demos` puts the tools in the system message.
    places = non_empty({"row": row.get("tools"), "system": messages[0].pop("tools", None) if has_system else None})
    if len(places) > 1:
        raise ValueError('there are "tools" both beside "messages" and in the system message. Keep one of them')
    tools = [checked_schema(tool) for tool in _as_list(next(iter(places.values()), []), '"tools"')]

    chat: Chat = []
    for number, message in _with_tool_turns(messages, bool(tools)):
        role, allowed = message.get("role"), NEXT_ROLES[chat[-1]["role"] if chat else None]
        if role not in allowed:
            raise ValueError(f"message {number} has the role {role!r}, not {' or '.join(allowed)}")
        chat.append({"role": role, **content_and_weight(message, f"message {number}")})
        if role == "user":
            chat[-1] |= _observation_fields(message, number, bool(tools))
    if not any(message["role"] == "assistant" for message in chat):
        raise ValueError("there is no message from the assistant")
    if tools and not has_system:
        return [{"role": "system", "content": "", "tools": tools, "task_follows": True}, *chat]
    if tools:
        chat[0]["tools"] = tools
    if has_system and messages[0].get("task_follows") is True:
        chat[0]["task_follows"] = True
    return chat


def _observation_fields(message: Message, number: int, has_tools: bool) -> Message:
    """Check and return what a user message holds besides its text."""
    fields = {name: message[name] for name in ("feedback", "images", "dom", "results") if message.get(name)}
    if not has_tools:
        fields.pop("results", None)
    images, results = fields.get("images", []), fields.get("results", [])
    if not isinstance(fields.get("feedback", ""), str):
        raise ValueError(f'the "feedback" of message {number} is not text')
    if not isinstance(images, list) or not all(map(_is_png, images)):
        raise ValueError(f'the "images" of message {number} are not a list of complete PNG files in base64')
    if not isinstance(results, list) or not all(isinstance(result, str) for result in results):
        raise ValueError(f'the "results" of message {number} are not as `turnlab demos` writes them')
    try:
        if "dom" in fields and not Page(fields["dom"]).related:
            del fields["dom"]
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise ValueError(f'the "dom" of message {number} is not as `turnlab demos` writes it') from error
    return fields


def _is_png(image: Any) -> bool:
    from PIL import Image

    try:
        Image.open(io.BytesIO(base64.b64decode(image)), formats=["PNG"]).verify()
    except (TypeError, ValueError, OSError, SyntaxError, IndexError, Image.DecompressionBombError):
        return False
    return True


def _with_tool_turns(messages: list[Message], has_tools: bool) -> Iterator[tuple[int, Message]]:
    """Yield the messages and their numbers, with calls put into each reply's text and results into one user message."""
    unread = deque(enumerate(messages, 1))

    def next_role() -> Any:
        return unread[0][1].get("role") if unread else None

    while unread:
        number, message = unread.popleft()
        if message.get("role") == "tool":
            raise ValueError(f"message {number} has the role 'tool', and answers no call")
        if message.get("role") != "assistant" or "tool_calls" not in non_empty(message):
            yield number, message
            continue
        if not has_tools:
            raise ValueError(f'message {number} has "tool_calls", so the conversation needs the schemas in "tools"')
        calls = _as_list(message.pop("tool_calls"), f'the "tool_calls" of message {number}')
        yield number, message | {"content": _text_with_calls(message.get("content") or "", calls, number)}
        if not unread:  # a call that ends the conversation needs no result
            return

        answers = []
        while next_role() == "tool":
            answers.append(unread.popleft()[1])
        results = [_result_text(answer, number) for answer in _in_call_order(answers, calls, number)]
        observation = {"role": "user", "content": "\n".join(results), "results": results}
        if next_role() == "user":  # this is how a screenshot follows results, which cannot hold images
            later_number, later = unread.popleft()
            if not later.get("images"):
                raise ValueError(f"message {later_number} is a user's, after results. Put its text in the last result")
            observation = later | {"feedback": observation["content"], "results": results}
        yield number + 1, observation


def _as_list(value: Any, what: str) -> list[Any]:
    """Return a list of tools or calls. Tables hold these as JSON text, since their fields differ from row to row."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{what} is text that is not JSON") from error
    if not isinstance(value, list):
        raise ValueError(f"{what} must be a list")
    return value


def _text_with_calls(content: Any, calls: list[Any], number: int) -> str:
    if not isinstance(content, str):
        raise ValueError(f'message {number} has no "content" that is text')
    found = REASONING.match(content)
    reasoning = found[0] if found else ""
    try:
        return reasoning + with_calls(content.removeprefix(reasoning), map(checked_call, calls))
    except MalformedCall as error:
        raise ValueError(f"in message {number}, {error}") from error


def _in_call_order(answers: list[Message], calls: list[Message], number: int) -> list[Message]:
    """Sort tool results into the order of their calls, if both have ids. Parallel calls may finish in any order."""
    if len(answers) != len(calls):
        raise ValueError(f"message {number} makes {len(calls)} call(s), and {len(answers)} result(s) follow it")
    asked, answered = [call.get("id") for call in calls], [answer.get("tool_call_id") for answer in answers]
    if not all(asked + answered) or asked == answered:
        return answers
    ids = list(map(str, asked))
    if sorted(ids) != sorted(map(str, answered)):
        raise ValueError(f'the results after message {number} have another "tool_call_id" than its calls')
    return sorted(answers, key=lambda answer: ids.index(str(answer["tool_call_id"])))


def _result_text(answer: Message, number: int) -> str:
    """Return a tool's result as text. It may be given as text, as a list of text parts, or as JSON data."""
    content: Any = answer.get("content")
    is_parts = isinstance(content, list) and content and all(isinstance(p, dict) and "type" in p for p in content)
    if is_parts and all(isinstance(part.get("text"), str) for part in content):
        content = "\n".join(part["text"] for part in content)
    elif content is None or is_parts or answer.get("images"):
        raise ValueError(f'a result after message {number} has no "content" that is text or JSON data')
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    content_and_weight(
        answer | {"content": text, "tool_call_id": None, "tool_name": None}, f"a result after message {number}"
    )
    return text
