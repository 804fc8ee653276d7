"""The verbs that need no store: `check`, `doctor` and `mutate`."""

import os
import traceback
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

from turnlab.config.keys import build, keys_in, require
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.seeds import parse_seeds, played_seeds
from turnlab.envs.base import ABILITIES
from turnlab.envs.mix import parts_of
from turnlab.envs.swe import SWEConfig, trees
from turnlab.envs.swe.mutation import instances_of
from turnlab.envs.swe.sandbox import Sandbox, missing_bubblewrap
from turnlab.errors import InputError
from turnlab.log import logger, notify, warn, warnings_of_a_stage, warnings_so_far
from turnlab.plugins.usercode import located
from turnlab.store.files import write_lines_once
from turnlab.study.lone_runs import config_of
from turnlab.study.preflight import require_env
from turnlab.study.request import Request, writable
from turnlab.tools.check_env import faults
from turnlab.tools.doctor.checks import FILE, examine

TASKS_CHECKED = 10


def check(request: Request) -> int:
    require(request.overrides, keys_in("env"))
    config = config_of(request, {})
    parts = parts_of(config.env).items()
    return max(
        _check_alone(replace(config, env=env), f"{name} ({env.name})" if name else env.name) for name, env in parts
    )


def _check_alone(config: RunConfig, title: str) -> int:
    """Check one environment, or one part of a mixture, and return 1 if it has a fault."""
    env, broken = config.env, dict[str, str]()
    split = env.split or ("train" if env.splits().get("train") else "test")  # a file may hold test tasks only
    seeds = played_seeds(config, split, min(TASKS_CHECKED, len(env.splits().get(split, []))))
    require_env(env, seeds)
    try:
        with warnings_of_a_stage():
            for rule, where in faults(env, seeds):
                broken.setdefault(rule, where)
    except Exception as error:
        logger.error(traceback.format_exc())
        broken["It must not raise, whatever text an action is"] = located(error)
    for rule, where in broken.items():
        print(f"FAULT: {rule}. Seen in: {where}.")
    warn(*(warning.message for warning in warnings_so_far()))
    for ability in ("expert", "actions", "progress"):
        if not env.supports(ability):
            missing, ruled_out = ABILITIES[ability]
            print(f"The environment has no {missing}, which rules out {ruled_out}.")
    print(f"{title}: {len(broken)} fault(s) in {len(seeds)} tasks.")
    return 1 if broken else 0


def doctor(request: Request) -> int:
    require(request.given, ["out", "scratch", "policy.device"])
    device = resolve(request.pinned(), model_defaults=False).policy.device  # a small model's default is the CPU
    for key, folder in {"out": request.out, "scratch": request.scratch}.items():
        if folder:
            writable(key, str(folder)).mkdir(parents=True, exist_ok=True)
    counts = Counter[str]()
    for name, result in examine(request.out, request.scratch, device):
        counts[result.status] += 1
        status = "FAILED" if result.status == "failed" else result.status.replace("_", " ")
        print(f"{status:9}  {name}: {result.detail}", flush=True)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['not_tried']} not tried.", end=" ")
    print(f"The measurements are in {request.out / FILE}")
    return 1 if counts["failed"] else 0


def mutate(request: Request) -> int:
    require(request.overrides, ["env.python", "env.memory", "env.disk", "env.test_timeout", *request.own_keys])
    env = build({"env": SWEConfig}, request.pinned())["env"]
    if "repo" not in request.options or not (repo := Path(request.options["repo"]).expanduser().resolve()).is_dir():
        raise InputError("`mutate` needs repo=FOLDER: a Python project whose tests pass under pytest.")
    count = int(request.number("count", whole=True) or 20)
    seed = parse_seeds("seed", request.options.get("seed", 0))[0]
    python = env.interpreter()
    if missing := missing_bubblewrap(python, os.environ.get("PATH")):
        raise InputError(missing)
    path, tracked = request.out.resolve() / "instances.jsonl", (repo / ".git").exists()
    if not tracked and path.is_relative_to(repo):
        raise InputError(f"out is inside {repo}, where the agent could read the planted bugs. Choose another out.")
    try:
        commit = trees.git(repo, "rev-parse", "--verify", "HEAD").decode().strip() if tracked else ""
        made = instances_of(repo, commit, Sandbox(python, env.memory, env.disk), env.test_timeout, seed)
        rows = [{"repo": os.path.relpath(repo, path.parent)} | row for row in islice(made, count)]
    except trees.Broken as error:
        raise InputError(f"cannot plant bugs in {repo}: {error}") from error
    if not rows:
        notify(f"no planted bug makes a test of {repo} fail, so there is no instance to write.")
        return 1
    write_lines_once(path, rows, "instances")
    shortfall = ", since no other planted bug makes a test fail" if len(rows) < count else ""
    print(f"{len(rows)} instances{shortfall}: {path}")
    return 0
