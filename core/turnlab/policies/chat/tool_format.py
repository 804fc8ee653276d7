"""Tools in a chat template's own form: offering them, writing and reading calls, and returning results.

A conversation with tools is laid out exchange by exchange:

    the template's text up to the first reply | the sampled ids | its text from there to the next reply | ...

So no call is ever rendered again, which could change its spacing, and an episode is one sequence to train on.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Encoder, Markup, Piece, any_of
from turnlab.policies.chat.reply_format import ReplyFormat, without_markers
from turnlab.policies.chat.stopping import Stopping
from turnlab.policies.chat.template import REASONING_FIELDS, Template
from turnlab.policies.chat.window import answers_to, call_message
from turnlab.policies.sequences import common_length
from turnlab.tool_calls import OPENING, MalformedCall, Schema, ToolCall, checked_call, function_schema
from turnlab.types import Chat, with_reasoning

_CUT = "\ue002"  # private-use characters, which no template holds
_HIDDEN = re.compile("\ue000(\\d+)\ue001")
_ASKED = {"role": "user", "content": "a"}
# A parser must give this call back from the template's rendering of it.
_TRIAL_TYPES = {"text": "string", "digits": "string", "count": "integer"}
_TRIAL = ToolCall("trial_tool", {"text": "  two words\n", "digits": "12", "count": 3})
_TRIAL_TOOL = function_schema(
    _TRIAL.name,
    "Trial description.",
    {
        "type": "object",
        "properties": {name: {"type": kind, "description": name} for name, kind in _TRIAL_TYPES.items()},
        "required": list(_TRIAL_TYPES),
    },
)


class NoToolFormat(Exception):
    """Why a model gets the plain form."""

    def __init__(self, cause: str, has_tools: bool) -> None:
        super().__init__(cause)
        self.has_tools = has_tools  # its template has, so the model was tuned on another form


class ToolFormat:
    def __init__(self, template: Template, encoder: Encoder, replies: ReplyFormat, stopping: Stopping) -> None:
        self.template, self.encoder, self.replies = template, encoder, replies
        # In a message's own text, these must stay text. Instructions may name the markers of reasoning.
        markers = {marker for marker in encoder.markers if marker in template.source or encoder.is_special(marker)}
        images = [template.vision.marker] if template.vision else []
        self._to_hide = any_of({*markers, *images, _CUT, "\ue000"} - set(replies.thought or ()))
        self._hidden: list[str] = []

        tools, called = [_TRIAL_TOOL], call_message("", [ToolCall(_TRIAL.name, {"text": _CUT})])
        try:
            self.prompt = template.render([_ASKED], tools) + replies.prefill
            exchange = template.render([_ASKED, called, *answers_to(called, {"content": "Trial result."})], tools)
        except InputError as error:
            raise NoToolFormat("its chat template has no place for tools", False) from error
        if "Trial description." not in self.prompt or _CUT not in exchange or "Trial result." not in exchange:
            raise NoToolFormat("its chat template has no place for tools", False)

        if replies.header and replies.prefill:
            raise NoToolFormat("context.thinking=false opens its channel for answers, on which it makes no calls", True)
        after_call = exchange.rpartition(_CUT)[2].partition("Trial result.")[0]
        stops = {stopping.text, *(marker for marker, token in encoder.markers.items() if token in stopping.tokens)}
        if not (found := any_of(stops).search(after_call)):
            raise NoToolFormat("no end-of-sequence token in its generation_config.json ends a call", True)
        self.stop = found[0]
        trial = self._call_text("", "", [_TRIAL], tools)
        self._opening = trial.partition(_TRIAL.name)[0].removeprefix(replies.lead).strip() or OPENING
        for self._parser in map(_verbatim, _parsers(template)):
            with suppress(MalformedCall):
                if self._parsed(trial, tools)[1] == [_TRIAL]:
                    return
        raise NoToolFormat("its tokenizer has no response_template by which to read its calls", True)

    def opening(self, messages: Chat, tools: list[Schema]) -> list[Piece]:
        """Up to the first reply."""
        return self._pieces(self.template.render(self._hide(messages), self._hide(tools)), messages)

    def after(self, calls: list[ToolCall], seen: dict[str, Any], tools: list[Schema]) -> list[Piece]:
        """From what ends a reply with these calls, or with none, up to the next reply."""
        reply = call_message("" if calls else _CUT, [ToolCall(self._hide(name), {"a": _CUT}) for name, _ in calls])
        answers = answers_to(reply, seen)
        hidden = [answer | {"content": self._hide(answer["content"])} for answer in answers]
        text = self.template.render([_ASKED, reply, *hidden], self._hide(tools)).rpartition(_CUT)[2]
        return self._pieces(text[text.index(self.stop) :] if calls else text, answers)

    def written(self, reasoning: str, content: str, calls: list[ToolCall], tools: list[Schema]) -> list[Piece]:
        """A reply with calls, as the model would write it after the prompt."""
        hidden = [ToolCall(*self._hide(list(call))) for call in calls]
        text = self._call_text(self._hide(reasoning), self._hide(content), hidden, tools)
        with suppress(MalformedCall):  # some templates write only the first of several calls
            if [call.name for call in self._parsed(text, tools)[1]] == [call.name for call in hidden]:
                return self._pieces(text, [], prefill=False)
        names = ", ".join(call.name for call in calls)
        raise InputError(f"the model's chat template cannot write a reply with these calls: {names}.")

    def read(self, reply: str, tools: list[Schema]) -> tuple[str, str, list[ToolCall]]:
        """Its reasoning, prose and calls, from a reply without its ending. With no calls, the rest says nothing."""
        message, calls = self._parsed(reply + self.stop, tools)
        reasoning, content = self.replies.read(str(message.get("content") or "").removesuffix(self.stop))
        thought = next(filter(None, map(message.get, REASONING_FIELDS)), "")
        if calls:
            self._require_answerable(calls, tools)
        return with_reasoning(str(thought), "") or reasoning, content, calls

    def looks_like_a_call(self, action: str) -> bool:
        return self._opening in action or OPENING in action

    def _require_answerable(self, calls: list[ToolCall], tools: list[Schema]) -> None:
        if len(calls) > 1:
            try:
                self.after(calls, {"content": ""}, tools)
            except InputError as error:
                raise MalformedCall("this model makes one call at a time") from error

    def _parsed(self, reply: str, tools: list[Schema]) -> tuple[dict[str, Any], list[ToolCall]]:
        from transformers.utils.chat_parsing import parse_response

        try:
            message = parse_response(reply, self._parser, prefix=self.prompt, tools=tools)
        except Exception as error:  # of JSON, of a pattern, or of a field that is missing
            raise MalformedCall(str(error)) from error
        calls = message.get("tool_calls") or []
        return message, [checked_call(call) for call in (calls if isinstance(calls, list) else [calls])]

    def _call_text(self, reasoning: str, content: str, calls: list[ToolCall], tools: list[Schema]) -> str:
        thought = without_markers(reasoning)
        if thought:
            fields = dict.fromkeys(REASONING_FIELDS, thought)
            with suppress(InputError):  # gpt-oss has no place for both reasoning and prose
                if thought in (text := self._beyond_prompt(call_message(content, calls) | fields, tools)):
                    return text
        # Where the template has no place for reasoning it is prose, and where it has none for that, it goes first.
        prose = reasoning + content
        text = self._beyond_prompt(call_message(prose, calls), tools)
        return (
            text if thought in text and content in text else prose + self._beyond_prompt(call_message("", calls), tools)
        )

    def _beyond_prompt(self, reply: dict[str, Any], tools: list[Schema]) -> str:
        tools = self._hide(tools)
        prompt = self.template.render([_ASKED], tools) + self.replies.prefill
        whole = self.template.render([_ASKED, reply, *answers_to(reply, {"content": _CUT})], tools).partition(_CUT)[0]
        if whole.startswith(prompt):
            text = whole[len(prompt) :]
        else:  # the prompt opens or closes a thought, which the template leaves out of an earlier reply
            shared = common_length(whole, prompt)
            for marker in self.encoder.marker_pattern.finditer(whole):
                shared = marker.start() if marker.start() < shared < marker.end() else shared
            text = whole[shared:]
            if self.replies.thought and self.replies.opened and self.replies.thought[1] not in text:
                text = self.replies.lead + text
        return text[: text.index(self.stop) + len(self.stop)] if self.stop in text else text

    def _hide(self, value: Any) -> Any:
        """With a placeholder for each marker, which `_pieces` turns back into text."""
        if isinstance(value, str):
            return self._to_hide.sub(lambda found: f"\ue000{self._number(found[0])}\ue001", value)
        if isinstance(value, dict):
            return {self._hide(key): each if key == "images" else self._hide(each) for key, each in value.items()}
        return [self._hide(each) for each in value] if isinstance(value, list) else value

    def _number(self, marker: str) -> int:
        if marker not in self._hidden:
            self._hidden.append(marker)
        return self._hidden.index(marker)

    def _pieces(self, text: str, messages: Chat, prefill: bool = True) -> list[Piece]:
        vision, images = self.template.vision, [image for each in messages for image in each.get("images", ())]
        stretches = text.split(vision.marker) if vision else [text]
        if len(stretches) != len(images) + 1:
            raise InputError("the model's chat template leaves out an image in a conversation with tools.")
        pieces: list[Piece] = []
        for number, stretch in enumerate(stretches):
            pieces += [tuple(vision.ids(images[number - 1]))] if vision and number else []
            for index, part in enumerate(_HIDDEN.split(stretch)):
                pieces.append(self.encoder.spelled_out(self._hidden[int(part)]) if index % 2 else Markup(part))
        return [*pieces, Markup(self.replies.prefill if prefill else "")]


def _verbatim(part: Any) -> Any:
    """Copy a response template, so that it keeps the white space of arguments that are written between tags.

    Qwen3.5's template puts one newline on each side of a value. Any more belongs to the value, such as code's indent.
    """
    if not isinstance(part, dict):
        return part
    part = {key: _verbatim(each) for key, each in part.items()}
    if "tag_pattern" in part:
        part["tag_pattern"] = part["tag_pattern"].replace(r"\s*(?P<value>.*?)\s*", r"\n?(?P<value>.*?)\n?")
        if parser := part.get("value_parser"):
            part["value_parser"] = parser | {"args": parser.get("args", {}) | {"strip": False}}
    return part


def _parsers(template: Template) -> Iterator[dict[str, Any]]:
    """Response templates for transformers' parser: the tokenizer's own, or else those that TRL has for known models.

    TRL knows a chat template only letter for letter, and many models have an edited copy. So its others are tried too.
    """
    if own := getattr(template.tokenizer, "response_template", None):
        yield own
    yield from _known_parsers(template.source)


@lru_cache(maxsize=8)
def _known_parsers(source: str) -> list[dict[str, Any]]:
    from trl import chat_template_utils

    known = [each for each in vars(chat_template_utils).values() if isinstance(each, dict) and "fields" in each]
    with suppress(ValueError):
        stand_in = chat_template_utils.add_response_schema(SimpleNamespace(chat_template=source))
        known.insert(0, stand_in.response_template)
    # TRL's patterns for LFM2 leave a string's escapes in it. transformers has a parser for such Python calls.
    calls = {"open": "<|tool_call_start|>", "close": "<|tool_call_end|>", "content": "python-call-list"}
    lfm2 = chat_template_utils.lfm2_2_5_v3_template
    return [*known, lfm2 | {"fields": lfm2["fields"] | {"tool_calls": calls}}]
