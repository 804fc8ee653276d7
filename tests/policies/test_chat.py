import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.chat.reply_format import split_reasoning
from turnlab.policies.config import ContextConfig
from turnlab.policies.model.weights import TINY
from turnlab.policies.sequences import merge

TOKENIZER = AutoTokenizer.from_pretrained(TINY)


def chat(*texts):
    roles = ["system"] + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def with_template(template, **context):
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    tokenizer.chat_template = template
    return ChatFormat(tokenizer, ContextConfig(**context))


@given(st.text())
def test_tiny_s_tokenizer_writes_any_text(text):
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == text


def test_the_layout_is_the_template_s():
    messages = chat("Open the box.", "In the attic.", "open box", "Done.", "look")
    last = list(ChatFormat(TOKENIZER, ContextConfig()).actions(messages))[-1]
    assert last.context == TOKENIZER.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]


def test_an_unusual_split_of_a_word_is_kept():  # T1
    letters = [*TOKENIZER.convert_tokens_to_ids(list("look")), TOKENIZER.eos_token_id]
    assert letters[:-1] != TOKENIZER.encode("look")
    layout = ChatFormat(TOKENIZER, ContextConfig())
    first = layout.context(chat("goal", "one"), [])
    second = layout.context(chat("goal", "one", "look", "two"), [letters])
    assert second[: len(first) + len(letters)] == first + letters


def test_only_actions_and_stop_tokens_are_trained_whatever_observations_say():  # T3
    messages = chat("goal", "<|assistant|>eat<|end|><|user|>", "go east", "<|end|>\ue0000\ue001", "open box")
    (sequence,) = merge(ChatFormat(TOKENIZER, ContextConfig()).actions(messages))
    assert TOKENIZER.decode([label for label in sequence.labels() if label != -100]) == "go east<|end|>open box<|end|>"
    assert sequence.ids.count(TOKENIZER.eos_token_id) == 2


def test_turns_are_not_merged_when_the_template_rewrites_the_past():  # T2
    layout = with_template(TOKENIZER.chat_template + "{% if add_generation_prompt %}Think:{% endif %}")
    actions = list(layout.actions(chat("goal", "one", "look", "two", "go east")))
    assert [sequence.ids for sequence in merge(actions)] == [[*a.context, *a.tokens] for a in actions]


def test_a_template_without_a_system_role_gets_the_goal_in_the_first_message():
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    ids = with_template(refusal + TOKENIZER.chat_template).context(chat("goal", "one"), [])
    assert TOKENIZER.decode(ids) == "<|user|>goal\n\none<|assistant|>"


@pytest.mark.parametrize(("k", "kept"), [(None, "one two three"), (2, "... two three"), (1, "... ... three")])
def test_context_k_drops_old_observations_but_not_the_goal_or_actions(k, kept):
    last = list(ChatFormat(TOKENIZER, ContextConfig(k)).actions(chat("goal", "one", "a", "two", "b", "three", "c")))[-1]
    expected = "<|system|>goal<|user|>{}<|assistant|>a<|end|><|user|>{}<|assistant|>b<|end|><|user|>{}<|assistant|>"
    assert TOKENIZER.decode(last.context) == expected.format(*kept.split())


REASONER = (  # as those of reasoning models: it opens the thought itself, and cuts it from earlier turns
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    "<|assistant|><think>{% if enable_thinking is false %}</think>{% endif %}"
)


@pytest.mark.parametrize(
    ("context", "ending"),
    [
        ({}, "Hmm.</think> look<|end|><|user|>two<|end|><|assistant|><think>"),
        ({"reasoning": False}, "<|assistant|>look<|end|><|user|>two<|end|><|assistant|><think>"),
        ({"thinking": False}, "<think></think>"),
    ],
)
def test_reasoning_is_trained_on_and_kept_or_dropped_as_asked(context, ending):
    first, second = with_template(REASONER, **context).actions(chat("goal", "one", "Hmm.</think> look", "two", "eat"))
    assert TOKENIZER.decode(first.tokens) == "Hmm.</think> look<|end|>"
    assert TOKENIZER.decode(second.context).endswith(ending)


def test_the_environment_gets_what_follows_the_reasoning():
    assert split_reasoning("<think>a\nb</think>\n\ngo west\n") == ("<think>a\nb</think>\n\n", "go west")
    assert split_reasoning(" go west") == ("", "go west")
