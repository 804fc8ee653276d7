"""The tools that an environment declares in `native_tools`: their schemas, and carrying out a reply's calls."""

import inspect
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import asdict, is_dataclass, replace
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.plugins import watching
from turnlab.plugins.usercode import located
from turnlab.settings import is_number
from turnlab.tool_calls import MalformedCall, Schema, ToolCall, checked_schema, read_calls
from turnlab.types import End, EnvFault, Observation, Step

MAX_MALFORMED_IN_A_ROW = 3  # replies, after which the episode ends
BAD_ARGUMENTS = (ValueError, ArithmeticError, LookupError)  # any other exception is more likely a bug in the tool
MAX_ERROR_CHARACTERS = 300

Run = Callable[[str, Callable[[], Any]], Awaitable[Any]]  # calls the user's code, under its name and the time limit


def schemas_of(env: Any) -> list[Schema]:
    """Return the checked JSON schemas of an environment's `native_tools`."""
    tools = getattr(env, "native_tools", None) or []
    if not isinstance(tools, list | tuple):
        raise InputError(f"native_tools must be a list of functions or JSON schemas, not a {type(tools).__name__}.")
    try:
        schemas = [_described(getattr(t, "__func__", t)) if callable(t) else checked_schema(t) for t in tools]
        names = [schema["function"]["name"] for schema in schemas]
        for name, schema in zip(names, schemas, strict=True):
            if names.count(name) > 1:
                raise ValueError(f"two tools are named {name}")
            _validator(json.dumps(schema["function"]["parameters"]))
    except (ValueError, TypeError) as error:
        raise InputError(f"in native_tools: {error}.") from error
    return schemas


@lru_cache(maxsize=256)
def _described(function: Callable[..., Any]) -> Schema:
    """Return a function's schema, just as `apply_chat_template` would make it."""
    from transformers.utils import get_json_schema

    watching.note_tool(function)
    try:
        schema: Schema = get_json_schema(function)
    except Exception as error:  # transformers has several types of exception for docstrings and type hints
        raise ValueError(
            f"{getattr(function, '__name__', function)} cannot be described to a model ({str(error).rstrip('.!')}). "
            "A tool is a function with type hints, and a docstring that names each argument under `Args:`"
        ) from error
    return schema


@lru_cache(maxsize=256)
def _validator(parameters: str) -> Any:
    import jsonschema
    from referencing import Registry

    schema = json.loads(parameters)
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"{parameters:.60} is no JSON schema: {error.message:.100}") from error
    return kind(schema, registry=Registry())  # an empty one, so that no $ref is fetched from the network


def _argument_error(call: ToolCall, parameters: dict[str, Any]) -> str | None:
    """Return what is wrong with a call's arguments, in words for the policy, or None if they are valid."""
    known, allows_others = parameters.get("properties", {}), parameters.get("additionalProperties", False)
    for name in () if allows_others else call.arguments:
        if name not in known:
            return f"it has no argument {name!r:.40}"
    # transformers marks an Optional as nullable, which JSON schema does not know.
    optional = {name for name, each in known.items() if isinstance(each, dict) and each.get("nullable")}
    given = {name: value for name, value in call.arguments.items() if value is not None or name not in optional}
    for error in _validator(json.dumps(parameters)).iter_errors(given):
        if error.validator != "required" or set(error.validator_value) - call.arguments.keys() or error.path:
            return " ".join([*(f"{name}:" for name in list(error.path)[:1]), error.message])
    return None


