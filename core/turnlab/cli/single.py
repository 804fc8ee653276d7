"""The verbs that run one stage without a study: train, eval, demos, judge and pretrain. They share the cache."""

import filecmp
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from turnlab.cli.arguments import Arguments, parse
from turnlab.cli.launching import launch
from turnlab.policies import TINY_VISION_TASKS
from turnlab.settings import InputError, unknown
from turnlab.stages.demonstrations import shortest_wins
from turnlab.store.files import as_lines, read_lines, replacing, write_json, write_lines
from turnlab.store.jobs import MODEL, Job
from turnlab.study import advice
from turnlab.study.arms import Arm
from turnlab.study.files import run_seeds
from turnlab.study.graph import Graph
from turnlab.study.keys import (
    Settings,
    keys_in,
    no_effect,
    parse_seeds,
    played_seeds,
    require,
    resolve,
    study_keys,
    unused,
)
from turnlab.study.plan import Manifest, add_run, other_code
from turnlab.training.config import RunConfig

SCALES: dict[str, Settings] = {
    "cpu": {},
    "smoke": {
        "train.updates": 2,
        "train.tasks": 8,
        "train.batch_size": 16,
        "train.validation_tasks": 8,
        "eval.tasks": 16,
        "pretrain.tasks": 20,
        "pretrain.updates": 20,
        "pretrain.habit_updates": 5,
    },
}
RECIPES: dict[str, Settings] = {  # of the shipped models
    "tiny": {},
    "tiny_vision": {
        "env": "miniwob",
        "env.task": "+".join(TINY_VISION_TASKS),
        "env.max_steps": 2,
        "pretrain.tasks": 3000,
        "pretrain.vocabulary": 640,
        "pretrain.layers": 2,
        "pretrain.updates": 2000,
        "pretrain.lr": 2e-3,
        "pretrain.habit_updates": 100,
    },
    "tiny_shop": {
        "env": "shop",
        "pretrain.tasks": 600,
        "pretrain.vocabulary": 448,
        "pretrain.layers": 2,
        "pretrain.batch_size": 16,
        "pretrain.updates": 900,
        "pretrain.habit_updates": 100,
        "pretrain.habit_aimless": 0.8,
    },
    "tiny_alfworld": {  # aimless play alone, so that it knows no task type
        "env": "alfworld",
        "env.train_split": "valid_train",
        "pretrain.tasks": 184,
        "pretrain.vocabulary": 768,
        "pretrain.layers": 2,
        "pretrain.batch_size": 8,
        "pretrain.updates": 0,
        "pretrain.habit_updates": 250,
        "pretrain.habit_lr": 3e-3,
        "pretrain.habit_aimless": 1.0,
    },
}
PLAY = ("env", "policy", "context", "sampler", "endpoint", "eval", "judge")
AUDITED = ("accuracy", "precision", "recall", "f1", "episodes", "goals", "unjudged", "model_labelled")
TRAINING_ONLY = ("policy.lora_rank", "policy.lora_alpha", "policy.gradient_checkpointing", "sampler.ratio_cap")


def _play_keys() -> list[str]:
    return [key for key in keys_in(*PLAY) if key not in TRAINING_ONLY]


def _request(
    words: list[str], keys: Callable[[], list[str]], defaults: Settings | None = None
) -> tuple[Arguments, RunConfig, int]:
    """`keys` is asked once the user's code, which may add some, has been imported."""
    arguments = parse(words, "scale", "seed", "seeds")
    require(arguments.overrides, [*keys(), *arguments.own_keys])
    options = arguments.options
    if (scale := options.get("scale", "cpu")) not in SCALES:
        raise unknown("scale", scale, SCALES)
    seeds = parse_seeds("seed", options["seed"]) if "seed" in options else run_seeds(options.get("seeds", 1))
    if len(seeds) > 1 or any(len(values) > 1 for values in arguments.overrides.values()):
        raise InputError("this verb takes one seed and one value for each key. A study sweeps them.")
    settings = {key: values[0] for key, values in arguments.overrides.items()}
    config = resolve((defaults or {}) | SCALES[scale] | settings)
    for key in unused(settings, config):
        raise InputError(no_effect(key))
    return arguments, config, seeds[0]


