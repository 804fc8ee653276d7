"""The Optuna journal of a search, under the rule of the cache."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from turnlab.errors import InputError
from turnlab.plugins.dependencies import Present
from turnlab.stages.graph import Graph
from turnlab.store.jobs import Job
from turnlab.study.cache import (
    Placement,
    lacking_in_words,
    redo_verdict,
    refuse_to_extend,
)
from turnlab.study.search.problem import Problem
from turnlab.study.search.strategy import counted
from turnlab.study.versions import Version


class _NoLock:
    """Stands in for Optuna's lock file, which a killed driver would leave behind. The driver has a lock of its own."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Journal:
    """Holds an Optuna study for each arm and version of the code, so that no search has trials of two versions."""

    def __init__(self, path: Path, problem: Problem, root: Path, present: Present) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.path, self.problem, self.root, self.present = path, problem, root, present

    def storage(self) -> JournalStorage:
        return JournalStorage(JournalFileBackend(str(self.path), lock_obj=_NoLock()))  # type: ignore[arg-type]

    @cached_property
    def stored(self) -> dict[str, optuna.Study]:
        """Return the studies by name, the most recently used first."""
        if not self.path.exists():
            return {}
        names = optuna.get_all_study_names(storage := self.storage())
        studies = (optuna.load_study(study_name=name, storage=storage) for name in names)
        return {each.study_name: each for each in sorted(studies, key=lambda each: -each.user_attrs.get("used", 0))}

    def placement(self, graph: Graph, arm: str, redo: bool = False) -> Placement:
        return Placement(graph, self.root, self.present, redo, graph.stages if arm in self.problem.former_arms else ())

    def _versions(self, arm: str) -> tuple[str, list[str]]:
        """Return the name for an arm's first Optuna study, and the names of its stored ones."""
        graph, runs = self.problem.stages(arm, {}, "")
        earlier = self.placement(graph, arm).versions.format_1_ids
        variants = [runs, *zip(*(earlier.get(run, []) for run in runs), strict=True)]
        # A search that tuned only this arm may have called it "all".
        names = tuple(self.problem.journal_name(name, each) for name in (arm, "all") for each in variants)
        return names[0], [name for name in self.stored if name.startswith(names)]

    def versions(self, arm: str, redo: bool = False) -> tuple[str, list[str]]:
        """Return `_versions(arm)`, under an earlier turnlab's defaults if the arm was searched only with those."""
        first, stored = self._versions(arm)
        if self.stored and not stored and not redo:
            self.problem.former_arms.add(arm)
            with suppress(InputError):
                if (former := self._versions(arm))[1]:
                    return former
            self.problem.former_arms.remove(arm)
        return first, stored

    def stages_of(self, arm: str, name: str) -> list[Version]:
        """List the stored stages that a study's scores came from."""
        found: dict[Job, Version] = {}
        for trial in counted(self.stored[name]):
            if trial.state is not TrialState.FAIL and (runs := trial.user_attrs.get("runs")):
                graph, _ = self.problem.stages(arm, trial.params, "", trial.user_attrs.get("seeds"))
                by_folder = self.placement(graph, arm).versions.by_folder
                jobs = {job for run in runs for job in Job(self.root / run).lineage(set())}
                found |= {job: by_folder[job.path.name] for job in jobs if job.path.name in by_folder}
        return list(found.values())

    def to_accept(self, arm: str) -> list[Version]:
        every = [self.stages_of(arm, name) for name in self.versions(arm)[1]]
        nearest = min(every, key=lambda stages: len({name for each in stages for name in each.changes}), default=[])
        return [each for each in nearest if each.changes or each.is_outdated]

    def choose(self, trials: int, redo: bool, accept: str) -> tuple[dict[str, str], list[str]]:
        """Return the name of the Optuna study that each arm uses, and messages on stale or uncorrected trials."""
        names, stale, kept = {}, list[Version](), list[Version]()
        for arm in self.problem.arms:
            first, stored = self.versions(arm, redo)
            every = {name: self.stages_of(arm, name) for name in stored}
            unusable = {name: [v for v in own if v.changes or (redo and v.is_outdated)] for name, own in every.items()}
            if name := next((name for name in stored if not unusable[name]), None):
                names[arm] = name
                kept += every[name]
            else:
                names[arm] = f"{first}, version {len(stored) + 1}" if stored else first
                stale += unusable[stored[0]] if stored else []
        ended = (TrialState.COMPLETE, TrialState.PRUNED)
        is_finished = all(
            name in self.stored and sum(trial.state in ended for trial in counted(self.stored[name])) >= trials
            for name in names.values()
        )
        if not is_finished and any(version.is_outdated for version in kept):
            refuse_to_extend(kept, accept)
        stale = list({version.job: version for version in stale}.values())
        return names, [*lacking_in_words(kept), *filter(None, [redo_verdict(stale, redo, accept)])]
