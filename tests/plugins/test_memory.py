"""Methods with a memory: the classes of docs/extending.md, and what is refused."""

import math
import os
import signal
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev

import psutil
import pytest
import torch

from support import COMMAND, assembled, column, configured, documented, read_csv, sample_with, tiny, wait_for
from turnlab.algorithms.custom.config import own_algorithm
from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.rollout.rewards import assign_rewards, memory_of
from turnlab.store.history.corrections import CORRECTIONS, StageFacts
from turnlab.training.loop import train
from turnlab.types import Action, Episode, Observation, Step, Task, Turn

FILES, _ = documented("extending.md")
ALL_THREE = """
from my_kl import AdaptiveKL
from my_normaliser import Normalised
from dataclasses import dataclass

@dataclass
class Both(Normalised, AdaptiveKL):
    pass
"""
SMALL = {"train.batch_size": 8, "algo.group_size": 4, "train.validation_tasks": 0, "train.checkpoint_seconds": 0}
REMEMBERING = SMALL | {"algo": "both:Both", "reward.function": "my_counts:CountBonus"}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (FILES | {"both.py": ALL_THREE}).items():
        Path(name).write_text(text)


def run_of(tasks, folder, **settings):
    config = configured(**settings)
    Path(folder).mkdir(exist_ok=True)
    return assembled(tiny(config), config, tasks, folder=Path(folder))


def visiting(*rooms):
    return Episode(Task("", ""), turns=[Turn(Observation(""), Action(""), Step(Observation(room))) for room in rooms])


def test_the_count_bonus_is_short_and_shrinks_over_batches():
    assert len(FILES["my_counts.py"].splitlines()) <= 30
    config = configured(reward__function="my_counts:CountBonus", reward__bonus=0.6).reward
    memory, first, second = memory_of(config), [visiting("a", "b"), visiting("a")], [visiting("a", "c")]
    for group in (first, second):
        assign_rewards([group], config, None, memory=memory)
    paid = [turn.reward for episode in first + second for turn in episode.turns]
    assert paid == pytest.approx([0.6, 0.6, 0.6 / math.sqrt(2), 0.6 / math.sqrt(3), 0.6])
    assign_rewards([again := [visiting("a")]], config, None, memory=memory_of(config))
    assert again[0].reward == 0.6  # another run starts afresh


def test_the_normaliser_uses_every_return_so_far():
    advantages = configured(algo="my_normaliser:Normalised").algo.build().advantages
    advantages([[sample_with([1], [reward]) for reward in (0.0, 1.0)]])
    later = advantages([[sample_with([1], [reward]) for reward in (2.0, 5.0)]])
    seen = [0, 1, 2, 5]
    assert [float(each) for each in later] == pytest.approx([(r - fmean(seen)) / pstdev(seen) for r in (2, 5)], 1e-4)


@pytest.mark.parametrize("advantage", ["grpo", "rloo"])  # with the KL term in the loss, and in the reward
def test_the_adaptive_weight_is_the_one_that_is_trained_with(tasks, advantage):
    settings = {"algo": "my_kl:AdaptiveKL", "algo.advantage": advantage, "algo.kl": 0.2, "train.updates": 3}
    run, used = run_of(tasks, "run", **SMALL, **settings, algo__target=1e3), []
    train(run, lambda state: used.append(run.learner.algorithm.kl + run.learner.algorithm.advantages.kl_in_reward))
    assert used == pytest.approx([0.2, 0.2 / 1.5, 0.2 / 1.5**2])
    assert [row["algo/kl_weight"] for row in run.log.rows[1:3]] == pytest.approx(used[1:])


def test_a_resumed_run_remembers_all_and_a_new_run_nothing(tasks):  # T11
    whole = run_of(tasks, "whole", **REMEMBERING, train__updates=3)
    train(whole)
    train(run_of(tasks, "parts", **REMEMBERING, train__updates=1))
    resumed = run_of(tasks, "parts", **REMEMBERING, train__updates=3)
    train(resumed)
    assert all(map(torch.equal, whole.learner.policy.model.parameters(), resumed.learner.policy.model.parameters()))
    (counts,), (algorithm,) = (
        each.instances.values() for each in (resumed.collector.memory, resumed.learner.algorithm.memory)
    )
    assert sum(counts.visits.values()) == sum(row["steps"] for row in whole.log.rows[1:])
    assert algorithm.count == 3 * 8  # and none of the dry run's episodes


@dataclass
class Shared:
    """Its state is on the class, has a lambda, and passes from one hook to another."""

    calls = defaultdict(lambda: 0)  # noqa: RUF012

    def advantages(self, returns):
        self.calls["advantages"] += 1
        return returns

    def token_weights(self, episode):
        return self.calls.get("advantages", 0)


