import dataclasses
import shutil

import pytest

from support import configured
from turnlab.errors import InputError
from turnlab.launch.execute import execute
from turnlab.policies.model.weights import TINY
from turnlab.stages.graph import Graph
from turnlab.stages.pretrain import add_pretraining
from turnlab.store.jobs import Job
from turnlab.study.arms import Arm
from turnlab.study.plan import add_run


def planned(seed=0, name="arm", **settings):
    config, graph = configured(**{"sft__demos": 10} | settings), Graph()
    add_run(graph, Arm(name, {}, config, {"test": config}), seed)
    return graph.stages


def redone(**changes):
    """The kinds of stage that a change gives a new id, in order."""
    before = planned()
    return [stage.kind for name, stage in planned(**changes).items() if name not in before]


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({"name": "another"}, []),
        ({"train__checkpoint_seconds": 1}, []),
        ({"env__rooms": 2, "env__max_steps": 12}, []),
        ({"pretrain__lr": 1}, []),
        ({"policy__batch_tokens": 100}, []),
        ({"algo": "ppo"}, ["rl", "eval"]),
        ({"reward__density": "dense"}, ["rl", "eval"]),
        ({"eval__tasks": 300}, ["tasks", "eval", "eval"]),
        ({"seed": 1}, ["sft", "eval", "rl", "eval"]),
        ({"sft__lr": 0.5}, ["sft", "eval", "rl", "eval"]),
        ({"context__k": 1}, ["sft", "eval", "rl", "eval"]),
        ({"env__engine": "zmachine"}, ["demos", "sft", "eval", "rl", "eval"]),
    ],
)
def test_a_change_redoes_only_the_stages_that_read_it(change, kinds):
    assert redone(**change) == kinds


def test_ids_follow_the_contents_of_weights_and_data_not_their_paths(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "copy")
    assert redone(policy=str(folder)) == []
    with (folder / "model.safetensors").open("ab") as weights:
        weights.write(b"!")
    assert redone(policy=str(folder)) == ["sft", "eval", "rl", "eval"]

    def with_data(name, reply):
        line = f'[{{"role": "user", "content": "hi"}}, {{"role": "assistant", "content": "{reply}"}}]'
        (tmp_path / name).write_text(line)
        return list(planned(sft__data=str(tmp_path / name)))

    assert with_data("a.jsonl", "look") == with_data("b.jsonl", "look") != with_data("a.jsonl", "eat")


def test_data_that_changes_after_planning_is_refused(tmp_path):
    line = '[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "look"}]\n'
    (data := tmp_path / "a.jsonl").write_text(line)
    (stage,) = (stage for stage in planned(sft__demos=0, sft__data=str(data)).values() if stage.kind == "sft")
    (job := Job(tmp_path / stage.id)).submit(stage.spec)
    data.write_text(line * 2)
    execute(job)
    assert "has changed since" in job.failure()


def test_a_new_setting_at_its_default_renames_nothing():
    old = dataclasses.make_dataclass("Old", [("lr", float, 1.0)])
    new = dataclasses.make_dataclass("New", [("decay", float, 0.1)], bases=(old,))

    def key(config):
        return Graph().add("sft", {"sft": config}, {}, "", 1)

    assert key(new(lr=2.0)) == key(old(lr=2.0)) != key(new(lr=2.0, decay=0.0))


def test_a_job_is_given_the_settings_that_are_at_their_defaults_too():
    (run,) = (stage for stage in planned().values() if stage.kind == "rl")
    assert run.spec.config["algo"] == dataclasses.asdict(configured().algo)


@pytest.mark.parametrize(("schedule", "carries_on"), [("constant", True), ("linear", False)])
def test_a_longer_run_carries_on_from_a_shorter_one_only_at_a_constant_rate(schedule, carries_on):
    stages = [stage for n in (4, 8) for stage in planned(train__updates=n, algo__lr_schedule=schedule).values()]
    shorter, longer = (set(stage.spec.families) for stage in stages if stage.kind == "rl")
    assert bool(shorter & longer) == carries_on


def test_training_validation_and_pretraining_never_see_test_tasks():  # T12, S4
    graph = Graph()
    graph.stages = planned()
    add_pretraining(graph, configured(), 0)

    def seeds(stage):
        own = graph.stages[stage]
        learnt_from = (each for role, ids in own.spec.parents.items() if role != "held_out" for each in ids)
        return set(own.spec.args.get("seeds", [])).union(*map(seeds, learnt_from))

    last = {stage.kind: stage for stage in graph.stages.values()}
    tested = [s for shard in last["eval"].spec.parents["tasks"] for s in sorted(seeds(shard))]
    assert tested == list(range(1, 201))
    trained, pretrained = seeds(last["rl"].id), seeds(last["pretrain"].id)
    assert trained.isdisjoint(tested)
    assert pretrained.isdisjoint([*tested, *trained])


@pytest.mark.parametrize("choice", [{"env__split": "train"}, {"env__task_seeds": "1-5,40001"}])
def test_a_run_cannot_be_scored_on_training_tasks(choice):  # S4
    with pytest.raises(InputError, match="Use test or validation"):
        planned(**choice)
