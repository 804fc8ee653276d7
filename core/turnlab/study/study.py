"""A study as an object: its file with a user's overrides, planned into stages, to be run and reported on."""

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from turnlab.analysis.preregistration import Register
from turnlab.analysis.primaries import looks
from turnlab.config.keys import require
from turnlab.errors import InputError, removal_message
from turnlab.launch.schedule import needed
from turnlab.log import notify, warn
from turnlab.plugins.command_files import as_dependency
from turnlab.plugins.dependencies import Present
from turnlab.report.page import Page
from turnlab.stages.graph import Stage
from turnlab.store import snapshots
from turnlab.store.files import Damaged
from turnlab.store.migration import set_report_aside
from turnlab.store.origin import outdated
from turnlab.store.spec import HELD_OUT
from turnlab.study.arms import Design, expand
from turnlab.study.cache import Placement, resolve_as_format_1
from turnlab.study.clean import drop_weights
from turnlab.study.definition import loading
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.tuned import read_tuned
from turnlab.study.launching import check_launcher, detached, hours_spent, launch, make_tasks_here, submitted_code
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.plan import Plan
from turnlab.study.preflight import retrained_for_temperature
from turnlab.study.privacy import for_a_report
from turnlab.study.request import Request, tag, writable
from turnlab.study.sizing.memory_checks import Load, loads_of, require_fit, warn_of_idle_gpus
from turnlab.study.sizing.pilot import Cost, estimate, pilot_of
from turnlab.study.tensorboard_links import linked_for_tensorboard


def load_file(request: Request, name: str | None = None) -> StudyFile:
    file = loading.load(name or request.study, request.options.get("scale"))
    require(request.overrides, [*file.valid_keys(), *file.factors, *request.own_keys])
    if file.command and request.keep != "final":
        raise InputError("keep has no effect with `command`: what a run keeps in {out} is up to its program.")
    return file


def present_for(file: StudyFile, out: Path, code: Path | None = None) -> Present:
    """Return the current versions of code and files. A run that predates an entry of command.inputs is out of date."""
    present = snapshots.present(out, code)
    if command := file.command:
        if holding := [name for name in command.inputs if out.is_relative_to(Path(command.folder, name).resolve())]:
            raise InputError(f"command.inputs has {holding[0]}, which holds the results too. List the files in it.")
        inputs = (as_dependency(Path(command.folder, name), Path(command.folder)) for name in command.inputs)
        present.edits = [*present.edits, *inputs]
    return present