class Toolbox:
    """A toolbox runs one episode's tool calls. A reply without calls goes to the environment's `step`."""

    def __init__(self, env: Any, schemas: list[Schema], run: Run) -> None:
        self.run = run
        self.parameters = {schema["function"]["name"]: schema["function"]["parameters"] for schema in schemas}
        self.functions: dict[str, Callable[[dict[str, Any]], Any]] = {}
        for name, tool in zip(self.parameters, env.native_tools, strict=True):
            if not callable(tool) and not hasattr(env, "call_tool"):
                raise InputError(f"the tool {name} is a schema, so its environment needs call_tool(name, arguments).")
            self.functions[name] = partial(_by_keywords, tool) if callable(tool) else partial(env.call_tool, name)
        self.counts = {"tool_calls": 0.0, "tool_errors": 0.0, "unparseable": 0.0}
        self._malformed_in_a_row = 0

    async def step(self, reply: str, answer: Callable[[str], Awaitable[Step]]) -> Step:
        try:
            _, calls = read_calls(reply)
        except MalformedCall as error:
            self.counts["unparseable"] += 1
            self._malformed_in_a_row += 1
            end = End.UNPARSEABLE if self._malformed_in_a_row == MAX_MALFORMED_IN_A_ROW else None
            step = Step(Observation(f"Not understood: {error}."), end=end, invalid=True)
        else:
            self._malformed_in_a_row = 0
            step = await (self._carry_out(calls) if calls else answer(reply))
        return replace(step, metrics=self.counts | step.metrics)

    async def _carry_out(self, calls: list[ToolCall]) -> Step:
        """Run the calls in order, until one ends the episode, and merge their results into one step."""
        steps: list[Step] = []
        for call in calls:
            steps.append(await self._call(call))
            if steps[-1].end:
                break
        seen = [step.observation for step in steps]
        results = tuple("\n".join(filter(None, [each.feedback, each.text])) for each in seen)
        observation = Observation(
            "\n".join(results),
            images=tuple(image for each in seen for image in each.images),
            state=None if seen[-1].state == seen[-1].text else seen[-1].state,
            _results=results,
        )
        progress = [step.progress for step in steps if step.progress is not None]
        rewards = [step.native_reward for step in steps if step.native_reward is not None]
        return replace(
            steps[-1],
            observation=observation,
            progress=progress[-1] if progress else None,
            native_reward=sum(rewards) if rewards else None,
            metrics={name: value for step in steps for name, value in step.metrics.items()},
            outcome=next((step.outcome for step in reversed(steps) if step.outcome), None),
            invalid=all(step.invalid for step in steps),
        )

    async def _call(self, call: ToolCall) -> Step:
        self.counts["tool_calls"] += 1
        if call.name not in self.functions:
            return self._failed(f"there is no tool {call.name!r:.40}. The tools are {', '.join(self.functions)}")
        if problem := _argument_error(call, self.parameters[call.name]):
            return self._failed(f"{call.name}: {problem}")
        try:
            result = await self.run(call.name, partial(self.functions[call.name], call.arguments))
        except (EnvFault, InputError):
            raise
        except Exception as error:
            if not isinstance(error, BAD_ARGUMENTS):
                place = located(error).removeprefix(f"{type(error).__name__}: {error}")
                said = f"the tool {call.name} raised {type(error).__name__}{place}, and the policy was told so."
                warn_in_report("tool_raised", f"{said} If the policy's arguments are at fault, raise ValueError.")
            return self._failed(f"{call.name}: {type(error).__name__}: {error}")
        if isinstance(result, Step | Observation):
            return result if isinstance(result, Step) else Step(result)
        data = _as_data(result, call.name)
        return Step(Observation(json.dumps(data, ensure_ascii=False) if isinstance(data, dict | list) else str(data)))

    def _failed(self, cause: str) -> Step:
        self.counts["tool_errors"] += 1
        return Step(Observation(f"Error: {cause[:MAX_ERROR_CHARACTERS]}"), invalid=True)


def _by_keywords(tool: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a tool, converting the arguments that it annotates as int, since JSON schema lets 3.0 pass for one."""
    integers = {name for name, each in inspect.signature(tool).parameters.items() if each.annotation in (int, "int")}
    return tool(**{name: int(value) if name in integers else value for name, value in arguments.items()})


def _as_data(value: Any, tool: str) -> Any:
    """Convert a tool's result to JSON data. `str` would cut an array short, or show an object's address."""
    if value is None or isinstance(value, str | int | float):
        return value
    # These are of pandas, pydantic, named tuples, and NumPy or torch.
    for method in ("to_dict", "model_dump", "_asdict", "tolist"):
        if hasattr(value, method):
            return _as_data(getattr(value, method)(), tool)
    if is_dataclass(value) and not isinstance(value, type):
        return _as_data(asdict(value), tool)
    if isinstance(value, Mapping):
        return {str(_as_data(key, tool)): _as_data(each, tool) for key, each in value.items()}
    if isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        items = [_as_data(each, tool) for each in value]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items  # the same in every process
    if is_number(value) or isinstance(value, complex | date | time | timedelta | Enum | PurePath | UUID):
        return str(value)
    raise InputError(
        f"the tool {tool} returned a {type(value).__name__}, which cannot be shown to a model. Return text, a number, "
        "JSON data or an array; or a Step, to show an image."
    )
