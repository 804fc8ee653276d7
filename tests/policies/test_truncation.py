"""Top-k and top-p."""

from pathlib import Path

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from support import actions_of, assembled, by_the_book, chat_server, configured, learn, tiny
from turnlab.policies.samplers.plain import truncated
from turnlab.store.files import read_lines
from turnlab.types import Truncation


@pytest.mark.parametrize(("top_k", "top_p"), [(3, None), (None, 0.6), (20, 0.95), (1, 0.1), (500, 1.0)])
def test_the_same_tokens_stay_as_in_transformers(top_k, top_p):
    logits = 2 * torch.randn(200, 50, generator=torch.Generator().manual_seed(0))
    theirs = TopPLogitsWarper(top_p or 1.0)(None, TopKLogitsWarper(top_k or 50)(None, logits / 0.6))
    assert truncated(logits, 0.6, Truncation(top_k, top_p)).isfinite().equal(theirs.isfinite())


def test_a_sampled_token_stays_when_an_update_has_moved_it_out():
    logits = torch.tensor([[0.5, 0.3, 0.15, 0.05]]).log()
    kept = truncated(logits, 1, Truncation(top_p=0.7), torch.tensor([3])).softmax(-1)
    assert kept[0].tolist() == pytest.approx([0.5 / 0.85, 0.3 / 0.85, 0, 0.05 / 0.85])


def test_training_scores_tokens_as_they_were_sampled(tasks):
    config = configured(
        train__top_k=3, train__top_p=0.9, eval__top_k=7, algo__temperature=2, algo__kl=0.1, algo__entropy_weight=0.01
    )
    config.env.max_steps = 3
    run = assembled(policy := tiny(config), config, tasks)
    (group,) = run.collector.rollout_groups(tasks[:1], 1)[1]
    sampled = torch.tensor([score for action in actions_of(group) for score in action.logprobs])
    assert (sampled - by_the_book(policy.model, actions_of(group), 2)).mean() > 0.05
    group[0].turns[-1].reward = 1.0
    metrics = learn(run.learner, [group])
    assert metrics["mismatch"] < 1e-4 and metrics["kl"] < 1e-6 and 0 < metrics["grad_norm"] < 100
    assert run.validator.runner.truncation == Truncation(top_k=7)


def test_scoring_with_one_token_is_greedy_at_any_temperature(turnlab):
    said = []
    for words in ("eval.temperature=0", "eval.temperature=5 eval.top_k=1", "eval.temperature=5 eval.top_p=1e-6"):
        assert turnlab(f"eval eval.tasks=2 env.max_steps=3 {words}")[0] == 0
        said.append([row["messages"] for row in read_lines(Path("episodes.jsonl"))])
    assert said[0] == said[1] == said[2]
    assert "it is for language models" in turnlab("eval policy=random eval.top_p=0.5")[1]


def test_an_endpoint_gets_only_the_limits_that_are_set(turnlab):
    with chat_server() as server:
        line = f"eval policy=endpoint endpoint.url={server.url} endpoint.model=m eval.tasks=1 env.max_steps=1"
        assert turnlab(f"{line} eval.top_p=0.95")[0] == 0
    assert (server.requests[0]["top_p"], "top_k" in server.requests[0]) == (0.95, False)
