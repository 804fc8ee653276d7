"""The user's own sbatch options. tests/cluster/test_slurm.py has the real SLURM."""

import pytest

from turnlab.errors import InputError
from turnlab.launch.config import launcher_config
from turnlab.launch.resources import Needs, sbatch_options


@pytest.mark.parametrize(("given", "asked"), [("1", "4"), ("a100:1", "a100:4")])
def test_gpus_per_task_are_asked_for_by_node_so_that_each_process_sees_them_all(given, asked):
    config = launcher_config({"launcher": "slurm", "launcher.nodes": "2", "launcher.sbatch.gpus_per_task": given})
    options = sbatch_options(config, Needs(processes=8))
    assert {name: value for name, value in options.items() if "gpu" in name} == {"gpus-per-node": asked}
    with pytest.raises(InputError, match="disagree"):
        launcher_config({"launcher": "slurm", "launcher.gpus": "2", "launcher.sbatch.gpus-per-task": given})


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("gpu-bind=single:1", "launcher.gpus"),
        ("tres-per-task=gres/gpu:1", "launcher.gpus"),
        ("ntasks-per-gpu=1", "train.processes"),
        ("ntasks=1", "train.processes"),
        ("array=0-3", "Leave it out"),
    ],
)
def test_plan_refuses_an_option_that_would_break_a_job_after_the_queue(turnlab, option, advice):
    status, output = turnlab(f"plan study=reward_sparsity scale=smoke launcher=slurm launcher.sbatch.{option}")
    assert status == 2 and advice in output, output
