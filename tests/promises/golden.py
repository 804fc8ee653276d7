"""Golden runs: tiny runs whose results may change only when `BEHAVIOUR` is raised.

    python tests/promises/golden.py record    writes golden.json, as `make golden` does
    python tests/promises/golden.py hashes    prints the hash of each run's weights, to compare on one machine

The last bits of a float differ between CPUs. So what was sampled and rewarded is compared exactly, and the metrics and
the weights are compared with a tolerance.
"""

import hashlib
import json
import math
import os
import shutil
import sys
import tempfile
import zlib
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import turnlab
from turnlab.cli import main as command_line
from turnlab.config.keys import fields
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.config.resolving import resolve
from turnlab.launch.config import LauncherConfig
from turnlab.store import BEHAVIOUR

HERE = Path(__file__).resolve().parent
GOLDEN = HERE / "golden.json"
CHANGED = (
    "turnlab's results have changed, and its behaviour number has not. If that is meant, raise BEHAVIOUR in "
    "store/__init__.py, add its correction to store/history/corrections.py, and run `make golden`."
)
TOLERANCE = {"rel_tol": 1e-3, "abs_tol": 1e-4}
METRICS = ("episodes", "reward", "validation_success", "loss", "grad_norm", "kl", "entropy", "clip_share")
METRICS += ("critic_loss", "critic_grad_norm", "replay_loss")

BUDGET = {"train.updates": 2, "train.batch_size": 8, "train.tasks": 4, "train.validation_tasks": 2, "eval.tasks": 4}
LOCK = BUDGET | {"env": "golden_env:Lock", "reward.density": "dense", "policy.max_new_tokens": 4}
# This run is trained first, into the folder `model`, from which most other cases start.
WARM_START = LOCK | {"policy": "base", "sft.demos": 8, "sft.epochs": 20, "sft.lr": 1e-2, "train.updates": 0}
# With a high rate and a second epoch, the probability ratios reach the clip.
GRPO = LOCK | {"policy": "model", "algo": "grpo", "algo.group_size": 4, "algo.lr": 2e-3, "algo.epochs": 2}
DOMNET = BUDGET | {"policy": "domnet", "env": "miniwob", "env.task": "click-test-2", "env.max_steps": 1}
DOMNET |= {"env.pages": 1, "env.remember": True, "train.batch_size": 4, "train.tasks": 2}
DOMNET |= {"train.validation_tasks": 0, "eval.tasks": 1, "sft.demos": 1, "sft.epochs": 0}
NOVICE = {"policy": "novice", "novice.layers": 1, "novice.heads": 1, "novice.tasks": 8, "novice.updates": 60}
# WebRL and its baselines take more steps in an update, and would collapse at GRPO's rate.
BY_TURN = GRPO | {"algo.lr": 3e-4, "algo.epochs": 1}

RUNS = {name: GRPO | {"algo": name} for name in ALGORITHMS} | {
    **{name: BY_TURN | {"algo": name} for name in ("webrl", "reinforce", "awr", "digirl", "filtered_bc")},
    "a2c": DOMNET | {"algo": "a2c", "algo.demo_share": 0.25},
    "wge": DOMNET | {"algo": "wge", "algo.workflow_episodes": 2, "algo.replay_steps": 1, "algo.replay_episodes": 2},
    "warm_start": WARM_START,
    "lora": GRPO | {"policy.lora_rank": 4, "sft.demos": 2, "sft.lr": 1e-3},
    "novice": LOCK | NOVICE | {"novice.vocabulary": 270, "algo.group_size": 4},
    "discounted_ppo": GRPO | {"algo": "ppo", "algo.gamma": 0.9, "algo.lam": 0.8, "algo.critic": "head"},
    "sparse": GRPO | {"reward.density": "sparse"},
    "milestones": GRPO | {"reward.density": "milestones"},
    "native": GRPO | {"reward.density": "native"},
    "shuffled": GRPO | {"reward.shuffle": True},
    "overlong": GRPO | {"reward.overlong_buffer": 0.5, "reward.overlong_limit": 12},
}

