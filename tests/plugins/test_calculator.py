"""The calculator of docs/tools.md, trained with native calls."""

import re
from pathlib import Path

import pytest
import torch

from calculator_runs import SETTINGS, SOURCE, by_the_template, conversation, trained_with
from support import actions_of, by_the_book, configured, rollouts, shown_in
from turnlab.data.demonstrations import read_chats
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.sequences import merge


def test_it_is_short_passes_check_and_its_demonstrations_can_be_read_back(turnlab):
    assert len(SOURCE.splitlines()) < 40
    Path("calculator.py").write_text(SOURCE)
    for verb in ("check", "demos sft.demos=2"):
        status, output = turnlab(f"{verb} env=calculator:Calculator")
        assert status == 0, output
    system, _, call, result, answer = read_chats(Path("demos.jsonl"))[0]
    assert system["tools"][0]["function"]["name"] == "multiply" and "<tool_call>" in call["content"]
    assert result["results"] == [answer["content"]]

    Path("calculator.py").write_text(SOURCE.replace('"multiply", a=', '"multiply", x='))
    status, output = turnlab("check env=calculator:Calculator")
    assert status == 1 and "The expert's calls must work" in output


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "gptoss"])
@pytest.mark.slow
def test_the_trained_ids_are_the_sampled_ones_after_the_template_s_own_context(turnlab, name):  # T1, T2, T3
    folder, config = trained_with(name, turnlab), configured(**SETTINGS)
    policy = LanguagePolicy.load(folder, config.policy, config.context)
    tokenizer, tasks = policy.format.tokenizer, [config.env.make_task(seed) for seed in range(1, 25)]
    episodes = rollouts(policy, config, tasks, temperature=1.0)
    assert any(episode.success for episode in episodes)

    actions = actions_of(episodes)
    trained = [sequence.ids[target] for sequence in merge(actions) for target in sequence.targets]
    assert trained == [token for action in actions for token in action.tokens]
    sampled = torch.tensor([logprob for action in actions for logprob in action.logprobs])
    torch.testing.assert_close(policy.logprobs(actions, 1.0)[0], sampled, atol=1e-4, rtol=0)
    torch.testing.assert_close(by_the_book(policy.model, actions, 1.0), sampled, atol=1e-4, rtol=0)

    # A call that is spelt as the template would spell it gives the template's context, id for id.
    compared = 0
    for episode in episodes:
        call, *later = (turn.action for turn in episode.turns)
        question = episode.turns[0].observation.text
        assert call.context == by_the_template(tokenizer, conversation(question))["input_ids"]
        if later and re.fullmatch(r'<tool_call>.*"multiply".*{"a": \d, "b": \d}}</tool_call>', call.text):
            theirs = by_the_template(tokenizer, conversation(question, (call.text, shown_in(episode)[0])))["input_ids"]
            assert later[0].context[: len(call.context) + len(call.tokens)] == [*call.context, *call.tokens]
            if theirs[len(call.context) :][: len(call.tokens)] == call.tokens:
                assert later[0].context == theirs
                compared += 1
    assert compared >= 8
