"""Optuna search by ask and tell. One driver writes the journal, and keeps the launcher's slots full.

A trial is the RL stage of each tuning seed, scored on its validation curve. It has no evaluation stage, so no test task
is ever made. Each arm is an Optuna study of its own, with the same number of trials.
"""

import dataclasses
import hashlib
import itertools
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from turnlab.config.run import RunConfig
from turnlab.config.unused import unused
from turnlab.launch.base import Launcher
from turnlab.settings import InputError
from turnlab.stages.graph import Graph
from turnlab.stages.rl import add_rl
from turnlab.stages.sft import add_warm_start
from turnlab.stages.tasks import add_tasks
from turnlab.store.jobs import Job
from turnlab.store.results import SearchResults
from turnlab.study.arms import Overrides, expand, home_levels
from turnlab.study.entries import label
from turnlab.study.files import StudyFile
from turnlab.study.presentation import Report
from turnlab.study.privacy import secrets_of
from turnlab.training.validation import VALIDATION

DRAWS_FOR_EACH_TRIED = 30  # with even one setting left, that many miss it less than once in a million
RANDOM_TRIALS = 4  # before TPE has anything to model, and before any trial is pruned


class Problem:
    """The arms to tune, and the stages behind any choice of settings."""

    def __init__(self, study: StudyFile, overrides: Overrides, download: bool) -> None:
        if study.search is None:
            raise InputError(f"the study {study.name} has no `search` entry at scale {study.scale}.")
        self.search, self.download = study.search, download
        if shared := sorted(set(self.search.seeds) & set(study.seeds)):
            raise InputError(f"search.seeds must not be among the seeds that the study reports: {shared}.")
        for key, values in overrides.items():
            if key in self.search.space or (len(values) > 1 and key not in self.search.per):
                raise InputError(
                    f"{key} cannot be {'set: it is searched' if len(values) == 1 else 'swept in a search'}."
                )
        self.study = dataclasses.replace(
            study, arms={}, exclude=[], baseline=None, test_sets={"test": {}}, tuned=None, report=Report(), primary=[]
        )
        at = home_levels(study, study.factors) | {factor: label(level) for factor, level in self.search.at.items()}
        self.fixed: Overrides = {factor: [level] for factor, level in at.items() if factor not in self.search.space}
        self.fixed |= overrides
        levels = [map(label, overrides.get(factor) or study.factors[factor]) for factor in self.search.per]
        cells = [dict(zip(self.search.per, cell, strict=True)) for cell in itertools.product(*levels)]
        self.arms = {", ".join(f"{key}={level}" for key, level in cell.items()) or "all": cell for cell in cells}

        self.keys = {arm: self._applicable(arm) for arm in self.arms}
        for arm, keys in self.keys.items():  # every bound and choice is checked before anything runs
            for key in keys:
                for value in self.search.space[key].values:
                    self.config(arm, {key: value})

    def _applicable(self, arm: str) -> list[str]:
        config = self.config(arm, {})
        if not config.train.validation_tasks or not config.train.updates:
            raise InputError("a search scores validation curves, so it needs train.validation_tasks and train.updates.")
        if not (keys := [key for key in self.search.space if not unused({key: None}, config)]):
            raise InputError(f"no key of search.space applies to {arm}.")
        return keys

    def config(self, arm: str, settings: dict[str, Any]) -> RunConfig:
        chosen = {key: [value] for key, value in (self.arms[arm] | settings).items()}
        study = dataclasses.replace(
            self.study,
            factors={
                factor: levels for factor, levels in self.study.factors.items() if factor not in self.search.space
            },
        )
        secrets_of(design := expand(study, self.fixed | chosen, 1))  # for the terminal and search.json
        return design.arms[0].config

    def suggest(self, arm: str, trial: optuna.Trial) -> dict[str, Any]:
        """Asked again of the same trial, it gives the same answer."""
        chosen: dict[str, Any] = {}
        for key in self.keys[arm]:
            dimension, known = self.search.space[key], self.arms[arm] | chosen
            if all(name in known and label(known[name]) in map(label, among) for name, among in dimension.when.items()):
                if dimension.kind == "choice":
                    chosen[key] = trial.suggest_categorical(key, dimension.values)
                elif dimension.kind == "int":
                    chosen[key] = trial.suggest_int(key, *dimension.values)
                else:
                    chosen[key] = trial.suggest_float(key, *dimension.values, log=dimension.kind == "log")
        return chosen

    def stages(self, arm: str, settings: dict[str, Any], name: str) -> tuple[Graph, list[str]]:
        # A journal and its trials are known by all their settings, policy.batch_tokens among them.
        graph, config = Graph(self.download, is_stored=lambda stage: True), self.config(arm, settings)
        graph.held_out = add_tasks(graph, config.env, config.env.seeds("validation", config.train.validation_tasks))
        runs = [
            add_rl(graph, config, seed, add_warm_start(graph, config, seed), f"{name}, seed {seed}")
            for seed in self.search.seeds
        ]
        return graph, runs

    def journal_name(self, arm: str) -> str:
        """Trials on other settings, seeds or ranges are not comparable, so they get another Optuna study."""
        facts = repr((self.stages(arm, {}, "")[1], self.search.space, self.search.score))
        return f"{arm} ({hashlib.sha256(facts.encode()).hexdigest()[:8]})"


