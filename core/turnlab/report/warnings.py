"""A report's warnings, which are reasons to doubt its tables, and its notes, which help to read them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.predictions import FAILS, HOLDS
from turnlab.analysis.run_warnings import MIN_GAIN, run_warnings
from turnlab.log import Warning
from turnlab.logs.scores import BUDGET_TOLERANCE
from turnlab.report.overview import first_few
from turnlab.report.view import View
from turnlab.store.results import MAX_DRAWN, SCORED, StudyResults
from turnlab.types import NOVICE, STAND_INS

MAX_SHOWN = 10  # warnings of each code, on a page
RANKS = {"lacks_correction": -1, "mixed_code": -1, "settings": 1}  # these go before or after all other codes
OF_LOW_SCORES = ("no_signal", "got_worse", "two_fates")


def warnings(view: View, predicted: pd.DataFrame) -> list[Warning]:
    """Return all of a study's warnings. Those that change how everything else is to be read come first."""
    results, failed = view.results, predicted[predicted.verdict == FAILS].to_dict("records")
    found = [Warning("prediction_failed", f"this prediction fails: {row['says']}", row["arm"]) for row in failed]
    found += _same_weights(view)
    for run in results.runs:
        messages = run_warnings(run, results.arms[run.arm]["config"])
        found += [Warning(code, message, run.arm, run.run_id) for code, message in messages.items()]
    found += [*results.warnings, *_only_some_seeds_learned(view), *_unequal_budgets(results)]
    # An arm that was predicted to score little, and did, has nothing to explain.
    excused = set(predicted[predicted.at_most.notna() & (predicted.verdict == HOLDS)].arm)
    kept = [each for each in found if not (each.arm in excused and each.code in OF_LOW_SCORES)]
    return sorted(kept, key=lambda each: RANKS.get(each.code, 0))


def in_words(view: View, found: Sequence[Warning]) -> tuple[dict[str, list[Warning]], list[str]]:
    """Return lines in full, each with the warnings that share its message; and in brief, one line for each code."""
    seeds = {(run.arm, run.run_id): f", seed {run.seed}" for run in view.results.runs}
    alike = defaultdict[str, dict[str, list[Warning]]](dict)  # by code and message
    for each in found:
        alike[each.code].setdefault(each.message, []).append(each)
    in_full, in_brief = dict[str, list[Warning]](), []
    for code, by_message in alike.items():
        lines = []
        for message, merged in by_message.items():
            names = [view.arm(each.arm) + seeds.get((each.arm, each.run_id or ""), "") for each in merged if each.arm]
            lines.append(f"{first_few(names, '; ', 3)}: {message}" if names else message)
            if len(lines) <= MAX_SHOWN:
                in_full[f"{lines[-1]} [{code}]"] = merged
        if rest := list(by_message.values())[MAX_SHOWN:]:
            in_full[f"warnings.csv has {len(rest)} more of this kind. [{code}]"] = list(itertools.chain(*rest))
        more = f", and {len(lines) - 1} more in warnings.csv" if len(lines) > 1 else ""
        in_brief.append(f"{lines[0]} [{code}{more}]")
    return in_full, in_brief


def _same_weights(view: View) -> Iterator[Warning]:
    weights = defaultdict[str, dict[int, str]](dict)
    for run in view.results.runs:
        if run.weights_sha256:
            weights[run.arm][run.seed] = run.weights_sha256
    scored_weights = view.results.settings("eval", "weights")
    for a, b in view.pairs:
        same = [weights[a][seed] == weights[b][seed] for seed in weights[a].keys() & weights[b].keys()]
        if any(same) and scored_weights[a] == scored_weights[b]:
            seen = f"this arm ended with the same weights as {view.arm(b)}, in {sum(same)} of {len(same)} seeds."
            cause = "What differs between them had no effect on training there. Choose levels that are further apart."
            yield Warning("same_weights", f"{seen} {cause}", a)


def _only_some_seeds_learned(view: View) -> Iterator[Warning]:
    """Warn of arms where some seeds learn and others never do. A t interval then covers far less than it claims."""
    test_sets = view.results.test_sets
    for (arm, runs), test_set in itertools.product(view.results.runs_by_arm().items(), test_sets):
        gains = [run.gain(test_set) for run in runs if run.status in SCORED]
        if gains and max(gains) >= 4 * MIN_GAIN and min(gains) < MIN_GAIN:
            where = f" on the test set '{view.label(test_set)}'" if len(test_sets) > 1 else ""
            seen = f"{sum(gain >= MIN_GAIN for gain in gains)} of {len(gains)} seeds improved{where}"
            yield Warning("two_fates", f"{seen}, and the rest did not. The arm's interval is too narrow to trust.", arm)


