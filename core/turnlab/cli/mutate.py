"""The verb `mutate`."""

import os
import sys
from itertools import islice
from pathlib import Path

from turnlab.cli.arguments import parse
from turnlab.config.keys import build, require
from turnlab.config.seeds import parse_seeds
from turnlab.envs.swe import SWEConfig, trees
from turnlab.envs.swe.mutation import instances_of
from turnlab.envs.swe.sandbox import Sandbox, missing_bubblewrap
from turnlab.errors import InputError
from turnlab.store.files import write_lines_once

KEYS = ["env.python", "env.memory", "env.disk", "env.test_timeout"]


def main(words: list[str]) -> int:
    request = parse(words, "repo", "count", "seed")
    require(request.overrides, [*KEYS, *request.own_keys])
    env = build({"env": SWEConfig}, request.pinned())["env"]
    if "repo" not in request.options or not (repo := Path(request.options["repo"]).expanduser().resolve()).is_dir():
        raise InputError("this verb needs repo=FOLDER: a Python project whose tests pass under pytest.")
    count, seed = (
        int(request.number("count", whole=True) or 20),
        parse_seeds("seed", request.options.get("seed", 0)),
    )
    if lack := missing_bubblewrap(python := env.interpreter(), os.environ.get("PATH")):
        raise InputError(lack)
    path, tracked = request.out.resolve() / "instances.jsonl", (repo / ".git").exists()
    if not tracked and path.is_relative_to(repo):
        raise InputError(f"the agent would read instances that are inside {repo}. Choose another out.")
    try:
        commit = trees.git(repo, "rev-parse", "--verify", "HEAD").decode().strip() if tracked else ""
        made = instances_of(repo, commit, Sandbox(python, env.memory, env.disk), env.test_timeout, seed[0])
        rows = [{"repo": os.path.relpath(repo, path.parent)} | row for row in islice(made, count)]
    except trees.Broken as error:
        raise InputError(f"{repo}: {error}") from error
    if not rows:
        print(f"turnlab: the tests of {repo} notice none of its mutants.", file=sys.stderr)
        return 1
    write_lines_once(path, rows, "instances")
    print(f"{len(rows)} instances{', which is all that its tests notice' * (len(rows) < count)}: {path}")
    return 0
