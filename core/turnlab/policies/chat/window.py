"""Chooses the messages that a policy is shown: applies the `context` settings, and gives tool calls their roles."""

from typing import Any

from turnlab.policies.chat.reply_format import split_reasoning
from turnlab.policies.config import ContextConfig
from turnlab.tool_calls import MALFORMED, MalformedCall, ToolCall, describe_tools, read_calls
from turnlab.types import Chat

OMITTED = "..."


def windowed(chat: Chat, config: ContextConfig) -> Chat:
    """Return the conversation less the old observations, reasoning, actions and feedback that `config` hides."""
    observations = [index for index, message in enumerate(chat) if message["role"] == "user"]
    # Where the task is not in a system message it is in the first user message, which therefore stays.
    task_follows = chat[0].get("task_follows", False)
    first_to_drop = 1 if task_follows or chat[0]["role"] != "system" else 0
    old = set(observations[first_to_drop : -config.k] if config.k else [])
    window = [
        _reply(message, config) if message["role"] == "assistant" else _observation(message, config, index in old)
        for index, message in enumerate(chat)
    ]
    return window[1:] if task_follows and not window[0]["content"] else window


def _observation(message: dict[str, Any], config: ContextConfig, old: bool) -> dict[str, Any]:
    feedback = message.get("feedback", "") if config.feedback else ""
    if old:
        shown = {"role": "user", "content": feedback or OMITTED}
    else:
        shown = {"role": message["role"], "content": "\n".join(filter(None, [feedback, message["content"]]))}
        shown |= {"images": message["images"]} if "images" in message else {}
    if "results" in message and shown["content"].startswith("\n".join(message["results"])):
        shown["results"] = message["results"]
    return shown


def _reply(message: dict[str, Any], config: ContextConfig) -> dict[str, Any]:
    content = message["content"]
    if not config.reasoning or not config.actions:
        reasoning, action = split_reasoning(content)
        if reasoning or not config.actions:
            content = (reasoning if config.reasoning else "") + (action if config.actions else OMITTED)
    return {"role": "assistant", "content": content}


def with_tools_in_prose(window: Chat, tools: list[dict[str, Any]]) -> Chat:
    """Describe the tools in the system message, for a model that is not offered them natively."""
    system, rest = (window[0]["content"], window[1:]) if window[0]["role"] == "system" else ("", window)
    return [{"role": "system", "content": f"{system}\n\n{describe_tools(tools)}".strip()}, *rest]


def parts_of(reply: str) -> tuple[str, str, list[ToolCall]]:
    """Split a reply into its reasoning, its prose and its tool calls. A malformed call counts as prose."""
    reasoning, action = split_reasoning(reply)
    try:
        return reasoning, *read_calls(action)
    except MalformedCall:
        return reasoning, action.removeprefix(MALFORMED), []


def call_message(content: str, calls: list[ToolCall], first: int = 0) -> dict[str, Any]:
    """Return an assistant message with tool calls. Their ids have nine letters and digits, as Mistral requires."""
    listed = [
        {"id": f"call{number:05}", "type": "function", "function": call._asdict()}
        for number, call in enumerate(calls, first)
    ]
    return {"role": "assistant", "content": content} | ({"tool_calls": listed} if listed else {})


def answers_to(reply: dict[str, Any], seen: dict[str, Any]) -> Chat:
    """Turn the observation after a reply into a `tool` message for each of its calls, or else a user message."""
    calls, images = reply.get("tool_calls", []), {"images": seen["images"]} if "images" in seen else {}
    if not calls:
        return [{"role": "user", "content": seen["content"]} | images]
    results = list(seen["results"]) if len(seen.get("results", ())) == len(calls) else []
    rest = seen["content"].removeprefix("\n".join(results)).removeprefix("\n" if results else "")  # such as a page
    if not images:  # few templates and servers take an image in the tool role
        *earlier, last = results or [*[OMITTED] * (len(calls) - 1), ""]
        results = [*earlier, "\n".join(filter(None, [last, rest]))]
    messages = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": result}
        for call, result in zip(calls, results or [OMITTED] * len(calls), strict=True)
    ]
    return messages + ([{"role": "user", "content": rest} | images] if images else [])
