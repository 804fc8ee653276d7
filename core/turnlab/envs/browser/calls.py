"""The browser's thirteen tools, and the three syntaxes in which a policy may call them."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlab.tool_calls import MalformedCall, Schema, function_schema, read_calls, tool_call
from turnlab.types import json_calls

MAX_CALLS_PER_TURN = 10


class Tool(NamedTuple):
    description: str
    forms: tuple[tuple[str, ...], ...] = ((),)  # each set of arguments that it takes, in the short syntax's order
    optional: tuple[str, ...] = ()

    def forms_for(self, by_element: bool) -> list[tuple[str, ...]]:
        return [form for form in self.forms if by_element or "element" not in form]

    def form_of(self, arguments: dict[str, Any]) -> tuple[str, ...] | None:
        """Return the tool's set of argument names that matches `arguments`, ignoring optional ones, or else None."""
        return next((form for form in self.forms if set(form) == arguments.keys() - set(self.optional)), None)


PLACE = (("element",), ("x", "y"))
TOOLS = {
    "click": Tool("Click.", PLACE, ("button", "click_type")),
    "hover": Tool("Move the pointer.", PLACE),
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
TEXT_ARGUMENTS = ("text", "url", "answer", "keys")
INTEGER_ARGUMENTS = ("element", "to", "index")
MAXIMA = {"seconds": 10, "amount": 10} | dict.fromkeys(INTEGER_ARGUMENTS, 10**6)  # a coordinate's is 1000
SHORT_ARGUMENT = re.compile(r'(?:(\w+)=)?("(?:[^"\\]|\\.)*"|\S+)')  # an optional name, and a quoted text or a word


class Unparseable(Exception):
    """A reply that is not a list of valid calls. The message is shown to the policy."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def outlasts_reset(self) -> bool:
        """Say whether the call may leave state in the window that resetting the page would not clear."""
        is_left_button = self.arguments.get("button", "left") == "left"
        return self.name not in ("click", "hover", "write", "scroll", "wait", "done") or not is_left_button

    @property
    def needs_frames(self) -> bool:
        """Say whether the call may wait for a frame, and so would hang in a tab that never draws."""
        return self.outlasts_reset or self.name in ("hover", "scroll") or self.arguments.get("click_type") == "double"

    def written(self, syntax: str) -> str:
        """Return the call as a policy would write it in this syntax."""
        if syntax == "native":
            return tool_call(self.name, **self.arguments)
        if syntax == "json":
            return json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)
        words = {k: v if k in CHOICES else json.dumps(v, ensure_ascii=False) for k, v in self.arguments.items()}
        positional = [words.pop(key) for key in TOOLS[self.name].form_of(self.arguments) or ()]
        return " ".join([self.name, *positional, *(f"{key}={word}" for key, word in words.items())])


def schemas(by_element: bool) -> list[Schema]:
    """Return the tools' JSON schemas. Arguments that name an element are left out unless `by_element` is true."""
    described = []
    for name, tool in TOOLS.items():
        forms, description = tool.forms_for(by_element), tool.description
        if all(forms) and len(forms) > 1:  # this is said in words, since few chat templates show a schema's oneOf
            description += " Give " + " or ".join(f"({', '.join(form)})" for form in forms) + "."
        properties = {key: _schema_of(key) for form in (*forms, tool.optional) for key in form}
        required = [key for key in properties if all(key in form for form in forms)]
        parameters = {"type": "object", "properties": properties, "required": required}
        described.append(function_schema(name, description, parameters))
    return described


def _schema_of(key: str) -> dict[str, Any]:
    if key in CHOICES:
        return {"type": "string", "enum": list(CHOICES[key])}
    return {"type": "string" if key in TEXT_ARGUMENTS else "integer" if key in INTEGER_ARGUMENTS else "number"}


def instructions(syntax: str, by_element: bool) -> str:
    """Return the built-in system prompt, which describes the tools."""
    if syntax == "native":
        return "Use the browser, through its tools. x and y run from 0 to 1000."
    example = Call("click", {"element": 3} if by_element else {"x": 500, "y": 300}).written(syntax)
    signatures = []
    for name, tool in TOOLS.items():
        forms = [", ".join(form) for form in tool.forms_for(by_element) if form]
        signatures.append(f"{name}({' | '.join(forms)})")
    return (
        f"Use the browser. Reply with calls, one a line, such as {example}\n"
        "Any reasoning goes first, and ends with </think>.\n"
        f"Tools: {'; '.join(signatures)}. x and y run from 0 to 1000."
    )


def parse(reply: str, syntax: str) -> list[Call]:
    """Return the calls in a reply, and ignore its other text."""
    calls: list[Any]
    try:
        if syntax == "native":
            _, calls = read_calls(reply)
        elif syntax == "json":
            calls = [(call.get("name"), call.get("arguments", {})) for call in json_calls(reply)]
        else:
            lines = [line.strip().partition(" ") for line in reply.split("\n")]
            calls = [(name, _short_arguments(TOOLS[name], rest)) for name, _, rest in lines if name in TOOLS]
    except MalformedCall as error:
        raise Unparseable(str(error)) from error
    except ValueError as error:
        raise Unparseable("a call is not valid JSON") from error
    if not 0 < len(calls) <= MAX_CALLS_PER_TURN:
        raise Unparseable(f"a reply needs from 1 to {MAX_CALLS_PER_TURN} calls")
    return [_checked(name, arguments) for name, arguments in calls]


def _short_arguments(tool: Tool, text: str) -> dict[str, Any] | None:
    """Name the arguments of a call in the short syntax. Return None if no form of the tool takes that many."""
    words = [(key, _json_or_word(word)) for key, word in SHORT_ARGUMENT.findall(text)]
    positional = [value for key, value in words if not key]
    for form in tool.forms:
        if len(form) == len(positional):
            return dict(zip(form, positional, strict=True)) | {key: value for key, value in words if key}
    return None


def _json_or_word(word: str) -> Any:
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        return word


def _checked(name: Any, arguments: Any) -> Call:
    if not isinstance(name, str) or name not in TOOLS:
        raise Unparseable(f"there is no tool {name!r:.40}")
    if not isinstance(arguments, dict) or TOOLS[name].form_of(arguments) is None:
        forms = " or ".join(f"({','.join(form)})" for form in TOOLS[name].forms)
        raise Unparseable(f"{name} takes {forms}")
    if isinstance(keys := arguments.get("keys"), list) and all(isinstance(key, str) for key in keys):
        arguments = arguments | {"keys": " ".join(keys)}
    for key, value in arguments.items():
        if key in CHOICES:
            is_valid, wanted = value in CHOICES[key], " or ".join(CHOICES[key])
        elif key in TEXT_ARGUMENTS:
            is_valid = isinstance(value, str) and len(value) <= 2000 and not re.search("[\ud800-\udfff]", value)
            wanted = "text in quotes, of up to 2000 characters"
        else:
            maximum, types = MAXIMA.get(key, 1000), (int,) if key in INTEGER_ARGUMENTS else (int, float)
            is_valid, wanted = type(value) in types and 0 <= value <= maximum, f"a number from 0 to {maximum}"
        if not is_valid:
            raise Unparseable(f"{key} of {name} must be {wanted}")
    return Call(name, arguments)
