"""The verb `demos`."""

from typing import Any

from turnlab.cli.arguments import parse
from turnlab.config.seeds import played_seeds
from turnlab.data.demonstrations import shortest_wins
from turnlab.errors import InputError
from turnlab.log import notify, warn
from turnlab.stages.graph import Graph
from turnlab.stages.recordings import add_recordings
from turnlab.store.files import read_lines, write_lines_once
from turnlab.store.jobs import Job
from turnlab.study.lone_runs import SINGLE_OPTIONS, config_and_seed, make, play, play_keys
from turnlab.study.request import Request


def main(words: list[str]) -> int:
    request = parse(words, *SINGLE_OPTIONS)
    return _from_recordings(request) if "sft.recordings" in request.overrides else _from_play(request)


def _from_recordings(request: Request) -> int:
    keys = ["env", "env.task", "sft.demos", "sft.recordings"]
    config, _ = config_and_seed(request, keys, {"env": "miniwob", "policy": "domnet"})
    graph = Graph()
    stage = add_recordings(graph, config)
    if not (folders := make(graph, stage, request)):
        return 1
    job = Job(request.store / folders[stage])
    warn(*(warning.message for warning in job.warnings()))
    rows = read_lines(job.output)
    return _write(request, rows, f"{len(rows)} recordings were read.")


def _from_play(request: Request) -> int:
    keys = [key for key in (*play_keys(), "sft.demos", "sft.recordings") if key != "eval.tasks"]
    config, seed = config_and_seed(request, keys, {"policy": "expert", "sft.demos": 100})
    if not (tasks := played_seeds(config, "demos", config.sft.demos)):
        raise InputError("sft.demos must be at least 1.")
    if held_out := {"test", "validation"}.intersection(config.env.splits_of(tasks)):
        raise InputError(
            f"env.split or env.task_seeds names {min(held_out)} tasks, and a model that imitated those would score too "
            "high. To read the expert's episodes on them, use `turnlab eval policy=expert`."
        )
    if not (played := play(request, config, seed, tasks)):
        return 1
    if not (wins := shortest_wins(read_lines(played.output))):
        notify(f"{config.policy.name} won none of the {len(tasks)} tasks.")
        return 1
    return _write(request, wins, f"{len(wins)} of {len(tasks)} tasks were won.")


def _write(request: Request, episodes: list[dict[str, Any]], count: str) -> int:
    rows, path = [{"task": row["task"], "messages": row["messages"]} for row in episodes], request.out / "demos.jsonl"
    write_lines_once(path, rows, "demonstrations")
    print(f"{count}\nDemonstrations: {path}")
    return 0
