"""How a run is going, from the metrics that it has logged so far. `run` and `status` show it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from turnlab.analysis.diagnoses import collapsed, got_worse, no_signal
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, curves_of, large_mismatch

FORMS = {  # by metric: how its latest value is written
    "reward": "reward {:.3g}",
    "validation_success": "validation {:.0%}",
    "kl": "KL {:.2g}",
    "update_kl": "update KL {:.2g}",  # only for a run that has no KL to its start
    "entropy": "entropy {:.2g}",
}


@dataclass(frozen=True)
class Live:
    update: int
    latest: dict[str, float]  # by metric
    warnings: dict[str, str]  # by code

    def __str__(self) -> str:
        return in_words([self])


def live(rl: Job) -> Live | None:
    """None before its first metrics. It goes by validation success, where a report goes by the test sets."""
    try:
        rows, raised = rl.metrics(), rl.warnings()
        config = rl.spec().config if rows else {}
    except (Damaged, OSError):  # the report says so
        return None
    if not rows:
        return None
    curve = curves_of(rows)
    logged = {name: [value for value in curve.get(name, []) if value is not None] for name in (*FORMS, "success")}
    latest = {name: logged[name][-1] for name in FORMS if logged[name]}
    if "kl" in latest:
        latest.pop("update_kl", None)

    scores = logged["validation_success"] or logged["success"] or [0]
    split = "validation" if logged["validation_success"] else "training"
    so_far: dict[str, dict[str, float | None]] = {split: {"success_start": scores[0], "success": scores[-1]}}
    run = RunResult(rl.path.name, "", 0, "pending", None, rows[-1]["episodes"], None, None, so_far, curve)
    run.ends = {split: {"any": config["train"]["validation_tasks"] or config["train"]["batch_size"]}}
    warnings = {diagnose.__name__: diagnose(run, config) for diagnose in (collapsed, no_signal, got_worse)}
    warnings["mismatch"] = large_mismatch(curve.get("mismatch", []))
    if rows[-1].get("skipped_share"):
        warnings["diverged"] = "its last gradient was not finite. Lower algo.lr."
    warnings |= {warning.code: warning.message for warning in raised}
    return Live(rows[-1]["update"], latest, {code: message for code, message in warnings.items() if message})


def in_words(runs: Sequence[Live]) -> str:
    """Of one run, or the means of several."""
    first, last = min(run.update for run in runs), max(run.update for run in runs)
    parts = [f"update {last}" if first == last else f"updates {first} to {last}"]
    for name, form in FORMS.items():
        if values := [run.latest[name] for run in runs if name in run.latest]:
            parts.append(form.format(fmean(values)))
    codes = ", ".join(_counted(runs))
    return ", ".join(parts) + (f"; WARNING: {codes}" if codes else "")


def _counted(runs: Sequence[Live]) -> Iterable[str]:
    for code in dict.fromkeys(code for run in runs for code in run.warnings):
        yield code if len(runs) == 1 else f"{code} in {sum(code in run.warnings for run in runs)} of {len(runs)}"
