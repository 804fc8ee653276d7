"""Scores that faults, repeated tasks or cut-off replies could make wrong."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import turnlab as library
from support import Custom, configured, played_by, read_csv
from turnlab.cli.arguments import parse
from turnlab.store.files import read_lines, write_lines
from turnlab.store.jobs import Job
from turnlab.store.overlap import skipped_by
from turnlab.study import lone_runs
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.study import Study
from turnlab.types import Action, EnvFault, Observation, Step

pytestmark = pytest.mark.usefixtures("no_figures")

GAME = """
from turnlab import EnvFault, Observation, Step, Task

TRIES = {}

class Game:
    '''Even tasks are always won and odd ones always lost. Task 1 may break down, and training may repeat the test.'''
    max_steps = 1

    def __init__(self, breaks: str = "never", distinct: int = 10**6):
        self.breaks, self.distinct = breaks, distinct

    def make_task(self, seed):
        return Task(str(seed), "Take the coin.", {"number": seed % self.distinct, "coins": [1]})

    def reset(self, task):
        self.number, self.coins = task.data["number"], task.data["coins"]
        self.break_down("reset")
        return Observation(f"Task {self.number}.")

    def break_down(self, where):
        TRIES[self.number] = TRIES.get(self.number, 0) + (where == "reset")
        once = self.breaks == "once" and TRIES[self.number] == 1
        if once or self.breaks == "odd" and self.number % 2 or (self.breaks, self.number) == (where, 1):
            raise EnvFault("the server timed out")

    def step(self, action):
        self.break_down("step")
        won = self.coins and self.coins.pop() and self.number % 2 == 0
        return Step(Observation(""), end="won" if won else "lost", metrics={"number": self.number})

    def actions(self):
        return ["look"]

    def expert(self):
        return "look"
"""
STUDY = """
question: Is it fair?
base:
  env: game:Game
  sft: {demos: 8, epochs: 8, lr: 1e-3}  # so that it ends its replies
  train: {updates: 0, validation_tasks: 0}
  eval: {tasks: 10, temperature: 0}
