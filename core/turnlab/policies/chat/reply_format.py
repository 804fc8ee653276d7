"""Finds the reasoning and the action in a reply, and writes them in a model's format.

That format is found by rendering short conversations, so no model is known by name. Templates are of three kinds:

    plain      <|assistant|>  go
    thought    <|assistant|>  <think>Hm.</think>go     (the prompt may open the thought, or open and close it)
    channels   <|start|>assistant  <|channel|>analysis<|message|>Hm.<|end|>...<|channel|>final<|message|>go

Outside the policy, reasoning always has the markers of `types.REASONING`. This module translates both ways.
"""

import re
from contextlib import suppress
from itertools import pairwise

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Markup, any_of
from turnlab.policies.chat.template import Template, text_around
from turnlab.policies.sequences import common_length
from turnlab.types import REASONING, with_reasoning

THINK, MISTRAL = ("<think>", "</think>"), ("[THINK]", "[/THINK]")
# Other markers of reasoning. Many templates never write reasoning, so rendering them does not reveal these.
OTHER_THOUGHTS = (
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<seed:think>", "</seed:think>"),
    ("◁think▷", "◁/think▷"),  # Kimi
)
_STANDARD_MARKERS = any_of([*THINK, *MISTRAL])


def split_reasoning(reply: str) -> tuple[str, str]:
    """Split a reply into its reasoning, markers included, and its action. The opening marker may be absent."""
    reasoning = found[0] if (found := REASONING.match(reply)) else ""
    return reasoning, reply[len(reasoning) :].strip()


def without_markers(reasoning: str) -> str:
    return _STANDARD_MARKERS.sub("", reasoning).strip()


