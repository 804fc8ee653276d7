"""Renders a chat template around placeholders, and refuses one that cannot hold a conversation."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from typing import TYPE_CHECKING, Any

from turnlab.errors import InputError
from turnlab.policies.chat.encoding import Markup
from turnlab.tool_calls import Schema
from turnlab.types import Chat

if TYPE_CHECKING:
    from turnlab.policies.chat.images import Vision

Shape = tuple[tuple[str, int], ...]  # each message's role and number of images
Layout = list[Markup | int]  # the template's text and the numbers of its gaps, by turns; text is first and last

PLAIN_TEMPLATE = (  # for base models, which have none
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
# What a template is told of the date, or one stage id would stand for other episodes each day. It is Llama 3's default.
TODAY = datetime(2024, 7, 26, tzinfo=UTC)
# The variables by which templates turn reasoning on and off.
SWITCHES: dict[str, dict[bool, Any]] = {
    "enable_thinking": {True: True, False: False},
    "thinking": {True: True, False: False},
    "reasoning_effort": {True: "high", False: "none"},
}
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # of a message, in which templates look for it
_GAP = re.compile("\ue000(\\d+)\ue001")  # private-use characters, which no template holds


def _gap(number: int) -> str:
    return f"\ue000{number}\ue001"


def outline(text: str) -> str:
    """Return a text's outer blanks around `{}`, which stands for the rest. Many templates trim those blanks."""
    return text.replace(core, "{}", 1) if (core := text.strip()) else text


def _with_fixed_date(source: str) -> str:
    """A macro hides the function by which templates read the clock. transformers lets no function be passed in."""
    if "strftime_now" not in source:
        return source
    codes = [*(f"%{letter}" for letter in "aAbBcCdDeFGhHIjmMpRSTuUVwWxXyYzZ"), *(f"%-{letter}" for letter in "dHIjm")]
    filled_in = "".join(f" | replace('{code}', '{TODAY.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filled_in + " }}{% endmacro %}\n" + source


def _with_image_parts(message: dict[str, Any]) -> dict[str, Any]:
    parts = [*[{"type": "image"}] * len(message["images"]), {"type": "text", "text": message["content"]}]
    return {"role": message["role"], "content": parts}


def shape_of(*roles: str) -> Shape:
    return tuple((role, 0) for role in roles)


class Template:
    def __init__(self, tokenizer: Any, thinking: bool | None, vision: "Vision | None" = None) -> None:
        self.tokenizer, self.vision = tokenizer, vision
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        source = (vision and vision.processor.chat_template) or tokenizer.chat_template
        if isinstance(source, dict) and "default" not in source:
            raise InputError(f"the model has the chat templates {', '.join(source)}, and none is named default.")
        self.source: str = source["default"] if isinstance(source, dict) else source
        self._dated = _with_fixed_date(self.source)
        self._variables: dict[str, Any] = {}
        self.has_switch = thinking is not None and self._switch(thinking)
        self.layout(shape_of("system", "user", "assistant", "user", "assistant", "user"))  # so it is refused now

    def _switch(self, thinking: bool) -> bool:
        """Set the first variable that makes a difference to the prompt. Returns whether there is one."""
        for name, values in SWITCHES.items():
            if name == "reasoning_effort" and not re.search("""['"]none['"]""", self.source):
                continue  # gpt-oss would write the word into its prompt, and knows only low, medium and high
            prompts = []
            for value in values.values():
                self._variables = {name: value}
                prompts.append(self.try_layout(shape_of("user")))
            if all(prompts) and prompts[0] != prompts[1]:
                self._variables = {name: values[thinking]}
                return True
        self._variables = {}
        return False

    def layout(
        self, shape: Shape, prompt: bool = True, reasoning: bool = False, outlines: Sequence[str] = ()
    ) -> Layout:
        """The messages' contents are numbered first, and then the images.

        With `prompt`, it ends in the generation prompt. With `reasoning`, the last message has some, numbered last.
        Given each message's `outline`, its gap is for the stripped text, and a blank message has none.
        """
        texts = [each.format(_gap(index)) for index, each in enumerate(outlines or ["{}"] * len(shape))]
        blank = {index for index, text in enumerate(texts) if not text.strip()}
        messages = [(role, images, text) for (role, images), text in zip(shape, texts, strict=True)]
        forms = [messages]
        if shape[0][0] == "system" and len(shape) > 1:  # some templates refuse that role, and some pass over it
            (_, _, system), (role, images, first), *rest = messages
            forms.append([(role, images, f"{system}\n\n{first}"), *rest])
        wanted = len(shape) + sum(images for _, images in shape) + reasoning
        fields = dict.fromkeys(REASONING_FIELDS, _gap(wanted - 1)) if reasoning else {}
        causes = []
        for form in forms:
            for in_parts in [True] if self.vision else [False, True]:
                try:
                    text = self._rendered(form, in_parts, fields, prompt)
                except Exception as error:  # a template is a program, and can fail in any way
                    causes.append(f"it fails with {type(error).__name__}: {error}")
                    continue
                layout = self._parted(text, len(shape))
                if set(layout[1::2]) == set(range(wanted)) - blank:
                    return layout
                causes.append("it leaves out a message or an image, or rewrites its text")
        roles = ", ".join(role for role, _ in shape)
        raise InputError(f"the model's chat template cannot lay out the messages {roles}: {causes[0]}")

    def try_layout(self, shape: Shape, prompt: bool = True, reasoning: bool = False) -> Layout | None:
        try:
            return self.layout(shape, prompt, reasoning)
        except InputError:
            return None

    def _rendered(
        self, form: Sequence[tuple[str, int, str]], in_parts: bool, fields: dict[str, str], prompt: bool
    ) -> str:
        messages: list[dict[str, Any]] = []
        for role, images, text in form:
            parts = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
            messages.append({"role": role, "content": parts if in_parts else text})
        messages[-1] |= fields
        return self._applied(messages, add_generation_prompt=prompt)

    def render(self, messages: Chat, tools: list[Schema]) -> str:
        """A conversation with tools, as it is, up to the next reply."""
        messages = [_with_image_parts(message) if "images" in message else message for message in messages]
        try:
            return self._applied(messages, tools=tools, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and can fail in any way
            roles = ", ".join(message["role"] for message in messages)
            raise InputError(
                f"the model's chat template cannot lay out the messages {roles} with tools: it fails with "
                f"{type(error).__name__}: {error} For tools in prose, set context.native_tools=false."
            ) from error

    def _applied(self, messages: Chat, **options: Any) -> str:
        options |= self._variables
        return str(self.tokenizer.apply_chat_template(messages, chat_template=self._dated, tokenize=False, **options))

    def _parted(self, text: str, first_image: int) -> Layout:
        if self.vision:
            numbers = count(first_image)
            text = re.sub(re.escape(self.vision.marker), lambda _: _gap(next(numbers)), text)
        return [int(part) if index % 2 else Markup(part) for index, part in enumerate(_GAP.split(text))]


def text_before(layout: Layout, gap: int) -> str:
    return str(layout[layout.index(gap) - 1])


def text_after(layout: Layout, gap: int) -> str:
    return str(layout[layout.index(gap) + 1])
