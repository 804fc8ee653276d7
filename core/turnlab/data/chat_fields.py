"""The fields, besides role and content, by which chat data sets change what is learnt. Each is honoured or refused.

Any other field, such as an id or a source, says nothing to a trainer and is passed over.
"""

import re
from typing import Any

from turnlab.types import REASONING, with_reasoning

# Whether to learn a message, in the words of OpenAI, Axolotl, ms-swift and others. True or 1 means that it is learnt.
LEARNT = ("weight", "train", "training", "trainable", "learn", "loss", "loss_mask", "loss_weight", "loss_scale")
NOT_LEARNT = ("masked",)  # torchtune's
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought")

_USE_WEIGHT = 'Give "weight": 0 to each reply that is not to be learnt'
_USE_CALLS = 'Put calls in the "tool_calls" of a reply, and each result in a message with the role "tool"'
_USE_CONTENT = 'Put reasoning in the "reasoning_content" of a reply'
_USE_IMAGES = 'Only images can be shown, in the "images" of a user message'
_USE_MESSAGES = 'Put all that the model reads or writes in the "content" of messages'
# By a word in a field's name: what to do instead.
_OF_MESSAGES = {
    **dict.fromkeys(("weight", "mask", "masked", "loss", "train", "training", "trainable", "label"), _USE_WEIGHT),
    **dict.fromkeys(("learn", "ignore", "skip"), _USE_WEIGHT),
    **dict.fromkeys(("tool", "function", "call", "recipient"), _USE_CALLS),
    **dict.fromkeys(("reasoning", "thinking", "think", "thought", "channel"), _USE_CONTENT),
    **dict.fromkeys(("image", "video", "audio"), _USE_IMAGES),
    **dict.fromkeys(("refusal", "prefix", "document"), _USE_MESSAGES),
}
_OF_ROWS = {
    **dict.fromkeys(("weight", "mask", "masked", "loss", "train", "trainable"), _USE_WEIGHT),
    **dict.fromkeys(("tool", "function"), 'List the tools\' schemas in "tools"'),
    **dict.fromkeys(("image", "video", "audio"), _USE_IMAGES),
}
_WHOLE_NAMES_OF_ROWS = {
    **dict.fromkeys(REASONING_FIELDS, _USE_CONTENT),
    **dict.fromkeys(("system", "system_prompt", "completion", "documents", "chat_template"), _USE_MESSAGES),
    **dict.fromkeys(("chat_template_kwargs", "enable_thinking"), "context.thinking sets the template's switch"),
    "labels": _USE_WEIGHT,
}


def given(fields: dict[str, Any]) -> dict[str, Any]:
    """A table that is exported as JSON has every column in every row, and most are empty."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {}, "[]", "{}")}


def _advice(name: str, by_word: dict[str, str]) -> str | None:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return next((by_word[stem] for word in words for stem in (word, word.removesuffix("s")) if stem in by_word), None)


def _is_learnt(fields: dict[str, Any], where: str) -> bool | None:
    """None where no field says. Those that do are taken out of `fields`."""
    said = {}
    for name in (*LEARNT, *NOT_LEARNT):
        if name in fields:
            if (value := fields.pop(name)) not in (0, 1):
                raise ValueError(f'the "{name}" of {where} is {value!r:.40}; only 0 and 1, or false and true, will do')
            said[name] = bool(value) == (name in LEARNT)
    if len(set(said.values())) > 1:
        raise ValueError(f"the fields {' and '.join(said)} of {where} disagree on whether it is learnt")
    return next(iter(said.values()), None)


def _refuse(name: str, where: str, advice: str | None) -> None:
    if advice:
        raise ValueError(f'{where} has "{name}", which turnlab cannot honour. {advice}')


def row_is_learnt(row: Any) -> bool:
    """From the fields beside "messages"."""
    fields = given(row) if isinstance(row, dict) else {}
    learnt = _is_learnt(fields, "the conversation")
    if fields.get("label") is False:  # an unwanted reply, in data for KTO
        _refuse("label", "the conversation", "A warm start imitates all that it is given, so leave this one out")
    for name in (
        name for name in fields if name not in ("tools", "parallel_tool_calls")
    ):  # the second tells a trainer nothing
        _refuse(name, "the conversation", _WHOLE_NAMES_OF_ROWS.get(name) or _advice(name, _OF_ROWS))
    return learnt is not False


def honoured(message: dict[str, Any], where: str) -> dict[str, Any]:
    """Its content, with any reasoning; and a weight, only if that is 0."""
    fields, role, content = given(message), message.get("role"), message.get("content")
    learnt = _is_learnt(fields, where)
    if learnt and role != "assistant":
        raise ValueError(f"{where} is marked to be learnt, by its weight or the like, and only replies can be")
    thoughts = {name: fields.pop(name) for name in REASONING_FIELDS if name in fields and role == "assistant"}
    if fields.get("prefix") is False:  # Mistral's client writes that into every reply
        del fields["prefix"]
    if role == "user":
        fields.pop("images", None)
    for name in fields:
        _refuse(name, where, _advice(name, _OF_MESSAGES))
    if not isinstance(content, str):
        raise ValueError(f'{where} has no "content" that is text')

    for name, thought in thoughts.items():
        if not isinstance(thought, str):
            raise ValueError(f'the "{name}" of {where} is not text')
        if REASONING.match(content) or len(set(map(str, thoughts.values()))) > 1:
            raise ValueError(f'{where} has reasoning in "{name}", and more in another field')
    if thoughts:
        content = with_reasoning(re.sub("</?think>", "", next(iter(thoughts.values()))), content)
    return {"content": content} | ({"weight": 0} if learnt is False and role == "assistant" else {})