class Study:
    """A checked and planned study. Making one runs nothing, and fetches models only if asked."""

    def __init__(
        self, request: Request, name: str | None = None, download: bool = False, as_last_run: bool = False
    ) -> None:
        """Plan the study. With `as_last_run`, find the stages that it last ran, even if its code has changed since."""
        self.name = name = name or request.study
        self.request, self.download, self.as_last_run = request, download, as_last_run
        self.file = file = load_file(request, name)
        if "tuned" in request.options:
            file.tuned = Path(request.options["tuned"]).expanduser()
        self.tuned = read_tuned(file.tuned, file.valid_keys() if file.command else None) if file.tuned else None
        self.seeds, auto = request.seeds(file)  # all that it may use
        if self.tuned and (shared := sorted(set(self.seeds) & set(self.tuned.seeds))):
            raise InputError(
                f"the settings in {file.tuned} were tuned on seeds {shared}. Run the study on other seeds."
            )
        self.design = expand(file, request.overrides, len(self.seeds), self.tuned)
        if auto and not self.design.primary:
            raise InputError(
                "seeds=auto adds seeds until the primary comparisons are decided, and this study has none."
            )
        self.looks = looks(len(self.seeds)) if auto else []

        changes = self._changes(auto)
        self.command = shlex.join(["turnlab", f"study={name}", f"scale={file.scale}", *changes])
        variant = file.scale + tag(changes)
        self.folder = request.out / "reports" / file.name / variant  # of its report
        self.notes = request.store / "studies" / file.name / variant  # by which `status` and `cancel` find its work
        self.present = present_for(file, request.out, submitted_code(request, self.notes))

        self.counts = {arm.name: self.looks[0] if auto else len(self.seeds) for arm in self.design.arms}  # of seeds
        self._plan_seeds()
        self._add_seeds()
        warn(*self.plan.warnings())

    def _changes(self, auto: bool) -> list[str]:
        """List the keys in which the study differs from its file. A variant that has any gets a report of its own."""
        file, options = self.file, self.request.options
        try:
            as_written = not self.request.overrides or expand(file, {}, 1, self.tuned) == self.design
        except InputError:  # the overrides mend the file
            as_written = False
        changes = [] if as_written else self.request.written()
        if (self.seeds, auto) != (file.seeds, file.auto):
            changes += ["seeds=auto", f"max_seeds={len(self.seeds)}"] if auto else [f"seeds={options['seeds']}"]
        if auto and self.seeds[0]:
            changes.append(f"first_seed={self.seeds[0]}")
        if "tuned" in options:
            changes.append(f"tuned={options['tuned']}")
        return changes

    def _plan_seeds(self) -> None:
        tuning: dict[str, Any] = {}
        if self.tuned:
            tuning = self.tuned.described() | {"arms": {arm.name: arm.tuning for arm in self.design.arms}}
        elif self.file.search:
            tuning = {"space": self.file.search.ranges()}
        self.plan, self.placement = self._with_former_defaults(*self._placed(self.design))
        self.plan.place(self.placement.folders(self.as_last_run))
        more = {"looks": self.looks, "tuning": tuning, "sources": for_a_report(self.file, self.design, self.command)}
        self.manifest = self.plan.manifest(self.request.store, self.folder, self.command, **more)
        self.manifest.lacking = self.placement.lacking()

    def _placed(self, design: Design, todays: Plan | None = None) -> tuple[Plan, Placement]:
        plan = Plan(self.file, design, self.seeds[: max(self.counts.values())], self.download, self.counts)
        former = plan.graph.stages.keys() - todays.graph.stages.keys() if todays else ()
        return plan, Placement(plan.graph, self.request.store, self.present, self.request.redo, former)

    def _with_former_defaults(self, plan: Plan, placement: Placement) -> tuple[Plan, Placement]:
        """Keep to the defaults that an earlier turnlab had, if the store has the study's runs only with those."""
        missing = [not placement.versions.by_key[run.rl] for run in plan.runs]
        if not placement.versions.has_format_1 or not any(missing) or self.file.command:
            return plan, placement
        with suppress(InputError):  # the study could not have run then
            design = expand(self.file, self.request.overrides, len(self.seeds), self.tuned, resolve_as_format_1)
            if design.arms != self.design.arms:
                former, found = self._placed(design, todays=plan)
                stored = (any(v.lacks for v in found.versions.by_key[run.rl]) for run in compress(former.runs, missing))
                if any(stored) and not self.request.redo:
                    return former, found
        return plan, placement

    def plan_every_seed(self) -> None:
        """Under seeds=auto, plan all the seeds that the study may use, whatever their results."""
        if self.looks:
            self.counts = dict.fromkeys(self.counts, len(self.seeds))
            self._plan_seeds()

    def _add_seeds(self) -> bool:
        """Under seeds=auto, plan the batches that the stored results call for. Return whether there were any."""
        before = len(self.plan.runs)
        while wanted := self._seeds_wanted():
            self.counts |= wanted
            self._plan_seeds()
        return len(self.plan.runs) > before

    def _seeds_wanted(self) -> dict[str, int]:
        """Return the next number of seeds for each arm of an open primary, once all that is planned has finished."""
        last_stages = (stage for run in self.manifest.runs for pair in run.tests.values() for stage in pair)
        if not self.looks or not all(self.manifest.job(stage).done for stage in last_stages):
            return {}
        from turnlab.analysis.answer import outcomes

        still_open = sorted(outcomes(self.manifest.results()), key=lambda each: each.wants_batch)
        wanted = {arm: each.wants_batch for each in still_open for arm in each.primary.arms}
        return {arm: count for arm, count in wanted.items() if count > self.counts[arm]}

    @property
    def typed_command(self) -> str:
        """Return the command that runs the study, with the keys that say where and how, such as `out`."""
        name = shlex.split(self.command)[1]
        return shlex.join(["turnlab", name, *self.request.words(without=("study", "from", "redo", "same_as"))])

    @property
    def stages(self) -> Collection[Stage]:
        return self.plan.graph.stages.values()

    @property
    def started(self) -> bool:
        """Say whether the store has anything to report on."""
        manifest = self.manifest
        return any(manifest.job(run.rl).path.exists() or manifest.read(run).cause for run in manifest.runs)

    @property
    def detached(self) -> bool:
        """Say whether the study has been left to go on by itself on SLURM, which then writes its report."""
        return detached(self.request, self.notes)

    @property
    def accept_command(self) -> str:
        without = self.request.options.keys() - {*STUDY_OPTIONS, "out"}
        return self.request.command_for("accept", without).replace("study=all", f"study={self.name}")

    def left(self) -> list[Stage]:
        """List the stages that `run` would run."""
        return needed(self.stages, self.request.store)

    def warnings(self) -> list[str]:
        """List what `plan` warns of in the store, such as stale stages and lost weights."""
        said = [*self.manifest.lacking, *retrained_for_temperature(self.left(), self.request.store)]
        try:
            said += filter(None, [self.placement.verdict(self.accept_command)])
        except InputError as error:
            said.append(f"`run` would stop: {error}")
        if self.placement.tasks_to_make_first():
            said.append(
                "some stored runs had other validation or test tasks. If they skipped other training tasks than this "
                "study would, they are trained again. `turnlab prepare` makes the tasks, and `plan` can then tell."
            )
        runs = (version for version in self.placement.chosen.values() if version.job.kind == "rl" and version.is_done)
        if lost := [loss for run in runs if run.spec.keep != "none" and (loss := run.job.loss())]:
            said.append(
                f"{len(lost)} finished run(s) have lost their weights ({lost[0]}). Their scores stand, and a new test "
                "set would train them again."
            )
        for stage in self.stages:
            for role, folder in stage.spec.folders().items():
                if folder == "None":
                    model = stage.spec.args.get(role)
                    said.append(
                        f"{model} is no folder, and has not been downloaded. `run` will ask Hugging Face for it. "
                        "Until then, no stage that uses it can be found in the store."
                    )
        return list(dict.fromkeys(said))

    @cached_property
    def stored_pilot(self) -> Plan:
        return pilot_of(self.plan, self.request.store, self.present)

    def cost(self) -> Cost:
        """Estimate the cost of the remaining stages from the pilot's."""
        return estimate(self.left(), self.plan, self.stored_pilot, self.request.store, self.request.keep)

    def loads(self, stages: Collection[Stage]) -> list[Load]:
        return loads_of(stages, self.plan.design.arms, self.request.launcher)

    def check_fit(self) -> None:
        """Refuse a study that would not fit in memory, before anything is queued."""
        warn_of_idle_gpus(self.stages, self.request.launcher)
        require_fit(self.loads(self.left()), self.request.accepts("memory"))

    def run(self) -> bool:
        """Run the stages that the store lacks, and return whether all are done. A failure stops only its dependants."""
        self.compare_held_out()
        self.check_fit()
        check_launcher(self.request, self.stages)
        self._check_max_hours()
        warn(*retrained_for_temperature(self.left(), self.request.store))
        while (complete := self._launch_until_own()) and self._add_seeds():
            arms = sum(count == len(self.plan.seeds) for count in self.counts.values())
            notify(f"the answer is still open: going on to {len(self.plan.seeds)} seeds in {arms} arm(s).")
        if complete and self.request.keep == "none":
            jobs = map(self.manifest.job, self.manifest.parents)
            if said := drop_weights(jobs, self.request, [self.folder, self.notes]):
                notify(said)
        if self.file.command and any(self.manifest.read(run).cause for run in self.plan.runs):  # as it is read now
            return False
        return complete and not outdated(self.manifest.origins(), self.request.out)

    def compare_held_out(self) -> None:
        """Make the held-out tasks that show whether stored runs skipped what new ones would, and plan again."""
        if tasks := self.placement.tasks_to_make_first():
            self.placement.verdict(self.accept_command)  # an edit that needs the user's word comes first
            make_tasks_here(tasks, self.request, self.notes)  # if that fails, so will all that needs them
            self._plan_seeds()

    def settle(self) -> None:
        """Check for stale stages, and record what is about to run. If the study is refused, nothing is written."""
        verdict = self.placement.verdict(self.accept_command)
        self.request.workspace()
        self.placement.claim(verdict)
        for run in self.plan.runs if self.request.redo and self.placement.versions.has_format_1 else ():
            self.manifest.job(run.rl).path.mkdir(exist_ok=True)  # so that the study keeps to today's defaults
        Register(self.manifest).record()

    def _launch_until_own(self) -> bool:
        """Launch the stages, and again any that another study ran meanwhile with other training tasks skipped."""
        while (complete := self._launch()) and any(map(self._was_run_for_others, self.stages)):
            self._plan_seeds()
            if not self.placement.has_other_held_out():
                break
        return complete

    def _was_run_for_others(self, stage: Stage) -> bool:
        held_out = stage.spec.parents.get(HELD_OUT)
        with suppress(Damaged):  # the report names the damage
            return bool(held_out) and self.manifest.job(stage.id).spec().parents.get(HELD_OUT) != held_out
        return False

    def _launch(self) -> bool:
        self.settle()
        if self.request.launcher.name == "slurm":
            self.manifest.save(self.notes / "manifest.json")  # for the steward, in case this process has gone
        with linked_for_tensorboard(self.manifest):
            return launch(self.stages, self.request, self.notes)

    def _check_max_hours(self) -> None:
        if not (cap := self.request.number("max_hours")):
            return
        cost, spent = self.cost(), hours_spent(self.stages, self.request.store)
        if not cost.measured:
            advice = "" if self.file.command else " Run `turnlab pilot` to check it first."
            warn(f"max_hours can stop the study only once those hours are spent.{advice}")
        elif cost.hours and spent + cost.hours > cap:
            raise InputError(
                f"the pilot predicts {cost.hours:.3g} more hours, after {spent:.3g} spent, and max_hours is {cap:g}. "
                "Nothing was started."
            )

    def prepare(self) -> bool:
        """Make the study's tasks on this machine, which is the one with a network."""
        return make_tasks_here([stage for stage in self.stages if stage.kind == "tasks"], self.request, self.notes)

    def models(self) -> list[str]:
        """List the folders outside the store that the study's jobs read."""
        return sorted({folder for stage in self.stages for folder in stage.spec.folders().values()})

    def pilot(self) -> bool:
        if self.file.command:
            raise InputError("pilot cannot shorten a study's `command`. Give the study a small scale, or use seeds=1.")
        self.check_fit()
        self.stored_pilot = pilot_of(self.plan, self.request.store, self.present, download=True)
        return launch(self.stored_pilot.graph.stages.values(), self.request, self.notes / "pilot")

    def unwritten_report(self) -> Page:
        """Build the report without writing it, for a reader who may not write to its folder."""
        from turnlab.report.build import Report

        return Report(self.manifest.results()).page()

    def report(self) -> Page:
        """Write the report's folder from what the store has."""
        writable("out", str(self.folder))
        if aside := set_report_aside(self.folder, self.manifest.parents):
            notify(f"the report of this study's earlier runs is now in {aside}.")
        from turnlab.report.build import report_on

        return report_on(self.manifest)