class ReplyFormat:
    def __init__(self, template: Template, markers: re.Pattern[str], thinking: bool | None) -> None:
        self.markers = markers
        self.prompt = str(template.probe("user")[-1])  # from the end of an observation to the reply
        # The template's text around a reply that an observation follows, and around the last reply.
        earlier, self.closing = text_around(template.probe("user", "assistant", "user"), 1)
        before_last, self.last_closing = "", self.closing
        with suppress(InputError):
            before_last, self.last_closing = text_around(template.probe("user", "assistant", prompt=False), 1)

        self.around_reasoning = self._around_reasoning(template)
        self.lead = self._beyond_prompt(earlier)  # what the model writes before an action with no reasoning
        self.thought = self._thought(template.source)
        is_thought = self.thought and self.thought[1] in self.lead
        self.header = "" if is_thought else self.lead.strip()  # what opens the action's channel, if there are channels
        # Whether the prompt itself ends by opening a thought, or by closing one.
        self.opened = bool(self.thought and self.thought[0] and self.prompt.rstrip().endswith(self.thought[0]))
        self.closed = bool(self.thought and self.prompt.rstrip().endswith(self.thought[1]))
        if self.thought and self.opened:
            shown = self._beyond_prompt(before_last)
            self.lead = shown if self.thought[1] in shown else f"\n{self.thought[1]}\n\n"

        self.prefill = ""  # added to the generation prompt
        if thinking is False:
            self._skip_reasoning(bool(template.switch))
        elif thinking and (self.closed or not (template.switch or self.thought or self.header)):
            raise InputError("context.thinking=true has no effect: the model's chat template has no such switch.")

        shared = common_length(earlier, self.prompt + self.prefill)
        self._as_earlier, self._as_prompted = earlier[shared:], (self.prompt + self.prefill)[shared:]

    def _beyond_prompt(self, text: str) -> str:
        return text[len(self.prompt) :] if text.startswith(self.prompt) else ""

    def _around_reasoning(self, template: Template) -> tuple[str, str] | None:
        """Return what the model writes before its reasoning and after it, if the template renders reasoning."""
        with suppress(InputError):
            skeleton = template.probe("user", "assistant", prompt=False, reasoning=True)
            before, after = text_around(skeleton, 2)
            if skeleton[1::2] == [0, 2, 1] and before.startswith(self.prompt):
                return self._beyond_prompt(before), after
        return None

    def _thought(self, source: str) -> tuple[str, str] | None:
        """Return the markers that open and close reasoning under this template, if it has any."""
        for opening, closing in (THINK, MISTRAL, *OTHER_THOUGHTS):
            if closing in source or self.prompt.rstrip().endswith(opening):
                return opening, closing
        if self.around_reasoning and self.around_reasoning[1].strip() and not self.lead.strip():
            return self.around_reasoning[0].strip(), self.around_reasoning[1].strip()
        return None

    def _skip_reasoning(self, has_switch: bool) -> None:
        """Prefill the prompt so that the model skips reasoning, unless the template's own switch does that."""
        if self.opened or self.header:
            self.prefill = self.lead
        elif self.thought and not self.closed and not has_switch:
            opening, closing = self.around_reasoning or (f"{self.thought[0]}\n", f"\n{self.thought[1]}\n\n")
            self.prefill = opening + closing
        if self.prefill:
            self.lead, self.opened, self.closed = "", False, True

    def as_prompted(self, text: str) -> Markup:
        """Change the template's text before an earlier reply into the prompt that the reply was sampled after."""
        if not text.endswith(self._as_earlier):
            return Markup(text)
        return Markup(text.removesuffix(self._as_earlier) + self._as_prompted)

    def read(self, reply: str) -> tuple[str, str]:
        """Split a reply in the model's format into its reasoning, with the standard markers, and its action."""
        if self.header:
            other_channels, reply = self._split_channels(reply)
            reasoning, action = split_reasoning(reply)
            return with_reasoning(other_channels, "") + reasoning, action
        of_template = [self.thought] if self.thought and self.thought not in (THINK, MISTRAL) else []
        for opening, closing in (*of_template, *OTHER_THOUGHTS):
            if closing in reply or (opening and reply.lstrip().startswith(opening)):
                reasoning, _, action = reply.rpartition(closing) if closing in reply else (reply, "", "")
                return with_reasoning(reasoning.lstrip().removeprefix(opening), ""), action.strip()
        return split_reasoning(reply)

    def _split_channels(self, reply: str) -> tuple[str, str]:
        """Return the text of a reply's other channels, and that of its action's channel, which may be empty."""
        *name, body_marker = filter(None, self.markers.split(self.header))
        # More may follow the channel's name, as in gpt-oss's `final <|constrain|>json<|message|>`.
        header = re.escape("".join(name)) + (".*?" if name else "") + re.escape(body_marker)
        opening = self.around_reasoning[0].strip() if self.around_reasoning else ""
        if found := re.match(f"((?s:.*)){header}", reply):
            before, action = found[1], reply[found.end() :]
        elif body_marker in reply or (opening and reply.lstrip().startswith(opening)):
            before, action = reply, ""
        else:  # it named no channel at all
            return "", reply
        starts = {body_marker, *self.markers.findall(opening)[-1:]}  # the text after any other marker is a name
        bodies = [text for marker, text in pairwise(self.markers.split(before)) if marker in starts]
        return "\n".join(bodies) if bodies else self.markers.sub("", before), action

    def written(self, reply: str) -> list[str]:
        """Rewrite a reply that has the standard markers of reasoning as the model would write it after the prompt."""
        reasoning, action = split_reasoning(reply)
        if not reasoning:
            return [Markup(self.lead), reply]
        if self.around_reasoning and not self.closed:
            opening, closing = self.around_reasoning
            return [Markup(opening), without_markers(reasoning), Markup(closing), action]
        # The template never renders reasoning, so the reply stays as it was written, but for its markers.
        parts = _STANDARD_MARKERS.split(reasoning)
        pieces = [Markup(part) if index % 2 else part for index, part in enumerate(parts)]
        if self.thought and not self.closed:
            opening, closing = self.thought
            if not parts[0].strip() and parts[1] in (THINK[0], MISTRAL[0]):
                pieces = [parts[2].lstrip() if self.opened else parts[2], *pieces[3:]]
            pieces = [Markup(closing) if piece in (THINK[1], MISTRAL[1]) else piece for piece in pieces]
            pieces.insert(0, Markup("" if self.opened else opening))
        else:
            pieces.insert(0, Markup(self.lead))
        return [*pieces, reply[len(reasoning) :]]
