"""What the verbs that run without a study have in common. They share the cache with studies."""

import shlex

from turnlab.config.keys import Settings, keys_in, require
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.seeds import parse_seeds, run_seeds
from turnlab.config.unused import idle, no_effect, unused
from turnlab.errors import InputError, unknown
from turnlab.log import warn
from turnlab.stages.graph import Graph
from turnlab.stages.judge import add_test
from turnlab.stages.pretrain import add_base_model
from turnlab.store import snapshots
from turnlab.store.jobs import Job
from turnlab.study import advice
from turnlab.study.cache import Placement
from turnlab.study.definition.loading import SMOKE
from turnlab.study.launching import check_launcher, launch
from turnlab.study.request import Request

SINGLE_OPTIONS = ("scale", "seed", "seeds")
SCALES: dict[str, Settings] = {
    "cpu": {},
    "smoke": {
        **SMOKE,
        "train.updates": 2,
        "train.tasks": 8,
        "train.batch_size": 16,
        "train.validation_tasks": 8,
        "eval.tasks": 16,
        "novice.tasks": 16,
        "novice.updates": 20,
        "pretrain.tasks": 20,
        "pretrain.updates": 20,
        "pretrain.habit_updates": 5,
    },
}
PLAY = ("env", "policy", "novice", "context", "sampler", "endpoint", "eval", "judge")
SCORED_TASKS = ("env.split", "env.task_seeds")
TRAINING_ONLY: tuple[str, ...] = (
    "policy.lora_rank",
    "policy.lora_alpha",
    "policy.gradient_checkpointing",
    "sampler.ratio_cap",
)
TRAINING_ONLY += ("eval.weights",)


def play_keys() -> list[str]:
    return [key for key in keys_in(*PLAY) if key not in TRAINING_ONLY] + ["train.lockstep"]


def config_and_seed(request: Request, keys: list[str], defaults: Settings | None = None) -> tuple[RunConfig, int]:
    """`keys` are those that the verb takes."""
    require(request.overrides, [*keys, *request.own_keys])
    options = request.options
    if (scale := options.get("scale", "cpu")) not in SCALES:
        raise unknown("scale", scale, SCALES)
    seeds = parse_seeds("seed", options["seed"]) if "seed" in options else run_seeds(options.get("seeds", 1))
    if len(seeds) > 1:
        raise InputError("this verb takes one seed. A study has several.")
    return config_of(request, (defaults or {}) | SCALES[scale]), seeds[0]


def config_of(request: Request, defaults: Settings) -> RunConfig:
    config = resolve(defaults | (settings := request.pinned()))
    if unread := unused(settings, config):
        raise InputError(no_effect(min(unread), config))
    warn(*sorted(idle(settings, config).values()))
    return config


def make(graph: Graph, key: str, request: Request) -> dict[str, str] | None:
    """Run the graph, so that this stage's output is there. Return each key's folder, or None if a stage failed."""
    placement = Placement(graph, request.store, snapshots.present(request.out), request.redo)
    earlier = {version.job.path.name: version.spec for version in placement.to_accept()}
    last = earlier.keys() - {parent for spec in earlier.values() for parent in spec.made_from()}
    where = [f"out={request.options['out']}"] if "out" in request.options else []
    verdict = placement.verdict(shlex.join(["turnlab", "accept", f"run={','.join(sorted(last))}", *where]))
    graph.place(folders := placement.folders())
    check_launcher(request, graph.stages.values())  # a refusal leaves nothing behind
    request.workspace()
    placement.claim(verdict)
    warn(*placement.lacking())
    is_made = launch(graph.stages.values(), request, request.store / "single" / key, [folders[key]])
    return folders if is_made else None


def play(request: Request, config: RunConfig, seed: int, tasks: list[int]) -> Job | None:
    """Return the finished stage that holds the policy's episodes on these tasks."""
    graph = Graph()
    key = add_test(graph, config, seed, add_base_model(graph, config), tasks, config.policy.name)
    warn(*advice.warnings(config, trains=False))
    return Job(request.store / folders[key]) if (folders := make(graph, key, request)) else None
