import pytest

from turnlab.errors import InputError
from turnlab.launch.config import launcher_config
from turnlab.launch.schedule import Schedule, Workspace
from turnlab.study.arms import expand
from turnlab.study.definition import loading
from turnlab.study.plan import Plan


def schedule_of(tmp_path, **terms):
    study = loading.load("reward_sparsity", "smoke")
    schedule = Schedule(Workspace(tmp_path, tmp_path, **terms))
    schedule.add(Plan(study, expand(study, {}, 1), study.seeds, False).graph.stages.values())
    return schedule


def finish(schedule, stage, seconds=1):
    schedule.start(stage).finish({"seconds": seconds})
    schedule.finished(stage)


def test_no_second_seed_starts_before_every_first_one(tmp_path):
    schedule, order = schedule_of(tmp_path), []
    while ready := list(schedule.ready()):
        finish(schedule, ready[-1])  # the least helpful order that it allows
        order.append(ready[-1])
        if ready[-1].kind == "rl" and ready[-1].later_seed:  # those still waiting were offered before it
            assert all(s in ready for s in schedule.waiting.values() if s.kind == "rl" and not s.later_seed)
    assert len(order) == len(schedule.stages)


def test_a_cap_on_hours_stops_submission_across_commands(tmp_path):
    schedule = schedule_of(tmp_path, max_hours=1)
    finish(schedule, next(schedule.ready()), seconds=3599)
    finish(schedule, next(schedule.ready()), seconds=1)
    assert schedule.waiting
    assert not list(schedule.ready())
    assert not list(schedule_of(tmp_path, max_hours=1).ready())
    assert list(schedule_of(tmp_path, max_hours=2).ready())


def test_a_site_profile_keeps_its_text_and_yields_to_the_command_line(tmp_path):
    (profile := tmp_path / "site.yaml").write_text(
        "partition: gpu\ntime: 4:00:00\ngpus: 2\nsetup: ['source ${HOME}/env']\n"
        "sbatch: {constraint: a100, exclusive: true}"
    )
    config = launcher_config({"launcher.profile": str(profile), "launcher.gpus": "1"})
    assert (config.name, config.time, config.gpus, config.setup) == ("slurm", "4:00:00", 1, ["source ${HOME}/env"])
    assert config.sbatch == {"constraint": "a100", "exclusive": True}
    profile.write_text("partiton: gpu")
    with pytest.raises(InputError, match=r"Did you mean 'launcher\.partition'"):
        launcher_config({"launcher.profile": str(profile)})
