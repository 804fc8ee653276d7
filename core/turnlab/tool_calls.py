"""The model-independent text form of tool calls, which is used everywhere outside a policy.

    I will multiply them.
    <tool_call>{"name": "multiply", "arguments": {"a": 3, "b": 4}}</tool_call>

Each model has a native format, and its policy translates both ways, as it does for reasoning. So environments,
experts, judges and stored episodes deal in the same text whatever the model. A model that has none writes this form.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

OPENING, CLOSING = "<tool_call>", "</tool_call>"
MALFORMED = "<malformed_call>"  # a policy puts it before a reply that its model's parser could not read

Schema = dict[str, Any]  # one tool's description, as OpenAI's API and chat templates take it


class MalformedCall(Exception):
    """A tool call that cannot be read. The message is written for the policy to see."""


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def tool_call(name: str, /, **arguments: Any) -> str:
    """Return a reply that calls one tool, for an environment's `expert()` or `actions()`. Join several by newlines."""
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    # In an argument, these would be taken for the end of reasoning. JSON reads \/ as a slash.
    return OPENING + text.replace("</think>", "<\\/think>").replace("[/THINK]", "[\\/THINK]") + CLOSING


def with_calls(content: str, calls: Iterable[ToolCall]) -> str:
    content = content.replace(OPENING, "").strip()  # the parser took it for prose, so it must not become a call
    return "\n".join(filter(None, [content, *(tool_call(call.name, **call.arguments) for call in calls)]))


def checked_call(call: Any) -> ToolCall:
    """Read a call from {"name": ..., "arguments": ...}, alone or under "function". Arguments may be JSON text."""
    call = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str) or not name:
        raise MalformedCall("a call needs the name of a tool")
    try:
        arguments = call.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        json.dumps([name, arguments], ensure_ascii=False, allow_nan=False).encode()  # half a surrogate pair raises too
    except (ValueError, TypeError, RecursionError) as error:
        raise MalformedCall("the arguments of a call are not valid JSON") from error
    if not isinstance(arguments, dict):
        raise MalformedCall("the arguments of a call must be given by name")
    return ToolCall(name, arguments)


def read_calls(reply: str) -> tuple[str, list[ToolCall]]:
    """Split a reply that has no reasoning into its prose and its tool calls."""
    if reply.startswith(MALFORMED):
        raise MalformedCall("the call is not in the form that was described")
    prose, calls, decoder = [], [], json.JSONDecoder()
    while OPENING in reply:
        before, _, rest = reply.partition(OPENING)
        rest = rest.lstrip()
        try:
            call, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError) as error:
            raise MalformedCall("a call is not valid JSON") from error
        if not (closed := re.match(rf"\s*{CLOSING}", rest[end:])):
            raise MalformedCall(f"a call must end with {CLOSING}")
        prose.append(before.strip())
        calls.append(checked_call(call))
        reply = rest[end + closed.end() :]
    return "\n".join(filter(None, [*prose, reply.strip()])), calls


def function_schema(name: str, description: str, parameters: dict[str, Any]) -> Schema:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def checked_schema(tool: Any) -> Schema:
    """Return a tool's schema in OpenAI's form. It may be given bare, or in the form of Anthropic's API or MCP."""
    inner = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(inner, dict) or not isinstance(name := inner.get("name"), str) or not name:
        raise ValueError(f'a tool\'s schema needs a "name", and {tool!r:.60} has none')
    given: Any = next((inner[key] for key in ("parameters", "input_schema", "inputSchema") if inner.get(key)), {})
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError(f'the "parameters" of {name} must be a JSON schema of type "object"')
    parameters = given or {"type": "object", "properties": {}}
    if inner is tool:
        return function_schema(name, inner.get("description") or "", parameters)
    return {**tool, "function": inner | {"parameters": parameters}}


def describe_tools(tools: Iterable[Schema]) -> str:
    """Describe the tools and how to call them, for a model whose chat template has no place for tools."""
    shown = ({key: value for key, value in tool["function"].items() if key != "return"} for tool in tools)
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in shown)
    return f'Tools:\n{listed}\nTo call one, write {OPENING}{{"name": NAME, "arguments": {{...}}}}{CLOSING}'
