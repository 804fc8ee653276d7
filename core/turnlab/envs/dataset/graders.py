"""How a reply is held against a row's answer: by a built-in comparison, or by the user's function."""

import inspect
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from turnlab.settings import InputError

Grader = Callable[[str, dict[str, Any]], Any]  # from a reply and its row to a score, perhaps awaitable

# A minus is a sign only where no number or word comes just before it.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\w)\.\d+)(?:[eE][-+]?\d{1,3}\b)?"
)
# Around a number, these make it a part of something else: a fraction, power, root, date, time or decimal comma.
_BEFORE_A_PART = re.compile(
    r"(?:(?:[/^√]|[^\W_]_|\d\s*\*\*)\s*[({]?|frac\s*(?:\{[^{}]*\}\s*)?\{?|sqrt(?:\[\d+\])?\s*[({]?|\d[-:,])\Z"
)
_AFTER_A_PART = re.compile(r"\s*(?:\\pi|π|\\sqrt|\^(?!\{?\\circ))")


def _plain(text: str) -> str:
    return " ".join(text.split()).casefold()


def _last_number(text: str) -> Decimal | None:
    """None unless it stands by itself, since 1/2 is no 2."""
    text = re.sub("[\u2212\u2013]", "-", text)
    text = re.sub(r"(?<=\d)(?:\{,\}|\\,|,\\!)(?=\d)", ",", text)  # LaTeX's ways to part thousands
    *_, last = None, *_NUMBER.finditer(text)
    if not last or _BEFORE_A_PART.search(text[: last.start()][-40:]) or _AFTER_A_PART.match(text, last.end()):
        return None
    return Decimal(re.sub("[,$]", "", last[0]))


def _last_box(text: str) -> str | None:
    _, opened, rest = text.rpartition("\\boxed{")
    depth = 1
    for end, character in enumerate(rest if opened else ""):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return rest[:end]
    return None


def exact(reply: str, answer: str) -> bool:
    return _plain(reply) == _plain(answer)


def number(reply: str, answer: str) -> bool:
    return _last_number(reply) == _last_number(answer)


def boxed(reply: str, answer: str) -> bool:
    given, wanted = _last_box(reply), _last_box(answer) or answer
    return given is not None and "".join(given.split()) == "".join(wanted.split())


BUILT_IN: dict[str, Callable[[str, str], bool]] = {"exact": exact, "number": number, "boxed": boxed}


def answers_in(column: Any) -> list[str]:
    """A list holds several that are right."""
    return [str(each) for each in (column if isinstance(column, list) else [column])]


def check_answer(grader: str, column: Any) -> None:
    """Raises ValueError for one that no reply could match, or that a wrong reply would."""
    given = column if isinstance(column, list) else [column]
    if not given or not all(isinstance(each, str | int | float) and str(each).strip() for each in given):
        raise ValueError(f"the answer is {column!r:.40}, and must be text, a number, or a list of these")
    if grader != "number" and any(isinstance(each, float) for each in given):
        raise ValueError(f"the answer {column!r:.40} can be spelt in many ways. Set env.grader=number, or make it text")
    for answer in answers_in(column) if grader == "number" else ():
        if _last_number(answer) is None:
            raise ValueError(f"env.grader=number needs an answer that ends in a plain number, not {answer[-40:]!r}")


def own(reference: str, function: Any, prompt: str) -> Grader:
    """It takes `(reply, row)`; or, like a reward function for TRL, `completions` and columns as lists."""
    if not callable(function) or inspect.isclass(function):
        raise InputError(f"env.grader: {reference} is not a function.")
    signature = inspect.signature(function)
    if "completions" in signature.parameters:
        return lambda reply, row: _as_for_trl(reference, function, reply, row, prompt)
    try:
        signature.bind("", {})
    except TypeError as error:
        raise InputError(f"env.grader: {reference} must take (reply, row), and takes {signature}.") from error
    grader: Grader = function
    return grader


async def _as_for_trl(reference: str, function: Any, reply: str, row: dict[str, Any], prompt: str) -> Any:
    completion = [{"role": "assistant", "content": reply}] if isinstance(row[prompt], list) else reply
    columns = {name: [value] for name, value in (row | {"prompts": row[prompt], "completions": completion}).items()}
    parameters = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        columns = {name: values for name, values in columns.items() if name in parameters}
    try:
        inspect.signature(function).bind(**columns)
    except TypeError as error:
        raise InputError(f"{reference} can be given completions, prompts and a row's columns: {error}.") from error
    scores = function(**columns)
    scores = await scores if inspect.isawaitable(scores) else scores
    if not hasattr(scores, "__len__") or len(scores) != 1:
        raise InputError(f"{reference} must give a list with a score for each completion, not {scores!r:.60}.")
    return scores[0]
