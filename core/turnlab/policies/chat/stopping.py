"""Finds where a reply ends: at the text that the chat template closes it with, or at an end-of-sequence token."""

from collections.abc import Iterable, Sequence

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Encoder
from turnlab.policies.chat.reply_format import ReplyFormat
from turnlab.policies.sequences import common_length


class StopText:
    """A stop text that is not a marker, such as a newline. A token may hold a part of it, or more than it."""

    def __init__(self, text: str, encoder: Encoder) -> None:
        self.text, self.encoder = text, encoder
        vocabulary = [[token] for token in range(len(encoder.tokenizer))]
        spellings = encoder.tokenizer.decode(vocabulary, clean_up_tokenization_spaces=False)
        self.within = {token for token, spelling in enumerate(spellings) if text in spelling}
        self.can_be_split = len(text.encode()) > 1
        last = {text[-1]} if text[-1].isascii() else {text[-1], "\ufffd"}  # that is how a lone byte decodes
        self._finishing = {token for token, spelling in enumerate(spellings) if not last.isdisjoint(spelling)}

    def ends(self, tokens: Sequence[int]) -> bool:
        """Return whether the last token completes the stop text. Few tokens can, so this seldom decodes."""
        return tokens[-1] in self._finishing and self.text in self.encoder.decode(tokens)


class Stopping:
    """The stop tokens and stop text of one model. `endings` are its end-of-sequence tokens."""

    def __init__(self, replies: ReplyFormat, encoder: Encoder, endings: Iterable[int]) -> None:
        self.encoder = encoder
        # Where there are channels, the markers that close the reasoning's channel must not end the reply.
        after_reasoning = replies.around_reasoning[1] if replies.header and replies.around_reasoning else ""
        not_stops = encoder.marker_pattern.findall(after_reasoning)
        self.trailer, self.text = _stop_in(replies, encoder, not_stops)  # the model writes both after an action
        self.marker = encoder.markers.get(self.text)
        self.tokens = set(endings)  # each of these ends a reply
        self.split_text: StopText | None = None  # set where the stop text can span several tokens
        if self.marker is not None:
            self.tokens.add(self.marker)
        else:
            stop_text = StopText(self.text, encoder)
            self.tokens |= stop_text.within
            self.split_text = stop_text if stop_text.can_be_split else None
        self.tokens -= {encoder.markers[marker] for marker in not_stops} - {self.marker}
        self._closers = [self.trailer, self.trailer.strip(), *encoder.marker_pattern.findall(replies.closing)[:1]]

    def reached(self, tokens: Sequence[int]) -> bool:
        return bool(tokens) and (tokens[-1] in self.tokens or bool(self.split_text and self.split_text.ends(tokens)))

    def body(self, tokens: Sequence[int]) -> str:
        """Return the text of a reply without its stop text or stop token."""
        if self.marker is None and self.text in (decoded := self.encoder.decode(tokens)):
            text = decoded.partition(self.text)[0]
        else:
            text = self.encoder.decode(tokens[:-1] if self.reached(tokens) else tokens)
        for closer in self._closers:
            if closer and closer != self.text and text.endswith(closer):
                return text.removesuffix(closer)
        return text


def _stop_in(replies: ReplyFormat, encoder: Encoder, not_stops: list[str]) -> tuple[str, str]:
    """Return any text that the template puts between an action and the stop text, and the stop text itself."""
    if replies.header:  # a reply is several messages, and the template ends the last with a different marker
        for found in encoder.marker_pattern.finditer(replies.last_closing):
            if found[0] not in not_stops:
                return replies.last_closing[: found.start()], found[0]

    closing = replies.closing
    blank = closing[: len(closing) - len(closing.lstrip())]
    if found_first := encoder.marker_pattern.match(closing, len(blank)):
        return blank, found_first[0]

    common = closing[: common_length(closing, replies.last_closing)]  # the rest opens the next message
    for stretch in (common, closing):
        text = encoder.marker_pattern.split(stretch)[0]
        if text.strip():
            return blank, text.strip()
        if "\n" in text:
            return text[: text.index("\n")], text[text.index("\n") : text.rindex("\n") + 1]
    raise InputError(
        f"the model's chat template puts only {closing!r} after a reply, so nothing tells where an action ends."
    )