def test_a_class_s_hooks_share_one_instance_whose_containers_are_all_saved():
    config, sample = own_algorithm("mine:Shared", Shared)(), sample_with([1], [1.0])
    first, second = config.build(), config.build()
    for _ in range(2):
        first.advantages([[sample, sample]])
    assert (first.average.weights(sample), second.average.weights(sample)) == (2, 0)
    second.memory.load_state_dict(first.memory.state_dict())
    assert second.average.weights(sample) == 2


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "def episode_loss(self, tokens):\n        self.last = 1\n        return -tokens.logprobs",
            "how a batch is split",
        ),
        ("def after_update(self, metrics):\n        self.temperature = 1.0", "algo.temperature is fixed"),
        ("def after_update(self, metrics):\n        self.kl = 0.1", "raised self.kl from 0"),
        ("def after_update(self, metrics):\n        self.kl = -1.0", "algo.kl must be at least 0"),
        ("def after_update(self, metrics):\n        return 1", "must return a dict of numbers"),
        ("def after_update(self):\n        pass", r"is called with \(metrics\)"),
        (
            "def after_updates(self, metrics):\n        pass\n    def advantages(self, r):\n        return r",
            "Rename it to after_update",
        ),
        (
            "def __init__(self):\n        self.it = (n for n in ())\n    def advantages(self, r):\n        return r",
            "cannot be pickled",
        ),
    ],
)
def test_state_that_could_not_be_honoured_is_refused(tasks, body, said):
    Path("mine.py").write_text(f"class Mine:\n    kl, temperature = 0.0, 0.7\n    {body}\n")
    with pytest.raises(InputError, match=said):
        train(run_of(tasks, "run", algo="mine:Mine", algo__group_size=2, train__batch_size=2, train__updates=2))


def test_only_a_class_that_remembers_makes_a_released_run_outdated():
    (correction,) = (each for each in CORRECTIONS if "keeps its attributes" in each.says)

    def concerns(algo):
        return correction.concerns(StageFacts("rl", {"algo": algo}, "", False, None, bool))

    assert concerns(configured(algo="my_normaliser:Normalised").algo)
    assert not any(
        map(concerns, (RunConfig().algo, *(configured(algo=n).algo for n in ("my_gigpo:GiGPO", "my_gspo:GSPO"))))
    )


STUDY = """question: Does a bonus help?
base:
  {algo: "both:Both", algo.group_size: 4, reward.function: "my_counts:CountBonus", eval.tasks: 4,
   train: {updates: 8, batch_size: 16, tasks: 8, validation_tasks: 0, checkpoint_seconds: 0}}
seeds: 2
"""


def kill_in_training(line):
    """Start a study, and SIGKILL all of its processes once a run has a checkpoint."""
    driver = psutil.Popen([*COMMAND, *line.split()], stdout=subprocess.DEVNULL)
    wait_for(lambda: list(Path("killed").rglob("checkpoint.pt")))
    family = [driver, *driver.children(recursive=True)]
    for process in family:
        os.kill(process.pid, signal.SIGKILL)
    psutil.wait_procs(family, timeout=10)


def resumed():
    return any("resumed from" in log.read_text() for log in Path("killed").rglob("rl-*/log.txt"))


@pytest.mark.slow
def test_the_weights_are_the_same_after_a_kill_and_with_one_worker_or_two(turnlab):  # T11
    Path("s.yaml").write_text(STUDY)
    kill_in_training("study=s.yaml out=killed launcher=local launcher.workers=1")
    longer = "longer keep=resumable train.updates=3", "longer keep=resumable"
    for rest in ("killed", "one", "two launcher.workers=2", *longer):
        status, output = turnlab(f"study=s.yaml launcher=local out={rest}" + " launcher.workers=1" * ("=2" not in rest))
        assert status == 0, output
    assert resumed()
    weights = [
        [row["weights_sha256"] for row in read_csv(Path(out, "reports/s/cpu/runs.csv"))]
        for out in ("one", "two", "killed", "longer")
    ]
    assert weights[1:] == [weights[0]] * 3
    assert len(set(weights[0])) == 2


SPY = """
import os, random
from both import Both

class Spy(Both):
    def advantages(self, returns):
        self.drawn = random.random()  # each process draws another number
        return super().advantages(returns)

    def token_weights(self, episode):
        if "LOCAL_RANK" in os.environ:
            with open(f"{os.environ['SEEN']}/{os.environ['LOCAL_RANK']}.txt", "a") as file:
                print(self.count, self.total, self.kl, self.drawn, file=file)
        return 1 / sum(len(turn.action.tokens) for turn in episode.turns)
"""


@pytest.mark.slow
def test_two_processes_hold_one_state_and_resume_with_it(turnlab, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("SEEN", str(seen := tmp_path_factory.mktemp("seen")))
    Path("s.yaml").write_text(STUDY)
    Path("spy.py").write_text(SPY)
    line = "study=s.yaml seeds=1 algo=spy:Spy launcher=local"
    status, output = turnlab(f"{line} train.processes=2 out=pair")
    assert status == 0, output
    first, second = (set((seen / f"{rank}.txt").read_text().splitlines()) for rank in "01")
    assert first == second
    assert len(first) == 8

    kill_in_training(f"{line} train.processes=2 out=killed")
    assert turnlab(f"{line} train.processes=2 out=killed")[0] == turnlab(f"{line} out=one")[0] == 0
    assert resumed()
    assert column("killed", "weights_sha256") == column("pair", "weights_sha256")
    pair, one = (
        [float(row["reward"]) for row in read_csv(next(Path(out).rglob("curves.csv")))[1:4]] for out in ("pair", "one")
    )
    assert pair == pytest.approx(one)  # the bonus has counted the episodes of both processes