# Each is the rest of a line of `turnlab eval`.
EVALUATIONS = {
    "corridor": "env=corridor policy=random",
    "corridor_expert": "env=corridor policy=expert",
    "ladder": "env=ladder policy=random",
    "lock": "env=known_answer env.task=lock policy=random",
    "cue": "env=known_answer env.task=cue policy=random",
    "delay": "env=known_answer env.task=delay policy=random",
    "distraction": "env=known_answer env.task=distraction policy=random",
    "textworld": "env=textworld env.task=w2-o2-q2 policy=expert",
    "dataset": "env=dataset env.data=rows.jsonl env.test_tasks=4 policy=model policy.max_new_tokens=4",
    "gymnasium": "env=gymnasium env.task=golden_env:Guess-v0 policy=model",
    "greedy": "env=golden_env:Lock policy=model eval.temperature=0",
}

# Many defaults follow from other settings. No model is fetched to resolve them.
LARGE = {"policy": "HuggingFaceTB/SmolLM2-135M-Instruct", "algo": "ppo"}
DEFAULTS_UNDER = {f"algo={name}": {"algo": name} for name in ALGORITHMS} | {
    "algo=a2c": {"algo": "a2c", "policy": "cnn", "env": "miniwob"},
    "algo=wge": {"algo": "wge", "policy": "domnet", "env": "miniwob", "sft.demos": 1},
    "env=corridor": {"env": "corridor"},
    "env=ladder": {"env": "ladder"},
    "env=known_answer": {"env": "known_answer"},
    "env=miniwob": {"env": "miniwob"},
    "env=shop": {"env": "shop"},
    "env=gymnasium": {"env": "gymnasium", "env.task": "golden_env:Guess-v0"},
    "novice": {"policy": "novice"},
    "large": LARGE,
    "large with LoRA": LARGE | {"policy.lora_rank": 8},
    "large in a browser": LARGE | {"env": "shop"},
    "large on a data set": LARGE | {"env": "dataset", "env.data": "rows.jsonl", "env.test_tasks": 4},
}


