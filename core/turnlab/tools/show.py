"""Finds the stored episodes that `show` is asked for."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from turnlab.config.seeds import parse_seeds
from turnlab.errors import InputError, unknown
from turnlab.log import warn
from turnlab.store.jobs import Job
from turnlab.store.rollouts import TRAIN, StoredEpisode, episodes_of, stored_updates
from turnlab.study.arms import Arm
from turnlab.study.cache import changes_in_words
from turnlab.study.definition.entries import label
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.study import Study
from turnlab.types import End

SHOW_OPTIONS = ("run", "arm", "seed", "split", "update", "outcome", "task", "episodes", "prompt")
NOT_WON = "not_won"


@dataclass
class Chosen:
    title: str  # of its run
    episode: StoredEpisode


@dataclass
class _Run:
    title: str
    rl: Job
    tests: dict[str, tuple[Job, Job]]


def chosen_episodes(request: Request) -> Iterator[Chosen]:
    """Run by run, and in each the latest update first. Where there is none, the error says why."""
    options = request.options
    runs = _runs_of_study(request) if "study" in options or "run" not in options else [_lone_run(request)]
    split, splits = options.get("split", TRAIN), [TRAIN, *runs[0].tests]
    if split not in splits:
        raise unknown("split", split, splits)
    if (outcome := options.get("outcome")) not in (None, *End, NOT_WON):
        raise unknown("outcome", outcome, [*End, NOT_WON])
    ends = {end for end in End if outcome in (None, end) or (outcome == NOT_WON and end is not End.WON)}
    if not (written := options.get("update", "0")).isdecimal():
        raise InputError(f"update is a whole number, not '{written}'. Without it, the latest comes first.")
    update = int(written) if "update" in options else None

    stored = (Chosen(run.title, each) for run in runs for each in episodes_of(run.rl, run.tests, split, update))
    if not (first := next(stored, None)):
        raise InputError(_why_none(request, runs, split))
    matching = (
        each
        for each in itertools.chain([first], stored)
        if each.episode.end in ends and options.get("task") in (None, each.episode.task)
    )
    if not (match := next(matching, None)):
        asked = " and ".join(f"{key}={options[key]}" for key in ("outcome", "task") if key in options)
        sample = " Only a sample of each update is stored." * (split == TRAIN)
        raise InputError(f"no stored episode of these runs has {asked}.{sample}")
    return itertools.chain([match], matching)


def _runs_of_study(request: Request) -> list[_Run]:
    study, options = Study(request, as_last_run=True), request.options
    if stale := study.placement.stale:
        warn(f"these runs are out of date. {changes_in_words(stale.values())}")
    manifest, arms = study.manifest, study.design.arms
    names = _arms_named(options["arm"], arms) if "arm" in options else [arm.name for arm in arms]
    seeds = parse_seeds("seed", options["seed"]) if "seed" in options else study.plan.seeds
    if strange := [seed for seed in seeds if seed not in study.plan.seeds]:
        raise unknown("seed", strange[0], study.plan.seeds)
    runs = [run for run in manifest.runs if run.arm in names and run.seed in seeds]
    if not (named := [run for run in runs if options.get("run") in (None, run.rl)]):
        raise unknown("run", options["run"], (run.rl for run in runs))
    return [
        _Run(
            f"{run.arm}, seed {run.seed}",
            manifest.job(run.rl),
            {name: (manifest.job(before), manifest.job(after)) for name, (before, after) in run.tests.items()},
        )
        for run in sorted(named, key=lambda run: names.index(run.arm))
    ]


def _arms_named(text: str, arms: list[Arm]) -> list[str]:
    """By its whole name, or by some of its levels, as in `dense,ppo` or `algo=ppo`."""
    if any(arm.name == text for arm in arms):
        return [text]
    words = {arm.name: {*arm.name.split(", "), *arm.levels.values()} for arm in arms}
    asked = {
        part.strip() if any(part.strip() in own for own in words.values()) else label(part) for part in text.split(",")
    }
    if strange := asked.difference(*words.values()):
        raise unknown("arm or level", min(strange), sorted(set().union(*words.values())))
    if not (names := [name for name, own in words.items() if asked <= own]):
        raise InputError(f"no one arm has all of {', '.join(sorted(asked))}.")
    return names


def _lone_run(request: Request) -> _Run:
    """As after `turnlab train`."""
    name = request.options["run"]
    if others := [*request.overrides, *(key for key in (*STUDY_OPTIONS, "arm", "seed") if key in request.options)]:
        raise InputError(f"run= names one run, so {others[0]} has no effect without study=.")
    if name not in (stored := sorted(path.name for path in request.store.glob("rl-*"))):
        raise InputError(f"in {request.store}: {unknown('run', name, stored)}")
    return _Run(name, Job(request.store / name), {})


def _why_none(request: Request, runs: list[_Run], split: str) -> str:
    if not any(run.rl.path.exists() for run in runs):
        return f"{request.store} holds none of these runs. Give the study, scale, overrides and out that `run` had."
    if split != TRAIN:
        played = {episode.update for run in runs for episode in episodes_of(run.rl, run.tests, split)}
        listed = ", ".join(map(str, sorted(played)))
        return f"'{split}' was played only at updates {listed}." if played else f"'{split}' has not been played yet."
    if updates := [update for run in runs for update in stored_updates(run.rl)]:
        return f"these runs have training episodes of updates {min(updates)} to {max(updates)} only."
    tests = f" split={next(iter(runs[0].tests))} shows test episodes." if runs[0].tests else ""
    return (
        "these runs have stored no training episode: they have made no update, had train.stored_episodes=0, or were "
        f"trained by an earlier release. To store some, delete a run's folder and train it again.{tests}"
    )
