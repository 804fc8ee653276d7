"""Whole policies, with replies that are known beforehand."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from toy_models import FAMILIES, TAGGED, play, policy_saying, tokenizer_of
from turnlab.policies.config import ContextConfig, PolicyConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.samplers.plain import PlainSampler, Replies
from turnlab.policies.sequences import merge


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("ending", "action", "nests"),
    [
        (["\n"], "take 3", True),
        (["!\n"], "take 3!", True),
        (["\n\n"], "take 3", False),
        (["!\nUh"], "take 3!", False),
        (["</s>"], "take 3", False),
    ],
)
def test_a_base_model_s_action_ends_at_the_newline_whichever_token_holds_it(family, ending, action, nests):
    if family == "sentencepiece" and ending not in (["\n"], ["</s>"]):  # there a newline is a byte, and joins nothing
        ending, nests = [*action[len("take 3") :], "\n"], True
    tokenizer = tokenizer_of(family, ["take", *(word for word in ending if word != "</s>" and family == "byte_level")])
    first, second = play(policy_saying(tokenizer, "\n", "take", " ", "3", *ending), turns=2)
    assert (first.text, first.end) == (action, None)
    assert (
        tokenizer.decode(second.context)
        == f"<s>System:\nPass.\nUser:\nA gate.\nAssistant:\n{action}\nUser:\nA gate.\nAssistant:\n"
    )
    assert (len(merge([first, second])) == 1) == nests


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("ending", [["[", "e", "n", "d", "]"], ["[", "end", "]!"]])
def test_a_stop_text_of_several_tokens_ends_a_reply_in_every_sampler(family, ending):
    tokenizer = tokenizer_of(family, ["go", *(word for word in ending if len(word) > 1)], template=TAGGED)
    policy = policy_saying(tokenizer, ">", "go", " ", "3", *ending, "x")
    first, second = play(policy, turns=2)
    assert (first.text, first.end, len(first.tokens)) == ("go 3", None, 3 + len(ending))
    assert tokenizer.decode(second.context).endswith("<assistant>go 3[end]<user>A gate.[end]<assistant>")
    policy.sampler = PlainSampler(policy.model)
    assert play(policy)[0].tokens == first.tokens

    elsewhere = Replies([None], [32], policy.format.stops, 0, policy.format.stopping.split_text)
    elsewhere.take(0, [*first.tokens, 7, 7], [0.0] * (len(first.tokens) + 2))
    assert elsewhere.tokens == [first.tokens]


@pytest.mark.parametrize(
    ("template", "chain"), [(None, ["\n", "go", "!\n", "x"]), (TAGGED, [">", "go", "!", "[", "end", "]", "x"])]
)
def test_a_saved_model_stops_alike_in_turnlab_and_in_generate(tmp_path, template, chain):
    tokenizer = tokenizer_of("byte_level", ["go", "end", "!\n"], template=template)
    policy = policy_saying(tokenizer, *chain)
    (action,) = play(policy)
    policy.save(tmp_path)
    assert play(LanguagePolicy.load(tmp_path, PolicyConfig(), ContextConfig())) == [action]
    assert action.text == "go!"
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    (ids,) = model.generate(torch.tensor([action.context]), max_new_tokens=12, tokenizer=tokenizer).tolist()
    assert ids == [*action.context, *action.tokens]
