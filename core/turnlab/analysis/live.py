"""The latest metrics and the warnings of a run in progress, which `run` and `status` show."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from turnlab.analysis.run_warnings import curve_warnings, large_mismatch
from turnlab.errors import InputError
from turnlab.logs.command_log import read_run, reading_of
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, curves_of

FORMATS = {"reward": "reward {:.3g}", "validation_success": "validation {:.0%}", "kl": "KL {:.2g}"}
FORMATS |= {"update_kl": "update KL {:.2g}", "entropy": "entropy {:.2g}", "score": "score {:.4g}"}


@dataclass(frozen=True)
class Live:
    update: float  # or a command's step
    latest: dict[str, float]  # by metric
    warnings: dict[str, str]  # by code

    def __str__(self) -> str:
        return in_words([self])


def live(rl: Job) -> Live | None:
    """Return the state of a run's stage, or None if it has logged nothing. Validation stands in for the test sets."""
    if rl.kind == "command":
        return _of_command(rl)
    try:
        if not (rows := rl.metrics()):
            return None
        raised, config = rl.warnings(), rl.spec().config
    except (Damaged, OSError):  # the report names the damage
        return None
    run = RunResult(rl.path.name, "", 0, "pending", None, rows[-1]["episodes"], None, None, {}, curves_of(rows))
    latest = {name: run.logged(name)[-1] for name in FORMATS if run.logged(name)}
    if "kl" in latest:  # the KL to the start policy says more than that of one update
        latest.pop("update_kl", None)

    split = "validation" if run.logged("validation_success") else "training"
    scores = run.logged("validation_success") or run.logged("success") or [0]
    run.scores[split] = {"success_start": scores[0], "success": scores[-1]}
    run.ends[split] = {"any": config["train"]["validation_tasks"] or config["train"]["batch_size"]}
    warnings = curve_warnings(run, config)
    if mismatch := large_mismatch(run.logged("mismatch")):
        warnings["mismatch"] = mismatch
    if rows[-1].get("skipped_share"):
        warnings["diverged"] = "the run's last gradient was not finite. Lower algo.lr."
    return Live(rows[-1]["update"], latest, warnings | {warning.code: warning.message for warning in raised})


def _of_command(job: Job) -> Live | None:
    with suppress(InputError, OSError):  # the program has logged nothing yet, or is in the middle of writing
        rows = job.metrics() or read_run(job.output, reading_of(job.spec().config["command"]))[1]
        return Live(rows[-1]["update"], {"score": rows[-1]["score"]}, {})
    return None


def in_words(runs: Sequence[Live]) -> str:
    """Write one line with a run's latest metrics and the codes of its warnings, or with the means of several runs."""
    first, last = min(run.update for run in runs), max(run.update for run in runs)
    unit = "step" if "score" in runs[0].latest else "update"
    parts = [f"{unit} {last}" if first == last else f"{unit}s {first} to {last}"]
    for name, form in FORMATS.items():
        if values := [run.latest[name] for run in runs if name in run.latest]:
            parts.append(form.format(fmean(values)))
    counts = Counter(code for run in runs for code in run.warnings)
    codes = [code if len(runs) == 1 else f"{code} in {count} of {len(runs)}" for code, count in counts.items()]
    return ", ".join(parts) + (f"; WARNING: {', '.join(codes)}" if codes else "")
