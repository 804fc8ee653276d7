"""The fields, besides role and content, by which chat data sets change what is learnt. Each is honoured or refused.

Any other field, such as an id or a source, means nothing to a trainer and is ignored.
"""

import re
from typing import Any

from turnlab.types import REASONING, with_reasoning

# Whether to train on a message, in the words of OpenAI, Axolotl, ms-swift and others. True or 1 means yes.
TRAIN_FIELDS = ("weight", "train", "training", "trainable", "learn", "loss", "loss_mask", "loss_weight", "loss_scale")
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought")

_USE_WEIGHT = 'Give "weight": 0 to each reply that is not to be learnt'
_USE_CALLS = 'Put calls in the "tool_calls" of a reply, and each result in a message with the role "tool"'
_USE_REASONING = 'Put reasoning in the "reasoning_content" of a reply'
_USE_IMAGES = 'Only images can be shown, in the "images" of a user message'
_USE_CONTENT = 'Put all that the model reads or writes in the "content" of messages'
# Patterns for the names of fields that are refused, each with what to do instead. `\b` matches between a name's words.
_REFUSED_IN_MESSAGES = {
    r"\b(weight|mask|masked|loss|train|training|trainable|label|learn|ignore|skip)s?\b": _USE_WEIGHT,
    r"\b(tool|function|call|recipient)s?\b": _USE_CALLS,
    r"\b(reasoning|thinking|think|thought|channel)s?\b": _USE_REASONING,
    r"\b(image|video|audio)s?\b": _USE_IMAGES,
    r"\b(refusal|prefix|document)s?\b": _USE_CONTENT,
}
_REFUSED_IN_ROWS = {
    r"\b(weight|mask|masked|loss|train|trainable)s?\b|^labels$": _USE_WEIGHT,
    r"\b(tool|function)s?\b": 'List the tools\' schemas in "tools"',
    r"\b(image|video|audio)s?\b": _USE_IMAGES,
    r"^(reasoning content|reasoning|thinking|thought)$": _USE_REASONING,
    r"^(system|system prompt|completion|documents|chat template)$": _USE_CONTENT,
    r"^(chat template kwargs|enable thinking)$": "Set context.thinking instead",
}


def non_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the empty fields. A table that is exported as JSON has every column in every row."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {}, "[]", "{}")}


def row_is_learnt(row: Any) -> bool:
    """Check the fields beside "messages", and return whether the conversation is to be trained on."""
    fields = non_empty(row) if isinstance(row, dict) else {}
    learnt = _pop_weight(fields, "the conversation")
    if fields.get("label") is False:  # an unwanted reply, in data for KTO
        raise ValueError(
            'the conversation has "label": false, and a warm start imitates all that it gets. Remove the conversation'
        )
    for name in ("tools", "parallel_tool_calls"):  # the first is read elsewhere, and the second changes nothing
        fields.pop(name, None)
    _refuse_unsupported(fields, "the conversation", _REFUSED_IN_ROWS)
    return learnt is not False


def content_and_weight(message: dict[str, Any], where: str) -> dict[str, Any]:
    """Check a message's fields. Return its content, with any reasoning, and its weight if that is 0."""
    fields, is_reply, content = non_empty(message), message.get("role") == "assistant", message.get("content")
    learnt = _pop_weight(fields, where)
    if learnt and not is_reply:
        raise ValueError(f"{where} is marked to be learnt, by its weight or the like, and only replies can be")
    thoughts = {name: fields.pop(name) for name in REASONING_FIELDS if name in fields and is_reply}
    if fields.get("prefix") is False:  # Mistral's client writes that into every reply
        del fields["prefix"]
    if message.get("role") == "user":
        fields.pop("images", None)
    _refuse_unsupported(fields, where, _REFUSED_IN_MESSAGES)
    if not isinstance(content, str):
        raise ValueError(f'{where} has no "content" that is text')
    if thoughts:
        name, thought = next(iter(thoughts.items()))
        if not isinstance(thought, str):
            raise ValueError(f'the "{name}" of {where} is not text')
        if REASONING.match(content) or any(other != thought for other in thoughts.values()):
            raise ValueError(f'{where} has reasoning in "{name}", and more in another field. Keep one of them')
        content = with_reasoning(re.sub("</?think>", "", thought), content)
    return {"content": content, "weight": 0} if learnt is False and is_reply else {"content": content}


def _pop_weight(fields: dict[str, Any], where: str) -> bool | None:
    """Pop the fields that say whether to train on a message or row. Return their answer, or None if there are none."""
    answers = {}
    for name in (*TRAIN_FIELDS, "masked"):  # torchtune's "masked" has the opposite sense
        if name in fields:
            value = fields.pop(name)
            if value not in (0, 1):
                raise ValueError(f'the "{name}" of {where} is {value!r:.40}, and must be 0, 1, false or true')
            answers[name] = not value if name == "masked" else bool(value)
    if len(set(answers.values())) > 1:
        raise ValueError(f"the fields {' and '.join(answers)} of {where} disagree on whether it is learnt")
    return next(iter(answers.values()), None)


def _refuse_unsupported(fields: dict[str, Any], where: str, remedies: dict[str, str]) -> None:
    for name in (name for name in fields if name not in ("role", "content", "messages")):
        words = re.sub("(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", name).lower()
        for pattern, remedy in remedies.items():
            if re.search(pattern, words):
                raise ValueError(f'{where} has "{name}", which turnlab cannot honour. {remedy}')
