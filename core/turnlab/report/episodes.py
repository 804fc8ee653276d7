"""The episodes on a report's page, as viewer.js reads them, and the addresses that open them."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from turnlab.log import Warning
from turnlab.report import maths
from turnlab.report.view import View
from turnlab.store.results import RunResult

MAX_LINKS = 12  # after one warning


class Episodes:
    """The runs that have episodes to show. The page knows an arm only by its label, since its name may hold a path."""

    def __init__(self, view: View) -> None:
        self._view, self._labels = view, dict[str, str]()
        shown = [run for run in view.results.runs if run.rollouts or any(run.samples.values())]
        self._runs = {arm: runs for arm in view.arms if (runs := [run for run in shown if run.arm == arm])}
        for number, arm in enumerate(self._runs, 1):
            label = maths.converted(view.arm(arm))
            self._labels[arm] = f"{label} (arm {number})" if label in self._labels.values() else label

    def for_viewer(self) -> list[dict[str, Any]]:
        """Return each arm with its runs' training and test episodes."""
        trained = self._view.results.trained
        return [
            {"name": self._labels[arm], "trained": arm in trained, "runs": list(map(self._run, runs))}
            for arm, runs in self._runs.items()
        ]

    def _run(self, run: RunResult) -> dict[str, Any]:
        updates = [excerpt | {"batch": _whole_batch(run, excerpt["update"])} for excerpt in run.rollouts]
        tests = [
            {"name": maths.converted(self._view.title(name)), "samples": samples}
            | {"update": run.scored.get(name, {}).get("update")}
            for name, samples in run.samples.items()
            if samples
        ]
        return {"seed": run.seed, "updates": updates, "tests": tests}

    def links(self, warnings: Sequence[Warning]) -> dict[str, str]:
        """Return the addresses of the runs that these warnings are about, by the runs' names."""
        links = {}
        for warning in warnings:
            runs = [run for run in self._runs.get(warning.arm or "", []) if warning.run_id in (None, run.run_id)]
            if runs:  # a warning about a whole arm leads to the run that gained least
                run = min(runs, key=lambda run: sum(map(run.gain, run.scores)))
                label = self._labels[run.arm]
                choice = urlencode({"arm": label, "seed": run.seed}, errors="replace")
                links[f"{label}, seed {run.seed}"] = f"#episodes?{choice}"
        return dict(list(links.items())[:MAX_LINKS])


def _whole_batch(run: RunResult, update: int) -> str:
    """Describe an update's batch, so that a reader can tell whether the few episodes on show are like the rest."""
    if update >= len(run.curve.get("reward", [])):
        return ""
    reward, success = (run.curve[name][update] or 0 for name in ("reward", "success"))
    return f"In this update's whole batch, the mean return was {reward:.3g}, and {success:.0%} of episodes were won."
