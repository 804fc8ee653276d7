"""The slow tests of the browser: all of MiniWoB against Farama's environment, kills, and a published model."""

import json
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.browsers import farama
from support import COMMAND, configured, exhaustive, rollouts, wait_for
from turnlab.envs.miniwob import all_tasks
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.store.files import read_lines


@pytest.mark.parametrize("stride", [10, exhaustive(1)])
def test_every_task_loads_and_has_farama_s_goal(tmp_path, stride):
    assert len(all_tasks()) == 130
    try:
        theirs = farama("click-test", tmp_path)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    with closing(theirs):
        instance = theirs.unwrapped.instance
        for seed, name in enumerate(all_tasks()[::stride]):
            config = configured(env="miniwob", env__task=name, env__observe="both", env__max_steps=1)
            instance.driver.get(instance.url.replace("click-test", name))
            instance.begin_task(seed)
            said = instance.driver.execute_script("return core.getUtterance();")
            task = config.env.make_task(seed)
            assert task.goal == (said["utterance"] if isinstance(said, dict) else said), name
            (episode,) = rollouts(ScriptedPolicy(1), config, [task])
            assert episode.turns and not episode.fault, name


@pytest.mark.parametrize("victim", ["browser", "command"])
def test_a_run_outlives_its_browser_and_no_browser_outlives_the_command(tmp_path, victim):
    line = "train env=miniwob env.pages=4 env.max_steps=2 train.updates=12 train.batch_size=4 algo.group_size=2"
    line += " train.tasks=4 train.validation_tasks=0 eval.tasks=1 launcher.workers=1"
    with subprocess.Popen([*COMMAND, *line.split()], cwd=tmp_path) as command:
        seen = set()

        def browsers():
            with suppress(psutil.Error):
                family = psutil.Process(command.pid).children(recursive=True)
                seen.update(found := [each for each in family if "chrom" in each.name()])
                return found

        wait_for(lambda: any(len(read_lines(path)) > 1 for path in tmp_path.glob("results/runs/rl-*/metrics.jsonl")))
        running = wait_for(browsers)
        for process in running if victim == "browser" else [command]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: (browsers(), command.poll())[1] is not None)
    if victim == "browser":
        (metrics,) = tmp_path.glob("results/runs/rl-*/metrics.jsonl")
        rows = read_lines(metrics)
        assert (command.returncode, rows[-1]["update"]) == (0, 12)
        assert rows[-1]["episodes"] <= 13 * 4 and sum(row["end_env_fault"] > 0 for row in rows[1:]) <= 1
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in seen), seconds=30)


@pytest.mark.exhaustive
def test_smolvlm_takes_a_warm_start_and_an_update(turnlab):
    line = "train policy=HuggingFaceTB/SmolVLM-256M-Instruct policy.image_tiles=false policy.max_new_tokens=8"
    line += " env=miniwob env.task=click-test env.observe=screenshot env.syntax=short env.max_steps=1 context.k=1"
    line += " sft.demos=1 sft.lr=1e-5 algo=mm_grpo algo.lr=1e-6 algo.group_size=2"
    line += " algo.epochs=1 reward.function=lengthy:paid"
    Path("lengthy.py").write_text("def paid(episode):\n    return sum(episode.turns[0].action.tokens) / 1e5\n")
    status, output = turnlab(
        f"{line} train.updates=1 train.batch_size=2 train.tasks=1 train.validation_tasks=0 eval.tasks=1"
    )
    assert status == 0, output
    (sft,), (rl,) = (Path("results/runs").glob(f"{kind}-*") for kind in ("sft", "rl"))
    row = read_lines(rl / "metrics.jsonl")[1]
    assert row["mismatch"] < 1e-3 and row["grad_norm"] > 0
    assert len({json.loads((stage / "done.json").read_text())["weights_sha256"] for stage in (sft, rl)}) == 2
