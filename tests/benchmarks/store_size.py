"""Times plan, status and report on stores of 10,000 runs, and the migration of one that the release wrote.

The stored runs are copies of one real run. The release is taken from this clone's history.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RELEASE = "5877a27"
TURNLAB = Path(sys.executable).with_name("turnlab")
# Its runs are short, and have one test set.
STUDY = """
question: Does dense reward help?
base:
  policy: tiny
  env: {task: w2-o3-q4, engine: logic}
  train: {updates: 10, batch_size: 40, validate_every: 2}
factors:
  reward.density: [sparse, dense]
  algo: [ppo, grpo]
baseline: {reward.density: sparse}
"""
RUNS, SEEDS = 10_000, 10
FILL = """
import json, shutil, sys
from pathlib import Path
from turnlab.cli.arguments import parse
from turnlab.store.jobs import Job
from turnlab.study.study import Study

real, request = Path(sys.argv[1]), parse(sys.argv[2:], "study", "seeds")
stages = Study(request).stages
request.workspace()
sources = {path.name.partition("-")[0]: path for path in real.glob("results/runs/*-*")}
for index, stage in enumerate(stages):
    source, folder = sources[stage.kind], request.store / stage.id
    folder.mkdir()
    result = json.loads((source / "done.json").read_text())
    spec = stage.spec if isinstance(stage.spec, dict) else vars(stage.spec)
    (folder / "job.json").write_text(json.dumps({"format": result["format"], **spec}, indent=1))
    (folder / "done.json").write_text(json.dumps(result | {"success": index % 97 / 100}, indent=1))
    if stage.kind == "tasks":
        shutil.copytree(real / "results/runs" / stage.id, folder, dirs_exist_ok=True)
    for name in ("metrics.jsonl", "origin.json"):
        if (source / name).exists():
            shutil.copy(source / name, folder)
"""


def measure(label, words, variables=os.environ):
    started = time.monotonic()
    process = subprocess.Popen([TURNLAB, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=variables)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    print(f"{label:36} {time.monotonic() - started:5.1f} s, {usage.ru_maxrss / 1024:4.0f} MB", flush=True)


def filled(study, out, variables=os.environ):
    """Make a store with the turnlab that these variables import, and return the keys of its study."""
    real = [f"study={study}", "algo=ppo", "reward.density=dense", "seeds=1", f"out={out}-real"]
    subprocess.run([TURNLAB, *real], env=variables, check=True, capture_output=True)
    rates = ",".join(f"{step}e-6" for step in range(1, RUNS // SEEDS // 4 + 1))
    words = [f"study={study}", f"algo.lr={rates}", f"seeds={SEEDS}", f"out={out}"]
    subprocess.run([sys.executable, "-c", FILL, f"{out}-real", *words], env=variables, check=True)
    return words


def main():
    with tempfile.TemporaryDirectory() as scratch:
        (study := Path(scratch, "store_size.yaml")).write_text(STUDY)
        words = filled(study, f"{scratch}/new")
        for verb in ("plan", "status", "report"):
            measure(f"{verb}", [verb, *words])

        archive = subprocess.check_output(["git", "archive", RELEASE, "core"], cwd=Path(__file__).parents[2])
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        release = os.environ | {"PYTHONPATH": f"{scratch}/core"}
        words = filled(study, f"{scratch}/old", release)
        measure("format 1: the release's plan", ["plan", *words], release)
        measure("format 1: plan", ["plan", *words])
        measure("format 1: prepare, which migrates", ["prepare", *words])
        measure("migrated: plan", ["plan", *words])


if __name__ == "__main__":
    main()
