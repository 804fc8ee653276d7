"""Translates tool schemas, calls and results to and from the native format of a model's chat template.

A conversation with tools is laid out exchange by exchange:

    the template's text up to the first reply | the sampled ids | its text from there to the next reply | ...

So no call is ever rendered again, which could change its spacing, and an episode is one sequence to train on.
"""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Encoder, Markup, Piece, any_of
from turnlab.policies.chat.reply_format import ReplyFormat, without_markers
from turnlab.policies.chat.stopping import Stopping
from turnlab.policies.chat.template import GAP_START, REASONING_FIELDS, Template, gap
from turnlab.policies.chat.window import answers_to, call_message
from turnlab.policies.sequences import common_length
from turnlab.tool_calls import OPENING, MalformedCall, Schema, ToolCall, checked_call, function_schema
from turnlab.types import Chat, with_reasoning

_CUT = "\ue002"  # marks where to cut the rendered text; a private-use character, which no template holds
_QUESTION = {"role": "user", "content": "a"}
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
    """The model cannot be offered tools natively. The message gives the cause."""


class UnusableToolFormat(NoToolFormat):
    """The model was tuned on a native format for tools, which cannot be used."""


class ToolFormat:
    def __init__(self, template: Template, encoder: Encoder, replies: ReplyFormat, stopping: Stopping) -> None:
        self.template, self.encoder, self.replies = template, encoder, replies
        # In a message's text, these must stay text. Instructions may name the markers of reasoning.
        markers = {marker for marker in encoder.markers if marker in template.source or encoder.is_special(marker)}
        images = [template.vision.marker] if template.vision else []
        self._hidden = sorted({*markers, *images, _CUT, GAP_START} - set(replies.thought or ()))
        self._hidden_pattern = any_of(self._hidden)

        tools, called = [_TRIAL_TOOL], call_message("", [ToolCall(_TRIAL.name, {"text": _CUT})])
        self.prompt = exchange = ""
        with suppress(InputError):
            self.prompt = template.render([_QUESTION], tools) + replies.prefill
            exchange = template.render([_QUESTION, called, *answers_to(called, {"content": "Trial result."})], tools)
        if "Trial description." not in self.prompt or _CUT not in exchange or "Trial result." not in exchange:
            raise NoToolFormat("its chat template has no place for tools")
        if replies.header and replies.prefill:
            raise UnusableToolFormat("context.thinking=false opens its channel for answers, on which it makes no calls")

        after_call = exchange.rpartition(_CUT)[2].partition("Trial result.")[0]
        stops = {stopping.text, *(marker for marker, token in encoder.markers.items() if token in stopping.tokens)}
        if not (found := any_of(stops).search(after_call)):
            raise UnusableToolFormat("no end-of-sequence token in its generation_config.json ends a call")
        self.stop = found[0]
        trial = self._call_text("", "", [_TRIAL], tools)
        self._call_start = trial.partition(_TRIAL.name)[0].removeprefix(replies.lead).strip() or OPENING
        for response_template in _response_templates(template):
            self._response_template = _keeping_white_space(response_template)
            with suppress(MalformedCall):
                if self._parsed(trial, tools)[1] == [_TRIAL]:
                    return
        raise UnusableToolFormat("its tokenizer has no response_template by which to read its calls")

    def opening(self, messages: Chat, tools: list[Schema]) -> list[Piece]:
        """Return the pieces of a conversation up to its first reply."""
        text = self.template.render(self._hide(messages), self._hide(tools))
        return [*self._pieces(text, messages), Markup(self.replies.prefill)]

    def after(self, calls: list[ToolCall], seen: dict[str, Any], tools: list[Schema]) -> list[Piece]:
        """Return the pieces that follow a reply with these calls: its stop, the observation and the next prompt."""
        reply = call_message("" if calls else _CUT, [ToolCall(self._hide(name), {"a": _CUT}) for name, _ in calls])
        answers = answers_to(reply, seen)
        hidden = [answer | {"content": self._hide(answer["content"])} for answer in answers]
        text = self.template.render([_QUESTION, reply, *hidden], self._hide(tools)).rpartition(_CUT)[2]
        return [*self._pieces(text[text.index(self.stop) :] if calls else text, answers), Markup(self.replies.prefill)]

    def written(self, reasoning: str, content: str, calls: list[ToolCall], tools: list[Schema]) -> list[Piece]:
        """Return the pieces of a reply with tool calls, as the model would write it after the prompt."""
        hidden = [ToolCall(*self._hide(list(call))) for call in calls]
        text = self._call_text(self._hide(reasoning), self._hide(content), hidden, tools)
        with suppress(MalformedCall):  # some templates write only the first of several calls
            if [call.name for call in self._parsed(text, tools)[1]] == [call.name for call in hidden]:
                return self._pieces(text, [])
        names = ", ".join(call.name for call in calls)
        raise InputError(f"the model's chat template cannot write a reply with these calls: {names}.")

    def read(self, reply: str, tools: list[Schema]) -> tuple[str, str, list[ToolCall]]:
        """Parse a reply with no stop text into (reasoning, prose, calls). Ignore the first two if it has no calls."""
        message, calls = self._parsed(reply + self.stop, tools)
        reasoning, content = self.replies.read(str(message.get("content") or "").removesuffix(self.stop))
        thought = next(filter(None, map(message.get, REASONING_FIELDS)), "")
        if len(calls) > 1:
            try:
                self.after(calls, {"content": ""}, tools)
            except InputError as error:
                raise MalformedCall("this model makes one call at a time") from error
        return with_reasoning(str(thought), "") or reasoning, content, calls

    def looks_like_a_call(self, action: str) -> bool:
        return self._call_start in action or OPENING in action

    def _parsed(self, reply: str, tools: list[Schema]) -> tuple[dict[str, Any], list[ToolCall]]:
        from transformers.utils.chat_parsing import parse_response

        try:
            message = parse_response(reply, self._response_template, prefix=self.prompt, tools=tools)
        except Exception as error:  # the parser raises many kinds: for bad JSON, a missing field and more
            raise MalformedCall(str(error)) from error
        calls = message.get("tool_calls") or []
        return message, [checked_call(call) for call in (calls if isinstance(calls, list) else [calls])]

    def _call_text(self, reasoning: str, content: str, calls: list[ToolCall], tools: list[Schema]) -> str:
        thought = without_markers(reasoning)
        if thought:
            fields = dict.fromkeys(REASONING_FIELDS, thought)
            with suppress(InputError):  # gpt-oss has no place for both reasoning and prose
                text = self._beyond_prompt(call_message(content, calls) | fields, tools)
                if thought in text:
                    return text
        # If the template drops reasoning, write it as prose. If it drops prose too, put that before the calls.
        prose = reasoning + content
        text = self._beyond_prompt(call_message(prose, calls), tools)
        if thought in text and content in text:
            return text
        return prose + self._beyond_prompt(call_message("", calls), tools)

    def _beyond_prompt(self, reply: dict[str, Any], tools: list[Schema]) -> str:
        """Return what the template renders for an assistant message, from the end of the prompt to the stop."""
        tools = self._hide(tools)
        prompt = self.template.render([_QUESTION], tools) + self.replies.prefill
        rendered = self.template.render([_QUESTION, reply, *answers_to(reply, {"content": _CUT})], tools).partition(
            _CUT
        )[0]
        if rendered.startswith(prompt):
            text = rendered[len(prompt) :]
        else:  # the prompt opens or closes a thought, which the template leaves out of an earlier reply
            shared = common_length(rendered, prompt)
            for marker in self.encoder.marker_pattern.finditer(rendered):
                shared = marker.start() if marker.start() < shared < marker.end() else shared
            text = rendered[shared:]
            if self.replies.thought and self.replies.opened and self.replies.thought[1] not in text:
                text = self.replies.lead + text
        return text[: text.index(self.stop) + len(self.stop)] if self.stop in text else text

    def _hide(self, value: Any) -> Any:
        """Replace each marker in a JSON value with a numbered gap, which `_pieces` turns back into text."""
        if isinstance(value, str):
            return self._hidden_pattern.sub(lambda found: gap(self._hidden.index(found[0])), value)
        if isinstance(value, dict):
            return {self._hide(key): each if key == "images" else self._hide(each) for key, each in value.items()}
        return [self._hide(each) for each in value] if isinstance(value, list) else value

    def _pieces(self, text: str, messages: Chat) -> list[Piece]:
        """Split rendered text into markup, the ids of the messages' images, and hidden markers spelled out as text."""
        images = [image for message in messages for image in message.get("images", ())]
        vision, first_image = self.template.vision, len(self._hidden)
        if (text.count(vision.marker) if vision else 0) != len(images):
            raise InputError("the model's chat template drops an image beside tools. Set context.native_tools=false.")
        pieces: list[Piece] = []
        for part in self.template.split_at_gaps(text, first_image):
            if isinstance(part, Markup):
                pieces.append(part)
            elif vision and part >= first_image:
                pieces.append(tuple(vision.ids(images[part - first_image])))
            else:
                pieces.append(self.encoder.spelled_out(self._hidden[part]))
        return pieces


