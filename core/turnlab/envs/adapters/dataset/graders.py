"""The built-in graders, which compare a reply with a row's answer."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from turnlab.envs.adapters.dataset import maths

# math-verify finds no number in "-$45" and reads "1\,200" as 1, so plain numbers are read here.
# A minus is a sign only where no number or word comes just before it.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\w)\.\d+)(?:[eE][-+]?\d{1,3}\b)?"
)
_MARKED = re.compile(r"####(?! *\d+[.)] +\S) *([-$\\\d.].*)")  # GSM8K's last line, and not a numbered heading
_WITH_A_UNIT = re.compile(rf"\s*({_NUMBER.pattern})\s+(?!million|billion|thousand)[A-Za-z]{{3,}}\s*")
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s${]+))")
# Next to a number, these show that it is part of a fraction, power, root, date, time or decimal with a comma.
_BEFORE_A_PART = re.compile(
    r"(?:(?:[/^√]|[^\W_]_|\d\s*\*\*)\s*[({]?|frac\s*(?:\{[^{}]*\}\s*)?\{?|sqrt(?:\[\d+\])?\s*[({]?|\d[-:,])\Z"
)
_AFTER_A_PART = re.compile(r"\s*(?:\\pi|π|\\sqrt|\^(?!\{?\\circ))")
_LAST_FRACTION = re.compile(r"(?<![\w/.^)])(-?(?:\d+ ?)?\\[dt]?frac\s*\{-?\d+\}\s*\{\d+\}|-?\d+ ?/ ?\d+)[^\d\\^]*\Z")
# math-verify takes a word for a product, so that "east" equals "seat"; and it drops a base, as in 52_8.
_LITERAL = re.compile(r"[a-z]{3,}|\d\w*_\d+")


def _without_typesetting(text: str) -> str:
    """Write minus signs and thousands separators in plain ASCII, and drop a currency sign that follows a minus."""
    text = re.sub("[\u2212\u2013]", "-", text)
    text = re.sub(r"-\s?(?:\\?\$|[€£¥₹])\s?(?=[\d.])", "-", text)
    return re.sub(r"(?<=\d)(?:\{,\}|\\,|,\\!\s?|[\u00a0\u2009\u202f])(?=\d{3})", ",", text)


def _plain_number(text: str) -> Decimal | None:
    """Return the value of a text that is one plain number and nothing else, or None."""
    text = _without_typesetting(text).strip()
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def _last_box(text: str) -> str | None:
    """Return what is in the last LaTeX box of a text, or None if there is none or it is not closed."""
    if not (boxes := list(_BOX.finditer(text))):
        return None
    box = boxes[-1]
    if box[1]:  # it has no braces
        return box[1].rstrip(".")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[box.end() :]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[box.end() : box.end() + brace.start()]
    return None


def _final_number(text: str) -> str | None:
    """Return the first number after the last `####`, or else what is in the last box, or else the last number."""
    marks = (found.start() for found in re.finditer("####(?!#)", text) if _MARKED.match(text, found.start()))
    text = _without_typesetting(text[max(marks, default=0) :])
    if marked := _MARKED.match(text):
        text = marked[1]
    if box := _last_box(text):
        with_unit = _WITH_A_UNIT.fullmatch(re.sub(r"\\text[a-z]*|\\[ ,]|[{}]", " ", box))
        return with_unit[1] if with_unit else box
    if not (numbers := list(_NUMBER.finditer(text))):
        return None
    if fraction := _LAST_FRACTION.search(text, max(0, numbers[-1].start() - 40)):
        return fraction[1]
    found = numbers[0 if marked else -1]
    before = text[max(0, found.start() - 40) : found.start()]
    return None if _BEFORE_A_PART.search(before) or _AFTER_A_PART.match(text, found.end()) else found[0]


def _same_maths(given: str | None, wanted: str | None) -> bool:
    if not given or not wanted:
        return False
    numbers = _plain_number(given), _plain_number(wanted)
    if None not in numbers:  # exactly, where math-verify would round to six places
        return numbers[0] == numbers[1]
    bare = [re.sub(r"\\(?:text|math)[a-z]*|[\s{}$]", "", each).casefold() for each in (given, wanted)]
    if _LITERAL.fullmatch(bare[1]):
        return bare[0] == bare[1]
    given = given if numbers[0] is None else f"{numbers[0]:f}"
    wanted = wanted if numbers[1] is None else f"{numbers[1]:f}"
    return given.split() == wanted.split() or maths.equal(given, wanted)


def exact(reply: str, answer: str) -> bool:
    return reply.casefold().split() == answer.casefold().split()


def number(reply: str, answer: str) -> bool:
    return _same_maths(_final_number(reply), _final_number(answer))


def boxed(reply: str, answer: str) -> bool:
    return _same_maths(_last_box(reply), _last_box(answer) or answer)


BUILT_IN: dict[str, Callable[[str, str], bool]] = {"exact": exact, "number": number, "boxed": boxed}


def answers_in(column: Any) -> list[str]:
    """Return the right answers in a row's answer column as text. The column holds one, or a list of them."""
    return [str(each) for each in (column if isinstance(column, list) else [column])]


def is_right(grader: str, reply: str, column: Any) -> bool:
    return any(BUILT_IN[grader](reply, answer) for answer in answers_in(column))


def agree(grader: str, column: Any, other: Any) -> bool:
    """Return whether a reply that gives one row's answer is right for another row."""
    answer = answers_in(column)[0]
    return is_right(grader, f"\\boxed{{{answer}}}" if grader == "boxed" else answer, other)


def _ends_in_a_number(answer: str) -> bool:
    if answer.rpartition("#### ")[2].isdecimal():  # a quick check that covers most answers
        return True
    if re.fullmatch(r"[-\d\s.,'()$]+", answer):  # a spreadsheet's (45), 45- and 1 200 are not 45 and 200
        return _plain_number(answer.replace("$", "").strip().removesuffix(".")) is not None
    return _plain_number(_final_number(answer) or "") is not None


def check_answer(grader: str, column: Any) -> None:
    """Raise ValueError for an answer that no reply could match, or that a wrong reply would."""
    for each in column if column and isinstance(column, list) else [column]:
        answer = str(each)
        is_finite = not isinstance(each, float) or math.isfinite(each)
        if not (isinstance(each, str | int | float) and is_finite and answer.strip()):
            raise ValueError(f"the answer is {column!r:.40}, and must be text, a number, or a list of these")
        if grader == "exact" and isinstance(each, float):
            raise ValueError(f"the answer {each} can be spelt in many ways. Set env.grader=number, or make it text")
        if grader != "number" and "####" in answer and _MARKED.search(answer) and not _last_box(answer):
            raise ValueError("the answer is a worked solution that ends in ####. Set env.grader=number")
        if grader == "exact" and _BOX.search(answer, 1):
            raise ValueError("the answer is a worked solution with a \\boxed{}. Set env.grader=boxed")
        if grader == "number" and not _ends_in_a_number(answer):
            raise ValueError(
                f"env.grader=number needs an answer that ends in a plain number, not {answer[-40:]!r}. "
                "env.grader=boxed takes any maths"
            )
