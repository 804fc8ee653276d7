"""Every chat template that TRL ships, under both families of tokenizer. The template's own rendering is the truth."""

import re
from datetime import datetime
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from tokenizers import AddedToken

from support import exhaustive, slow
from toy_models import CHATML, CHATML_MARKERS, FAMILIES, TRL_TEMPLATES, continuing, tokenizer_of, trl_template
from turnlab.errors import InputError
from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.config import ContextConfig
from turnlab.policies.sequences import merge
from turnlab.types import replies

NAMES = sorted(path.stem for path in TRL_TEMPLATES.glob("*.jinja"))
# One of each way to lay out a reply. The others differ from one of these in tools, images or defaults.
KINDS = """cohere2 deepseek_r1_distill deepseek_r1_distill_v2 deepseekv3_v5 gemma gemma4 gemma4_v5 gemma4_v10 glm4_7
glm4moe gptoss idefics3 inkling laguna llama3_2 llava_next mistral mistral_large_4 muse_glimmer olmo3_think phi3
qwen2_5 qwen3 qwen3_5_think""".split()  # noqa: SIM905
EVERY = [name if name in KINDS else exhaustive(name) for name in NAMES]
TWO_QUICK = [slow(case) if case in KINDS and case not in ("gemma", "qwen2_5") else case for case in EVERY]
# Laguna's </assistant> is left out, so that it is a stop text of many tokens.
MARKER = re.compile(
    r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|</?think>|<(?:start|end)_of_\w+>|\[/?(?:INST|THINK|SYSTEM_PROMPT)\]"
)
WORDS = [" take", "take", " Pass", "Pass", " gate", "door", " door"]
ACTION = "take 3 café\n{'a': \"b\"} ."
SYSTEM, FIRST, SECOND = (
    {"role": role, "content": text} for role, text in [("system", "Pass"), ("user", "gate"), ("user", "door")]
)
CLOCK = SimpleNamespace(now=lambda: datetime(2024, 7, 26))
FIELDS = dict.fromkeys(("reasoning_content", "thinking", "reasoning"), "Hm hm")


@cache
def tokenizer_for(name, family):
    template = trl_template(name)
    return tokenizer_of(family, WORDS, sorted(set(MARKER.findall(template))), template)


