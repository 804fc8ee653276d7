"""Reads the score and the learning curve of a run of a study's `command`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from turnlab.errors import InputError, unknown
from turnlab.store.jobs import Job

READING = ("log", "score", "step", "last")  # the entries of `command` that change how a run is read, and not the run
MAX_POINTS = 500  # in a curve; a longer log is averaged in as many parts
Row = dict[str, float]  # a point of a curve, as in metrics.jsonl


def reading_of(command: Mapping[str, Any]) -> dict[str, Any]:
    return {name: command[name] for name in READING}


def read_run(out: Path, reading: Mapping[str, Any]) -> tuple[float, list[Row]]:
    """Return the score and the curve of the run in `out`. The log's step is the curve's `update` and `episodes`."""
    import numpy as np

    from turnlab.logs.run_log import read_log
    from turnlab.logs.scores import LAST_EPISODES, final_scores

    if not (paths := sorted(out.glob(reading["log"])) if reading["log"] != "." else [out]):
        raise InputError(f"the program wrote no log: nothing in its folder fits command.log, {reading['log']}.")
    log = read_log(paths, {name: value for name, value in reading.items() if value and name != "log"})
    if log.rows.empty:
        raise InputError(f"the log has no score: {unknown('command.score', reading['score'], log.metrics)}")
    rows = log.rows if "step" in log.rows else log.rows.assign(step=range(1, len(log.rows) + 1))
    if "task" in rows and rows.task.nunique() > 1:
        raise InputError("the log has a score for each of several tasks. Log their mean, and name it as command.score.")
    last = reading["last"] or (LAST_EPISODES if rows.episodes.any() else "1")
    score = float(final_scores(rows.assign(arm="", seed="", task=""), last).iloc[0, 0])
    if not math.isfinite(score):
        raise InputError(f"the last {reading['score']} in the log is NaN or infinite, at step {rows.step.max():.10g}.")
    curve = rows.groupby("step").score.mean().dropna()
    parts = np.array_split(np.arange(len(curve)), min(len(curve), MAX_POINTS))
    steps, scores = [_whole(curve.index[part[-1]]) for part in parts], curve.to_numpy()
    return score, [
        {"update": step, "episodes": step, "score": float(scores[part].mean())}
        for step, part in zip(steps, parts, strict=True)
    ]


def _whole(step: float) -> float:
    return int(step) if float(step).is_integer() else float(step)


def stored_run(job: Job, reading: Mapping[str, Any]) -> tuple[float, list[Row]]:
    """Return a finished run's score and curve. If it was stored under another `reading`, read its log again."""
    if (result := job.result())["reading"] == reading:
        return result["score"], job.whole_metrics()
    return read_run(job.output, reading)
