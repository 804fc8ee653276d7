"""Optuna search by ask and tell. One driver writes the journal, and keeps the launcher's slots full.

A trial is the RL stage of each of its seeds, in each arm that shares its settings, scored on the validation curves. It
has no evaluation stage, so no test task is ever made. Each arm that is tuned has an Optuna study of its own, with the
same number of trials. `strategy.py` decides what they try.
"""

import os
import time
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.trial import FrozenTrial, TrialState

from turnlab.errors import InputError
from turnlab.launch.base import Launcher
from turnlab.log import logger
from turnlab.logs.command_log import reading_of, stored_run
from turnlab.stages.graph import Stage
from turnlab.stats.curves import auc
from turnlab.store.jobs import Job
from turnlab.store.results import SearchResults
from turnlab.study.search.journal import Journal
from turnlab.study.search.strategy import counted, phase_of, pruner
from turnlab.training.validation import VALIDATION


@dataclass(eq=False)
class _Running:
    arm: str
    trial: optuna.Trial
    runs: list[str]
    stages: list[str]  # all that they rest on
    reported: int = 0  # points of its curve


class Driver:
    def __init__(self, journal: Journal, names: dict[str, str], submit: Callable[[Collection[Stage]], None]) -> None:
        """Open each arm's Optuna study, by its name in `names`. `submit` gives stages to the launcher."""
        if journal.path.exists():  # a killed driver may have left half a line
            os.truncate(journal.path, journal.path.read_bytes().rfind(b"\n") + 1)
        self.journal, self.problem, self.root, self.submit = journal, journal.problem, journal.root, submit
        self.storage = journal.storage()
        self.studies = {
            arm: optuna.create_study(
                storage=self.storage,
                study_name=name,
                direction="maximize" if self.problem.search.better == "higher" else "minimize",
                sampler=optuna.samplers.RandomSampler(),  # it draws nothing, since every trial is enqueued
                pruner=pruner(max(config.train.updates for config in self.problem.configs(arm, {}))),
                load_if_exists=True,
            )
            for arm, name in names.items()
        }
        for study in self.studies.values():
            study.set_user_attr("used", time.time())
        self.running: list[_Running] = []

    def run(self, launcher: Launcher, trials: int, at_once: int) -> None:
        """Run trials until each arm has had `trials` of them, counting those of earlier commands."""
        for arm, study in self.studies.items():
            for left in study.get_trials(states=[TrialState.RUNNING]):
                number = self.storage.get_study_id_from_name(study.study_name), left.number
                self._start(arm, optuna.Trial(study, self.storage.get_trial_id_from_study_id_trial_number(*number)))
            for failed in counted(study):
                if failed.state is TrialState.FAIL and "runs" in failed.user_attrs:  # perhaps no fault of its settings
                    kept = {key: value for key, value in failed.user_attrs.items() if key in ("phase", "seeds")}
                    study.enqueue_trial(failed.params, kept | {"retries": failed.number})
        while True:
            counts = {arm: len(counted(study)) for arm, study in self.studies.items()}
            behind = sorted((arm for arm in counts if counts[arm] < trials), key=counts.__getitem__)
            if len(self.running) < at_once and (ready := next((a for a in behind if self._enqueue(a, trials)), None)):
                self._start(ready, self.studies[ready].ask())
            elif self.running:
                running = len(self.running)
                while len(self.running) == running:  # no other trial can start until one ends
                    launcher.step()
                    self.running = [each for each in self.running if not self._ended(launcher, each)]
            else:
                break
        while launcher.step():  # pruned runs stop at their next update
            pass

    def _enqueue(self, arm: str, trials: int) -> bool:
        """Put an arm's next trial in its queue, and say whether one is there."""
        study = self.studies[arm]
        if study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            return True
        if chosen := self.problem.strategies[arm].next_trial(study, trials):
            study.enqueue_trial(*chosen)
        return bool(chosen)

    def _start(self, arm: str, trial: optuna.Trial) -> None:
        try:
            settings, seeds = self.problem.strategies[arm].suggest(trial), trial.user_attrs.get("seeds")
            graph, runs = self.problem.stages(arm, settings, f"trial {trial.number}", seeds)
        except InputError as error:  # settings that are each valid, but not together
            trial.set_user_attr("cause", str(error))
            self._tell(_Running(arm, trial, [], []), TrialState.FAIL)
        else:
            placement = self.journal.placement(graph, arm, redo=True)
            graph.place(folders := placement.folders())
            placement.claim()
            trial.set_user_attr("runs", runs := [folders[run] for run in runs])
            self.submit(graph.stages.values())
            self.running.append(_Running(arm, trial, runs, list(graph.stages)))

    def _ended(self, launcher: Launcher, running: _Running) -> bool:
        jobs, trial = [Job(self.root / run) for run in running.runs], running.trial
        lost = [job for job in jobs if not launcher.pending(job.path.name) and not job.done]
        done = all(job.done for job in jobs)  # read before the curves, which are then whole
        try:
            curve = self._scores(jobs)
        except InputError as error:  # a stored run's log lacks the score that is asked for now
            trial.set_user_attr("cause", str(error))
            self._tell(running, TrialState.FAIL)
            return True
        for update, scores in list(curve.items())[running.reported :]:
            with warnings.catch_warnings(action="ignore"):  # after a restart, Optuna has some of them already
                trial.report(float(scores.mean()), update)
        fresh, running.reported, score = len(curve) > running.reported, len(curve), None

        if done:
            state, score = TrialState.COMPLETE, float(curve[max(curve)].mean())
            trial.set_user_attr("scores", self._by_member(running.arm, curve))
        elif lost:
            causes = filter(None, (Job(self.root / stage).failure() for stage in running.stages))
            trial.set_user_attr("cause", next(causes, None) or "a stage that it needs did not finish")
            state = TrialState.FAIL
        elif fresh and phase_of(trial) == "tpe" and trial.should_prune():
            state = TrialState.PRUNED
        else:
            return False
        trial.set_user_attr("episodes", sum(rows[-1]["episodes"] for job in jobs if (rows := job.metrics())))
        for run in set(running.runs) - {run for other in self.running if other is not running for run in other.runs}:
            if not done:
                launcher.abandon(run)
        self._tell(running, state, score)
        return True

    def _scores(self, jobs: list[Job]) -> dict[int, NDArray[np.float64]]:
        """Return each run's score so far, at each update that all have passed. A diverged run keeps its last value."""
        ended, is_final = [job.done for job in jobs], self.problem.search.score == "final"
        if command := self.problem.study.command:  # its runs are scored only at their end, and so are never pruned
            runs = [stored_run(job, reading_of(vars(command))) for job in jobs if all(ended)]
            scores = [score if is_final else auc([(r["update"], r["score"]) for r in rows]) for score, rows in runs]
            return {1: np.array(scores)} if runs else {}
        curves = [{row["update"]: row[VALIDATION] for row in job.metrics() if VALIDATION in row} for job in jobs]
        last = [max(curve, default=-1) for curve in curves]
        reach = min((update for update, done in zip(last, ended, strict=True) if not done), default=max(last))
        updates = sorted({update for curve in curves for update in curve if 0 < update <= reach}) or [0] * all(ended)
        values = np.array([[curve[max(u for u in curve if u <= update)] for curve in curves] for update in updates])
        return {update: values[i] if is_final else values[: i + 1].mean(axis=0) for i, update in enumerate(updates)}

    def _by_member(self, arm: str, curve: dict[int, NDArray[np.float64]]) -> list[list[float]]:
        """Arrange a trial's last scores in a row for each arm that shares its settings, and a column for each seed."""
        return list(curve[max(curve)].reshape(len(self.problem.members[arm]), -1).tolist())

    def _tell(self, running: _Running, state: TrialState, score: float | None = None) -> None:
        self.studies[running.arm].tell(running.trial, score, state)
        outcome = state.name.lower() if score is None else f"scored {score:.3f}"
        logger.info(f"{running.arm}, trial {running.trial.number}: {outcome} {running.trial.params}")

    def results(self) -> SearchResults:
        problem, search, trials = self.problem, self.problem.search, []
        for arm, study in self.studies.items():
            estimates = problem.strategies[arm].estimates(study)
            trials += [self._row(arm, trial) | {"estimate": estimates.get(trial.number)} for trial in counted(study)]
        importance = {arm: _importance(study) for arm, study in self.studies.items()}
        results = SearchResults(
            problem.study.name, problem.arms, search.seeds, search.score, trials, importance, search.ranges()
        )
        results.better, results.logged = search.better, problem.study.command.score if problem.study.command else None
        results.scored_on, results.untuned = {arm: problem.scored_on(arm) for arm in problem.arms}, problem.untuned
        for arm in problem.arms:
            if best := results.best(arm):
                tried = [trial["settings"] for trial in results.trials if trial["arm"] == arm]
                results.edges[arm] = problem.edges(arm, best["settings"], tried)
        return results

    def _row(self, arm: str, trial: FrozenTrial) -> dict[str, Any]:
        noted = trial.user_attrs
        scores, jobs = noted.get("scores", []), [Job(self.root / run) for run in noted.get("runs", [])]
        if trial.state is TrialState.COMPLETE and not scores and all(job.done for job in jobs):
            scores = self._by_member(arm, self._scores(jobs))
        return (
            {"arm": arm, "trial": trial.number, "phase": phase_of(trial), "state": trial.state.name.lower()}
            | {"score": trial.value, "episodes": noted.get("episodes", 0), "settings": trial.params}
            | {"seeds": noted.get("seeds", self.problem.search.seeds), "scores": scores}
            | {"runs": noted.get("runs", []), "cause": noted.get("cause")}
        )


def _importance(study: optuna.Study) -> dict[str, float]:
    """Estimate each setting's importance by PED-ANOVA, which needs trials whose scores differ."""
    if len({trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        return {
            key: float(share)
            for key, share in optuna.importance.get_param_importances(study, evaluator=evaluator).items()
        }
