"""Checks before a run starts: warnings of settings that are probably mistakes, and errors for missing software."""

import importlib.util
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from turnlab.config.model_defaults import TRAINED_ON, is_in_unseen_env, large_model_rates
from turnlab.config.run import RunConfig
from turnlab.envs import EnvConfig
from turnlab.envs.textworld import LEVELLED
from turnlab.errors import InputError, needs_extra
from turnlab.launch.schedule import needed
from turnlab.policies.config import VLLM_PYTHON
from turnlab.recipes.tiny.config import TINY_VISION_TASKS
from turnlab.stages.graph import Stage
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.store.spec import HELD_OUT, Spec
from turnlab.types import NOVICE

HIGH_RATE_FACTOR = 50  # a learning rate of this many times the default gets a warning


def warnings(config: RunConfig, trains: bool = True) -> Iterator[str]:
    """Yield a warning for each setting of a run that is valid, but probably not what the user wants."""
    name, env = config.policy.name, config.env.name
    if name == "tiny" and is_in_unseen_env(config):
        ways = ["Use policy=novice" if config.env.supports("actions") else "Add actions(), for policy=novice"]
        if config.env.supports("expert") and env != "mix":
            ways.append(f"`turnlab pretrain env={env} out=base`, then policy=base/model")
        instead = "; or ".join([*ways, "a published model"])
        yield f"tiny has only seen TextWorld, and is unlikely to win in {env}. {instead}."
    if name == "tiny" and env == "textworld" and (task := getattr(config.env, "task", "")) in LEVELLED:
        yield f"tiny follows goals that spell out their route, and has never seen {task}. Use policy=novice."
    if name != "tiny" and is_in_unseen_env(config):
        yield f"{name} has only seen env={TRAINED_ON[name]}, and is unlikely to win in {env}."
    if name == "tiny_vision" and not set(str(getattr(config.env, "task", "")).split("+")) <= set(TINY_VISION_TASKS):
        yield f"tiny_vision has only seen {', '.join(TINY_VISION_TASKS)}. Other tasks need a long warm start."
    aimless = {"novice.tasks": config.novice.tasks} if name == NOVICE else {}
    aimless |= {"sft.demos": config.sft.demos} if config.sft.play == "aimless" and not config.sft.envs else {}
    for key, count in aimless.items():
        if 0 < count < len(config.novice.envs):
            yield f"{key}={count} reaches only that many of the {len(config.novice.envs)} environments in novice.envs."
    if 0 < config.sft.demos < len(config.sft.envs):
        yield f"sft.demos={config.sft.demos} reaches only that many of the environments in sft.envs."
    if config.budget.total and config.budget.sft_share and not config.sft.demos:
        yield "budget.sft_share of budget.total is less than budget.demo_price, so it buys no demonstration."
    if trains:
        yield from _training_warnings(config)


def _training_warnings(config: RunConfig) -> Iterator[str]:
    algo, updates, warmup = config.algo, config.train.updates, config.algo.warmup_updates
    if algo.lr_schedule != "constant" and 0 < updates <= warmup + 1:  # the first update after it has the full rate
        yield f"algo.lr_schedule has no effect: train.updates leaves no decay after algo.warmup_updates={warmup}."
    elif 0 < updates < warmup:
        yield f"The run never reaches algo.lr: algo.warmup_updates={warmup} is more than train.updates."
    if updates:
        yield from algo.warnings()
        groups = config.train.batch_size // algo.group_size
        if 1 < groups < algo.minibatches and not algo.recipe and not algo.minibatch_turns:
            yield f"algo.minibatches={algo.minibatches} acts as {groups}, the number of groups in a batch."
    for key, default in large_model_rates(config).items():
        is_read = {"sft.lr": config.sft.given, "judge.lr": True}.get(key, updates)
        if is_read and (rate := attrgetter(key)(config)) >= HIGH_RATE_FACTOR * default:
            yield f"{key}={rate:g} suits tiny and can wreck a large model, whose default is {default:g}."


