"""How many optimiser steps a run takes, and what each one does."""

import math
import re
from pathlib import Path

import pytest
import torch

from support import configured, learner_of, read_csv, sample_with, tiny
from turnlab.runtime.world import ALONE
from turnlab.study.sizing.totals import optimiser_steps
from turnlab.training.config import SFTConfig
from turnlab.training.optimiser import Optimiser


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (6, [[2, 4], [1, 5], [3, 3]]),
        (9, [[2, 4, 1, 5], [3, 3]]),
        (100, [[2, 4, 1, 5, 3, 3]]),
        (1, [[2], [4], [1], [5], [3], [3]]),
    ],
)
def test_minibatches_in_turns_are_even_and_split_no_episode(size, expected):
    groups = [[2, 4, 1], [5, 3, 3]]
    learner = learner_of(tiny(), configured(algo__minibatch_turns=size))
    made = learner.minibatches([[sample_with([1] * turns, [0] * turns) for turns in group] for group in groups])
    turns = [[len(sample.actions) for sample in minibatch] for minibatch in made]
    assert turns == expected


def test_a_long_episode_costs_no_step():
    learner = learner_of(tiny(), configured(algo__minibatch_turns=8))
    for lengths in ([30, 1, 1, 1], [1, 1, 1, 30], [1, 1, 30, 1, 1]):
        made = learner.minibatches([[sample_with([1] * turns, [0] * turns)] for turns in lengths])
        assert len(made) == 4 and [len(sample.actions) for each in made for sample in each] == lengths


def test_replayed_episodes_count_only_the_turns_that_are_trained_on():
    samples = [sample_with([1] * 4, [0] * 4) for _ in range(4)]
    for sample in samples:
        sample.trained_turns = [True, False, False, False]
    learner = learner_of(tiny(), configured(algo="webrl", algo__curriculum=False, algo__minibatch_turns=2))
    assert list(map(len, learner.minibatches([[sample] for sample in samples]))) == [2, 2]


def test_a_run_takes_the_steps_that_plan_allows(turnlab):
    Path("s.yaml").write_text(
        "question: Q\nseeds: 1\nfactors: {algo.minibatch_turns: [4, 400]}\n"
        "base: {algo: {epochs: 2, group_size: 4}, env.max_steps: 3, eval.tasks: 1, "
        "train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 0}}"
    )
    planned = re.findall(r"(\S+): .*; (.+) optimiser step\(s\) in a run", turnlab("plan study=s.yaml")[1])
    assert planned == [("algo.minibatch_turns=4", "8 to 24"), ("algo.minibatch_turns=400", "4")]
    assert turnlab("study=s.yaml")[0] == 0
    taken = [row["train/optimiser_steps"] for row in read_csv(Path("reports/s/cpu/curves.csv"))]
    assert [float(steps) for steps in taken if steps] == [12, 12, 2, 2]  # no quest is won in three turns
    assert "algo.minibatch_turns takes its place" in turnlab("plan study=s.yaml algo.minibatches=2")[1]
    for size, warned in ((4, False), (400, True)):
        output = turnlab(f"plan study=s.yaml algo.epochs=1 algo.clip_low=0.1 algo.minibatch_turns={size}")[1]
        assert ("nothing is clipped" in output) == warned


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"algo": "grpo", "algo__minibatches": 9}, (10 * 5, 10 * 5)),  # one for each group
        ({"algo": "mm_grpo", "train__max_episodes": 120, "train__dynamic_sampling": True}, (1 * 2, 3 * 2)),
        ({"algo": "webrl", "algo__minibatch_turns": 20}, (10 * 2, 10 * 72)),  # 480 new turns, and 960 replayed
        ({"train__updates": 0}, (0, 0)),
    ],
)
def test_the_range_of_a_run_s_steps(settings, expected):
    assert optimiser_steps(configured(**{"train__updates": 10, "train__batch_size": 40} | settings)) == expected


def test_betas_and_weight_decay_are_adamw_s():
    config = configured(algo__adam_beta1=0.5, algo__adam_beta2=0.75, algo__adam_weight_decay=0.2).algo
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimiser = Optimiser(layer, 0.1, config, ALONE)
    for gradient in (0.5, -1.0):
        layer.weight.grad = torch.tensor([[gradient]])
        optimiser.step()
    mean, square = (0.5 * 0.25 - 0.5) / 0.75, (0.75 * 0.0625 + 0.25) / 0.4375
    assert layer.weight.item() == pytest.approx((0.98 - 0.1) * 0.98 - 0.1 * mean / math.sqrt(square))


def test_the_warm_start_s_rate_rises_and_then_decays():
    cosine = SFTConfig(warmup_share=0.3, lr_schedule="cosine")
    assert [cosine.lr_factor(done, 5) for done in range(5)] == pytest.approx([0.5, 1, 1, 0.75, 0.25])
    assert [SFTConfig().lr_factor(done, 4) for done in range(4)] == [1, 0.75, 0.5, 0.25]
