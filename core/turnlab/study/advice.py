"""What is worth saying about a run's settings before it starts: missing extras, and models given the wrong ones."""

import importlib.util
import os
import shutil
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from turnlab.config.model_defaults import HOMES, is_away_from_home, usual_rates
from turnlab.config.run import RunConfig
from turnlab.envs.textworld import LEVELLED
from turnlab.errors import InputError, needs_extra
from turnlab.launch.schedule import needed
from turnlab.policies.config import VLLM_PYTHON
from turnlab.recipes.tiny.config import TINY_VISION_TASKS
from turnlab.stages.graph import Stage
from turnlab.types import NOVICE

HIGH = 50  # times the default rate


def warnings(config: RunConfig, trains: bool = True) -> Iterator[str]:
    name, env = config.policy.name, config.env.name
    if name == "tiny" and env != "textworld":
        ways = ["Use policy=novice" if config.env.supports("actions") else "Give it an actions(), for policy=novice"]
        if config.env.supports("expert"):
            ways.append(f"`turnlab pretrain env={env} out=base`, then policy=base/model")
        instead = "; or ".join([*ways, "a published model"])
        yield f"tiny has only seen TextWorld, and is unlikely to win in {env}. {instead}."
    if name == "tiny" and env == "textworld" and (task := getattr(config.env, "task", "")) in LEVELLED:
        yield f"tiny follows goals that spell out their route, and has never seen {task}. Use policy=novice."
    if name != "tiny" and is_away_from_home(config):
        yield f"{name} has only seen env={HOMES[name]}, and is unlikely to win in {env}."
    if name == "tiny_vision" and not set(str(getattr(config.env, "task", "")).split("+")) <= set(TINY_VISION_TASKS):
        yield f"tiny_vision has only seen {', '.join(TINY_VISION_TASKS)}. Other tasks need a long warm start."
    warmup, decays = config.algo.warmup_updates, config.algo.lr_schedule != "constant"
    if trains and decays and 0 < config.train.updates <= warmup + 1:  # the first update after it has the full rate
        yield f"algo.lr_schedule has no effect: train.updates leaves no decay after algo.warmup_updates={warmup}."
    elif trains and 0 < config.train.updates < warmup:
        yield f"The run never reaches algo.lr: algo.warmup_updates={warmup} is more than train.updates."
    aimless = {"novice.tasks": config.novice.tasks} if name == NOVICE else {}
    aimless |= {"sft.demos": config.sft.demos} if config.sft.play == "aimless" else {}
    for key, count in aimless.items():
        if 0 < count < len(config.novice.envs):
            yield f"{key}={count} reaches only that many of the {len(config.novice.envs)} environments in novice.envs."
    if trains and config.train.updates:
        yield from config.algo.remarks()
        groups = config.train.batch_size // config.algo.group_size
        if 1 < groups < config.algo.minibatches and not config.algo.recipe:
            yield f"algo.minibatches={config.algo.minibatches} acts as {groups}, the number of groups in a batch."
    if config.budget.total and config.budget.sft_share and not config.sft.demos:
        yield "budget.sft_share of budget.total is less than budget.demo_price, so it buys no demonstration."
    for key, usual in usual_rates(config).items() if trains else ():
        is_read = {"sft.lr": config.sft.given, "judge.lr": True}.get(key, config.train.updates)
        if is_read and (rate := attrgetter(key)(config)) >= HIGH * usual:
            yield f"{key}={rate:g} suits tiny and can wreck a large model, whose default is {usual:g}."


def require_extras(stages: Collection[Stage], store: Path) -> None:
    """And the data and programs that are needed by the stages still to run."""
    left, by_id = needed(stages, store), {stage.id: stage for stage in stages}
    configs, played = [stage.spec.config for stage in left], dict[str, tuple[Any, set[str]]]()
    for stage in (stage for stage in left if stage.kind != "tasks" and "env" in stage.spec.config):
        settings, task_sets = played.setdefault(repr(stage.spec.config["env"]), (stage.spec.config["env"], set()))
        task_sets.update(each for each in stage.parents if each.startswith("tasks"))
    for settings, task_sets in played.values():
        env = RunConfig.from_sections({"env": settings}).env
        if lack := env.missing_dependency(
            {seed for name in task_sets & by_id.keys() for seed in by_id[name].spec.args["seeds"]}
        ):
            raise InputError(f"env={env.name} cannot start: {lack}")
    if any(config.get("train", {}).get("wandb") for config in configs) and not importlib.util.find_spec("wandb"):
        raise InputError(f"train.wandb {needs_extra('wandb')}")
    if any(config.get("sampler", {}).get("name") == "vllm" for config in configs):
        python = os.environ.get(VLLM_PYTHON)
        if python and not shutil.which(python):
            raise InputError(f"{VLLM_PYTHON} is {python}, which is not a program.")
        if not python and not importlib.util.find_spec("vllm"):
            raise InputError(
                f"sampler=vllm {needs_extra('vllm')} Or set {VLLM_PYTHON} to the Python of an "
                "environment that has vLLM, or use sampler=transformers."
            )
