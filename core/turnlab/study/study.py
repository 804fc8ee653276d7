"""A study as an object: its file with a user's overrides, planned into stages, to be run and reported on."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from turnlab.analysis.page import Page
from turnlab.analysis.primaries import looks
from turnlab.analysis.register import Register
from turnlab.config.keys import require, study_keys
from turnlab.launch.schedule import needed
from turnlab.notices import notify, warn
from turnlab.settings import InputError
from turnlab.stages.graph import Stage
from turnlab.store.versions import other_code
from turnlab.study import files
from turnlab.study.arms import expand
from turnlab.study.boards import linked_for_tensorboard
from turnlab.study.files import StudyFile
from turnlab.study.fitting import Load, loads_of, misfits
from turnlab.study.launching import check_launcher, detached, hours_spent, launch, stale
from turnlab.study.pilot import Cost, estimate, pilot_of
from turnlab.study.plan import Plan
from turnlab.study.privacy import for_a_report
from turnlab.study.request import Request, tag, writable
from turnlab.study.retraining import retrained_for_temperature
from turnlab.study.space import read_tuned


def load_file(request: Request, name: str | None = None) -> StudyFile:
    name = name or request.study
    file = files.load(name, request.options.get("scale"))
    require(request.overrides, [*study_keys(), *file.factors, *request.own_keys])
    return file


class Study:
    """Making one checks every setting and plans every stage. It runs nothing, and fetches models only if asked."""

    def __init__(self, request: Request, name: str | None = None, download: bool = False) -> None:
        name = name or request.study
        self.request, self.download = request, download
        self.file = file = load_file(request, name)
        if "tuned" in request.options:
            file.tuned = Path(request.options["tuned"]).expanduser()
        self.tuned = read_tuned(file.tuned) if file.tuned else None
        self.seeds, auto = request.seeds(file)  # all that it may use
        if self.tuned and (shared := sorted(set(self.seeds) & set(self.tuned.seeds))):
            raise InputError(f"the settings in {file.tuned} were chosen on seeds {shared}. Report other seeds.")
        self.design = expand(file, request.overrides, len(self.seeds), self.tuned)
        if auto and not self.design.primary:
            raise InputError(
                "seeds=auto adds seeds until the primary comparisons are decided, and this study has none."
            )
        self.looks = looks(len(self.seeds)) if auto else []

        changes = self._changes(auto)
        self.accepted = ["mixed_code"] if request.accepts("mixed_code") else []
        accepts = [f"accept={code}" for code in self.accepted]
        self.command = shlex.join(["turnlab", f"study={name}", f"scale={file.scale}", *changes, *accepts])
        variant = file.scale + tag(changes)
        self.folder = request.out / "reports" / file.name / variant  # of its report
        self.notes = request.store / "studies" / file.name / variant  # by which `status` and `cancel` find its work

        self.counts = {arm.name: self.looks[0] if auto else len(self.seeds) for arm in self.design.arms}  # of seeds
        self._plan_seeds()
        self._add_seeds()
        warn(*self.plan.warnings())

    def _changes(self, auto: bool) -> list[str]:
        """The keys in which it differs from its file. A variant that has any gets a report of its own."""
        file, options = self.file, self.request.options
        try:
            as_written = not self.request.overrides or expand(file, {}, 1, self.tuned) == self.design
        except InputError:  # the overrides mend the file
            as_written = False
        changes = [] if as_written else self.request.written()
        if (self.seeds, auto) != (file.seeds, file.auto):
            changes += ["seeds=auto", f"max_seeds={len(self.seeds)}"] if auto else [f"seeds={options['seeds']}"]
        if "tuned" in options:
            changes.append(f"tuned={options['tuned']}")
        return changes

    def _plan_seeds(self) -> None:
        tuning: dict[str, Any] = {}
        if self.tuned:
            tuning = self.tuned.described()
        elif self.file.search:
            tuning = {"space": self.file.search.ranges()}
        seeds = self.seeds[: max(self.counts.values())]
        self.plan = Plan(self.file, self.design, seeds, self.download, self.request.is_stored, self.counts)
        sources = for_a_report(self.file, self.design, self.command)
        more = {"looks": self.looks, "tuning": tuning, "sources": sources, "accepted": self.accepted}
        self.manifest = self.plan.manifest(self.request.store, self.folder, self.command, **more)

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
        """The command that runs it, with the keys that say where and how, such as `out` and `launcher`."""
        name = shlex.split(self.command)[1]
        return shlex.join(["turnlab", name, *self.request.words(without=("study", "from", "redo", "same_as"))])

    @property
    def stages(self) -> Collection[Stage]:
        return self.plan.graph.stages.values()

    @property
    def started(self) -> bool:
        """Whether the store has anything to report on."""
        manifest = self.manifest
        return any(manifest.job(run.rl).path.exists() or manifest.read(run).cause for run in manifest.runs)

    @property
    def detached(self) -> bool:
        """Whether it has been left to go on by itself on SLURM, which then writes its report."""
        return detached(self.request, self.notes)

    def left(self) -> list[Stage]:
        """The stages that `run` would run."""
        return needed(self.stages, self.request.store, redone=set(stale(self.stages, self.request)))

    def remarks(self) -> list[str]:
        """What else is worth knowing of the store before `run`."""
        said = other_code(self.manifest.finished(), self.request.store)
        said += retrained_for_temperature(self.left(), self.request.store)
        runs = (self.manifest.job(stage) for stage in dict.fromkeys(run.rl for run in self.plan.runs))
        if lost := [job.loss() for job in runs if job.done and job.loss() and job.spec().get("keep") != "none"]:
            said.append(
                f"{len(lost)} finished run(s) have lost their weights ({lost[0]}). Their scores stand, and a new test "
                "set would train them again."
            )
        for stage in self.stages:
            for name, folder in stage.spec["args"].items():
                if name.endswith("_folder") and folder == "None":
                    model = stage.spec["args"][name.removesuffix("_folder")]
                    said.append(
                        f"{model} is no folder, and has not been downloaded. `run` will ask Hugging Face for it. "
                        "Until then, no stage that uses it can be found in the store."
                    )
        return list(dict.fromkeys(said))

    def cost(self) -> Cost:
        """Of those, going by the pilot."""
        return estimate(self.left(), self.plan, self.request.store, self.request.keep)

    def loads(self, stages: Collection[Stage]) -> list[Load]:
        return loads_of(stages, self.design.arms, self.request.launcher)

    def check_fit(self) -> None:
        """Before anything is queued."""
        found = misfits(self.loads(self.left()))
        refused = [misfit for misfit in found if misfit.refused and not self.request.accepts("memory")]
        warn(*(misfit.in_words() for misfit in found if misfit not in refused))
        if refused:
            reasons = " And ".join(misfit.in_words() for misfit in refused)
            raise InputError(f"{reasons} Nothing was started; accept=memory starts it all the same.")

    def run(self) -> bool:
        """Runs what the store lacks. Returns whether all is now done; a failure stops only what depends on it."""
        self.check_fit()
        check_launcher(self.request, self.stages)
        self._check_max_hours()
        warn(*retrained_for_temperature(self.left(), self.request.store))
        while (complete := self._launch()) and self._add_seeds():
            arms = sum(count == len(self.plan.seeds) for count in self.counts.values())
            notify(f"the answer is still open: going on to {len(self.plan.seeds)} seeds in {arms} arm(s).")
        return complete

    def _launch(self) -> bool:
        self.request.workspace()  # the snapshot first: a refusal should leave no manifest or link behind
        Register(self.manifest).record()
        if self.request.launcher.name == "slurm":
            self.manifest.save(self.notes / "manifest.json")  # for the steward, in case this process has gone
        with linked_for_tensorboard(self.manifest):
            return launch(self.stages, self.request, self.notes)

    def _check_max_hours(self) -> None:
        if not (cap := self.request.number("max_hours")):
            return
        cost, spent = self.cost(), hours_spent(self.stages, self.request.store)
        if not cost.measured:
            warn("with no pilot, max_hours can act only once it has been spent.")
        elif cost.hours and spent + cost.hours > cap:
            raise InputError(
                f"the pilot predicts {cost.hours:.3g} more hours, after {spent:.3g} spent, and max_hours is {cap:g}. "
                "Nothing was started."
            )

    def prepare(self) -> bool:
        """Makes the tasks. It is always on this machine, which is the one with a network."""
        request = self.request
        if request.launcher.name == "slurm":
            request = replace(request, launcher=replace(request.launcher, name="local"))
        tasks = [stage for stage in self.stages if stage.kind == "tasks"]
        return launch(tasks, request, self.notes, [stage.id for stage in tasks])

    def models(self) -> list[str]:
        """The folders that its jobs read from outside the store."""
        args = (item for stage in self.stages for item in stage.spec["args"].items())
        return sorted({value for name, value in args if name.endswith("_folder")})

    def pilot(self) -> bool:
        self.check_fit()
        stages = pilot_of(self.plan, download=True).graph.stages.values()
        return launch(stages, self.request, self.notes / "pilot")

    def unwritten_report(self) -> Page:
        """For a reader with no right to write there."""
        from turnlab.analysis.report import Report

        return Report(self.manifest.results()).page()

    def report(self) -> Page:
        """Writes `folder` from what the store has."""
        writable("out", str(self.folder))
        return self.manifest.report()


def studies_of(request: Request, to_run: bool = False) -> tuple[list[Study], bool]:
    """The study that is asked for, or for study=all each that has the scale; and whether any of those was refused."""
    if request.study != "all":
        return [Study(request, download=to_run)], False
    studies, refused = [], False
    for name in files.shipped():
        try:
            study = Study(request, name, download=to_run)
            if to_run:
                study.check_fit()
                check_launcher(request, study.stages)
            studies.append(study)
        except files.NoSuchScale:
            notify(f"{name} has no such scale, and is left out.")
        except InputError as error:  # it does not stop the others
            notify(f"{name}: {error}")
            refused = True
    if not studies:
        raise InputError("no study is left.")
    return studies, refused


def run_on_shared_workers(studies: Sequence[Study], request: Request) -> None:
    """Runs their stages as one graph, so that local workers start once, and none waits for a study's last run."""
    if request.launcher.name == "local" and "max_hours" not in request.options:  # which caps each study by itself
        stages = {stage.id: stage for study in studies for stage in study.stages}
        request.workspace()
        for study in studies:
            Register(study.manifest).record()
        launch(stages.values(), request, request.store / "studies" / "all")
        request.options.pop("redo", None)  # what was stale has been redone
