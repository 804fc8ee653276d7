"""The verbs that run one model without a study: `train`, `eval`, `demos`, `judge` and `pretrain`."""

from collections import Counter
from typing import Any

from turnlab.analysis.fair_scores import on_training_tasks
from turnlab.analysis.manifest import Manifest
from turnlab.config.keys import keys_in, study_keys
from turnlab.config.run import RunConfig
from turnlab.config.seeds import played_seeds
from turnlab.data.demonstrations import shortest_wins
from turnlab.errors import InputError, StageFailed
from turnlab.log import notify, warn
from turnlab.recipes.tiny.config import RECIPES
from turnlab.stages.graph import Graph
from turnlab.stages.judge import add_audit, add_test
from turnlab.stages.merge import add_whole_model
from turnlab.stages.pretrain import add_base_model, add_pretraining
from turnlab.stages.recordings import add_recordings
from turnlab.store.files import read_lines, write_json, write_lines, write_lines_once
from turnlab.store.jobs import Job
from turnlab.store.metrics import never_started
from turnlab.study import preflight
from turnlab.study.arms import Arm
from turnlab.study.lone_runs import config_and_seed, export_model, make, make_job, model_folder
from turnlab.study.plan import add_run
from turnlab.study.request import Request
from turnlab.types import NOVICE

TASK_CHOICE = ("env.split", "env.task_seeds")
TRAINING_ONLY = ("policy.lora_rank", "policy.lora_alpha", "policy.gradient_checkpointing", "sampler.ratio_cap")
JUDGE_RATES = ("accuracy", "precision", "recall", "f1")
JUDGE_COUNTS = ("episodes", "goals", "unjudged", "model_labelled")


def train(request: Request) -> int:
    config, seed = config_and_seed(request, study_keys())
    if not config.trains:
        raise InputError(f"policy={config.policy.name} cannot be trained. `eval`, `demos` and a study's arm take it.")
    folder, graph = model_folder(request, config.policy.name), Graph()
    run = add_run(graph, Arm(config.algo.name, {}, config, {"test": config}), seed)
    model = add_whole_model(graph, config, run.rl)
    warn(*preflight.warnings(config))
    folders = make(graph, model, request)
    run, model = run.placed(folders), folders[model]
    manifest = Manifest({}, [run], graph.parents(), str(request.store), "")
    result, warnings = manifest.lone_result()
    warn(*(warning.message for warning in warnings))
    where = " on training tasks" if "test" in on_training_tasks(warnings) else ""
    before, after = (result.scores["test"][name] for name in ("success_start", "success"))
    rl = Job(request.store / run.rl)
    update = rl.update_for(config.eval.weights)
    episodes = result.episodes if config.eval.weights == "last" else rl.whole_metrics()[update]["episodes"]
    print(f"Success{where}: {before:.1%} before RL, {after:.1%} after {episodes} episodes ({result.status})")
    first, last = (Job(request.store / stage).result().get("success_by_part", {}) for stage in run.tests["test"])
    for part in (part for part in last if part in first):
        print(f"  {part}: {first[part]:.1%} before RL, {last[part]:.1%} after")
    if config.env.supports("submissions"):
        print("Outcomes are model-labelled where a judge decided.")
    if config.eval.weights != "last":
        print(f"The score and the model are those of update {update}, by eval.weights={config.eval.weights}.")
    export_model(Job(request.store / model), folder, rl.weights(update) if model == run.rl else None)
    return 0


def _rollout_keys() -> list[str]:
    """Return the keys that matter when a policy acts, and is not trained."""
    keys = keys_in("env", "policy", "novice", "context", "sampler", "endpoint", "eval", "judge")
    return [key for key in keys if key not in (*TRAINING_ONLY, "eval.weights")] + ["train.lockstep"]


def _roll_out(request: Request, config: RunConfig, seed: int, tasks: list[int]) -> Job:
    """Run the policy on these tasks, and return the finished stage that holds its episodes."""
    graph = Graph()
    key = add_test(graph, config, seed, add_base_model(graph, config), tasks, config.policy.name)
    warn(*preflight.warnings(config, trains=False))
    return make_job(graph, key, request)


def evaluate(request: Request) -> int:
    config, seed = config_and_seed(request, _rollout_keys())
    job = _roll_out(request, config, seed, played_seeds(config, "test", config.eval.tasks))
    episodes, path = read_lines(job.output), request.out / "episodes.jsonl"
    write_lines(path, episodes)
    ends = ", ".join(f"{count} {end}" for end, count in Counter(row["end"] for row in episodes).most_common())
    unstarted = sum(map(never_started, episodes))
    if faults := [row["fault"] for row in episodes if row["fault"] is not None]:
        counts = f"{unstarted} could not start and are left out, and {len(faults) - unstarted} count as not won"
        warn(f"{len(faults)} episode(s) broke down: {counts}. The first fault: {faults[0]}")
    scored = f"{len(episodes) - unstarted} {'tasks' if config.eval.attempts == 1 else 'episodes'}"
    if labelled := sum("model_labelled" in row for row in episodes):
        ends += f"; {labelled} model-labelled"
    print(f"Success: {job.result()['success']:.1%} of {scored} ({ends})")
    for part, success in job.result().get("success_by_part", {}).items():
        print(f"  {part}: {success:.1%}")
    print(f"Episodes: {path}")
    return 0