def _make(graph: Graph, stage: str, arguments: Arguments) -> bool:
    """Run the graph, so that this stage's output is there."""
    made = launch(graph.stages.values(), arguments, arguments.store / "single" / stage, [stage])
    _warn(other_code(Manifest({}, [], graph.parents(), str(arguments.store), "").origins()[1]))
    return made


def _warn(lines: Iterable[str]) -> None:
    for line in lines:
        print(f"turnlab: warning: {line}", file=sys.stderr)


def _model_folder(arguments: Arguments, base: str, name: str = MODEL) -> Path:
    """It is replaced only while it is an untouched copy of a stored model."""
    folder = arguments.out / name
    if Path(base).expanduser().resolve() == folder.resolve():
        raise InputError(f"the trained model would replace its own base, {folder}. Choose another out.")
    if folder.exists():
        jobs = (
            Job(path) for kind in ("rl", "merge", "pretrain", "judge") for path in arguments.store.glob(f"{kind}-*")
        )
        stored = (job.output for job in jobs if job.available)
        if not folder.is_dir() or not any(_same_files(folder, model) for model in stored):
            raise InputError(f"{folder} exists, and is not just a copy of a stored model. Move it, or set out.")
    return folder


def _same_files(a: Path, b: Path) -> bool:
    names = sorted(path.name for path in a.iterdir())
    return names == sorted(path.name for path in b.iterdir()) and filecmp.cmpfiles(a, b, names)[0] == names


def _export(job: Job, folder: Path) -> None:
    with replacing(folder) as scratch:
        shutil.copytree(job.output, scratch)
    print(f"Model: {folder}\nStage: {job.path}")


def train(words: list[str]) -> int:
    arguments, config, seed = _request(words, study_keys)
    folder, graph = _model_folder(arguments, config.policy.name), Graph()
    run = add_run(graph, Arm(config.algo.name, {}, config, {"test": config}), seed)
    model = graph.whole_model(config, run.rl)
    _warn(advice.warnings(config))
    if not _make(graph, model, arguments):
        return 1
    result = Manifest({}, [run], graph.parents(), str(arguments.store), "").read(run)
    before, after = (result.scores["test"][name] for name in ("success_start", "success"))
    print(f"Success: {before:.1%} before RL, {after:.1%} after {result.episodes} episodes ({result.status})")
    if config.env.offers("submissions"):
        print("Outcomes are model-labelled where a judge decided.")
    _export(Job(arguments.store / model), folder)
    return 0


def pretrain(words: list[str]) -> int:
    scored = ("env.split", "env.task_seeds")
    if (name := parse(words, "scale", "seed", "seeds").overrides.get("policy", ["tiny"])[0]) not in RECIPES:
        raise InputError(f"pretrain starts from nothing. policy names the recipe to follow: {' or '.join(RECIPES)}.")
    arguments, config, seed = _request(
        words,
        lambda: ["policy", *(key for key in keys_in("env", "context", "pretrain") if key not in scored)],
        RECIPES[name],
    )
    folder, graph = _model_folder(arguments, config.policy.name), Graph()
    stage = graph.pretraining(config, seed)
    if not _make(graph, stage, arguments):
        return 1
    _export(Job(arguments.store / stage), folder)
    return 0


def judge(words: list[str]) -> int:
    def keys() -> list[str]:
        played = (key for key in _play_keys() if not key.startswith("eval."))
        return [key for key in (*played, *keys_in("sft")) if key not in ("env.split", "env.task_seeds")]

    arguments, config, seed = _request(words, keys)
    if not config.judge.name or not (config.judge.tasks or config.judge.data) or seed:
        raise InputError("this verb needs judge=MODEL, and episodes: judge.tasks=N or judge.data=FILE. It has no seed.")
    graph = Graph()
    folder = _model_folder(arguments, config.judge.name, "judge") if config.judge.learns else None
    if not _make(graph, stage := graph.audit(config), arguments):
        return 1
    audit = Job(arguments.store / stage)
    found = {key: value for key, value in audit.result().items() if key in AUDITED}
    labels = "model-labelled" if found["model_labelled"] else "labelled"
    rates = (f"{key} {'undefined' if found[key] is None else format(found[key], '.1%')}" for key in AUDITED[:4])
    print(f"On {found['episodes']} {labels} episodes of {found['goals']} unseen goals, balanced: {', '.join(rates)}")
    _warn([f"the judge gave no verdict on {found['unjudged']} more."] if found["unjudged"] else [])
    write_json(arguments.out / "audit.json", found)
    write_lines(arguments.out / "audit.jsonl", read_lines(audit.output))
    if folder:
        _export(Job(arguments.store / graph.judge(config)[0]), folder)
    return 0


