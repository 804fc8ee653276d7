"""Lays a conversation out as token ids, under the model's chat template and the context window.

The template is rendered around placeholders, and each message's ids are spliced in. So an action keeps the ids that
were sampled, no template can edit an earlier turn, and text that looks like a template's marker stays text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from jinja2 import TemplateError

from turnlab.policies import ContextConfig
from turnlab.types import Action, Chat

Ids = tuple[int, ...]
OMITTED = "..."
PLAIN_TEMPLATE = (  # for base models, which have none
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_SLOT = re.compile("\ue000(\\d+)\ue001")  # private-use characters, which no template holds
_REASONING = re.compile(r".*(?:</think>|\[/THINK\])\s*", re.DOTALL)


def split_reasoning(reply: str) -> tuple[str, str]:
    """The reasoning with its markers, and the action. A template may have written the opening marker itself."""
    reasoning = found[0] if (found := _REASONING.match(reply)) else ""
    return reasoning, reply[len(reasoning) :].strip()


def windowed(chat: Chat, config: ContextConfig) -> Chat:
    """What the policy is shown of a conversation."""
    observations = [index for index, message in enumerate(chat) if message["role"] == "user"]
    shown = list(chat)
    # Without a system message the task is in the first user message, which therefore stays.
    for index in observations[chat[0]["role"] != "system" : -config.k] if config.k else []:
        shown[index] = {"role": "user", "content": OMITTED}
    for index, message in enumerate([] if config.reasoning else chat):
        if message["role"] == "assistant" and (parts := split_reasoning(message["content"]))[0]:
            shown[index] = {"role": "assistant", "content": parts[1]}
    return shown


class ChatFormat:
    def __init__(self, tokenizer: Any, config: ContextConfig) -> None:
        self.tokenizer, self.config = tokenizer, config
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self._encode = lru_cache(maxsize=8192)(self._encode_once)
        self._layout = lru_cache(maxsize=None)(self._layout_once)

        layout = self._layout(("user", "assistant", "user"))
        closing = layout[layout.index(1) + 1]  # what the template puts after a reply
        assert isinstance(closing, tuple)
        markers = [token for token in closing if token in tokenizer.added_tokens_decoder]
        self.stop = (markers or closing)[0]
        self.stops = {self.stop, tokenizer.eos_token_id} - {None}

    def _encode_once(self, text: str, markers: bool = False) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, split_special_tokens=not markers)["input_ids"])

    def _layout_once(self, roles: tuple[str, ...]) -> list[Ids | int]:
        """The template's own ids, with the index of a message wherever its content goes."""
        messages = [{"role": role, "content": f"\ue000{index}\ue001"} for index, role in enumerate(roles)]
        options = {"tokenize": False, "add_generation_prompt": True}
        options |= {} if self.config.thinking is None else {"enable_thinking": self.config.thinking}
        try:
            text = self.tokenizer.apply_chat_template(messages, **options)
        except TemplateError:
            if roles[0] != "system":
                raise
            messages[1]["content"] = f"{messages[0]['content']}\n\n{messages[1]['content']}"  # it has no system role
            text = self.tokenizer.apply_chat_template(messages[1:], **options)
        return [int(part) if odd % 2 else self._encode(part, True) for odd, part in enumerate(_SLOT.split(text))]

    def context(self, chat: Chat, replies: Sequence[Sequence[int]]) -> list[int]:
        """The ids from which the next reply is sampled. `replies` has the ids of those in `chat`, stop token last."""
        roles = tuple(message["role"] for message in chat)
        earlier, contents = iter(replies), list[Sequence[int]]()
        for message, shown in zip(chat, windowed(chat, self.config), strict=True):
            sampled = next(earlier)[:-1] if message["role"] == "assistant" else None
            contents.append(sampled if sampled is not None and shown is message else self._encode(shown["content"]))
        return list(chain.from_iterable(contents[p] if isinstance(p, int) else p for p in self._layout(roles)))

    def actions(self, chat: Chat) -> Iterator[Action]:
        """Each reply of a written conversation, as if it had been sampled."""
        replies: list[Ids] = []
        for index, message in enumerate(chat):
            if message["role"] == "assistant":
                tokens = (*self._encode(message["content"]), self.stop)
                yield Action(message["content"], self.context(chat[:index], replies), tokens)
                replies.append(tokens)