seeds: 1
"""


@pytest.fixture(autouse=True)
def _files(turnlab):
    Path("game.py").write_text(GAME)
    Path("s.yaml").write_text(STUDY)


def run(turnlab, keys):
    status, output = turnlab(f"study=s.yaml {keys}")
    assert status == 0, output
    return library.load(output.partition("Report: ")[2].partition("index.html")[0]), output


def test_a_fault_never_raises_a_score(turnlab):
    results, _ = run(turnlab, "env.breaks=never,step")
    assert results.runs.success.tolist() == [0.5, 0.5]
    results, _ = run(turnlab, "env.breaks=never,step,reset")  # one arm cannot start a task, so none is scored on it
    assert results.runs.success.tolist() == pytest.approx([5 / 9] * 3)
    assert "1 task(s) could not start" in results.warnings.query("code == 'faults'").message.iloc[-1]

    Path("s.yaml").write_text(STUDY + "report: {metric: env/number, better: higher}")
    assert run(turnlab, "env.breaks=never,step")[0].summary["mean"].tolist() == [6, 6]  # that of 2 to 10


def test_an_episode_that_breaks_down_is_tried_again_and_many_faults_fail_the_run(turnlab):
    status, output = turnlab("eval env=game:Game policy=random eval.tasks=10 env.breaks=once")
    assert (status, "Success: 50.0% of 10 tasks" in output) == (0, True), output
    status, output = turnlab("eval env=game:Game policy=random eval.tasks=10 env.breaks=odd")
    assert (status, "5 of 10 episodes broke down, above env.max_faults=0.1" in output) == (1, True), output


def test_each_attempt_has_its_own_task(turnlab):
    assert (
        "Success: 50.0% of 16 episodes" in turnlab("eval env=game:Game policy=random eval.tasks=4 eval.attempts=4")[1]
    )


def test_a_start_policy_whose_replies_are_cut_off_fails_and_names_the_key(turnlab):
    for verb in ("study=s.yaml", "train env=game:Game train.updates=1 train.tasks=8 eval.tasks=4"):
        status, output = turnlab(f"{verb} policy.max_new_tokens=1")
        assert (status, "first replies were cut off. Raise policy.max_new_tokens" in output) == (1, True), output
    assert run(turnlab, "policy.max_new_tokens=1 env.max_cut_off=1")[0].runs.success.tolist() == [0]


TRAINING = "train.updates=1 train.batch_size=40 train.tasks=20 algo.group_size=2 train.stored_episodes=40"


def test_training_and_demonstrations_skip_the_tasks_of_validation_and_tests(turnlab):
    # The test has the numbers 1 to 4, and validation 1 to 6. Training and the demonstrations are offered 1 to 20.
    keys = f"{TRAINING} env.distinct=100 eval.tasks=4 train.validation_tasks=6 sft.demos=20"
    results, output = run(turnlab, keys)
    turns = results.turns(results.runs.run_id[0]).query("split == 'train'")
    assert set(turns.observation) == {f"Task {number}." for number in range(7, 21)}
    (warm_start,) = Path("results/runs").glob("sft-*/done.json")
    assert '"demonstrations": 7' in warm_start.read_text()  # the even ones, which the expert wins
    assert "training task" not in output

    Path("s.yaml").write_text(STUDY + "test_sets: {test: {}, new: {env.task_seeds: [50, 51]}}")
    assert "out of date" not in run(turnlab, keys)[1]

    # If a new test set repeats training tasks and the run is accepted, they are left out. It is remade as it was.
    Path("s.yaml").write_text(STUDY + "test_sets: {test: {}, more: {env.task_seeds: [19, 20, 21, 22, 23]}}")
    assert turnlab(f"accept study=s.yaml {keys}")[0] == 0
    shutil.rmtree(*Path("results/runs").glob("rl-*/model"))
    results, output = run(turnlab, keys)
    assert results.runs.success.tolist() == pytest.approx([1 / 2, 1 / 3])
    assert "2 of the 5 tasks of the test set 'more' repeat a training task, and are left out" in output
    assert results.endings.query("test_set == 'more' and when == 'after'").episodes.sum() == 3
    (table,) = Path("reports").glob("s/*/table.md")
    captions = [line for line in table.read_text().splitlines() if "less those that repeat a training task" in line]
    assert captions and all("(more), less those" in line for line in captions)
    assert len(list(Path("results/runs").glob("rl-*"))) == 1 and "[other_held_out]" in output
    results, output = run(turnlab, f"{keys} redo=stale")
    assert (results.runs.success.tolist(), "held out" in output) == (pytest.approx([1 / 2, 2 / 5]), False)


def trained_on(results):
    """Return the lowest task that each run trained on, which is the first that it did not skip."""
    turns = (results.turns(run).query("split == 'train'") for run in results.runs.run_id)
    return [min(int(text[5:-1]) for text in each.observation) for each in turns]


@pytest.mark.slow
def test_a_stored_run_is_not_compared_with_new_ones_that_skip_other_tasks(turnlab, monkeypatch):
    keys = f"{TRAINING} env.distinct=100 sft.demos=20"
    assert trained_on(run(turnlab, f"{keys} eval.tasks=8")[0]) == [9]
    both = f"{keys} eval.tasks=4 algo=grpo,rloo"
    assert "they are trained again" in turnlab(f"plan study=s.yaml {both}")[1]
    results, output = run(turnlab, both)
    assert trained_on(results) == [5, 5]
    assert "Changed since they ran: the held-out tasks" in output and "other_held_out" not in output
    for again, first in ((f"{keys} eval.tasks=8", [9]), (both, [5, 5])):  # each study finds its own runs
        results, output = run(turnlab, again)
        assert (trained_on(results), "out of date" in output) == (first, False)

    monkeypatch.setattr("turnlab.study.cache.REDONE_UNASKED", 0)
    more = f"{keys} eval.tasks=6 algo=grpo,ppo"
    status, output = turnlab(f"study=s.yaml {more}")
    assert (status, "Nothing was started" in output) == (2, True), output
    assert turnlab(f"accept study=s.yaml {more}")[0] == 0
    results, output = run(turnlab, more)
    assert (trained_on(results), "[other_held_out]" in output) == ([5, 7], True)
    assert turnlab(f"accept study=s.yaml {keys} eval.tasks=2 algo=grpo")[0] == 0
    assert "nothing to run" in run(turnlab, more)[1]  # one study's word does not undo another's


@pytest.mark.slow
def test_accept_covers_an_edit_and_new_test_tasks_at_once_and_every_seed(turnlab):
    keys = f"{TRAINING} env.distinct=100 algo=grpo,rloo"
    run(turnlab, f"{keys} eval.tasks=4 seeds=6")
    Path("game.py").write_text(GAME + "UNUSED = 1")
    output = turnlab(f"accept study=s.yaml {keys} eval.tasks=6 seeds=auto max_seeds=6")[1]
    assert "game.py" in output and "with other tasks held out" in output
    assert trained_on(run(turnlab, f"{keys} eval.tasks=6 seeds=6")[0]) == [5] * 12


@pytest.mark.slow
def test_an_edit_that_makes_a_test_set_repeat_training_tasks_trains_again(turnlab):
    far = "from game import Game\nclass Far(Game):\n    def make_task(self, seed): return super().make_task(seed + {})"
    Path("s.yaml").write_text(STUDY + "test_sets: {test: {}, far: {env: 'far:Far', env.distinct: 100, eval.tasks: 4}}")
    for shift, first in ((50, 5), (2, 7)):
        Path("far.py").write_text(far.format(shift))
        assert trained_on(run(turnlab, f"{TRAINING} env.distinct=100 eval.tasks=4")[0]) == [first] * 2


@pytest.mark.slow
def test_a_run_that_another_command_stores_meanwhile_is_trained_again(turnlab):
    keys = f"{TRAINING} env.distinct=100 sft.demos=20"
    planned = Study(parse(f"study=s.yaml {keys} eval.tasks=4 launcher=inline".split(), *STUDY_OPTIONS))
    run(turnlab, f"{keys} eval.tasks=8")
    assert planned.run()
    results, output = run(turnlab, f"{keys} eval.tasks=4")
    assert (trained_on(results), "nothing to run" in output) == ([5], True)


@pytest.mark.slow
def test_a_longer_run_does_not_carry_on_from_one_that_skipped_other_tasks(turnlab):
    keys = f"{TRAINING} env.distinct=100 sft.demos=20 keep=resumable"
    run(turnlab, f"{keys} eval.tasks=8")
    assert trained_on(run(turnlab, f"{keys.replace('updates=1', 'updates=2')} eval.tasks=4")[0]) == [5]


@pytest.mark.slow
def test_only_the_arms_that_repeat_their_tasks_are_titled(turnlab):
    results, _ = run(turnlab, f"{TRAINING} env.distinct=1000000,4")
    assert results.summary.on_training_tasks.tolist() == [False, True]
    assert results.runs.success[0] == 0.5


def test_a_second_try_that_goes_another_way_does_not_count():
    class Brittle:
        def reset(self, task):
            return Observation("Go.")

        def step(self, action):
            if action == "wrong":
                raise EnvFault("crashed")
            return Step(Observation(""), end="won")

    replies = iter(["wrong", "right", "right"])
    policy = SimpleNamespace(act=lambda rollouts, temperature: [Action(next(replies))], release=lambda: None)
    config = configured()
    config.env = Custom(make=Brittle, max_steps=1)
    assert played_by(policy, config, 1)[0].end == "env_fault"


def test_a_warm_start_skips_the_test_questions_of_a_data_set(turnlab):
    rows = [{"prompt": f"What is {number}?", "answer": str(number)} for number in range(10)]
    chats = ([{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": "1"}] for row in rows)
    write_lines(Path("q.jsonl"), rows)
    write_lines(Path("sft.jsonl"), ({"messages": chat} for chat in chats))
    keys = "env=dataset env.data=q.jsonl env.test_tasks=4 sft.data=sft.jsonl train.updates=0 train.validation_tasks=0"
    for tested, folder in ((2, "sft-*"), (4, "sft-*-2")):  # the first learnt two of the second's test questions
        status, output = turnlab(f"train {keys} env.max_cut_off=1 eval.tasks={tested}")
        (warm_start,) = Path("results/runs").glob(f"{folder}/done.json")
        assert (status, f'"demonstrations": {10 - tested}' in warm_start.read_text()) == (0, True), output


@pytest.mark.slow
def test_with_too_few_tasks_the_score_is_titled_as_one_on_training_tasks(turnlab):
    results, output = run(turnlab, f"{TRAINING} env.distinct=4 algo=grpo,rloo")
    assert "Success (%) on training tasks" in output and "in success on training tasks" in output
    assert "on training tasks" in (results.folder / "headline.tex").read_text().partition("caption")[2]
    assert {row["on_training_tasks"] for row in read_csv(results.folder / "summary.csv")} == {"True"}
    assert "Success on training tasks: " in turnlab("train env=game:Game env.distinct=4 scale=smoke")[1]


@pytest.mark.slow
def test_train_does_not_take_a_run_that_another_command_stores_meanwhile(turnlab, monkeypatch):
    line = f"train env=game:Game env.distinct=100 env.max_cut_off=1 train.validation_tasks=0 {TRAINING}"
    launch = lone_runs.launch

    def overtaken(*arguments):
        monkeypatch.setattr(lone_runs, "launch", launch)
        assert turnlab(f"{line} eval.tasks=8")[0] == 0
        return launch(*arguments)

    monkeypatch.setattr(lone_runs, "launch", overtaken)
    status, output = turnlab(f"{line} eval.tasks=4")
    assert (status, "other tasks held out" in output) == (0, False), output
    assert sorted(len(skipped_by(Job(run))) for run in Path("results/runs").glob("rl-*")) == [4, 8]


def test_no_demonstrations_are_written_of_test_tasks(turnlab):
    status, output = turnlab("demos env=game:Game env.split=test")
    assert (status, "would score too high" in output, Path("demos.jsonl").exists()) == (2, True, False)


def test_check_finds_tasks_that_are_all_alike(turnlab):
    assert "FAULT: Tasks must differ" in turnlab("check env=game:Game env.distinct=1")[1]


def test_an_evaluation_says_which_episodes_never_started(turnlab):
    output = turnlab("eval env=game:Game policy=random eval.tasks=10 env.breaks=reset")[1]
    assert "Success: 55.6% of 9 tasks" in output
    assert read_lines(Path("episodes.jsonl"))[0]["started"] is False
