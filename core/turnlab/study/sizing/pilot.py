"""A pilot is a study cut down to two updates of each arm. What it cost predicts what the study will."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from turnlab.config.run import RunConfig
from turnlab.config.seeds import played_seeds
from turnlab.launch.resources import needs_of
from turnlab.plugins.dependencies import Present
from turnlab.stages.graph import Stage
from turnlab.store.jobs import Job
from turnlab.study.cache import Placement
from turnlab.study.plan import Plan

UPDATES = 2


def _shrunk(config: RunConfig) -> RunConfig:
    """Less of everything but the size of batches, which is what runs out of memory."""
    replace, train, at_once = dataclasses.replace, config.train, config.policy.batch_episodes
    return replace(
        config,
        env=replace(config.env, task_seeds=played_seeds(config, "test", config.eval.tasks)[:at_once]),
        sft=replace(
            config.sft, demos=min(config.sft.demos, UPDATES * config.sft.batch_size), epochs=min(config.sft.epochs, 1)
        ),
        judge=replace(config.judge, epochs=min(config.judge.epochs, 1)),  # fewer tasks might leave it no success
        train=replace(
            train,
            updates=min(train.updates, UPDATES),
            tasks=min(train.tasks, UPDATES * (train.batch_size // config.algo.group_size)),
            validation_tasks=0,
            save_every=None,
            save_best=False,
        ),
        eval=replace(config.eval, weights="last"),
    )


def pilot_of(plan: Plan, root: Path, present: Present, download: bool = False) -> Plan:
    """Plan the pilot, with its stages in their folders. One of earlier code is not used, and costs little to redo."""
    arms = [
        dataclasses.replace(
            arm, config=_shrunk(arm.config), test_sets={n: _shrunk(c) for n, c in arm.test_sets.items()}
        )
        for arm in plan.design.arms
    ]
    design = dataclasses.replace(plan.design, arms=arms)
    pilot = Plan(plan.study, design, plan.seeds[:1], download, measures_memory=True)
    pilot.place(Placement(pilot.graph, root, present, redo=True).folders())
    return pilot


@dataclass
class Cost:
    hours: float  # of one worker
    bytes: float  # left in the store and the scratch folder
    measured: bool  # or else some of it is a guess that suits only `tiny`


@dataclass
class Measured:
    """Of the pilot's stages of one kind."""

    peak_gb: dict[str, float] = field(default_factory=dict)  # the most, on `gpu` and `host`
    seconds: Counter[str] = field(default_factory=Counter)  # in each part of an RL stage


def measured_by_kind(pilot: Plan, root: Path) -> dict[str, Measured]:
    kinds = defaultdict[str, Measured](Measured)
    for stage in pilot.graph.stages.values():
        result = Job(root / stage.id).result()
        for where, gb in result.get("peak_gb", {}).items() if needs_of(stage.spec).model else ():
            kinds[stage.kind].peak_gb[where] = max(gb, kinds[stage.kind].peak_gb.get(where, 0))
        if "seconds_in" in result:
            kinds[stage.kind].seconds.update(result["seconds_in"])
    return kinds


def estimate(stages: Iterable[Stage], plan: Plan, pilot: Plan, root: Path, keep: str) -> Cost:
    """Scales each stage by the pilot's stages of its kind, and of its arm where there are any."""
    measured = defaultdict(list)
    for stage in pilot.graph.stages.values():
        if result := Job(root / stage.id).result():
            for key in ((stage.kind, stage.arm), (stage.kind, None)):
                measured[key].append((result["seconds"], result.get("bytes", 0), stage.size))
    totals = {key: ([sum(column) for column in zip(*rows, strict=True)], len(rows)) for key, rows in measured.items()}

    cost, configs = Cost(0.0, 0.0, True), {arm.name: arm.config for arm in plan.design.arms}
    for stage in stages:
        if not (found := totals.get((stage.kind, stage.arm)) or totals.get((stage.kind, None))):
            cost.hours, cost.measured = cost.hours + stage.size / 3600, False
            continue
        (seconds, size_on_disk, size), count = found
        cost.hours += stage.size * seconds / size / 3600
        if stage.kind not in ("sft", "rl", "judge"):
            cost.bytes += stage.size * size_on_disk / size
        elif keep != "none":
            # A checkpoint holds weights and two moments: of the actor, and of any critic.
            networks = 1 + bool(configs[stage.arm].algo.build().critic)
            more = configs[stage.arm].train.most_kept + 3 * networks * (keep == "resumable")
            cost.bytes += size_on_disk / count * (1 + more * (stage.kind == "rl"))
    return cost