def _play(arguments: Arguments, config: RunConfig, seed: int, tasks: list[int]) -> Job | None:
    graph = Graph()
    stage = graph.evaluation(config, seed, [], tasks, config.policy.name)
    _warn(advice.warnings(config, trains=False))
    return Job(arguments.store / stage) if _make(graph, stage, arguments) else None


def evaluate(words: list[str]) -> int:
    arguments, config, seed = _request(words, _play_keys)
    if not (job := _play(arguments, config, seed, played_seeds(config, "test", config.eval.tasks))):
        return 1
    episodes, path = read_lines(job.output), arguments.out / "episodes.jsonl"
    write_lines(path, episodes)
    ends = ", ".join(f"{count} {end}" for end, count in Counter(row["end"] for row in episodes).most_common())
    if faults := [row["fault"] for row in episodes if row["fault"] is not None]:
        _warn([f"{len(faults)} episode(s) broke down, and are not scored. The first: {faults[0]}"])
    scored = f"{len(episodes) - len(faults)} {'tasks' if config.eval.attempts == 1 else 'episodes'}"
    if labelled := sum("model_labelled" in row for row in episodes):
        ends += f"; {labelled} model-labelled"
    print(f"Success: {job.result()['success']:.1%} of {scored} ({ends})\nEpisodes: {path}")
    return 0


def demos(words: list[str]) -> int:
    def keys() -> list[str]:
        return [key for key in (*_play_keys(), "sft.demos", "sft.recordings") if key != "eval.tasks"]

    if "sft.recordings" in parse(words, "scale", "seed", "seeds").overrides:
        defaults = {"env": "miniwob", "policy": "domnet"}
        arguments, config, _ = _request(words, lambda: ["env", "env.task", "sft.demos", "sft.recordings"], defaults)
        if not _make(graph := Graph(), stage := graph.recordings(config), arguments):
            return 1
        rows = read_lines((job := Job(arguments.store / stage)).output)
        _warn(filter(None, [job.result()["note"]]))
        return _write_demos(arguments, rows, f"{len(rows)} recordings were read.")
    arguments, config, seed = _request(words, keys, {"policy": "expert", "sft.demos": 100})
    if not (tasks := played_seeds(config, "demos", config.sft.demos)):
        raise InputError("sft.demos must be at least 1.")
    if not (played := _play(arguments, config, seed, tasks)):
        return 1
    if not (wins := shortest_wins(read_lines(played.output))):
        print(f"turnlab: {config.policy.name} won none of the {len(tasks)} tasks.", file=sys.stderr)
        return 1
    if held_out := {"test", "validation"}.intersection(config.env.splits_of(tasks)):
        print(f"turnlab: warning: these are {min(held_out)} tasks. Do not train on them.", file=sys.stderr)
    return _write_demos(arguments, wins, f"{len(wins)} of {len(tasks)} tasks were won.")


def _write_demos(arguments: Arguments, episodes: list[dict[str, Any]], count: str) -> int:
    rows, path = [{"task": row["task"], "messages": row["messages"]} for row in episodes], arguments.out / "demos.jsonl"
    if path.exists() and path.read_bytes() != as_lines(rows):  # it may have been edited by hand
        raise InputError(f"{path} exists and holds other demonstrations. Move it, or choose another out.")
    write_lines(path, rows)
    print(f"{count}\nDemonstrations: {path}")
    return 0
