"""Optuna search by ask and tell. One driver writes the journal, and keeps the launcher's slots full.

A trial is the RL stage of each tuning seed, scored on its validation curve. It has no evaluation stage, so no test task
is ever made. Each arm is an Optuna study of its own, with the same number of trials.
"""

import os
import time
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean

import optuna
from optuna.trial import TrialState

from turnlab.errors import InputError
from turnlab.launch.base import Launcher
from turnlab.log import logger
from turnlab.stages.graph import Stage
from turnlab.store.jobs import Job
from turnlab.store.results import SearchResults
from turnlab.study.search.journal import Journal, counted
from turnlab.training.validation import VALIDATION

DRAWS_FOR_EACH_TRIED = 30  # if one combination is untried, these draws miss it less than once in a million
RANDOM_TRIALS = 4  # before TPE has anything to model, and before any trial is pruned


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
        pruner = optuna.pruners.MedianPruner(n_startup_trials=RANDOM_TRIALS)
        self.studies = {
            arm: optuna.create_study(
                storage=self.storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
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
                    study.enqueue_trial(failed.params, {"retries": failed.number})
        while True:
            counts = {arm: len(counted(study)) for arm, study in self.studies.items()}
            arm = min(counts, key=counts.__getitem__)
            if counts[arm] < trials and len(self.running) < at_once:
                self._avoid_a_repeat(arm, counts[arm])
                self.studies[arm].sampler = _sampler(counts[arm])
                self._start(arm, self.studies[arm].ask())
            elif self.running:
                launcher.step()
                self.running = [running for running in self.running if not self._ended(launcher, running)]
            else:
                break
        while launcher.step():  # pruned runs stop at their next update
            pass

    def _avoid_a_repeat(self, arm: str, number: int) -> None:
        """Keep the next trial from repeating settings that were tried, which would give the same score again.

        A trial cannot be taken back, so the next is first drawn in a copy of the study. If it is a repeat, the real one
        is given random settings that are not, as long as any can be found.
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

    def _start(self, arm: str, trial: optuna.Trial) -> None:
        try:
            graph, runs = self.problem.stages(arm, self.problem.suggest(arm, trial), f"{arm}, trial {trial.number}")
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
        """Return mean validation success at each update that all seeds have passed. A diverged run keeps its last."""
        ended = [job.done for job in jobs]
        curves = [{row["update"]: row[VALIDATION] for row in job.metrics() if VALIDATION in row} for job in jobs]
        last = [max(curve, default=-1) for curve in curves]
        reach = min((update for update, done in zip(last, ended, strict=True) if not done), default=max(last))
        updates = sorted({update for curve in curves for update in curve if 0 < update <= reach}) or [0] * all(ended)
        return {update: fmean(curve[max(u for u in curve if u <= update)] for curve in curves) for update in updates}

    def _tell(self, running: _Running, state: TrialState, score: float | None = None) -> None:
        self.studies[running.arm].tell(running.trial, score, state)
        outcome = state.name.lower() if score is None else f"scored {score:.3f}"
        logger.info(f"{running.arm}, trial {running.trial.number}: {outcome} {running.trial.params}")

    def results(self) -> SearchResults:
        trials = [
            {"arm": arm, "trial": trial.number, "state": trial.state.name.lower(), "score": trial.value}
            | {"episodes": trial.user_attrs.get("episodes", 0), "settings": trial.params}
            | {"runs": trial.user_attrs.get("runs", []), "cause": trial.user_attrs.get("cause")}
            for arm, study in self.studies.items()
            for trial in counted(study)
        ]
        importance = {arm: _importance(study) for arm, study in self.studies.items()}
        name, search = self.problem.study.name, self.problem.search
        return SearchResults(name, self.problem.arms, search.seeds, search.score, trials, importance, search.ranges())


def _sampler(number: int) -> optuna.samplers.BaseSampler:
    """Make a sampler that is seeded by the trial's number, so that a restarted search does not repeat its draws."""
    return optuna.samplers.TPESampler(seed=number, n_startup_trials=RANDOM_TRIALS, constant_liar=True)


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
