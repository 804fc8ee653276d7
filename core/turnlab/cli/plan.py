"""The verbs `plan` and `pilot`, which show what a study would run and what that would cost."""

import shlex
from collections import Counter

from turnlab.analysis.primaries import name_of
from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.log import warn
from turnlab.runtime.stopwatch import GB, PARTS
from turnlab.stages.graph import Stage
from turnlab.store.metrics import split_of
from turnlab.store.results import Primary
from turnlab.study.launching import find_outputs
from turnlab.study.preflight import require_extras, require_programs
from turnlab.study.request import Request
from turnlab.study.sizing.memory_checks import WILL_FAIL, heaviest, memory_warnings, unsized, warn_of_idle_gpus
from turnlab.study.sizing.pilot import measured_by_kind
from turnlab.study.sizing.totals import cost_of_plain_path, optimiser_steps, size_of, slurm_requests
from turnlab.study.study import Study, studies_of

MAX_LISTED = 60  # arms, and comparisons
PLACES = {"gpu": "card", "host": "host"}


def plan(request: Request) -> int:
    size = request.number("detect")
    studies, refused = studies_of(request)
    for study in studies:
        show_plan(study)
        if size:
            from turnlab.tools.detect import seeds_to_find

            print(*seeds_to_find(study, size), sep="\n", flush=True)
        for warning in memory_warnings(study.loads(study.left())):
            is_refused = warning.code == WILL_FAIL and not request.accepts("memory")
            warn(f"{warning.message} `run` refuses it, without accept=memory." if is_refused else warning.message)
        warn_of_idle_gpus(study.stages, request.launcher)
        for name in unsized(study.left(), study.design.arms):
            warn(
                f"the memory that {name} needs cannot be estimated, since its config.json cannot be read. Check "
                "the name and any licence, and run `prepare` where there is a network."
            )
        try:
            require_extras(study.stages, request.store)
            require_programs(study.stages if request.launcher.name != "slurm" else [], request.store)
        except InputError as error:
            warn(str(error))
    return 2 if refused else 0


def pilot(request: Request) -> int:
    study = Study(request, download=True)
    if not study.pilot():
        return 1
    show_plan(study)
    return 0


def show_plan(study: Study) -> None:
    """Print a study's arms and comparisons, and the size of the stages that are left to run."""
    arms, runs, seeds = [arm.name for arm in study.design.arms], study.plan.runs, study.counts
    find_outputs(study.stages, study.request)
    left = study.left()
    ids = {stage.id for stage in left}
    to_train = Counter(run.arm for run in runs if run.rl in ids)
    to_score = Counter(run.arm for run in runs if run.rl not in ids and ids.intersection(sum(run.tests.values(), ())))
    print(f"{study.file.question}\n{len(arms)} arms, {len(runs)} runs, {_work(to_train.total(), to_score.total())}")
    cached = Counter(seeds) - to_train - to_score
    steps = {arm.name: _steps(arm.config) for arm in study.design.arms if not study.file.command and arm.config.trains}
    _list([f"{arm}: {_work(to_train[arm], to_score[arm])}, {cached[arm]} cached{steps.get(arm, '')}" for arm in arms])
    _list([_primary(each) for each in study.design.primary])
    _list([f"compares {arm} with {baseline}" for arm, baseline in study.design.comparisons])
    if study.looks:
        looks = ", ".join(map(str, study.looks))
        print(f"seeds=auto looks at {looks} seeds. These figures are for {len(study.plan.seeds)}.")
    missing = Counter(stage.kind for stage in left)
    for kind, count in Counter(stage.kind for stage in study.stages).items():
        print(f"{kind} stages: {missing[kind]} to run, {count - missing[kind]} cached")
    if left and study.file.command:
        print(f"The first command, in {study.file.command.folder}: {shlex.join(left[0].spec.config['command']['run'])}")
    elif left:
        _show_size(study, left)
        _show_pilot(study)
    launcher = study.request.launcher
    for options, kinds in slurm_requests(left, launcher).items() if launcher.name == "slurm" else ():
        print(f"SLURM, for {', '.join(kinds)}: {options}")
    print(*study.warnings(), f"The report will be in {study.folder}", sep="\n", flush=True)


def _steps(config: RunConfig) -> str:
    fewest, most = optimiser_steps(config)
    return f"; {f'{fewest:,} to ' * (fewest < most)}{most:,} optimiser step(s) in a run"


def _primary(primary: Primary) -> str:
    sides, tasks = f"{name_of(primary.arm)} against {name_of(primary.against)}", split_of(primary.metric)
    chosen = " by default" if primary.default else ""
    if primary.stands_in:
        chosen = " in place of the written ones"
    return f"primary{chosen}: {sides}, in {primary.metric} on {tasks or primary.test_set}"


def _show_size(study: Study, left: list[Stage]) -> None:
    request = study.request
    size = size_of(left, study.plan, request.keep)
    tokens = f", in contexts of {size.context_tokens:,} tokens in all" if size.has_models else ""
    print(f"At most {size.episodes:,} episodes are left, with {size.sampled_tokens:,} sampled tokens{tokens}.")
    if size.has_models:
        print(f"Disk: at most {_gb(size.kept)} is kept, and a run under way holds {_gb(size.checkpoint)} more.")
    else:
        print("Disk and memory leave out any model that is no transformer, or whose config.json cannot be read.")
    loads = study.loads(left)
    if loads:
        print("Peak memory of each process, by estimate:")
    for load in heaviest(loads):
        card = f"{load.peak.card / GB:.1f} GB on the card in {load.peak.when}, " if load.on_card else ""
        host = max(each.host_gb() for each in loads if each.kind == load.kind)
        processes = f", for each of {load.peak.processes} processes" if load.peak.processes > 1 else ""
        print(f"  {load.kind}: {card}{host:.1f} GB on the host{processes}")
    for line in dict.fromkeys(filter(None, (cost_of_plain_path(load.config) for load in loads))):
        print(line)


def _show_pilot(study: Study) -> None:
    if (cost := study.cost()).measured:
        print(f"From the pilot: about {cost.hours:.3g} worker hours, and {cost.bytes / 1e6:,.0f} MB kept.")
    else:
        print("The hours are not measured yet: run `pilot` with these keys.")
    for kind, measured in measured_by_kind(study.stored_pilot, study.request.store).items():
        peaks = ", ".join(f"{gb:.1f} GB on the {PLACES[where]}" for where, gb in sorted(measured.peak_gb.items()))
        print(f"  {kind}: measured peak of {peaks}")
        if total := measured.seconds.total():
            shares = (f"{part.replace('_', ' ')} {measured.seconds[part] / total:.0%}" for part in PARTS)
            print(f"  {kind}: of {total:.3g} seconds, {', '.join(shares)}")


def _gb(size: float) -> str:
    return f"{size / GB:,.1f} GB" if size >= GB / 10 else f"{size / 2**20:,.1f} MB"


def _work(to_train: int, to_score: int) -> str:
    return f"{to_train} to run" + (f", {to_score} only to score" if to_score else "")


def _list(lines: list[str]) -> None:
    for line in lines[:MAX_LISTED]:
        print(f"  {line}")
    if len(lines) > MAX_LISTED:
        print(f"  and {len(lines) - MAX_LISTED} more")
