"""The entry `primary`, and the commands that act on it. Its error rates are simulated beside the statistics."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

import turnlab as library
from support import SMALL, column, read_csv
from turnlab.study.arms import expand
from turnlab.study.definition import loading

pytestmark = pytest.mark.usefixtures("no_figures")

COIN = """
import random
from turnlab import Observation, Step, Task

class Coin:
    def __init__(self, odds: float = 0.5):
        self.odds = odds

    def make_task(self, seed):
        return Task(str(seed), "Say anything.")

    def reset(self, task):
        return Observation("Now.")

    def step(self, action):
        toss = random.Random(f"{self.odds}{action}").random()
        return Step(Observation(""), end="won" if toss < self.odds else "lost")
"""
STUDY = """
question: Which coin?
base:
  env: {name: "coin:Coin", max_steps: 1}
  train: {updates: 0, validation_tasks: 0}
  eval: {tasks: 24, temperature: 2}
  policy.max_new_tokens: 12
factors:
  coin: {poor: {env.odds: 0.05}, fair: {env.odds: 0.9}, alike: {env.odds: 0.9001}}
"""
CLEAR, CLOSE = "  - {arm: fair, against: poor}\n", "  - {arm: alike, against: fair}\n"
GRID = SMALL + "factors: {algo: [grpo, rloo, ppo], algo.lr: [0, 1e-9]}\n"


def write(*primaries):
    Path("coin.py").write_text(COIN)
    Path("s.yaml").write_text(STUDY + "primary:\n" + "".join(primaries))


def answers(*names, folder="reports/s/cpu*"):
    path = max(Path().glob(f"{folder}/answer.csv"), key=lambda each: each.stat().st_mtime_ns)
    return [tuple(row[name] for name in names) for row in read_csv(path)]


@pytest.mark.slow
def test_seeds_go_only_to_the_arms_of_open_primaries(turnlab):
    write(CLEAR, CLOSE)
    keys = "study=s.yaml seeds=auto max_seeds=7 first_seed=20"
    assert "These figures are for 5" in turnlab(f"plan {keys}")[1]
    status, output = turnlab(keys)
    assert (status, Counter(column(".", "coin"))) == (0, {"poor": 5, "fair": 7, "alike": 7}), output
    assert answers("n", "verdict", "chosen_afterwards") == [("5", "better", "False"), ("7", "undecided", "False")]
    assert "a look at 5, 7 seeds" in output
    assert set(column(".", "seed")) == set(map(str, range(20, 27)))
    assert "19 runs: 19 done" in turnlab(f"status {keys}")[1]


@pytest.mark.slow
def test_a_run_ends_in_its_answer_and_later_choices_are_marked(turnlab):
    write(CLEAR)
    status, output = turnlab("study=s.yaml seeds=3 out=here")
    lines = output.partition("turnlab: warning")[0].splitlines()  # those of standard output
    *_, question, sentence, reason, basis, path = lines
    assert (status, question, sentence) == (0, "Which coin?", "Yes: 'coin=fair' beats 'coin=poor' in success."), output
    assert "over 3 seeds" in reason and "24 test tasks" in basis and path.startswith("Report: ") and len(lines) < 25
    assert (
        "Exploratory" not in output and "Exploratory" in turnlab("report study=s.yaml seeds=3 out=here verbose=true")[1]
    )
    (folder,) = Path("here/reports/s").iterdir()
    assert library.load(folder).answer.verdict.tolist() == ["better"]

    def marked(line):
        status, output = turnlab(f"{line} study=s.yaml out=here")
        assert status == 0, output
        return [mark == "True" for (mark,) in answers("chosen_afterwards", folder="here/reports/s/*")]

    write(CLEAR, CLOSE)
    assert marked("report seeds=3") == marked("run seeds=3") == [False, True]
    assert marked("run seeds=[7,8]") == [False, False]
    assert (
        "seeds were changed" not in output
        and "seeds were changed" in turnlab("report study=s.yaml out=here seeds=2")[1]
    )
    write(CLOSE)  # alone it has an easier test
    assert marked("report seeds=[7,8]") == [True]
    write(CLEAR, "margin: 0.5\n")
    assert marked("report seeds=3") == [True]


@pytest.mark.slow
def test_not_yet_gives_a_command_that_works_and_plan_gives_the_seeds_beforehand(turnlab):
    write(CLOSE)
    status, output = turnlab("plan study=s.yaml out=here detect=0.05")
    assert (status, "no stored runs or trials" in output) == (2, True)
    output = turnlab("study=s.yaml seeds=3 out=here")[1]
    seeds, command = re.search(r"About (\d+) seeds would settle it.* on one worker: turnlab (.*)", output).groups()
    planned = turnlab(["plan", *shlex.split(command)])[1]
    assert f"coin=fair: {int(seeds) - 3} to run, 3 cached" in planned

    def needed(size):
        return int(re.search(r"seeds=(\d+) needs about", turnlab(f"plan study=s.yaml out=here detect={size}")[1])[1])

    assert needed(0.9) < needed(0.1) < needed(0.05)
    assert turnlab("plan study=s.yaml out=here detect=5")[0] == 2


def sides(text, **overrides):
    Path("s.yaml").write_text(text)
    found = expand(loading.load("s.yaml", None), {key: value.split(",") for key, value in overrides.items()}, 1).primary
    return [(*each.arm.values(), *each.against.values(), len(each.pairs)) for each in found]


def test_the_default_is_the_first_factor_against_the_baseline_or_else_the_extra_arms(turnlab):
    assert sides(GRID) == [("rloo", "grpo", 2), ("ppo", "grpo", 2)]
    assert sides(GRID + "baseline: {algo: ppo}") == [("grpo", "ppo", 2), ("rloo", "ppo", 2)]
    assert sides(GRID + "baseline: {algo.lr: 0}") == [("1e-09", "0", 3)]
    assert sides(GRID + "arms: {none: {train.updates: 0}}\nbaseline: none")[0] == ("grpo", "none", 2)
    assert sides(SMALL + "arms: {a: {}, b: {algo.lr: 0}}") == [("b", "a", 1)]
    assert sides(SMALL) == []


def test_overrides_narrow_a_primary_or_leave_it_out(turnlab):
    study = GRID + "arms: {none: {train.updates: 0}}\nprimary: [{arm: rloo, against: ppo}]"
    assert sides(study) == sides(study, algo="ppo,rloo") == [("rloo", "ppo", 2)]  # with no extra arm in either side
    assert sides(study, **{"algo.lr": "0"}) == [("rloo", "ppo", 1)]
    assert sides(study, algo="ppo") == [("1e-09", "0", 1)]
    assert "in place of the written ones" in turnlab("plan study=reward_sparsity scale=smoke reward.density=dense")[1]
    status, output = turnlab("plan study=reward_sparsity scale=smoke train.validation_tasks=0")
    assert (status, "So it is left out" in output, output.count("  primary: ")) == (0, True, 1)


@pytest.mark.parametrize("name", loading.shipped())
def test_each_shipped_study_names_its_primaries(name):
    assert loading.load(name, "smoke").primary


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{arm: grpo, against: ppo}", "a list of comparisons"),
        ("[[grpo, ppo]]", "must be a mapping"),
        ("[{arm: grpo}]", "needs `arm` and `against`"),
        ("[{arm: grpo, against: grpo}]", "with itself"),
        ("[{arm: grpo, against: {algo.lr: 0}}]", "on both sides"),
        ("[{arm: gpro, against: ppo}]", "Did you mean 'grpo'"),
        ("[{arm: grpo, against: ppo}, {arm: ppo, against: grpo}]", "twice"),
        ("[{arm: grpo, against: ppo, metric: acu}]", "Did you mean 'auc'"),
        ("[{arm: grpo, against: ppo, metric: auc}]", "train.validation_tasks"),
        ("[{arm: grpo, against: ppo, metric: auc, test_set: test}]", "takes no test_set"),
        ("[{arm: grpo, against: ppo, metric: to_threshold}]", "threshold: 0.75"),
        ("[{arm: grpo, against: ppo, metric: steps}]", "better: lower"),
        ("[{arm: grpo, against: ppo, metric: pass@2}]", "eval.attempts=2"),
        ("[{arm: grpo, against: ppo, test_set: longer}]", "unknown test set"),
        ("[{arm: {algo: grpo, algo.lr: 0}, against: ppo}]\nexclude: [{algo: grpo, algo.lr: 0}]", "no arm"),
    ],
)
def test_a_faulty_primary_is_refused(turnlab, entry, cause):
    Path("s.yaml").write_text(f"{GRID}primary: {entry}\n")
    status, output = turnlab("plan study=s.yaml")
    assert (status, cause in output) == (2, True), output