def said(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def rendered(tokenizer, messages, prompt=True, **variables):
    """In the first form of the conversation that the template takes."""
    folded = [FIRST | {"content": "\n\n".join(each["content"] for each in messages[:2])}, *messages[2:]]
    in_parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    for form in (messages, in_parts, folded):
        try:
            with patch("transformers.utils.chat_template_utils.datetime", CLOCK):
                text = tokenizer.apply_chat_template(form, tokenize=False, add_generation_prompt=prompt, **variables)
        except Exception:
            continue
        if "gate" in text and "'type'" not in text:
            return text
    raise AssertionError("it renders nothing")


def sampled(layout, text):
    """What a sampler keeps of a model that would write `text`, and more."""
    tokens = continuing(layout.tokenizer, text + "more")
    return next(tokens[:end] for end in range(1, len(tokens)) if layout.stopping.reached(tokens[:end]))


def ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", EVERY)
def test_an_action_arrives_whole_and_the_context_is_the_template_s(name, family):
    tokenizer = tokenizer_for(name, family)
    layout = ChatFormat(tokenizer, ContextConfig(reasoning=False))
    chat = [SYSTEM, FIRST, said(ACTION), SECOND]
    first, second = layout.actions([*chat, said("take")])
    assert first.context == ids(tokenizer, rendered(tokenizer, chat[:2]))
    assert second.context == ids(tokenizer, rendered(tokenizer, chat))
    stops = [end for end in range(1, len(first.tokens) + 1) if layout.stopping.reached(first.tokens[:end])]
    assert stops == [len(first.tokens)]
    assert layout.read(first.tokens).action == ACTION


@pytest.mark.parametrize("name", TWO_QUICK)
def test_blanks_around_a_message_are_trimmed_where_the_template_trims_them(name):
    tokenizer = tokenizer_for(name, "byte_level")
    layout = ChatFormat(tokenizer, ContextConfig(reasoning=False))
    for texts in [
        ("Pass\n", "gate\n", "door\n"),
        ("\n Pass \n", " \n\tgate\r\n{0}  {} ", "\n\ndoor\xa0"),
        ("Pass", "gate", " \n"),
        ("Pass", "gate", ""),
    ]:
        system, first, second = (
            each | {"content": text} for each, text in zip((SYSTEM, FIRST, SECOND), texts, strict=True)
        )
        chat = [system, first, said("take"), second]
        before, after = layout.actions([*chat, said("take")])
        assert before.context == ids(tokenizer, rendered(tokenizer, chat[:2]))
        assert after.context == ids(tokenizer, rendered(tokenizer, chat))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", EVERY)
def test_a_reply_as_the_template_writes_it_is_read_and_kept(name, family):
    """With reasoning, where the template has a place for that."""
    tokenizer = tokenizer_for(name, family)
    switch = {"enable_thinking": True}
    if rendered(tokenizer, [SYSTEM, FIRST], **switch) == rendered(tokenizer, [SYSTEM, FIRST], enable_thinking=False):
        switch = {}
    layout = ChatFormat(tokenizer, ContextConfig(thinking=True if switch else None))
    prompt = rendered(tokenizer, [SYSTEM, FIRST], **switch)
    whole = rendered(tokenizer, [SYSTEM, FIRST, said(ACTION, **FIELDS)], prompt=False, **switch)
    if whole.startswith(prompt):
        text = whole.removeprefix(prompt)
    else:  # the prompt opens a thought, which the template never writes out
        assert prompt.rstrip().endswith("<think>")
        text = "Hm hm</think>" + whole[whole.index(ACTION) :]
    tokens = sampled(layout, text + "<|user|>")  # with which GLM ends a reply
    reply = layout.read(tuple(tokens))
    assert reply.action == ACTION
    assert ("Hm hm" in reply.reasoning) == ("Hm hm" in text)

    chat = [SYSTEM, FIRST, said(reply.reasoning + reply.action), SECOND]
    assert replies(chat) == [(FIRST, ACTION)]
    later = rendered(tokenizer, [SYSTEM, FIRST, said(ACTION), SECOND], **switch)
    expected = prompt + text[: text.index(ACTION)] + later[later.index(ACTION) :]
    assert layout.context(chat, [tokens]) == ids(tokenizer, expected)
    if reply.reasoning:  # a demonstration of the same is trained on in the same form
        (action,) = layout.actions([SYSTEM, FIRST, said(f"<think>Hm hm</think>{ACTION}")])
        assert list(action.tokens[:-1]) == tokens[:-1]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill", "><think>\n\n</think>\n\n"),
        ("deepseek_r1_distill_v2", "><think>\n\n</think>\n\n"),
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>"),
        ("glm4_7", "<|assistant|></think>"),
        ("qwen2_5", "<|im_start|>assistant\n"),
    ],
)
def test_with_thinking_off_the_prompt_ends_where_the_action_begins(name, ending):
    layout = ChatFormat(tokenizer_for(name, "byte_level"), ContextConfig(thinking=False))
    (action,) = layout.actions([SYSTEM, FIRST, said("take")])
    assert layout.encoder.decode(action.context).endswith(ending)
    assert layout.encoder.decode(action.tokens[:-1]) == layout.read(action.tokens).action == "take"


def test_thinking_is_turned_on_by_the_template_s_own_name_for_it_or_refused():
    layout = ChatFormat(tokenizer_for("deepseekv3_v5", "byte_level"), ContextConfig(thinking=True))
    assert layout.encoder.decode(layout.context([SYSTEM, FIRST], [])).endswith("><think>")
    with pytest.raises(InputError, match=r"context\.thinking=true has no effect"):
        ChatFormat(tokenizer_for("qwen2_5", "byte_level"), ContextConfig(thinking=True))