def measure(run_command):
    """Run every case in the current folder, and return the results by case, with the study's `Results`."""
    shutil.copytree(HERE / "format_1" / "base", "base")
    shutil.copy(HERE / "golden_env.py", ".")
    rows = [{"prompt": f"Lock {number}.", "answer": "bb" if number % 2 else "a"} for number in range(24)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("golden.yaml").write_text(json.dumps({"question": "Are the results the same?", "arms": RUNS, "seeds": 1}))

    run_command(" ".join(["train", *(f"{key}={value}" for key, value in WARM_START.items())]))
    run_command("study=golden.yaml")
    results = turnlab.load("reports/golden/cpu")
    run_ids = dict(zip(results.runs["arm"], results.runs["run_id"], strict=True))
    cases = {}
    for name, settings in RUNS.items():
        start = Path(settings["policy"])
        cases[f"run {name}"] = summarise_run(results, run_ids[name], start)
    for name, line in EVALUATIONS.items():
        run_command(f"eval eval.tasks=4 {line}")
        cases[f"eval {name}"] = summarise_evaluation(Path("episodes.jsonl"))
    return cases | defaults(), results


def summarise_run(results, run_id, start):
    """Return what a run played, its metrics at each update, and how its weights differ from those in `start`."""
    turns = results.turns(run_id)
    played = turns[["split", "update", "task", "turn", "observation", "action", "end"]]
    rows = read_lines(Path("results/runs", run_id, "metrics.jsonl"))
    metrics = {name: [short(row[name]) for row in rows if name in row] for name in METRICS}
    weights = weights_in(results.model(run_id))
    before = weights_in(start)  # an adapter, a novice and a network have none
    return {
        "episodes": digest(played.to_numpy().tolist()),
        "rewards": digest(turns["reward"].round(9).tolist()),
        "scores": results.runs.set_index("run_id").loc[run_id, ["success_start", "success"]].tolist(),
        "metrics": {name: values for name, values in metrics.items() if values},
        "weights": projections({name: weights[name] - before.get(name, 0) for name in weights}),
    }


def summarise_evaluation(path):
    """Return the endings of an evaluation's episodes, and a digest of their tasks and turns."""
    episodes = read_lines(path)
    played = [
        [row["task"], row["goal"], *(message["content"] for message in (*row["messages"], row["last"]))]
        for row in episodes
    ]
    return {"ends": " ".join(row["end"] for row in episodes), "episodes": digest(played)}


def defaults():
    """Return the default of every setting, as resolved under some common choices, and as each environment declares."""

    def resolved(settings):  # the device says where a run is made, and is no part of its id
        return resolve(settings | {"policy.device": None}).sections()

    usual = resolved({})
    cases = {"defaults": usual}
    for name, settings in DEFAULTS_UNDER.items():
        sections = resolved(settings)
        cases[f"defaults under {name}"] = {section: own for section, own in sections.items() if own != usual[section]}
    for name, kind in ENVS.items():
        if ":" not in name:
            cases[f"defaults declared by env={name}"] = {
                key: getattr(kind(), field.name) for key, field in fields("env", kind).items()
            }
    return json.loads(json.dumps(cases).replace(f"{Path.cwd()}/", ""))


def weights_in(folder):
    return {name: values for path in folder.glob("*.safetensors") for name, values in load_file(path).items()}


def projections(tensors):
    """Return the length of these tensors as one vector, and its projections on three fixed random directions."""
    totals, squares = np.zeros(3), 0.0
    for name, tensor in sorted(tensors.items()):
        values = tensor.ravel().astype(float)
        # NumPy promises that RandomState's numbers never change.
        totals += np.random.RandomState(zlib.crc32(name.encode())).standard_normal((3, len(values))) @ values
        squares += values @ values
    length = math.sqrt(squares)
    # A projection near 0 is as uncertain as any other, so each is moved away from 0 for the relative tolerance.
    return [short(value) for value in (length, *(totals + 5 * length))]


def short(value):
    return float(f"{value:.6g}")


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def differences(recorded, now):
    """Return a line for each recorded result that has changed. What only one side has is no change."""
    lines = []
    for name in recorded.keys() & now.keys():
        same = (lambda old, new: old == new) if name.startswith("defaults") else is_close
        old, new = recorded[name], now[name]
        if name.startswith("defaults under"):  # these hold only the sections that differ from the usual ones
            old, new = recorded["defaults"] | old, now["defaults"] | new
        lines += compare(name, old, new, same)
    return sorted(lines)


def compare(name, old, new, same):
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for key in old.keys() & new.keys() for line in compare(f"{name}: {key}", old[key], new[key], same)]
    return [] if same(old, new) else [f"{name} was {old!r}, and is {new!r}"]


def is_close(old, new):
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_close, old, new))
    if isinstance(old, int | float) and isinstance(new, int | float):
        return math.isclose(old, new, **TOLERANCE)
    return old == new


def keeping(old, new):
    """Return the entries of `new`, each with its value in `old` if it has one."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: keeping(old[key], value) if key in old else value for key, value in new.items()}
    return old


def record(cases, behaviour, path):
    """Write the results of the cases to `path`, unless they have changed and the behaviour number has not risen."""
    if path.exists():
        recorded = json.loads(path.read_text())
        if behaviour < recorded["behaviour"]:
            raise SystemExit(f"BEHAVIOUR is {behaviour}, and cannot fall below the recorded {recorded['behaviour']}.")
        if behaviour == recorded["behaviour"]:
            if changes := differences(recorded["cases"], cases):
                raise SystemExit("\n".join([*changes, CHANGED]))
            cases = keeping(recorded["cases"], cases)  # so that another CPU's last bits make no diff
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    path.write_text(f'{{"behaviour": {behaviour}, "cases": {{\n{lines}\n}}}}\n')


def run_inline(line):
    if status := command_line([*line.split(), "launcher=inline"]):
        raise SystemExit(f"`turnlab {line}` ended with status {status}.")


def main(mode):
    if mode not in (["record"], ["hashes"]):
        raise SystemExit(__doc__)
    # The number of threads decides the last bits, so use a worker's, as the tests do.
    os.environ.update({name: value for name, value in LauncherConfig().variables().items() if "_THREADS" in name})
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        cases, results = measure(run_inline)
    if mode == ["record"]:
        record(cases, BEHAVIOUR, GOLDEN)
    else:
        for run in results.runs.sort_values("arm").itertuples():
            print(run.weights_sha256, run.arm)


if __name__ == "__main__":
    main(sys.argv[1:])
