"""The verb `judge`."""

from turnlab.cli.arguments import parse
from turnlab.cli.train import hand_over
from turnlab.config.keys import keys_in
from turnlab.errors import InputError
from turnlab.log import warn
from turnlab.stages.graph import Graph
from turnlab.stages.judge import add_audit
from turnlab.store.files import read_lines, write_json, write_lines
from turnlab.store.jobs import Job
from turnlab.study.export import model_folder
from turnlab.study.lone_runs import SCORED_TASKS, SINGLE_OPTIONS, config_and_seed, make, play_keys

AUDITED = ("accuracy", "precision", "recall", "f1", "episodes", "goals", "unjudged", "model_labelled")


def main(words: list[str]) -> int:
    request = parse(words, *SINGLE_OPTIONS)
    keys = [key for key in (*play_keys(), *keys_in("sft")) if not key.startswith("eval.") and key not in SCORED_TASKS]
    config, seed = config_and_seed(request, [*keys, "train.checkpoint_seconds"])
    if not config.judge.name or not (config.judge.tasks or config.judge.data) or seed:
        raise InputError("this verb needs judge=MODEL, and episodes: judge.tasks=N or judge.data=FILE. It has no seed.")
    graph = Graph()
    folder = model_folder(request, config.judge.name, "judge") if config.judge.learns else None
    stage = add_audit(graph, config)
    if not (folders := make(graph, stage, request)):
        return 1
    audit = Job(request.store / folders[stage])
    found = {key: value for key, value in audit.result().items() if key in AUDITED}
    labels = "model-labelled" if found["model_labelled"] else "labelled"
    rates = (f"{key} {'undefined' if found[key] is None else format(found[key], '.1%')}" for key in AUDITED[:4])
    print(f"On {found['episodes']} {labels} episodes of {found['goals']} unseen goals, balanced: {', '.join(rates)}")
    if found["unjudged"]:
        warn(f"the judge gave no verdict on {found['unjudged']} more.")
    write_json(request.out / "audit.json", found)
    write_lines(request.out / "audit.jsonl", read_lines(audit.output))
    if folder:
        hand_over(audit.parents("judge")[0], folder)
    return 0
