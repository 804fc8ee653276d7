"""What keeps a large model within its card, and changes no result."""

import logging
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from support import SMALL, configured, gap, gradient, learn, learner_of, prepared, rewarded, tiny
from turnlab.launch.config import LauncherConfig
from turnlab.launch.schedule import Workspace
from turnlab.policies.model import prefix_tree
from turnlab.policies.samplers.plain import choose
from turnlab.runtime.world import ALONE
from turnlab.training.microbatches import microbatches


def test_a_token_is_drawn_with_no_probabilities_copied_to_the_host():
    on_host = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            on_host.extend(each.numel() for each in tree_leaves(result) if getattr(each, "is_cpu", False))
            return result

    with FakeTensorMode(allow_non_fake_inputs=True):
        logits = torch.empty(128, 151_936, device="meta")  # for a card: it is enough that it is not the host
        with Watch():
            tokens, logprobs = choose(logits, 0.7, [0.5] * 128)
    assert (tokens.shape, tokens.device, logprobs.device) == ((128,), logits.device, logits.device)
    assert max(on_host, default=0) <= 128


def test_an_episode_of_many_contexts_is_split_between_passes(tasks):
    gradients = []
    for budget in (100_000, 300):
        config = configured(algo="grpo", algo__group_size=2, context__k=1, policy__batch_tokens=budget)
        learner = learner_of(tiny(config), config)
        samples = prepared(learner, rewarded(config, tasks))
        learner.actor_backward(samples)
        gradients.append(gradient(learner.policy.model))
    passes = microbatches(samples, 300, learner.policy, ALONE)
    assert max(sum(sample.num_tokens for sample in each.samples) for each in passes) <= 300
    assert max(sample.num_tokens for sample in samples) > 300
    assert gap(*gradients) < 1e-4


@pytest.mark.parametrize("algo", ["grpo", "ppo"])
def test_with_no_kl_term_there_is_no_reference_unless_its_kl_is_asked_for(tasks, algo):
    weights = []
    for asked in (False, True):
        config = configured(algo=algo, algo__group_size=2, algo__kl=0, train__log_kl=asked)
        learner = learner_of(tiny(config), config)
        metrics = learn(learner, rewarded(config, tasks))
        assert (learner.reference is not None, "kl" in metrics) == (asked, asked)
        weights.append(torch.nn.utils.parameters_to_vector(learner.policy.model.parameters()))
    assert weights[0].equal(weights[1])


@pytest.mark.slow
def test_a_stored_run_with_no_kl_is_pointed_out_when_that_is_asked_for(turnlab):
    Path("s.yaml").write_text(SMALL)
    assert "kl_not_logged" not in turnlab("study=s.yaml seeds=1 algo=mm_grpo")[1]
    assert "kl_not_logged" in turnlab("study=s.yaml seeds=1 algo=mm_grpo train.log_kl=true")[1]


def test_a_fast_path_that_fails_its_check_says_so(monkeypatch, caplog):
    monkeypatch.setattr(prefix_tree, "causal_attention", lambda query, *_: query)
    with caplog.at_level(logging.WARNING):
        assert not tiny().fast
    assert "failed their check against the plain ones" in caplog.text


def test_jobs_avoid_cudnn_attention_and_find_what_was_fetched_outside_them(tmp_path):
    variables = LauncherConfig().variables() | Workspace(tmp_path, tmp_path, tmp_path / "scratch").job_variables()
    assert variables["TORCH_CUDNN_SDPA_DEPRIORITIZED"] == "1"
    assert variables.keys().isdisjoint({"XDG_CACHE_HOME", "HF_HOME", "PLAYWRIGHT_BROWSERS_PATH"})
    assert Path(variables["TRITON_CACHE_DIR"]).is_relative_to(tmp_path / "scratch")
