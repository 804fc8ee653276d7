"""Finds the stored episodes that `show` is asked for."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from turnlab.config.seeds import parse_seeds
from turnlab.errors import InputError, listed, unknown
from turnlab.log import warn
from turnlab.store.jobs import Job
from turnlab.store.rollouts import TRAIN, StoredEpisode, episodes_of, stored_updates
from turnlab.study.arms import Arm
from turnlab.study.cache import changes_in_words
from turnlab.study.definition.entries import label
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.request import Request
from turnlab.study.study import Study
from turnlab.types import End

NOT_WON = "not_won"


@dataclass
class Chosen:
    title: str  # the arm and seed of the episode's run
    episode: StoredEpisode


@dataclass
class _Run:
    title: str
    rl: Job
    tests: dict[str, tuple[Job, Job]]  # for each test set, its evaluations before and after RL


def chosen_episodes(request: Request) -> Iterator[Chosen]:
    """Return the episodes that the keys select, run by run and the latest update first. Raise if there are none."""
    options = request.options
    runs = _runs_of_study(request) if "study" in options or "run" not in options else [_lone_run(request)]
    split, splits = options.get("split", TRAIN), [TRAIN, *runs[0].tests]
    if split not in splits:
        raise unknown("split", split, splits)
    outcome, task = options.get("outcome"), options.get("task")
    if outcome not in (None, *End, NOT_WON):
        raise unknown("outcome", outcome, [*End, NOT_WON])
    ends = {end for end in End if outcome in (None, end) or (outcome == NOT_WON and end is not End.WON)}
    if not options.get("update", "0").isdecimal():
        raise InputError(f"update= must be a whole number, not '{options['update']}'. Leave it out for the latest.")
    update = int(options["update"]) if "update" in options else None

    def stored() -> Iterator[Chosen]:
        return (Chosen(run.title, episode) for run in runs for episode in episodes_of(run.rl, run.tests, split, update))

    if not any(stored()):
        raise InputError(_why_none(request, runs, split))
    matching = (each for each in stored() if each.episode.end in ends and task in (None, each.episode.task))
    first = next(matching, None)
    if first is None:
        asked = " and ".join(f"{key}={options[key]}" for key in ("outcome", "task") if key in options)
        raise InputError(f"no stored episode of these runs has {asked}. Training stores only a sample of each update.")
    return itertools.chain([first], matching)


def _runs_of_study(request: Request) -> list[_Run]:
    study, options = Study(request, as_last_run=True), request.options
    if study.file.command:
        raise InputError("a study of a `command` stores no episodes. `status` names each run's folder in the store.")
    if stale := study.placement.stale:
        warn(f"these runs are out of date. {changes_in_words(stale.values())}")
    manifest, arms = study.manifest, study.design.arms
    names = _arms_named(options["arm"], arms) if "arm" in options else [arm.name for arm in arms]
    seeds = parse_seeds("seed", options["seed"]) if "seed" in options else study.plan.seeds
    for seed in set(seeds).difference(study.plan.seeds):
        raise unknown("seed", seed, study.plan.seeds)
    runs = [run for name in names for run in manifest.runs if run.arm == name and run.seed in seeds]
    if "run" in options and options["run"] not in (run.rl for run in runs):
        raise unknown("run", options["run"], (run.rl for run in runs))
    return [
        _Run(
            f"{run.arm}, seed {run.seed}",
            manifest.job(run.rl),
            {name: (manifest.job(before), manifest.job(after)) for name, (before, after) in run.tests.items()},
        )
        for run in runs
        if options.get("run") in (None, run.rl)
    ]


def _arms_named(text: str, arms: list[Arm]) -> list[str]:
    """Return the names of the arms that `arm=` selects: by a full name, or by levels, as in `dense,algo=ppo`."""
    if any(arm.name == text for arm in arms):
        return [text]
    levels = {arm.name: {*arm.name.split(", "), *arm.levels.values()} for arm in arms}
    valid = set().union(*levels.values())
    asked = {part.strip() if part.strip() in valid else label(part) for part in text.split(",")}
    for level in sorted(asked - valid):
        raise unknown("arm or level", level, sorted(valid))
    names = [name for name in levels if asked <= levels[name]]
    if not names:
        raise InputError(f"no one arm has all of {', '.join(sorted(asked))}. Give arm= at most one level of a factor.")
    return names


def _lone_run(request: Request) -> _Run:
    """Return the run that `run=` names where there is no study, as after `turnlab train`."""
    name = request.options["run"]
    if others := [*request.overrides, *(key for key in (*STUDY_OPTIONS, "arm", "seed") if key in request.options)]:
        raise InputError(f"run= names one run, so {others[0]} has no effect without study=. Leave it out.")
    stored = sorted(path.name for path in request.store.glob("rl-*"))
    if name not in stored:
        raise InputError(f"in {request.store}: {unknown('run', name, stored)}")
    return _Run(name, Job(request.store / name), {})


def _why_none(request: Request, runs: list[_Run], split: str) -> str:
    """Explain why the runs have no stored episode of this split and update."""
    if not any(run.rl.path.exists() for run in runs):
        return f"{request.store} holds none of these runs. Give the study, scale, overrides and out that `run` had."
    if split != TRAIN:
        scored = sorted({episode.update for run in runs for episode in episodes_of(run.rl, run.tests, split)})
        when = f"was scored only at updates {listed(scored, 20)}" if scored else "has not been scored yet"
        return f"the test set '{split}' {when}."
    if updates := [update for run in runs for update in stored_updates(run.rl)]:
        return f"these runs have training episodes of updates {min(updates)} to {max(updates)} only."
    tests = f" split={next(iter(runs[0].tests))} shows test episodes." if runs[0].tests else ""
    return (
        "these runs have stored no training episode: they have made no update, had train.stored_episodes=0, or were "
        f"trained by an earlier release. To store some, delete a run's folder and train it again.{tests}"
    )
