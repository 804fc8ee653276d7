"""Times plan, status and report on stores of 1,000 and 10,000 runs. The stored runs are copies of one real run."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turnlab.cli.arguments import parse
from turnlab.study.request import STUDY_OPTIONS
from turnlab.study.study import Study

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
primary:
  - {arm: {reward.density: dense}, against: {reward.density: sparse}}
  - {arm: {reward.density: dense}, against: {reward.density: sparse}, metric: auc}
"""
SEEDS = 10


def fill(words, real):
    arguments = parse(words, *STUDY_OPTIONS)
    for index, stage in enumerate(Study(arguments).plan.graph.stages.values()):
        source, folder = next(real.glob(f"results/runs/{stage.kind}-*")), arguments.store / stage.id
        folder.mkdir(parents=True)
        result = json.loads((source / "done.json").read_text())
        (folder / "done.json").write_text(json.dumps(result | {"success": index % 97 / 100}))
        if stage.kind == "rl":
            shutil.copy(source / "metrics.jsonl", folder)


def measure(words):
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([TURNLAB, *words], stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.monotonic() - started, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as scratch:
        real, study = Path(scratch, "real"), Path(scratch, "store_size.yaml")
        study.write_text(STUDY)
        measure([f"study={study}", "algo=ppo", "reward.density=dense", "seeds=1", f"out={real}"])
        for runs in (1_000, 10_000):
            rates = ",".join(f"{step}e-6" for step in range(1, runs // SEEDS // 4 + 1))
            words = [f"study={study}", f"algo.lr={rates}", f"seeds={SEEDS}", f"out={scratch}/{runs}"]
            fill(words, real)
            for verb in ("plan", "status", "report"):
                print("{:6} runs, {:6}: {:5.1f} s, {:4.0f} MB".format(runs, verb, *measure([verb, *words])), flush=True)


if __name__ == "__main__":
    main()