def demos(request: Request) -> int:
    read = _recorded_demos if "sft.recordings" in request.overrides else _winning_episodes
    episodes, summary = read(request)
    rows, path = [{"task": row["task"], "messages": row["messages"]} for row in episodes], request.out / "demos.jsonl"
    write_lines_once(path, rows, "demonstrations")
    print(f"{summary}\nDemonstrations: {path}")
    return 0


def _recorded_demos(request: Request) -> tuple[list[dict[str, Any]], str]:
    """Return the episodes in `sft.recordings`, and a sentence that counts them."""
    keys = ["env", "env.task", "sft.demos", "sft.recordings"]
    config, _ = config_and_seed(request, keys, {"env": "miniwob", "policy": "domnet"})
    graph = Graph()
    job = make_job(graph, add_recordings(graph, config), request)
    warn(*(warning.message for warning in job.warnings()))
    episodes = read_lines(job.output)
    return episodes, f"{len(episodes)} recordings were read."


def _winning_episodes(request: Request) -> tuple[list[dict[str, Any]], str]:
    """Return the policy's shortest win on each task, and a sentence that counts them."""
    keys = [key for key in (*_rollout_keys(), "sft.demos", "sft.recordings") if key != "eval.tasks"]
    config, seed = config_and_seed(request, keys, {"policy": "expert", "sft.demos": 100})
    if not (tasks := played_seeds(config, "demos", config.sft.demos)):
        raise InputError("sft.demos must be at least 1.")
    if held_out := {"test", "validation"}.intersection(config.env.splits_of(tasks)):
        raise InputError(
            f"env.split or env.task_seeds names {min(held_out)} tasks, and a model that imitated those would score too "
            "high. To read the expert's episodes on them, use `turnlab eval policy=expert`."
        )
    if not (wins := shortest_wins(read_lines(_roll_out(request, config, seed, tasks).output))):
        notify(f"{config.policy.name} won none of the {len(tasks)} tasks, so there is no demonstration to write.")
        raise StageFailed
    return wins, f"{len(wins)} of {len(tasks)} tasks were won."


def judge(request: Request) -> int:
    left_out = (*keys_in("eval"), *TASK_CHOICE)
    keys = [key for key in (*_rollout_keys(), *keys_in("sft")) if key not in left_out]
    config, seed = config_and_seed(request, [*keys, "train.checkpoint_seconds"])
    if not config.judge.name or not (config.judge.tasks or config.judge.data) or seed:
        raise InputError("`judge` needs judge=MODEL, and episodes: judge.tasks=N or judge.data=FILE. It takes no seed.")
    graph = Graph()
    folder = model_folder(request, config.judge.name, "judge") if config.judge.learns else None
    audit = make_job(graph, add_audit(graph, config), request)
    found = {key: value for key, value in audit.result().items() if key in (*JUDGE_RATES, *JUDGE_COUNTS)}
    labels = "model-labelled" if found["model_labelled"] else "labelled"
    rates = (f"{key} {'undefined' if found[key] is None else format(found[key], '.1%')}" for key in JUDGE_RATES)
    print(f"On {found['episodes']} {labels} episodes of {found['goals']} unseen goals, balanced: {', '.join(rates)}")
    if found["unjudged"]:
        warn(f"the judge gave no verdict on {found['unjudged']} more episodes, which those rates leave out.")
    write_json(request.out / "audit.json", found)
    write_lines(request.out / "audit.jsonl", read_lines(audit.output))
    if folder:
        export_model(audit.parents("judge")[0], folder)
    return 0


def pretrain(request: Request) -> int:
    name = request.overrides.get("policy", ["tiny"])[0]
    if name == NOVICE:
        raise InputError("policy=novice needs no pretrain: it is built by whichever command first needs it.")
    if name not in RECIPES:
        raise InputError(f"pretrain starts from random weights, so policy names a recipe: {' or '.join(RECIPES)}.")
    keys = [key for key in keys_in("env", "context", "pretrain") if key not in TASK_CHOICE]
    config, seed = config_and_seed(request, ["policy", *keys], RECIPES[name])
    folder, graph = model_folder(request, config.policy.name), Graph()
    export_model(make_job(graph, add_pretraining(graph, config, seed), request), folder)
    return 0
