"""Demonstrations: choosing them among episodes, and reading a user's JSONL, with one conversation a line."""

import base64
import hashlib
import io
import json
from pathlib import Path
from typing import Any

from turnlab.data.chat_fields import honoured, row_is_learnt
from turnlab.data.chat_tools import as_turns, results_of, tools_of
from turnlab.data.dom import Page
from turnlab.data.files import blaming, json_lines
from turnlab.errors import InputError
from turnlab.types import Chat, is_learnt

SHAPE = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'


def read_chats(path: Path) -> list[Chat]:
    chats = []
    for number, row in json_lines(path, SHAPE):
        with blaming(f"{path}, line {number}", SHAPE):
            chat = checked_chat(row)
            if row_is_learnt(row) and any(map(is_learnt, chat)):
                chats.append(chat)
    if not chats:
        raise InputError(f"{path} holds no demonstrations, or only such as have a weight of 0. {SHAPE}")
    return chats


def shortest_wins(episodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rejection sampling: of each task's wins, that with the fewest turns, and then the shortest replies."""

    def length(episode: dict[str, Any]) -> tuple[int, int]:
        return episode["steps"], sum(
            len(each["content"]) for each in episode["messages"] if each["role"] == "assistant"
        )

    best: dict[str, dict[str, Any]] = {}
    for win in (episode for episode in episodes if episode["success"]):
        best[win["task"]] = min(best.get(win["task"], win), win, key=length)
    return list(best.values())


def fingerprint(chats: list[Chat]) -> str:
    return hashlib.sha256(json.dumps(chats).encode()).hexdigest()


def checked_chat(row: Any) -> Chat:
    messages = row.get("messages") if isinstance(row, dict) else row
    if not isinstance(messages, list):
        raise ValueError('no list of "messages"')
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict):
            raise ValueError(f'message {number} has no "content" that is text')
    tools = tools_of(row, messages)
    chat: Chat = []
    for number, message in as_turns(messages, bool(tools)):
        before = chat[-1]["role"] if chat else None
        allowed = {None: ("system", "user"), "user": ("assistant",)}.get(before, ("user",))
        if message.get("role") not in allowed:
            raise ValueError(f"message {number} has the role {message.get('role')!r}, not {' or '.join(allowed)}")
        chat.append({"role": message["role"], **honoured(message, f"message {number}")})
        if message["role"] == "user":
            chat[-1] |= _beside_text(message, number)
            chat[-1] |= {"results": results_of(message, number)} if tools and message.get("results") else {}
    if not any(message["role"] == "assistant" for message in chat):
        raise ValueError("no message from the assistant")
    has_system = chat[0]["role"] == "system"
    if tools and not has_system:
        chat.insert(0, {"role": "system", "content": ""})
    chat[0] |= {"tools": tools} if tools else {}
    if messages[0].get("task_follows") is True if has_system else tools:
        chat[0]["task_follows"] = True
    return chat


def _beside_text(message: dict[str, Any], number: int) -> dict[str, Any]:
    feedback, images = message.get("feedback") or "", message.get("images") or []
    if not isinstance(feedback, str):
        raise ValueError(f'the "feedback" of message {number} is not text')
    if not isinstance(images, list) or not all(map(_is_png, images)):
        raise ValueError(f'the "images" of message {number} are not a list of whole PNG files in base64')
    try:
        dom = message.get("dom") and Page(message["dom"]).related and message["dom"]
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise ValueError(f'the "dom" of message {number} is not as `turnlab demos` writes it') from error
    return {name: value for name, value in (("feedback", feedback), ("images", images), ("dom", dom)) if value}


def _is_png(image: Any) -> bool:
    from PIL import Image

    try:
        Image.open(io.BytesIO(base64.b64decode(image)), formats=["PNG"]).verify()
    except (TypeError, ValueError, OSError, SyntaxError, IndexError, Image.DecompressionBombError):
        return False
    return True