def _keeping_white_space(part: Any) -> Any:
    """Copy a response template, so that it keeps the white space of arguments that are written between tags.

    Qwen3.5's template puts one newline on each side of a value. Any more belongs to the value, such as code's indent.
    """
    if not isinstance(part, dict):
        return part
    part = {key: _keeping_white_space(each) for key, each in part.items()}
    if "tag_pattern" in part:
        part["tag_pattern"] = part["tag_pattern"].replace(r"\s*(?P<value>.*?)\s*", r"\n?(?P<value>.*?)\n?")
        if parser := part.get("value_parser"):
            part["value_parser"] = parser | {"args": parser.get("args", {}) | {"strip": False}}
    return part


def _response_templates(template: Template) -> Iterator[dict[str, Any]]:
    """Yield response templates to try with transformers' parser: the tokenizer's, and then those that TRL ships.

    TRL recognises a chat template only letter for letter, and many models have an edited copy, so all are tried.
    """
    if of_tokenizer := getattr(template.tokenizer, "response_template", None):
        yield of_tokenizer
    from trl import chat_template_utils

    with suppress(ValueError):
        yield chat_template_utils.add_response_schema(SimpleNamespace(chat_template=template.source)).response_template
    yield from [each for each in vars(chat_template_utils).values() if isinstance(each, dict) and "fields" in each]
    # TRL's patterns for LFM2 leave a string's escapes in it. transformers has a parser for such Python calls.
    calls = {"open": "<|tool_call_start|>", "close": "<|tool_call_end|>", "content": "python-call-list"}
    lfm2 = chat_template_utils.lfm2_2_5_v3_template
    yield lfm2 | {"fields": lfm2["fields"] | {"tool_calls": calls}}