@dataclass(eq=False)
class _Running:
    arm: str
    trial: optuna.Trial
    runs: list[str]
    stages: list[str]  # all that they rest on
    reported: int = 0  # points of its curve


class _NoLock:
    """The driver holds a lock of its own. Optuna's is a file, which a killed driver would leave behind."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Driver:
    def __init__(self, problem: Problem, journal: Path, root: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if journal.exists():  # a killed driver may have left half a line
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        self.problem, self.root = problem, root
        self.storage = JournalStorage(JournalFileBackend(str(journal), lock_obj=_NoLock()))  # type: ignore[arg-type]
        pruner = optuna.pruners.MedianPruner(n_startup_trials=RANDOM_TRIALS)
        self.studies = {
            arm: optuna.create_study(
                storage=self.storage,
                study_name=problem.journal_name(arm),
                direction="maximize",
                pruner=pruner,
                load_if_exists=True,
            )
            for arm in problem.arms
        }
        self.running: list[_Running] = []

    def run(self, launcher: Launcher, trials: int, at_once: int) -> None:
        """Until each arm has had `trials` trials, counting those of earlier drivers."""
        for arm, study in self.studies.items():
            for left in study.get_trials(states=[TrialState.RUNNING]):
                number = self.storage.get_study_id_from_name(study.study_name), left.number
                self._start(
                    launcher, arm, optuna.Trial(study, self.storage.get_trial_id_from_study_id_trial_number(*number))
                )
            for failed in _counted(study):
                if failed.state is TrialState.FAIL and "runs" in failed.user_attrs:  # perhaps no fault of its settings
                    study.enqueue_trial(failed.params, {"retries": failed.number})
        while True:
            counts = {arm: len(_counted(study)) for arm, study in self.studies.items()}
            arm = min(counts, key=counts.__getitem__)
            if counts[arm] < trials and len(self.running) < at_once:
                self._avoid_a_repeat(arm, counts[arm])
                self.studies[arm].sampler = _sampler(counts[arm])
                self._start(launcher, arm, self.studies[arm].ask())
            elif self.running:
                launcher.step()
                self.running = [running for running in self.running if not self._ended(launcher, running)]
            else:
                break
        while launcher.step():  # pruned runs stop at their next update
            pass

    def _avoid_a_repeat(self, arm: str, number: int) -> None:
        """Seeds are fixed, so settings that have been tried would give the same score again.

        A trial cannot be taken back, so the next is first drawn in a copy of the study. If it is a repeat, the real
        one is given random settings that are not, as long as any can be found.
        """
        study, memory = self.studies[arm], optuna.storages.InMemoryStorage()
        if study.get_trials(states=[TrialState.WAITING]):  # a failed trial, to be tried again
            return
        tried = [trial.params for trial in study.get_trials(deepcopy=False)]
        optuna.copy_study(from_study_name=study.study_name, from_storage=self.storage, to_storage=memory)
        rehearsal = optuna.load_study(study_name=study.study_name, storage=memory, sampler=_sampler(number))
        if self.problem.suggest(arm, rehearsal.ask()) not in tried:
            return
        at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(number))
        for _ in range(DRAWS_FOR_EACH_TRIED * len(tried)):
            if (settings := self.problem.suggest(arm, at_random.ask())) not in tried:
                return study.enqueue_trial(settings)

    def _start(self, launcher: Launcher, arm: str, trial: optuna.Trial) -> None:
        try:
            graph, runs = self.problem.stages(arm, self.problem.suggest(arm, trial), f"{arm}, trial {trial.number}")
        except InputError as error:  # settings that are each valid, but not together
            trial.set_user_attr("cause", str(error))
            self._tell(_Running(arm, trial, [], []), TrialState.FAIL)
        else:
            trial.set_user_attr("runs", runs)
            launcher.add(graph.stages.values())
            self.running.append(_Running(arm, trial, runs, list(graph.stages)))

    def _ended(self, launcher: Launcher, running: _Running) -> bool:
        jobs, trial = [Job(self.root / run) for run in running.runs], running.trial
        lost = [job for job in jobs if not launcher.pending(job.path.name) and not job.done]
        done = all(job.done for job in jobs)  # read before the curves, which are then whole
        curve = self._curve(jobs)
        score = [
            value if self.problem.search.score == "final" else fmean(list(curve.values())[: index + 1])
            for index, value in enumerate(curve.values())
        ]
        for update, value in list(zip(curve, score, strict=True))[running.reported :]:
            with warnings.catch_warnings(action="ignore"):  # after a restart, Optuna has some of them already
                trial.report(value, update)
        fresh, running.reported = len(curve) > running.reported, len(curve)

        if done:
            state = TrialState.COMPLETE
        elif lost:
            causes = filter(None, (Job(self.root / stage).failure() for stage in running.stages))
            trial.set_user_attr("cause", next(causes, None) or "a stage that it needs did not finish")
            state = TrialState.FAIL
        elif fresh and trial.should_prune():
            state = TrialState.PRUNED
        else:
            return False
        trial.set_user_attr("episodes", sum(rows[-1]["episodes"] for job in jobs if (rows := job.metrics())))
        for run in set(running.runs) - {run for other in self.running if other is not running for run in other.runs}:
            if not done:
                launcher.abandon(run)
        self._tell(running, state, score[-1] if done else None)
        return True

    def _curve(self, jobs: list[Job]) -> dict[int, float]:
        """Mean validation success after each update that every seed has passed. A diverged run keeps its last."""
        ended = [job.done for job in jobs]
        curves = [{row["update"]: row[VALIDATION] for row in job.metrics() if VALIDATION in row} for job in jobs]
        last = [max(curve, default=-1) for curve in curves]
        reach = min((update for update, done in zip(last, ended, strict=True) if not done), default=max(last))
        updates = sorted({update for curve in curves for update in curve if 0 < update <= reach}) or [0] * all(ended)
        return {update: fmean(curve[max(u for u in curve if u <= update)] for curve in curves) for update in updates}

    def _tell(self, running: _Running, state: TrialState, score: float | None = None) -> None:
        self.studies[running.arm].tell(running.trial, score, state)
        outcome = state.name.lower() if score is None else f"scored {score:.3f}"
        print(f"{running.arm}, trial {running.trial.number}: {outcome} {running.trial.params}", file=sys.stderr)

    def results(self) -> SearchResults:
        trials = [
            {"arm": arm, "trial": trial.number, "state": trial.state.name.lower(), "score": trial.value}
            | {"episodes": trial.user_attrs.get("episodes", 0), "settings": trial.params}
            | {"runs": trial.user_attrs.get("runs", []), "cause": trial.user_attrs.get("cause")}
            for arm, study in self.studies.items()
            for trial in _counted(study)
        ]
        importance = {arm: _importance(study) for arm, study in self.studies.items()}
        name, search = self.problem.study.name, self.problem.search
        return SearchResults(name, self.problem.arms, search.seeds, search.score, trials, importance, search.ranges())


def _sampler(number: int) -> optuna.samplers.BaseSampler:
    """Seeded by the trial's number, so that a restarted driver does not repeat its first draws."""
    return optuna.samplers.TPESampler(seed=number, n_startup_trials=RANDOM_TRIALS, constant_liar=True)


def _counted(study: optuna.Study) -> list[FrozenTrial]:
    """The trials that use up the budget: all that have begun, but for failures that are being tried again."""
    trials = study.get_trials(deepcopy=False)
    retried = {trial.user_attrs.get("retries") for trial in trials}
    return [trial for trial in trials if trial.state is not TrialState.WAITING and trial.number not in retried]


def _importance(study: optuna.Study) -> dict[str, float]:
    """PED-ANOVA, which needs a few trials that differ."""
    if len({trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        return {
            key: float(share)
            for key, share in optuna.importance.get_param_importances(study, evaluator=evaluator).items()
        }