def require_extras(stages: Collection[Stage], store: Path) -> None:
    """Refuse to start if the stages that are left to run need a package, program or data set that is missing."""
    if missing := dict.fromkeys(_missing_extras(stages, store)):
        raise InputError("\n".join(missing))


def _missing_extras(stages: Collection[Stage], store: Path) -> Iterator[str]:
    left = needed(stages, store)
    seeds_of = {stage.id: stage.spec.args["seeds"] for stage in stages if stage.kind == "tasks"}
    envs: dict[str, tuple[Any, set[int]]] = {}  # each environment's settings once, with the seeds of its tasks
    for stage in left:
        if stage.kind != "tasks" and (settings := stage.spec.config.get("env")):
            _, seeds = envs.setdefault(repr(settings), (settings, set()))
            seeds.update(*(seeds_of.get(parent, ()) for parent in stage.parents))
    for settings, seeds in envs.values():
        try:
            require_env(RunConfig.from_sections({"env": settings}).env, seeds)
        except InputError as error:
            yield str(error)
    configs = [stage.spec.config for stage in left]
    if any(config.get("train", {}).get("wandb") for config in configs) and not importlib.util.find_spec("wandb"):
        yield f"train.wandb {needs_extra('wandb')}"
    if any(config.get("sampler", {}).get("name") == "vllm" for config in configs):
        python = os.environ.get(VLLM_PYTHON)
        if python and not shutil.which(python):
            yield f"{VLLM_PYTHON} is {python}, which is not a program."
        if not python and not importlib.util.find_spec("vllm"):
            yield (
                f"sampler=vllm {needs_extra('vllm')} Or set {VLLM_PYTHON} to the Python of an "
                "environment that has vLLM, or use sampler=transformers."
            )


def require_programs(stages: Collection[Stage], store: Path) -> None:
    """Refuse to start if a command that is left to run names a program that this machine lacks."""
    commands = (stage.spec.config["command"] for stage in needed(stages, store) if stage.kind == "command")
    for program, folder in {(each["run"][0], each["folder"]) for each in commands}:
        if not shutil.which(Path(folder, program) if "/" in program else program):
            where = f"an executable file in {folder}" if "/" in program else "on the PATH"
            raise InputError(f"command.run starts with {program}, which is not {where}. No shell reads these words.")


def require_env(env: EnvConfig, seeds: Collection[int]) -> None:
    """Refuse an environment that lacks a package, program or data that these tasks need."""
    if missing := env.missing_dependency(seeds):
        raise InputError(f"env={env.name} cannot start: {missing}")


def retrained_for_temperature(left: Collection[Stage], store: Path) -> list[str]:
    """Return a warning if runs are retrained only for `eval.temperature`, which validation makes part of their ids."""
    planned = [stage.spec for stage in left if stage.kind == "rl" and "eval" in stage.spec.config]
    first: dict[str, float] = {}  # by what is trained: the temperature of the first run that trains it
    for done in store.glob("rl-*/done.json") if planned else ():
        with suppress(Damaged, OSError):
            if "eval" in (spec := Job(done.parent).spec()).config:
                first.setdefault(_trained(spec), _temperature(spec))
    again = []  # the first run's temperature, for each planned run that differs from it in nothing else
    for spec in planned:
        if (earlier := first.setdefault(_trained(spec), _temperature(spec))) != _temperature(spec):
            again.append(earlier)
    if not again:
        return []
    return [
        f"{len(again)} run(s) will be trained again only because their validation curves are at eval.temperature. "
        f"To score the same runs instead, add train.validation_temperature={again[0]:g}, or set eval.temperature in a "
        "test set."
    ]


def _temperature(spec: Spec) -> float:
    return float(spec.config["eval"]["temperature"])


def _trained(spec: Spec) -> str:
    """Return all that determines a run's training, leaving out how it is scored."""
    config = spec.config | {"eval": None, "train": spec.config["train"] | {"validation_temperature": None}}
    return json.dumps([config, spec.args, spec.parents | {HELD_OUT: None}], sort_keys=True)
