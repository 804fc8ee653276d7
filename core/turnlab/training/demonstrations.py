"""Reads a user's demonstrations: JSONL with one conversation a line."""

import hashlib
import json
from pathlib import Path
from typing import Any

from turnlab.settings import InputError, read_text
from turnlab.types import Chat

SHAPE = 'Each line is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.'


def read_chats(path: Path) -> list[Chat]:
    chats = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                chats.append(_chat(json.loads(line)))
            except json.JSONDecodeError as error:
                raise InputError(f"{path}, line {number}: not JSON ({error.msg}). {SHAPE}") from error
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. {SHAPE}") from error
    if not chats:
        raise InputError(f"{path} holds no demonstrations. {SHAPE}")
    return chats


def fingerprint(chats: list[Chat]) -> str:
    return hashlib.sha256(json.dumps(chats).encode()).hexdigest()


def _chat(row: Any) -> Chat:
    messages = row.get("messages") if isinstance(row, dict) else row
    if not isinstance(messages, list):
        raise ValueError('no list of "messages"')
    chat: Chat = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("content"), str):
            raise ValueError(f'message {number} has no "content" that is text')
        before = chat[-1]["role"] if chat else None
        allowed = {None: ("system", "user"), "user": ("assistant",)}.get(before, ("user",))
        if message.get("role") not in allowed:
            raise ValueError(f"message {number} has the role {message.get('role')!r}, not {' or '.join(allowed)}")
        message["content"].encode()  # a lone surrogate raises here, with its line
        chat.append({"role": message["role"], "content": message["content"]})
    if not any(message["role"] == "assistant" for message in chat):
        raise ValueError("no message from the assistant")
    return chat
