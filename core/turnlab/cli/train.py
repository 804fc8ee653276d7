"""The verb `train`: one model, without a study."""

from pathlib import Path

from turnlab.analysis.fair_scores import on_training_tasks
from turnlab.analysis.manifest import Manifest
from turnlab.cli.arguments import parse
from turnlab.config.keys import study_keys
from turnlab.log import warn
from turnlab.stages.graph import Graph
from turnlab.stages.merge import add_whole_model
from turnlab.store.jobs import Job
from turnlab.study import advice
from turnlab.study.arms import Arm
from turnlab.study.export import export, model_folder
from turnlab.study.lone_runs import SINGLE_OPTIONS, config_and_seed, make
from turnlab.study.plan import add_run


def main(words: list[str]) -> int:
    request = parse(words, *SINGLE_OPTIONS)
    config, seed = config_and_seed(request, study_keys())
    folder, graph = model_folder(request, config.policy.name), Graph()
    run = add_run(graph, Arm(config.algo.name, {}, config, {"test": config}), seed)
    model = add_whole_model(graph, config, run.rl)
    warn(*advice.warnings(config))
    if not (folders := make(graph, model, request)):
        return 1
    run, model = run.placed(folders), folders[model]
    manifest = Manifest({}, [run], graph.parents(), str(request.store), "")
    result, warnings = manifest.lone_result()
    warn(*(warning.message for warning in warnings))
    where = " on training tasks" * ("test" in on_training_tasks(warnings))
    before, after = (result.scores["test"][name] for name in ("success_start", "success"))
    rl = Job(request.store / run.rl)
    update = rl.update_for(config.eval.weights)
    episodes = result.episodes if config.eval.weights == "last" else rl.whole_metrics()[update]["episodes"]
    print(f"Success{where}: {before:.1%} before RL, {after:.1%} after {episodes} episodes ({result.status})")
    if config.env.supports("submissions"):
        print("Outcomes are model-labelled where a judge decided.")
    if config.eval.weights != "last":
        print(f"The score and the model are those of update {update}, by eval.weights={config.eval.weights}.")
    hand_over(Job(request.store / model), folder, rl.weights(update) if model == run.rl else None)
    return 0


def hand_over(job: Job, folder: Path, weights: Path | None = None) -> None:
    export(weights or job.output, folder)
    print(f"Model: {folder}\nStage: {job.path}")