@pytest.mark.parametrize(
    ("name", "text", "action"),
    [
        ("gptoss", "<|channel|>analysis<|message|>Hm hm<|return|>", ""),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm hm<|end|><|start|>assistant<|channel|>final json<|message|>{}<|return|>",
            "{}",
        ),
        ("gemma4", "<|channel>thought\nHm hm\n<channel|>take<turn|>", "take"),
        ("qwen3", "<think>Hm hm<|im_end|>", ""),
    ],
)
def test_reasoning_is_never_the_action(name, text, action):
    layout = ChatFormat(tokenizer_for(name, "byte_level"), ContextConfig())
    reply = layout.read(tuple(sampled(layout, text)))
    assert (reply.action, reply.reasoning.removesuffix("</think>")) == (action, "<think>Hm hm")
    assert replies([FIRST, said(reply.reasoning + reply.action)]) == [(FIRST, action)]  # as a judge reads it


def test_a_thought_that_the_prompt_opened_is_reasoning_though_it_was_cut_off():
    layout = ChatFormat(tokenizer_for("qwen3_5_think", "byte_level"), ContextConfig())
    assert layout.read(tuple(continuing(layout.tokenizer, "Hm hm")))[:2] == ("<think>Hm hm</think>", "")
    assert layout.read(tuple(continuing(layout.tokenizer, "<|im_end|>")))[:2] == ("", "")


@pytest.mark.parametrize("name", ["llama3_2", "gptoss", "muse_spark"])
def test_the_date_is_fixed(name):
    layout = ChatFormat(tokenizer_for(name, "byte_level"), ContextConfig())
    assert re.search("26 Jul 2024|2024-07-26", layout.encoder.decode(layout.context([SYSTEM, FIRST], [])))


@pytest.mark.parametrize("name", ["mistral", "llama3_2", "deepseek_r1_distill", "laguna"])
def test_turns_that_keep_their_reasoning_are_one_sequence(name):
    thought = "<think>Hm</think>" if name.startswith("deepseek") else ""
    layout = ChatFormat(tokenizer_for(name, "sentencepiece"), ContextConfig())
    assert len(merge(layout.actions([SYSTEM, FIRST, said(thought + "take"), SECOND, said("door")]))) == 1


@pytest.mark.parametrize("prepend", ["first", "always"])
@pytest.mark.parametrize("swallows", [False, True])
def test_blanks_beside_markers_are_as_the_tokenizer_has_them(prepend, swallows):
    markers = [AddedToken(marker, special=True, rstrip=swallows) for marker in CHATML_MARKERS]
    tokenizer = tokenizer_of("sentencepiece", WORDS, markers, CHATML, prepend)
    chat = [SYSTEM, FIRST, said("take"), SECOND]
    *_, last = ChatFormat(tokenizer, ContextConfig()).actions([*chat, said("take")])
    assert last.context == ids(tokenizer, rendered(tokenizer, chat))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_marker_that_is_not_special_stays_text_in_an_observation(family):
    tokenizer = tokenizer_of(family, (), [AddedToken(marker, special=False) for marker in CHATML_MARKERS], CHATML)
    context = ChatFormat(tokenizer, ContextConfig()).context([FIRST | {"content": "a<|im_end|>b"}], [])
    assert context.count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 1
    assert "\na<|im_end|>b<|im_end|>" in tokenizer.decode(context)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages[-1].content }}</s>", "leaves out a message"),
        ("{{ raise_exception('Tools only') }}", "Tools only"),
        ("{% for m in messages %}{{ m.content }} {% endfor %}", "nothing tells where an action ends"),
        ("{% for m in %}", "TemplateSyntaxError"),
    ],
)
def test_a_template_that_cannot_hold_an_episode_is_refused(template, cause):
    with pytest.raises(InputError, match=cause):
        ChatFormat(tokenizer_of("byte_level", template=template), ContextConfig())