def studies_of(request: Request, to_run: bool = False) -> tuple[list[Study], bool]:
    """Plan the study that is asked for, or all that have the scale. Also return whether any was refused."""
    if request.study != "all":
        return [Study(request, download=to_run)], False
    studies, refused = [], False
    for name in loading.shipped():
        try:
            study = Study(request, name, download=to_run)
            if to_run:
                study.compare_held_out()
                study.check_fit()
                check_launcher(request, study.stages)
                study.placement.verdict(study.accept_command)
            studies.append(study)
        except loading.NoSuchScale:
            if removal_message("scale", request.options.get("scale")):
                raise
            notify(f"{name} has no such scale, and is left out.")
        except InputError as error:  # it does not stop the others
            notify(f"{name}: {error}")
            refused = True
    if not studies:
        raise InputError("every study was left out or refused, for the reasons above.")
    return studies, refused


def run_on_shared_workers(studies: Sequence[Study], request: Request) -> None:
    """Run several studies as one graph, so that local workers start once and none sits idle between studies."""
    if request.launcher.name == "local" and "max_hours" not in request.options:  # which caps each study by itself
        stages = {stage.id: stage for study in studies for stage in study.stages}
        for study in studies:
            study.settle()
        launch(stages.values(), request, request.store / "studies" / "all")
