"""Mixtures of environments."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch

from support import assembled, column, configured, documented, read_csv, tiny
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.envs.mix import by_part, labelled, parts_of, shortened
from turnlab.rollout.collector import MixedTasks
from turnlab.stages.graph import Graph
from turnlab.store.files import read_lines
from turnlab.study.arms import Arm
from turnlab.study.plan import add_run
from turnlab.training.loop import train
from turnlab.types import Task

TWO = {"env": "mix", "env.parts.a": "corridor", "env.parts.b": "ladder"}
LINE = " ".join(f"{key}={value}" for key, value in TWO.items())
TOOLS = '''
from dataclasses import dataclass
from turnlab import Observation, Step, Task

def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b

@dataclass
class Sums:
    max_steps: int = 2
    instructions = "Use the tool."
    native_tools = [add]

    def make_task(self, seed):
        return Task(str(seed), f"Add {seed} and 1.", {"seed": seed}, {"parity": str(seed % 2)})

    def reset(self, task):
        return Observation(f"This is task {task.id}, with {task.tags}.")

    def step(self, action):
        return Step(Observation("No."))
'''


def tasks_of(env, split, count):
    parts = by_part(env, env.seeds(split, count))
    made = ((name, part.make_task(seed)) for name, part, seeds in parts for seed in seeds)
    return [labelled(task, name) if name else task for name, task in made]


def write_questions(path, count):
    Path(path).write_text(
        "".join(json.dumps({"prompt": f"{n} + 1?", "answer": str(n + 1)}) + "\n" for n in range(count))
    )


@pytest.mark.slow
def test_a_part_gets_the_very_prompts_and_episodes_that_it_gets_alone(turnlab):
    Path("sums.py").write_text(TOOLS)
    write_questions("rows.jsonl", 3)
    parts = {
        "games": {"name": "textworld", "max_steps": 3},
        "long": {"name": "corridor", "length": 5},
        "rows": {"name": "dataset", "data": "rows.jsonl", "instructions": "Answer."},
        "sums": {"name": "sums:Sums"},
    }

    def played(words, out):
        status, output = turnlab(["eval", *words, "eval.tasks=3", "eval.temperature=1", f"out={out}"])
        assert status == 0, output
        prompts = read_lines(next(Path(out).rglob("prompts.jsonl*")))
        return [
            row | shown for row, shown in zip(read_lines(Path(out, "episodes.jsonl")), prompts, strict=True)
        ], output

    keys = [f"env.parts.{name}.{key}={value}" for name, part in parts.items() for key, value in part.items()]
    mixed, output = played(["env=mix", *keys], "mixed")
    alone = []
    for name, part in parts.items():
        rows, _ = played([f"env.{key}={value}" for key, value in part.items()], name)
        alone += [row | {"task": f"{name}/{row['task']}", "tags": row["tags"] | {"part": name}} for row in rows]
        assert f"  {name}: {sum(row['success'] for row in rows) / 3:.1%}" in output
    assert mixed == alone
    assert all(row["prompts"] for row in mixed)
    assert [bool(row["messages"][0].get("tools")) for row in mixed] == [False] * 9 + [True] * 3


@pytest.mark.slow
def test_a_part_with_all_the_weight_is_trained_as_it_is_alone_and_a_longer_run_carries_on(tmp_path):
    small = {"train.batch_size": 8, "algo.group_size": 4, "train.checkpoint_seconds": 0, "reward.density": "dense"}
    mixture = {"env": "mix", "env.parts.games": "textworld", "env.parts.other": "corridor", "env.parts.other.weight": 0}

    def trained(settings, folder, updates):
        config = resolve(small | settings | {"train.updates": updates, "env.max_cut_off": 1})
        (tmp_path / folder).mkdir(exist_ok=True)
        tasks, validation = tasks_of(config.env, "train", 3), tasks_of(config.env, "validation", 2)
        train(run := assembled(tiny(config), config, tasks, validation, tmp_path / folder))
        return list(run.learner.policy.model.parameters()), run.log.rows

    alone, alone_rows = trained({}, "alone", 2)
    trained(mixture, "mixed", 1)
    mixed, rows = trained(mixture, "mixed", 2)
    assert all(map(torch.equal, alone, mixed))
    assert not all(map(torch.equal, alone, tiny().model.parameters()))
    assert [row.get("validation_success/part=games") for row in rows] == [
        row.get("validation_success") for row in alone_rows
    ]
    assert rows[2]["validation_success"] == sum(rows[2][f"validation_success/part={p}"] for p in ("games", "other")) / 2


def test_parts_are_drawn_in_proportion_whatever_the_batches():
    tasks = [
        labelled(Task(str(number), ""), name) for name, size in {"a": 5, "b": 50}.items() for number in range(size)
    ]
    source, again = (MixedTasks(tasks, 0, {"a": 0.3, "b": 0.1}) for _ in range(2))
    drawn = source.draw(40)
    assert [Counter(task.tags["part"] for task in drawn[at : at + 4]) for at in range(0, 40, 4)] == [
        {"a": 3, "b": 1}
    ] * 10
    assert Counter(task.id for task in drawn if task.tags["part"] == "a") == {f"a/{number}": 6 for number in range(5)}
    first, resumed = again.draw(7), MixedTasks(tasks, 0, again.weights)
    resumed.load_state_dict(again.state_dict())
    assert first + resumed.draw(33) == drawn


def test_weights_change_only_what_is_trained_on():
    def planned(**more):
        config, graph = resolve(TWO | {"policy": "novice"} | more), Graph()
        run = add_run(graph, Arm("", {}, config, {"test": config}), 0)
        demos = Counter()
        for stage in (stage for stage in graph.stages.values() if stage.kind == "sft"):
            for tasks in (graph.stages[each].spec.parents["tasks"][0] for each in stage.spec.parents["demos"]):
                demos[graph.stages[tasks].spec.args["part"]] += len(graph.stages[tasks].spec.args["seeds"])
        return run.tests["test"][0], graph.stages[run.rl].spec.parents["validation"], run.rl, demos

    even, uneven, none = (planned(**{"env.parts.a.weight": weight}) for weight in (1, 3, 0))
    assert even[:2] == uneven[:2] == none[:2]  # the novice, its score on the test tasks, and the validation tasks
    assert len({even[2], uneven[2], none[2]}) == 3
    assert planned() == even
    assert planned(**{"env.parts.a.length": 4})[0] != even[0]
    demos = [planned(**{"env.parts.a.weight": weight, "sft.demos": 8})[3] for weight in (3, 0)]
    assert demos == [{"a": 6, "b": 2}, {"b": 8}]


def test_each_part_has_its_own_counts_and_limits_and_survives_the_store(tmp_path):
    write_questions(rows := tmp_path / "rows.jsonl", 30)
    settings = TWO | {"env.parts.b": "dataset", "env.parts.b.data": str(rows), "env.parts.b.test_tasks": 10}

    def counts(config, split, count):
        return [len(seeds) for _, _, seeds in by_part(config.env, config.env.seeds(split, count))]

    config = resolve(settings)
    assert counts(config, "test", config.eval.tasks) == [200, 10]
    assert counts(config, "train", config.train.tasks) == [300, 18]
    assert counts(resolve(settings | {"eval.tasks": 12}), "test", 12) == [12, 10]
    assert RunConfig.from_sections(json.loads(json.dumps(config.sections()))).sections() == config.sections()

    env = resolve(TWO | {"env.max_steps": 9, "env.parts.b.max_steps": 2}).env
    assert [[part.max_steps for part in parts_of(each).values()] for each in (env, shortened(env, 4))] == [
        [9, 2],
        [4, 2],
    ]


def test_a_novice_plays_the_small_games_of_a_textworld_part():
    games = {"env.parts.b": "textworld", "env.parts.b.task": "coin_collector", "env.parts.b.level": 5}
    alone = configured(policy="novice", env__task="coin_collector", env__level=5).aimless_envs()
    assert [env.parts["b"].env for env in resolve(TWO | games | {"policy": "novice"}).aimless_envs()] == alone
    assert len(alone) > 1


def test_a_changed_file_of_a_part_is_another_run_and_a_training_row_is_no_test(turnlab):
    Path("data").mkdir()
    write_questions("data/rows.jsonl", 30)
    part = {"env.parts.b": "dataset", "env.parts.b.data": "data/rows.jsonl", "env.parts.b.test_tasks": 10}

    def key():
        config, graph = resolve(TWO | part), Graph()
        return add_run(graph, Arm("", {}, config, {"test": config}), 0).rl

    before = key()
    write_questions("data/rows.jsonl", 31)
    assert key() != before
    study = "question: Q?\nbase: {env: {name: mix, parts: {b: {name: dataset, data: rows.jsonl, test_tasks: 10}}}}\n"
    Path("data/s.yaml").write_text(study)  # the file is found beside the study
    assert turnlab("plan study=data/s.yaml")[0] == 0
    Path("data/s.yaml").write_text(study + "test_sets: {all: {env.parts.b.test_tasks: null}}")
    assert "holds training tasks" in turnlab("plan study=data/s.yaml")[1]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("env=mix", "env=mix needs parts"),
        (f"{LINE} env.parts.c.weight=2", "env.parts.c.name=corridor. The other parts are: a, b."),
        (f"{LINE} env.parts.c=mix", "an environment that is no mixture"),
        (f"{LINE} env.parts.c=coridor", "in env.parts.c: unknown env 'coridor'. Did you mean 'corridor'"),
        (f"{LINE} env.parts.a.wieght=2", "Did you mean 'env.parts.a.weight'"),
        (f"{LINE} env.parts.a.weight=-1", "env.parts.a.weight must be a number from 0"),
        (f"{LINE} env.parts.a.weight=0 env.parts.b.weight=0", "every part of the mixture has a weight of 0"),
        (f"{LINE} env.parts.a.length=far", "in env.parts.a: env.length must be a whole number"),
        (f"{LINE} env.parts.a.rooms=2", "env.parts.a.rooms has no effect"),
        (f"{LINE} env.length=4 env.parts.a.length=5 env.parts.b.length=5", "env.length has no effect"),
        (f"{LINE} env.parts.a.split=validation", "env.split is for the whole mixture"),
        (f"{LINE} env.task_seeds=[1]", "cannot name the tasks of a mixture"),
        (f"{LINE} eval.tasks=30000", "in env.parts.a: the test split has 20000 tasks"),
        (f"{LINE} budget.total=100", "budget.total cannot be divided"),
        (f"{LINE} algo=webrl algo.curriculum=true", "would not keep to a mixture's weights"),
        (f"{LINE} env.parts.c=sums:Sums policy=novice", "in env.parts.c: sums:Sums has no actions()"),
        (f"{LINE} env.parts.c=sums:Sums sft.demos=9", "in env.parts.c: sums:Sums has no expert()"),
        (f"{LINE} env.parts.c=sums:Sums reward.density=dense", "in env.parts.c: sums:Sums has no `has_progress"),
        ("env=corridor env.parts.a=ladder", "env.parts.a has no effect"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(turnlab, line, said):
    Path("sums.py").write_text(TOOLS)
    status, output = turnlab(f"train {line}")
    assert (status, Path("results").exists()) == (2, False)
    assert said in output


def test_check_names_the_part_with_a_fault(turnlab):
    Path("sums.py").write_text(TOOLS.replace('Observation("No.")', 'Observation("No."), progress=2'))
    status, output = turnlab("check env=mix env.parts.a=corridor env.parts.c=sums:Sums")
    assert status == 1
    assert "a (corridor): 0 fault(s)" in output
    assert "c (sums:Sums): 2 fault(s)" in output


@pytest.mark.slow
def test_the_documented_study_scores_each_part_even_one_with_few_distinct_tasks(turnlab):
    files, commands = documented("training.md")
    Path("mixture.yaml").write_text(files["mixture.yaml"])
    small = "seeds=2 novice.tasks=16 novice.updates=20 sft.demos=8 env.max_cut_off=1 eval.tasks=30 train.tasks=30"
    small += " train.updates=2 train.batch_size=16 train.validation_tasks=4"
    # The third part has only 4 distinct tasks, so all of its training tasks are test tasks too.
    status, output = turnlab(f"study=mixture.yaml {small} env.parts.few=corridor env.parts.few.length=1")
    assert status == 0, output
    assert column(".", "status") == ["done"] * 4
    (report,) = Path("reports/mixture").iterdir()
    warnings = (report / "warnings.csv").read_text()
    assert warnings.count("task_overlap") == 4  # of that part alone, in each arm's validation and test tasks
    assert "30 of the 30 tasks of the part 'few' in the test set 'test' repeat a training task, so" in warnings
    by_part = read_csv(report / "tag_summary.csv")
    assert sorted((row["tag"], row["n"]) for row in by_part) == sorted(
        [("corridor", "2"), ("few", "2"), ("ladder", "2")] * 2
    )
    assert all(read_csv(report / "curves.csv")[-1][f"validation_success/part={row['tag']}"] for row in by_part)
    assert (report / "tag_curves.pdf").exists()
    assert turnlab(next(command for command in commands if command.startswith("eval env=mix")))[0] == 0
