"""Lays a conversation out as token ids, under the model's chat template and the context window.

The template is rendered with gaps, and each message is spliced in. So an action keeps the ids that were
sampled, no template can edit an earlier turn, and text that looks like a template's marker stays text. White space
around a prompt or an observation goes through the template, which may trim it. `tool_format` does the same with tools.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.chat.encoding import Encoder, Ids, Markup, Piece
from turnlab.policies.chat.reply_format import ReplyFormat, split_reasoning
from turnlab.policies.chat.stopping import Stopping
from turnlab.policies.chat.template import Template, outline
from turnlab.policies.chat.tool_format import NoToolFormat, ToolFormat, UnusableToolFormat
from turnlab.policies.chat.window import parts_of, windowed, with_tools_in_prose
from turnlab.policies.config import ContextConfig
from turnlab.tool_calls import MALFORMED, MalformedCall, Schema, with_calls
from turnlab.types import Action, Chat, is_learnt, with_reasoning

if TYPE_CHECKING:
    from turnlab.policies.chat.images import Vision


class Reply(NamedTuple):
    """A sampled reply, decoded and split into its parts."""

    reasoning: str
    action: str
    has_lead: bool  # whether reasoning, or a channel's header, comes before the action
    body: tuple[Piece, ...]  # the reply without its ending, as the sampled ids and any text left over
    ending: str


class ChatFormat:
    """Converts between conversations and one model's token ids. `endings` are its end-of-sequence tokens."""

    def __init__(
        self, tokenizer: Any, config: ContextConfig, vision: "Vision | None" = None, endings: Iterable[int] = ()
    ) -> None:
        self.tokenizer, self.config, self.vision = tokenizer, config, vision
        self.encoder = Encoder(tokenizer)
        self.template = Template(tokenizer, config.thinking, vision)
        self.replies = ReplyFormat(self.template, self.encoder.marker_pattern, config.thinking)
        self.stopping = Stopping(self.replies, self.encoder, {*endings, tokenizer.eos_token_id} - {None})
        self.stops = self.stopping.tokens
        self.written_stop = self.stopping.text  # what a demonstration's replies end with
        self._cached_skeleton = lru_cache(maxsize=4096)(self.template.skeleton)
        self._cached_earlier_reply = lru_cache(maxsize=8192)(self._earlier_reply)
        self._cached_read = lru_cache(maxsize=8192)(self._read)
        self._cached_exchange = lru_cache(maxsize=4096)(self._exchange)

        # Instructions may name the markers of reasoning, and the model knows those as tokens.
        markup = self.template.probe("system", "user", "assistant", "user")[::2]
        markers = self.encoder.marker_pattern.findall("".join(map(str, markup)))
        self.encoder.guard(set(markers) - set(self.replies.thought or ()))

    @cached_property
    def tool_format(self) -> ToolFormat | None:
        """Return the model's native format for tools, or None if they are to be described in prose."""
        if self.config.native_tools is False:
            return None
        try:
            return ToolFormat(self.template, self.encoder, self.replies, self.stopping)
        except NoToolFormat as cause:
            if self.config.native_tools:
                raise InputError(f"context.native_tools=true cannot work with this model: {cause}.") from cause
            if isinstance(cause, UnusableToolFormat):
                warn_in_report("plain_tools", f"the model gets its tools in prose, not natively, since {cause}.")
            return None

    def read(self, tokens: Ids, tools: list[Schema] | None = None) -> Reply:
        """Decode a sampled reply, and translate any tool calls in it to the form of `turnlab.tool_calls`."""
        reply = self._cached_read(tokens)
        if not tools or not self.tool_format:
            return reply
        text = self.stopping.body(tokens)
        try:
            reasoning, content, calls = self.tool_format.read(text, tools)
        except MalformedCall:
            return reply._replace(action=MALFORMED + reply.action)
        if calls:
            return reply._replace(reasoning=reasoning, action=with_calls(content, calls))
        # Where there are channels, a call has one apart from the action's.
        attempted = self.tool_format.looks_like_a_call(reply.action or (text if self.replies.header else ""))
        return reply._replace(action=MALFORMED + reply.action) if attempted else reply

    def _read(self, tokens: Ids) -> Reply:
        text = self.stopping.body(tokens)
        reasoning, action = self.replies.read(text)
        if self.replies.opened and not reasoning and not self.stopping.reached(tokens):  # cut off in mid-thought
            reasoning, action = with_reasoning(action, ""), ""
        kept = len(tokens)
        while not text.startswith(spelled := self.encoder.decode(tokens[:kept])):
            kept -= 1
        body = (tokens[:kept], text[len(spelled) :])  # one token may hold both the action's end and the stop text
        return Reply(reasoning, action, text.strip() != action, body, self.encoder.decode(tokens)[len(text) :])

    def context(self, chat: Chat, replies: Sequence[Sequence[int]]) -> list[int]:
        """Return the ids that the next reply is sampled after. `replies` has the ids of each reply in `chat`."""
        window = windowed(chat, self.config)
        images = [image for shown in window for image in shown.get("images", ())]
        if images and not self.vision:
            raise InputError("an observation holds an image. Set `has_images = True` in its environment.")
        tools = chat[0].get("tools")
        if tools and not self.tool_format:
            window = with_tools_in_prose(window, tools)
        # A reply keeps its ids, unless only a part of it is shown.
        said = (message["content"] for message in chat if message["role"] == "assistant")
        places = (index for index, shown in enumerate(window) if shown["role"] == "assistant")
        sampled = {
            place: tuple(tokens) if window[place]["content"] == text else None
            for place, text, tokens in zip(places, said, replies, strict=True)
        }
        if tools and self.tool_format:
            return self._context_with_tools(window, sampled, tools)

        shapes = tuple(
            (shown["role"], len(shown.get("images", ())), "{}" if place in sampled else outline(shown["content"]))
            for place, shown in enumerate(window)
        )
        skeleton: list[Any] = self._cached_skeleton(shapes)
        pieces = [skeleton[0]]
        for gap, after in zip(skeleton[1::2], skeleton[2::2], strict=True):
            if gap in sampled:
                before, shown = pieces.pop(), window[gap]["content"]
                pieces += self._cached_earlier_reply(before, shown, sampled[gap], after, self.config.reasoning)
            elif self.vision and gap >= len(window):
                pieces += [tuple(self.vision.ids(images[gap - len(window)])), after]
            else:
                pieces += [window[gap]["content"].strip(), after]
        return self.encoder.encode([*pieces, Markup(self.replies.prefill)])

    def _context_with_tools(self, window: Chat, sampled: dict[int, Ids | None], tools: list[Schema]) -> list[int]:
        first = min(sampled, default=len(window))
        pieces = list(self._cached_exchange(json.dumps([tools, None, window[:first]]), None))
        for place, tokens in sampled.items():
            pieces += self._cached_exchange(json.dumps([tools, window[place]["content"], window[place + 1]]), tokens)
        return self.encoder.encode(pieces)

    def _exchange(self, as_json: str, tokens: Ids | None) -> list[Piece]:
        """Return the pieces from one reply up to the next, or the conversation's opening if no reply is given."""
        assert self.tool_format
        tools, shown, seen = json.loads(as_json)
        if shown is None:
            return self.tool_format.opening(seen, tools)
        calls = parts_of(shown)[2]
        after, *rest = self.tool_format.after(calls, seen, tools)
        assert isinstance(after, Markup)
        if tokens is None:
            tokens = self._written(shown, self.encoder.encode([Markup(self.tool_format.prompt)])[-1], tools)
        reply, stop = self._cached_read(tokens), self.tool_format.stop if calls else self.stopping.text
        if calls and reply.ending.endswith(stop):
            return [tokens, Markup(after.removeprefix(stop)), *rest]
        if stop in reply.ending and after.startswith(reply.ending):
            return [tokens, Markup(after.removeprefix(reply.ending)), *rest]
        return [*reply.body, after, *rest]

    def _earlier_reply(
        self, before: Markup, shown: str, tokens: Ids | None, after: Markup, keep_reasoning: bool
    ) -> list[Piece]:
        """Return the pieces of an earlier reply, with the template's text on both sides.

        `tokens` is None where only a part of the reply is shown. A reply that keeps its reasoning needs the prompt that
        it was sampled after. Otherwise a thought would be closed that was never opened, or a channel named twice.
        """
        if tokens is None:
            if split_reasoning(shown)[0]:
                return [self.replies.as_prompted(before), *self.replies.written(shown), after]
            return [before, shown, after]
        reply = self._cached_read(tokens)
        if reply.has_lead and not keep_reasoning:
            return [before, reply.action, after]
        if reply.has_lead or self.replies.lead.isspace():  # the model wrote that white space itself
            before = self.replies.as_prompted(before)
        if self.stopping.text in reply.ending and after.startswith(reply.ending):
            return [before, tokens, Markup(after.removeprefix(reply.ending))]
        return [before, *reply.body, after]

    def images(self, chat: Chat) -> list[str]:
        """Return the images that stay in a conversation's context window."""
        return [image for shown in windowed(chat, self.config) for image in shown.get("images", ())]

    def actions(self, chat: Chat) -> Iterator[Action]:
        """Yield each reply of a demonstration that is to be trained on, with the ids it would have been sampled as."""
        chat = [self._with_standard_markers(message) for message in chat]
        replies: list[Ids] = []
        for index, message in enumerate(chat):
            if message["role"] == "assistant":
                context = self.context(chat[:index], replies)
                replies.append(self._written(message["content"], context[-1], chat[0].get("tools")))
                if is_learnt(message):
                    images = self.images(chat[:index]) if self.vision else []
                    yield Action(message["content"], context, replies[-1], images=images)

    def _with_standard_markers(self, message: dict[str, Any]) -> dict[str, Any]:
        """Give a demonstration's reply the standard markers of reasoning, if it is in this model's format."""
        if message["role"] != "assistant":
            return message
        reasoning, action = self.replies.read(message["content"])
        is_standard = (reasoning, action) == split_reasoning(message["content"])
        return message if is_standard else message | {"content": reasoning + action}

    def _written(self, reply: str, after: int, tools: list[Schema] | None = None) -> Ids:
        if tools and self.tool_format:
            reasoning, content, calls = parts_of(reply)
            if calls:
                return tuple(self.encoder.encode(self.tool_format.written(reasoning, content, calls, tools), after))
            reply = reply.replace(MALFORMED, "", 1)
        ending = Markup(self.stopping.trailer + self.written_stop)
        return tuple(self.encoder.encode([*self.replies.written(reply), ending], after))
