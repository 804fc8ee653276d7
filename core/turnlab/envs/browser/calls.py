"""The thirteen tools, and the three ways to write a call to one."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlab.tool_calls import MalformedCall, Schema, function_schema, read_calls, tool_call
from turnlab.types import json_calls

MOST = 10  # calls in a turn


class Tool(NamedTuple):
    about: str
    forms: tuple[tuple[str, ...], ...] = ((),)  # each way to give its arguments, in the short syntax's order
    optional: tuple[str, ...] = ()

    def forms_for(self, by_element: bool) -> list[tuple[str, ...]]:
        return [form for form in self.forms if by_element or "element" not in form]


TOOLS = {
    "click": Tool("Click.", (("element",), ("x", "y")), ("button", "click_type")),
    "hover": Tool("Move the pointer.", (("element",), ("x", "y"))),
    "drag": Tool("Drag from one place to another.", (("element", "to"), ("x1", "y1", "x2", "y2"))),
    "write": Tool(
        "Replace a field's text, or choose from a list.", (("text",), ("element", "text"), ("x", "y", "text"))
    ),
    "press_keys": Tool("Press keys, parted by spaces. + joins those of a chord.", (("keys",),)),
    "scroll": Tool(
        "Scroll by an amount of screens.",
        (("direction",), ("direction", "element"), ("direction", "x", "y")),
        ("amount",),
    ),
    "goto_url": Tool("Go to an address.", (("url",),)),
    "go_back": Tool("Go to the page before."),
    "wait": Tool("Let time pass.", (("seconds",),)),
    "new_tab": Tool("Open a tab."),
    "switch_tab": Tool("Show another tab. The first is 0.", (("index",),)),
    "close_tab": Tool("Close this tab."),
    "done": Tool("End the task, with the answer if it asks for one.", ((), ("answer",))),
}
CHOICES = {
    "direction": ("up", "down", "left", "right"),
    "button": ("left", "right", "middle"),
    "click_type": ("single", "double"),
}
TEXTS = ("text", "url", "answer", "keys")
WHOLE = ("element", "to", "index")
LIMITS = {"seconds": 10, "amount": 10, "element": 10**6, "to": 10**6, "index": 10**6}  # the rest are coordinates
_WORD = re.compile(r'(?:(\w+)=)?("(?:[^"\\]|\\.)*"|\S+)')


class Unparseable(Exception):
    """Its message is for the policy."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def written(self, syntax: str) -> str:
        if syntax == "native":
            return tool_call(self.name, **self.arguments)
        if syntax == "json":
            return json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)
        tool = TOOLS[self.name]
        order = next(form for form in tool.forms if set(form) == self.arguments.keys() - set(tool.optional))
        words = {k: v if k in CHOICES else json.dumps(v, ensure_ascii=False) for k, v in self.arguments.items()}
        return " ".join([self.name, *map(words.pop, order), *(f"{name}={word}" for name, word in words.items())])


def schemas(by_element: bool) -> list[Schema]:
    described = []
    for name, tool in TOOLS.items():
        forms = tool.forms_for(by_element)
        keys = dict.fromkeys(key for form in (*forms, tool.optional) for key in form)
        required = [key for key in keys if all(key in form for form in forms)]
        # In words, since few chat templates show a schema's oneOf.
        ways = " or ".join(f"({', '.join(form)})" for form in forms)
        either = f" Give {ways}." if all(forms) and len(forms) > 1 else ""
        parameters = {"type": "object", "properties": {key: _schema_of(key) for key in keys}, "required": required}
        described.append(function_schema(name, tool.about + either, parameters))
    return described


def _schema_of(key: str) -> dict[str, Any]:
    if key in CHOICES:
        return {"type": "string", "enum": list(CHOICES[key])}
    return {"type": "string" if key in TEXTS else "integer" if key in WHOLE else "number"}


def instructions(syntax: str, by_element: bool) -> str:
    if syntax == "native":
        return "Use the browser, through its tools. x and y run from 0 to 1000."
    example = Call("click", {"element": 3} if by_element else {"x": 500, "y": 300}).written(syntax)
    forms = {name: tool.forms_for(by_element) for name, tool in TOOLS.items()}
    tools = "; ".join(f"{name}({' | '.join(', '.join(form) for form in own if form)})" for name, own in forms.items())
    return (
        f"Use the browser. Reply with calls, one a line, such as {example}\n"
        f"Any reasoning goes first, and ends with </think>.\nTools: {tools}. x and y run from 0 to 1000."
    )


def parse(reply: str, syntax: str) -> list[Call]:
    """Other text is passed over. In the short syntax, any line that starts with a tool's name is a call."""
    calls = {"json": _from_json, "short": _from_lines, "native": _from_policy}[syntax](reply)
    if not 0 < len(calls) <= MOST:
        raise Unparseable(f"a reply needs from 1 to {MOST} calls")
    return [_checked(name, arguments) for name, arguments in calls]


def _from_policy(reply: str) -> list[tuple[Any, Any]]:
    try:
        return list(read_calls(reply)[1])
    except MalformedCall as error:
        raise Unparseable(str(error)) from error


def _from_json(reply: str) -> list[tuple[Any, Any]]:
    try:
        return [(call.get("name"), call.get("arguments", {})) for call in json_calls(reply)]
    except ValueError as error:
        raise Unparseable("a call is not valid JSON") from error


def _from_lines(reply: str) -> list[tuple[Any, Any]]:
    calls = []
    for name, _, rest in (line.strip().partition(" ") for line in reply.split("\n")):
        if name in TOOLS:
            words = [(key, _value(word)) for key, word in _WORD.findall(rest)]
            plain = [value for key, value in words if not key]
            form = next((form for form in TOOLS[name].forms if len(form) == len(plain)), None)
            calls.append(
                (name, None if form is None else dict(zip(form, plain, strict=True)) | {k: v for k, v in words if k})
            )
    return calls


def _value(word: str) -> Any:
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        return word


def _checked(name: Any, arguments: Any) -> Call:
    if not isinstance(name, str) or name not in TOOLS:
        raise Unparseable(f"there is no tool {name!r:.40}")
    given = arguments.keys() - set(TOOLS[name].optional) if isinstance(arguments, dict) else None
    if given not in [set(form) for form in TOOLS[name].forms]:
        forms = " or ".join(f"({','.join(form)})" for form in TOOLS[name].forms)
        raise Unparseable(f"{name} takes {forms}")
    if isinstance(keys := arguments.get("keys"), list) and all(isinstance(key, str) for key in keys):
        arguments = arguments | {"keys": " ".join(keys)}
    for key, value in arguments.items():
        if key in CHOICES:
            wanted = "" if value in CHOICES[key] else " or ".join(CHOICES[key])
        elif key in TEXTS:
            sound = isinstance(value, str) and len(value) <= 2000 and not re.search("[\ud800-\udfff]", value)
            wanted = "" if sound else "text in quotes, of up to 2000 characters"
        else:
            most, kinds = LIMITS.get(key, 1000), (int,) if key in WHOLE else (int, float)
            sound = type(value) in kinds and 0 <= value <= most and math.isfinite(value)
            wanted = "" if sound else f"a number from 0 to {most}"
        if wanted:
            raise Unparseable(f"{key} of {name} must be {wanted}")
    return Call(name, arguments)
