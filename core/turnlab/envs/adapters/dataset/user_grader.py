"""A user's grader: a function of `(reply, row)`, or a reward function that was written for TRL."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from turnlab.errors import InputError
from turnlab.tool_calls import MalformedCall, read_calls
from turnlab.types import Action, Turn


def is_for_trl(function: Callable[..., Any]) -> bool:
    """Return whether a function has the parameters of a reward function for TRL."""
    return not {"completions", "completion_ids"}.isdisjoint(inspect.signature(function).parameters)


def check_grader(reference: str, function: Any) -> None:
    if not callable(function) or inspect.isclass(function):
        raise InputError(f"env.grader: {reference} is not a function.")
    signature = inspect.signature(function)
    try:
        if not is_for_trl(function):
            signature.bind("", {})
    except TypeError as error:
        raise InputError(f"env.grader: {reference} must take (reply, row), and takes {signature}.") from error


async def score_as_trl(
    reference: str, function: Any, row: dict[str, Any], prompt: Any, turns: Sequence[Turn], last: Action
) -> tuple[Any, dict[str, float]]:
    """Call a reward function as GRPOTrainer does, on a batch of one. Return its score, and the metrics it logged."""
    metrics: dict[str, float] = {}
    reply = last.reasoning + last.text
    messages = [message for turn in turns for message in _trl_messages(turn)] + [
        {"role": "assistant", "content": reply}
    ]
    columns = row | {"prompts": prompt, "completions": messages if isinstance(prompt, list) else reply}
    if last.tokens:  # an endpoint gives none
        columns["completion_ids"] = [token for turn in turns for token in turn.action.tokens] + list(last.tokens)
    given: dict[str, Any] = {name: [value] for name, value in columns.items()}
    given |= {"log_metric": metrics.__setitem__, "log_extra": lambda column, values: None}
    signature = inspect.signature(function)
    if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        given = {name: values for name, values in given.items() if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise InputError(f"{reference} cannot be called with a row's {', '.join(columns)}: {error}.") from error
    scores = function(**given)
    scores = await scores if inspect.isawaitable(scores) else scores
    if not hasattr(scores, "__len__") or len(scores) != 1:
        raise InputError(f"{reference} must return a list with a score for each completion, not {scores!r:.60}.")
    return scores[0], metrics


def _trl_messages(turn: Turn) -> list[dict[str, Any]]:
    """Return a turn that called tools as TRL writes it: the reply, and then each call's result."""
    try:
        prose, calls = read_calls(turn.action.text)
    except MalformedCall:
        return [{"role": "assistant", "content": turn.action.reasoning + turn.action.text}]
    called = [{"type": "function", "function": call._asdict()} for call in calls]
    results = zip(calls, turn.step.observation._results, strict=False)
    return [
        {"role": "assistant", "content": turn.action.reasoning + prose, "tool_calls": called},
        *({"role": "tool", "name": call.name, "content": result} for call, result in results),
    ]
