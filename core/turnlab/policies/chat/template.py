"""Renders a chat template with numbered gaps in place of the messages, and refuses one that loses a message."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import TYPE_CHECKING, Any

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Markup
from turnlab.tool_calls import Schema
from turnlab.types import Chat

if TYPE_CHECKING:
    from turnlab.policies.chat.images import Vision

MessageShape = tuple[str, int, str]  # a message's role, its number of images, and the `outline` of its text
Skeleton = list[Markup | int]  # the template's text alternating with the numbers of its gaps; text is first and last

BASE_MODEL_TEMPLATE = (  # for a model that has no chat template
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
# With the real date in its prompts, one stage id would stand for other episodes each day. This is Llama 3's default.
FIXED_DATE = datetime(2024, 7, 26, tzinfo=UTC)
# The variables by which templates turn reasoning on and off, each with those two values.
THINKING_SWITCHES = {"enable_thinking": (True, False), "thinking": (True, False), "reasoning_effort": ("high", "none")}
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # where templates look for a message's reasoning
GAP_START, GAP_END = "\ue000", "\ue001"  # private-use characters, which no template holds


def gap(number: int) -> str:
    return f"{GAP_START}{number}{GAP_END}"


def outline(text: str) -> str:
    """Replace all of a text but its outer white space with `{}`, so that a template can still trim that space."""
    stripped = text.strip()
    return text.replace(stripped, "{}", 1) if stripped else text


def _with_fixed_date(source: str) -> str:
    """Make a template's `strftime_now` give `FIXED_DATE`. It takes a macro, since transformers passes no function."""
    if "strftime_now" not in source:
        return source
    codes = [*(f"%{letter}" for letter in "aAbBcCdDeFGhHIjmMpRSTuUVwWxXyYzZ"), *(f"%-{letter}" for letter in "dHIjm")]
    filled_in = "".join(f" | replace('{code}', '{FIXED_DATE.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filled_in + " }}{% endmacro %}\n" + source


def _multimodal(role: str, images: int, text: str) -> dict[str, Any]:
    """Return a message whose content is a list of parts, as the templates of vision-language models take it."""
    return {"role": role, "content": [{"type": "image"}] * images + [{"type": "text", "text": text}]}


class Template:
    """A model's chat template, with its switch for reasoning set as `thinking` asks."""

    def __init__(self, tokenizer: Any, thinking: bool | None, vision: "Vision | None" = None) -> None:
        self.tokenizer, self.vision = tokenizer, vision
        tokenizer.chat_template = tokenizer.chat_template or BASE_MODEL_TEMPLATE
        source = (vision and vision.processor.chat_template) or tokenizer.chat_template
        if isinstance(source, dict) and "default" not in source:
            raise InputError(
                f"the model has the chat templates {', '.join(source)}, and none is named 'default'. In a local copy "
                "of the model, rename the one to use to 'default'."
            )
        self.source: str = source["default"] if isinstance(source, dict) else source
        self._dated_source = _with_fixed_date(self.source)
        self.switch: dict[str, Any] = {}  # empty if `thinking` is None, or the template has no switch
        if thinking is not None:
            self._set_switch(thinking)
        self.probe("system", "user", "assistant", "user", "assistant", "user")  # refuses a faulty template at once

    def _set_switch(self, thinking: bool) -> None:
        """Set the first of `THINKING_SWITCHES` that makes a difference to the prompt."""
        for name, (on, off) in THINKING_SWITCHES.items():
            if name == "reasoning_effort" and not re.search("""['"]none['"]""", self.source):
                continue  # gpt-oss would write the word into its prompt, and knows only low, medium and high
            with suppress(InputError):
                self.switch = {name: on}
                thinking_prompt = self.probe("user")
                self.switch = {name: off}
                if self.probe("user") != thinking_prompt:
                    self.switch = {name: on if thinking else off}
                    return
        self.switch = {}

    def probe(self, *roles: str, prompt: bool = True, reasoning: bool = False) -> Skeleton:
        """Render a conversation with one placeholder message in each of these roles, and return its `Skeleton`."""
        return self.skeleton([(role, 0, "{}") for role in roles], prompt, reasoning)

    def skeleton(self, shapes: Sequence[MessageShape], prompt: bool = True, reasoning: bool = False) -> Skeleton:
        """Render a conversation with a numbered gap for each message that is not blank, and then for each image.

        With `prompt`, it ends in the generation prompt. With `reasoning`, a last gap holds the last reply's reasoning.
        """
        messages = [(role, images, text.format(gap(index))) for index, (role, images, text) in enumerate(shapes)]
        blank = {index for index, (_, _, text) in enumerate(messages) if not text.strip()}
        gaps = len(messages) + sum(images for _, images, _ in messages) + reasoning
        variants = [messages]
        if messages[0][0] == "system" and len(messages) > 1:  # some templates refuse that role, and some skip it
            (_, _, system), (role, images, first), *rest = messages
            variants.append([(role, images, f"{system}\n\n{first}"), *rest])
        causes = []
        for variant in variants:
            plain = [{"role": role, "content": text} for role, _, text in variant]
            multimodal = [_multimodal(*message) for message in variant]
            for chat in [multimodal] if self.vision else [plain, multimodal]:
                if reasoning:
                    chat[-1] |= dict.fromkeys(REASONING_FIELDS, gap(gaps - 1))
                try:
                    skeleton = self.split_at_gaps(self._apply(chat, add_generation_prompt=prompt), len(messages))
                except InputError as error:
                    causes.append(error)
                    continue
                if set(skeleton[1::2]) == set(range(gaps)) - blank:
                    return skeleton
                causes.append(_cannot_render(chat, "it leaves out a message or an image, or rewrites its text"))
        raise causes[0]

    def render(self, chat: Chat, tools: list[Schema]) -> str:
        """Return the text of a conversation with tools, up to where the next reply begins."""
        messages = [
            _multimodal(each["role"], len(each["images"]), each["content"]) if "images" in each else each
            for each in chat
        ]
        try:
            return self._apply(messages, tools=tools, add_generation_prompt=True)
        except InputError as error:
            raise InputError(f"{error} To describe the tools in prose, set context.native_tools=false.") from error

    def _apply(self, chat: Chat, **options: Any) -> str:
        options |= {"chat_template": self._dated_source, "tokenize": False, **self.switch}
        try:
            return str(self.tokenizer.apply_chat_template(chat, **options))
        except Exception as error:  # a template is a program, and can fail in any way
            raise _cannot_render(chat, f"it fails with {type(error).__name__}: {error}") from error

    def split_at_gaps(self, text: str, first_image: int) -> Skeleton:
        """Split rendered text into markup and placeholder numbers. Images are numbered from `first_image`."""
        if self.vision:
            numbers = count(first_image)
            text = re.sub(re.escape(self.vision.marker), lambda _: gap(next(numbers)), text)
        parts = re.split(rf"{GAP_START}(\d+){GAP_END}", text)
        return [int(part) if index % 2 else Markup(part) for index, part in enumerate(parts)]


def _cannot_render(chat: Chat, cause: str) -> InputError:
    roles = ", ".join(message["role"] for message in chat)
    return InputError(f"the model's chat template cannot render the messages {roles}: {cause.rstrip('.')}.")


def text_around(skeleton: Skeleton, number: int) -> tuple[str, str]:
    """Return the template's text before the gap with this number, and after it."""
    index = skeleton.index(number)
    return str(skeleton[index - 1]), str(skeleton[index + 1])
