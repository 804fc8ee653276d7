"""A pilot is a study cut down to two updates of each arm. What it cost predicts what the study will."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnlab.config.run import RunConfig
from turnlab.config.seeds import played_seeds
from turnlab.launch.resources import needs_of
from turnlab.plugins.dependencies import Present
from turnlab.stages.graph import Stage
from turnlab.store.jobs import Job
from turnlab.study.cache import Placement
from turnlab.study.plan import Plan
from turnlab.study.sizing.totals import copies_kept

UPDATES = 2


def _shrunk(config: RunConfig) -> RunConfig:
    """Cut a run down to two updates. Its batch sizes stay, since those decide whether it runs out of memory."""
    train, at_once = config.train, config.policy.batch_episodes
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
    """Return the plan of a study's pilot. A pilot that ran on earlier code is not reused."""
    design = replace(plan.design, arms=[])
    for arm in plan.design.arms:
        test_sets = {name: _shrunk(config) for name, config in arm.test_sets.items()}
        design.arms.append(replace(arm, config=_shrunk(arm.config), test_sets=test_sets))
    pilot = Plan(plan.study, design, plan.seeds[:1], download, measures_memory=True)
    pilot.place(Placement(pilot.graph, root, present, redo=True).folders())
    return pilot


@dataclass
class Cost:
    """The time and disk that some stages are predicted to take."""

    hours: float  # of one worker
    bytes: float  # left in the store and the scratch folder
    measured: bool  # false if the pilot lacks some kind of stage, whose time is then a guess that suits only `tiny`


@dataclass
class Measured:
    """The memory and time that the pilot's stages of one kind took."""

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
    """Scale each stage's cost from the pilot's finished stages of its kind: those of its arm, if there are any."""
    results = {stage.id: Job(root / stage.id).result() for stage in pilot.graph.stages.values()}
    finished = defaultdict(list)
    for stage in pilot.graph.stages.values():
        if results[stage.id]:
            finished[stage.kind, stage.arm].append(stage)
            finished[stage.kind, ""].append(stage)
    cost, configs = Cost(0.0, 0.0, True), {arm.name: arm.config for arm in plan.design.arms}
    for stage in stages:
        alike = finished[stage.kind, stage.arm] or finished[stage.kind, ""]
        if not alike:
            cost.hours, cost.measured = cost.hours + stage.size / 3600, False
            continue
        scale = stage.size / sum(each.size for each in alike)
        cost.hours += scale * sum(results[each.id]["seconds"] for each in alike) / 3600
        stored = sum(results[each.id].get("bytes", 0) for each in alike)
        if stage.kind not in ("sft", "rl", "judge"):
            cost.bytes += scale * stored
        elif keep != "none":  # the size of weights does not grow with training
            cost.bytes += stored / len(alike) * (copies_kept(configs[stage.arm], keep) if stage.kind == "rl" else 1)
    return cost
