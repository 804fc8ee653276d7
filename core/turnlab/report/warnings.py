"""The reasons to doubt a study's tables: the rows of warnings.csv."""

import itertools
from collections.abc import Iterator, Sequence

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.diagnoses import DIAGNOSES, LEARNED
from turnlab.log import Warning
from turnlab.report import maths, predictions
from turnlab.report.view import View
from turnlab.store.results import SCORED, StudyResults, large_mismatch

SHOWN = 10  # of each code, on a page
OF_THE_CODE = ("lacks_correction", "mixed_code")
OF_LOW_SCORES = ("no_signal", "got_worse", "two_fates")


def warnings(view: View) -> list[Warning]:
    """Those that change how everything else is to be read come first."""
    results = view.results
    found = (
        [warning for warning in results.warnings if warning.code in OF_THE_CODE],
        _predictions(view),
        _same_weights(view),
        _runs(view),
        [warning for warning in results.warnings if warning.code not in (*OF_THE_CODE, "settings")],
        _two_fates(view),
        _budgets(view),
        [warning for warning in results.warnings if warning.code == "settings"],
    )
    # An arm that was predicted to score little, and did, has nothing to explain.
    predicted = predictions.predictions(results)
    low = set(predicted[predicted.at_most.notna() & (predicted.verdict == predictions.HOLDS)].arm)
    return [
        warning for warning in itertools.chain(*found) if not (warning.arm in low and warning.code in OF_LOW_SCORES)
    ]


def as_frame(found: Sequence[Warning]) -> pd.DataFrame:
    rows = [vars(warning) | {"message": maths.converted(warning.message)} for warning in found]
    return pd.DataFrame(rows, columns=["code", "arm", "run_id", "message"])


def in_words(view: View, found: Sequence[Warning]) -> list[str]:
    """Return a sentence for each. A message that several runs share is said once."""
    said = []
    for code, messages in _messages_by_code(view, found).items():
        said += [f"{message} [{code}]" for message in messages[:SHOWN]]
        if len(messages) > SHOWN:
            said.append(f"warnings.csv has {len(messages) - SHOWN} more of this kind. [{code}]")
    return said


def by_kind(view: View, found: Sequence[Warning]) -> list[str]:
    """Return one line for each code: its first message, and how many more there are."""
    return [
        f"{first} [{code}{f', and {len(others)} more in warnings.csv' * bool(others)}]"
        for code, (first, *others) in _messages_by_code(view, found).items()
    ]


def _messages_by_code(view: View, found: Sequence[Warning]) -> dict[str, list[str]]:
    seeds = {(run.arm, run.run_id): run.seed for run in view.results.runs}
    alike: dict[str, dict[str, list[Warning]]] = {}  # by code and message
    for warning in found:
        alike.setdefault(warning.code, {}).setdefault(warning.message, []).append(warning)

    def owner(warning: Warning) -> str:
        seed = seeds.get((warning.arm or "", warning.run_id or ""))
        return view.arm(warning.arm or "") + ("" if seed is None else f", seed {seed}")

    def with_owners(message: str, own: list[Warning]) -> str:
        owners = [owner(warning) for warning in own if warning.arm]
        who = "; ".join(owners[:3]) + (f"; and {len(owners) - 3} more" if len(owners) > 3 else "")
        return f"{who}: {message}" if who else message

    return {code: [with_owners(*each) for each in messages.items()] for code, messages in alike.items()}


def _predictions(view: View) -> Iterator[Warning]:
    for row in predictions.predictions(view.results).to_dict("records"):
        if row["verdict"] == predictions.FAILS:
            yield Warning("prediction_failed", f"this prediction fails: {row['says']}", row["arm"])


def _same_weights(view: View) -> Iterator[Warning]:
    weights: dict[str, dict[int, str]] = {arm: {} for arm in view.results.arms}
    for run in view.results.runs:
        if run.weights_sha256:
            weights[run.arm][run.seed] = run.weights_sha256
    choice = {name: arm["config"].get("eval", {}).get("weights") for name, arm in view.results.arms.items()}
    for a, b in (pair for pair in view.pairs if choice[pair[0]] == choice[pair[1]]):
        shared = weights[a].keys() & weights[b].keys()
        if same := sum(weights[a][seed] == weights[b][seed] for seed in shared):
            yield Warning(
                "same_weights",
                f"it ended with the same weights as {view.arm(b)}, in {same} of {len(shared)} seeds. What differs "
                "between them had no effect on training there. Choose levels that are further apart.",
                a,
            )


def _runs(view: View) -> Iterator[Warning]:
    for run in view.results.runs:
        messages = {}
        if run.status == "failed":
            messages["failed"] = f"failed: {run.cause}"
        elif run.status == "diverged":
            messages["diverged"] = "diverged. It counts in the mean, at the score of its last weights. Lower algo.lr."
        elif run.status == "done" and (mismatch := large_mismatch(run.curve.get("mismatch", []))):
            messages["mismatch"] = f"{mismatch}."
        for diagnose in DIAGNOSES if run.status in SCORED else ():
            if message := diagnose(run, view.results.arms[run.arm]["config"]):
                messages[diagnose.__name__] = message
        for code, message in messages.items():
            yield Warning(code, message, run.arm, run.run_id)


def _two_fates(view: View) -> Iterator[Warning]:
    """Arms where some seeds learn and others never do. A t interval then covers far less than it claims."""
    test_sets = view.results.test_sets
    for (arm, own), test_set in itertools.product(frames.by_arm(view.results).items(), test_sets):
        scores = [run.scores[test_set] for run in own if run.status in SCORED]
        gains = [(each["success"] or 0) - (each["success_start"] or 0) for each in scores]
        if gains and max(gains) >= 4 * LEARNED and min(gains) < LEARNED:
            learned = sum(gain >= LEARNED for gain in gains)
            where = f" on the test set '{view.word(test_set)}'" * (len(test_sets) > 1)
            seen = f"{learned} of {len(gains)} seeds learned{where}, and the rest did not."
            yield Warning("two_fates", f"{seen} Its interval is too narrow to trust.", arm)


def _budgets(view: View) -> Iterator[Warning]:
    results = view.results
    played = {run.arm: run.episodes or 0 for run in results.runs if run.status == "done" and not turn_limit(results)}
    unequal = [played[arm] for pair in view.pairs if len({played.get(a) for a in pair} - {None}) > 1 for arm in pair]
    if unequal:
        span = f"from {min(unequal):,} to {max(unequal):,}"
        yield Warning("unequal_budgets", f"Compared arms played unequal numbers of RL episodes, {span}.")
    if len(trials := set(results.tuning.get("trials", {}).values()) - {None}) > 1:
        yield Warning("unequal_budgets", f"Tuning was unequal: arms had from {min(trials)} to {max(trials)} trials.")


def turn_limit(results: StudyResults) -> int | None:
    """Where all arms have the same, the budget is one of steps, and not of episodes."""
    limits = {arm["config"].get("train", {}).get("max_turns") for arm in results.arms.values()}
    return limits.pop() if len(limits) == 1 else None
