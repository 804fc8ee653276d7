"""The latest metrics and the warnings of a run in progress, which `run` and `status` show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from turnlab.analysis.run_warnings import curve_warnings, large_mismatch
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, curves_of

FORMATS = {"reward": "reward {:.3g}", "validation_success": "validation {:.0%}", "kl": "KL {:.2g}"}
FORMATS |= {"update_kl": "update KL {:.2g}", "entropy": "entropy {:.2g}"}


@dataclass(frozen=True)
class Live:
    update: int
    latest: dict[str, float]  # by metric
    warnings: dict[str, str]  # by code

    def __str__(self) -> str:
        return in_words([self])


def live(rl: Job) -> Live | None:
    """Return the state of an RL stage, or None if it has logged nothing. Validation stands in for the test sets."""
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


def in_words(runs: Sequence[Live]) -> str:
    """Write one line with a run's latest metrics and the codes of its warnings, or with the means of several runs."""
    first, last = min(run.update for run in runs), max(run.update for run in runs)
    parts = [f"update {last}" if first == last else f"updates {first} to {last}"]
    for name, form in FORMATS.items():
        if values := [run.latest[name] for run in runs if name in run.latest]:
            parts.append(form.format(fmean(values)))
    counts = Counter(code for run in runs for code in run.warnings)
    codes = [code if len(runs) == 1 else f"{code} in {count} of {len(runs)}" for code, count in counts.items()]
    return ", ".join(parts) + (f"; WARNING: {', '.join(codes)}" if codes else "")