def _unequal_budgets(results: StudyResults) -> Iterator[Warning]:
    trained = results.trained
    done = [run for run in results.runs if run.status == "done" and run.arm in trained]
    episodes = {arm: {run.episodes or 0 for run in done if run.arm == arm} for arm in {run.arm for run in done}}
    pairs = [(episodes[a], episodes[b]) for a, b in results.comparisons if a in episodes and b in episodes]
    unequal = [count for a, b in pairs if a != b for count in a | b]
    if results.program:  # its seeds may end at different steps too
        ends = [run.episodes or 0 for run in results.runs if run.status == "done"] or [0]
        if min(ends) < (1 - BUDGET_TOLERANCE) * max(ends):
            yield Warning("unequal_budgets", f"The runs' last scores are at steps from {min(ends):,} to {max(ends):,}.")
    elif unequal and not _shared_turn_limit(results):
        span = f"from {min(unequal):,} to {max(unequal):,}"
        yield Warning("unequal_budgets", f"Compared arms trained on unequal numbers of RL episodes, {span}.")
    if len(trials := set(results.tuning.get("trials", {}).values()) - {None}) > 1:
        yield Warning("unequal_budgets", f"Tuning was unequal: arms had from {min(trials)} to {max(trials)} trials.")


def _shared_turn_limit(results: StudyResults) -> int | None:
    """Return train.max_turns if all arms have the same. The budget is then one of steps, and not of episodes."""
    limits = set(map(results.settings("train", "max_turns").get, results.trained))
    return limits.pop() if len(limits) == 1 else None


def notes(view: View, data: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Yield the footnotes to a study's tables."""
    results, compared = view.results, data["comparisons"]
    if pending := sum(run.status == "pending" for run in results.runs):
        yield f"Provisional: {pending} of {len(results.runs)} runs have not finished."
    steps = [sum(run.logged("steps") + run.logged("workflow_steps")) for run in results.runs if run.status == "done"]
    if steps and (limit := _shared_turn_limit(results)):
        yield f"Runs took from {min(steps):,.0f} to {max(steps):,.0f} steps in RL, for train.max_turns={limit:,}."
    for name in results.test_sets:
        if updates := sorted(run.scored[name]["update"] for run in results.runs if name in run.scored):
            which = f"update {updates[0]}" if updates[0] == updates[-1] else f"updates {updates[0]} to {updates[-1]}"
            scored = f"{len(updates)} run(s) are scored by eval.weights, with the weights of {which}"
            yield f"On '{view.label(name)}', {scored}. The column `update` of runs.csv has each."
    yield from _notes_on_missing_data(view, data)
    if (
        view.metric == "reward"
        and len({str(arm["config"].get("reward")) for arm in results.arms.values()} - {"None"}) > 1
    ):
        yield "The arms are rewarded in different ways, so a higher reward need not mean a better policy."
    if (compared.ci_high - compared.ci_low < 1e-12).any():
        yield "Where every seed gives the same difference, p is that of an exact test, and 0 gets none."
    if len(results.arms) > MAX_DRAWN:
        yield f"No figure can show {len(results.arms)} arms. Pin factors to report on {MAX_DRAWN} or fewer."
    if len({run.seed for run in results.runs}) == 1:
        yield "One seed gives no interval and no verdict."
    if results.scale == "smoke":
        yield "The smoke scale only checks the wiring. Its scores mean nothing."
    policies = set(results.settings("policy", "name").values())
    for name in sorted(policies & set(STAND_INS)):
        yield f"These results are about the small stand-in model, {name}. They do not replicate any paper."
    if NOVICE in policies:
        yield "These results are about one small novice model, which all seeds share. They replicate no paper."


def _notes_on_missing_data(view: View, data: dict[str, pd.DataFrame]) -> Iterator[str]:
    scored = [run for run in view.results.runs if run.status in SCORED]
    finals = [frames.finals(view.results, name) for name in view.test_sets]
    if lacking := sum(any(run.seed not in scores[run.arm] for scores in finals) for run in scored):
        logged = ", ".join(name for name in data["curves"] if name.startswith("env/")) or "none"
        hint = f" The environment's metrics are: {logged}." if view.metric.startswith("env/") else ""
        yield f"{lacking} of {len(scored)} finished runs have no {view.metric}, and are left out.{hint}"
    if scored and view.options.by and f"tag/{view.options.by}" not in data["tasks"]:
        tags = ", ".join(name.removeprefix("tag/") for name in data["tasks"] if name.startswith("tag/")) or "none"
        yield f"No task has the tag '{view.options.by}', so nothing is split by it. Their tags are: {tags}."
