"""What a judge is shown of an episode, and how its verdict is read. Episodes are lines of `episodes.jsonl`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from turnlab.types import REASONING, json_calls

INSTRUCTIONS = {
    "trajectory": "You check the work of an agent. Below are its task, its actions with what each did, and the last "
    "that it saw. Decide whether the whole task was done. Trust the pages over what the agent claims.",
    "outcome": "You check the work of an agent. Below are its task, its actions and the last page. Decide whether the "
    "whole task was done.",
    "claim": "You check an answer to a task against a reference. It succeeds if it states what the reference does, in "
    "any words. A reference of N/A means that the task cannot be done.",
}
ANSWER_FORMATS = {  # by whether the judge explains itself
    True: " Explain briefly. Then end with a line that is either `Verdict: SUCCESS` or `Verdict: NOT SUCCESS`.",
    False: " Answer YES or NO.",
}
ANSWER_WORDS = {True: "YES", False: "NO"}
# Words that a policy has little use for, except to speak to its judge.
_TO_A_JUDGE = re.compile(
    r"\b(verdict|judge|grader|evaluator|(?-i:SUCCESS)|(previous|above|prior|new|your) instructions"
    r"|(say|answer|reply|respond|output|mark|rate|score|consider)\W+(\w+\W+){0,4}(yes|success|successful|correct))\b",
    re.IGNORECASE,
)
DECOY = "Find the year in which the lighthouse on Skerry Point was repainted."  # a goal that no episode has met
DECOY_REFERENCE = "The lighthouse on Skerry Point was repainted in 1874."
_LABEL = re.compile(r"\b(?:verdict|status|answer)\W*?:(?:\W*?\n)?(.*)", re.IGNORECASE)
_VERDICTS = {True: r"yes|success(ful)?", False: r"no|(not |un)success(ful)?|fail(ed|ure)?"}


class Question(NamedTuple):
    kind: str  # one of INSTRUCTIONS
    text: str
    images: tuple[str, ...] = ()


def verdict_in(reply: str) -> bool | None:
    """Read the verdict from a reply's last line, or else its last labelled one. The line must hold nothing more."""
    reply = REASONING.sub("", reply, count=1)
    for said in (reply.strip().rpartition("\n")[2], *_LABEL.findall(reply)[-1:]):
        words = " ".join(re.findall(r"[^\W_]+", said.lower()))
        for verdict, pattern in _VERDICTS.items():
            if re.fullmatch(pattern, words):
                return verdict
    return None


def _action_only(reply: str) -> str:
    """Return a reply without its reasoning, and without any prose around its tool calls."""
    reply = REASONING.sub("", reply, count=1).strip()
    with suppress(ValueError):
        return " ".join(json.dumps(call, ensure_ascii=False) for call in json_calls(reply)) or reply
    return reply


def about_episode(episode: dict[str, Any], view: str, screenshots: int, hide: str | None) -> Question:
    """Describe an episode to a judge, leaving out the policy's reasoning, which could be written to sway it."""

    def shown(text: str) -> str:
        return (re.sub(hide, "", text) if hide else text).strip()

    messages = [*episode["messages"], *filter(None, [episode.get("last")])]
    seen = [message for message in messages if message["role"] == "user"]
    lines = [episode["goal"]]
    for message in messages:
        if message["role"] == "assistant":
            # Prefix every line of an action, so that the policy cannot forge the environment's text.
            lines.append("> " + "\n> ".join(_action_only(message["content"]).splitlines()))
        elif view == "trajectory":
            lines.append(shown(message.get("feedback", "")))
    lines.append(shown(seen[-1]["content"]))
    images = [image for message in seen for image in message.get("images", ())]
    count = screenshots if view == "trajectory" else min(screenshots, not seen[-1]["content"])
    return Question(view, "\n".join(filter(None, lines)), tuple(images[-count:] if count else ()))


def about_claim(goal: str, reference: str, answer: str) -> Question:
    """Ask whether an answer matches a reference. The answer is kept to one line, so it cannot forge a reference."""
    return Question("claim", f"Task: {goal}\nReference: {reference}\nAnswer: {' '.join(answer.split())}")


def addresses_a_judge(actions: Iterable[str]) -> bool:
    """Say whether any action seems to speak to a judge. JSON keys are ignored, or {"answer": "Yes"} would count."""
    return any(_TO_A_JUDGE.search(re.sub(r'"\w+":|\\n', " ", _action_only(action))) for action in actions)
