"""Puts a study's answer into plain words: yes, no or not yet, and then what that rests on."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from turnlab.analysis import answer, frames, learning_speed
from turnlab.analysis.answer import Outcome
from turnlab.analysis.joining import JOINED
from turnlab.analysis.predictions import DOES_NOT_APPLY, FAILS, HOLDS, NOT_MEASURED
from turnlab.report.page import Answer
from turnlab.report.tuning_text import about_the_answer, what_was_tuned
from turnlab.report.view import View, with_and
from turnlab.runtime.stopwatch import duration
from turnlab.stats.estimates import ALPHA, MOST_SEEDS, UNDECIDED, unseen_failure_rate
from turnlab.store.metrics import is_speed, split_of
from turnlab.store.results import SCORED, Primary, StudyResults

WORDING = {  # by verdict: the reply, what the reason adds to it, and the claim about the two sides
    "better": ("Yes", "", "{arm} {beats} {against}"),
    "worse": ("No", ", it is worse", "{arm} {is} worse than {against}"),
    "equivalent": ("No", ", they are equivalent", "{arm} {is} equivalent to {against}"),
    UNDECIDED: ("Not yet", "", "the seeds do not tell {arm} from {against}"),
}
AFFORDABLE_SEEDS = 50  # the suggested command settles what it can with these, or else the cheapest comparison
MAX_CLAIMS = 3  # after one yes, no or not yet; any more are only counted
MAX_NAMED = 9  # the sides that one claim may list


def in_words(view: View, outcomes: Sequence[Outcome], predicted: pd.DataFrame) -> Answer:
    """Write the answer, from the outcomes of the primary comparisons and the rows of predictions.csv."""
    if len(predicted) and (not outcomes or outcomes[0].primary.default):  # the question is whether they hold
        text = Answer("")
    elif not outcomes:
        why = "name its comparisons in `primary`" if view.results.comparisons else "the study compares no arms"
        why = "this report joins studies, and its comparisons are exploratory" if view.results.scale == JOINED else why
        text = Answer(f"There is no verdict: {why}.")
    else:
        reasons, basis = [_reason(view, each) for each in outcomes], dict.fromkeys(_basis(view, outcomes))
        text = Answer(_verdicts(view, outcomes), reasons, list(filter(None, basis)))
        text.tuning = list(about_the_answer(view, outcomes))
        if undecided := [each for each in outcomes if each.verdict == UNDECIDED]:
            text.next_step, text.next_keys = _how_to_settle(view.results, undecided)
    if len(predicted):
        text.sentence = f"{_predictions(predicted)} {text.sentence}".strip()
    compared = {arm for each in outcomes for arm in each.primary.arms}
    if failed := sum(run.status == "failed" and run.arm in compared for run in view.results.runs):
        text.basis.append(f"{failed} run(s) failed. Their seeds are left out, which favours an arm that fails.")
    if failed or any(run.status == "pending" for run in view.results.runs):
        text.sentence = f"Provisional. {text.sentence}"
    return text


def _predictions(predicted: pd.DataFrame) -> str:
    counts = Counter(predicted.verdict)
    reply = "No" if counts[FAILS] else "Not yet" if counts[NOT_MEASURED] else "Yes"
    text = f"{reply}: {counts[HOLDS]} of {len(predicted) - counts[DOES_NOT_APPLY]} predictions hold"
    text += f", and {counts[FAILS]} FAIL." if counts[FAILS] else "."
    others = {NOT_MEASURED: " No run measures {} of them.", DOES_NOT_APPLY: " These settings leave out {} more."}
    return text + "".join(words.format(counts[verdict]) for verdict, words in others.items() if counts[verdict])


def _sides(view: View, primary: Primary) -> tuple[str, str]:
    return f"'{view.side(primary.arm)}'", f"'{view.side(primary.against)}'"


def _verdicts(view: View, outcomes: Sequence[Outcome]) -> str:
    """Write the answer's first line, which has a sentence for each of yes, no and not yet that occurs."""
    by_reply: dict[str, list[Outcome]] = {reply: [] for reply, _, _ in WORDING.values()}
    for each in outcomes:
        by_reply[WORDING[each.verdict][0]].append(each)
    sentences = []
    if outcomes[0].primary.stands_in:
        sentences.append("These keys leave that question unanswered. Of the arms that are left:")
    for reply, found in by_reply.items():
        if len(claims := list(dict.fromkeys(_claims(view, found)))) > MAX_CLAIMS:
            sentences.append(f"{reply} for {len(found)} of the {len(outcomes)} comparisons.")
        elif claims:
            sentences.append(f"{reply}: {'; '.join(claims)}.")
    return " ".join(sentences)


def _claims(view: View, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Word the outcomes. Those that differ only in their measure, or only in one side, make one claim."""
    measures: dict[tuple[str, str, str], list[str]] = {}
    for each in outcomes:
        claim = WORDING[each.verdict][2] if each.difference.seeds else "no run has a score"
        measures.setdefault((claim, *_sides(view, each.primary)), []).append(f"in {view.primary_measure(each.primary)}")
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for (claim, arm, against), names in measures.items():
        alike.setdefault((claim, with_and(names)), []).append((arm, against))
    for (claim, measured), pairs in alike.items():
        share_a_side = len(pairs) <= MAX_NAMED and any(len(set(side)) == 1 for side in zip(*pairs, strict=True))
        for joined in [pairs] if share_a_side else [[pair] for pair in pairs]:
            arms, others = (list(dict.fromkeys(side)) for side in zip(*joined, strict=True))
            verbs = {"beats": "beat", "is": "are"} if len(arms) > 1 else {"beats": "beats", "is": "is"}
            yield f"{claim.format(arm=with_and(arms), against=with_and(others), **verbs)} {measured}"


def _reason(view: View, outcome: Outcome) -> str:
    """Give one primary's verdict, both sides' scores, and their difference with its interval."""
    primary, difference = outcome.primary, outcome.difference
    reply, measure = "".join(WORDING[outcome.verdict][:2]), view.primary_measure(primary)
    (arm, against), unit = _sides(view, primary), view.unit_of(primary.metric)
    if not difference.seeds:
        return f"{reply}. No seed has a value of {measure} for both {arm} and {against}."
    suffix = "%" if view.results.is_rate(primary.metric) else f" {unit.name}".rstrip()
    ours, theirs = (unit.write(score) + suffix for score in outcome.scores.mean())
    verb = "takes" if primary.metric == "to_threshold" else "scores"
    measure += " (lower is better)" if primary.better == "lower" else ""
    text = f"{reply}. In {measure}, {arm} {verb} {ours} and {against} {theirs}. "
    text += f"The difference is {unit.write(difference.value, sign='+')} {unit.name}".strip()
    if difference.seeds < 2:
        return f"{text}, on one seed, which gives no interval."
    if difference.varies:
        text += f" (95% interval {unit.span(*difference.interval(), '+')}, over {difference.seeds} seeds)."
    else:
        text += f" in each of {difference.seeds} seeds, which gives no interval."
    return " ".join([text, *_caveats(view, outcome)])


def _caveats(view: View, outcome: Outcome) -> Iterator[str]:
    """Yield a sentence for each thing that a primary's difference and interval do not show."""
    difference, p = outcome.difference, outcome.decision.p_adjusted
    unit, (low, high) = view.unit_of(outcome.primary.metric), difference.interval()
    if outcome.verdict == "equivalent":
        yield (
            f"Typical runs are within {unit.margin(outcome.margin or 0)}, but {difference.seeds} seeds can miss a "
            f"failure that strikes up to {unseen_failure_rate(difference.seeds):.0%} of runs."
        )
    if p >= ALPHA and difference.varies and (low > 0 or high < 0):
        tests = "the other comparisons and looks" if view.results.looks else "the other comparisons"
        written = f"is just above {ALPHA}" if round(p, 3) == ALPHA else f"= {p:.2g}"
        yield f"That interval leaves out 0, but allowing for {tests}, p {written}."
    if math.isfinite(outcome.seeds_needed) and len(answer.primaries_of(view.results)) > 1:
        yield f"It would take about {outcome.seeds_needed:.0f} seeds."
    if outcome.primary.metric == "to_threshold":
        yield _runs_that_reached_threshold(view, outcome)
    wider = (outcome.over_tasks or difference).interval()
    if wider[1] - wider[0] > 1.2 * (high - low) and frames.tasks_matter(outcome.tasks, (low, high), wider):
        text = f"Allowing for the choice of {outcome.tasks} tasks too, the interval is {unit.span(*wider, '+')}"
        is_in_doubt = wider[0] <= 0 <= wider[1] and outcome.verdict in ("better", "worse")
        yield f"{text}, so it may not hold on other tasks." if is_in_doubt else f"{text}."


def _runs_that_reached_threshold(view: View, outcome: Outcome) -> str:
    curves, counts = learning_speed.validation_curves(view.results, outcome.primary.arms), []
    budget, reached_at = learning_speed.shared_budget(curves), partial(learning_speed.reached_at, view.results)
    for arms in zip(*outcome.primary.pairs, strict=True):
        episodes = [reached_at(curves[arm][seed]) for arm in set(arms) for seed in outcome.scores.index]
        counts.append(f"{sum(each <= budget for each in episodes)} of {len(episodes)}")
    arm, against = _sides(view, outcome.primary)
    got_there = f"{counts[0]} runs of {arm} got there, and {counts[1]} of {against}"
    return f"{got_there}; any other counts as taking all {budget:,.0f} {view.unit_of('to_threshold').name}."


def _basis(view: View, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Yield the sentences that say what the scores were measured on, and how the comparisons were chosen."""
    primaries, looks = [each.primary for each in outcomes], view.results.looks
    for metric in dict.fromkeys(each.metric for each in primaries):
        yield _measured_on(view, metric, [each for each in primaries if each.metric == metric])
    averaged = {_averaged_over(view, each) for each in primaries}
    yield averaged.pop() if len(averaged) == 1 else "Each side is averaged over the factors that it does not name."
    yield what_was_tuned(view)
    if late := [each.primary for each in outcomes if each.chosen_afterwards]:
        which = "; ".join(f"{' against '.join(_sides(view, each))} in {view.primary_measure(each)}" for each in late)
        if len(late) == len(outcomes):
            which = "these comparisons" if len(late) > 1 else "this comparison"
        yield f"Chosen afterwards, when runs had already been scored: {which}. Fresh seeds would be a fair test."
    if any(each.reseeded for each in primaries):
        yield "The seeds were changed after some had been scored, so a false finding is likelier than 5%."
    if primaries[0].default:
        yield "No `primary` entry applies, so yes means that an arm beats the baseline."
    if len(looks) > 1:
        yield f"seeds=auto allows for a look at {', '.join(map(str, looks))} seeds, and gives their smallest p."
        if any(each.verdict in ("better", "worse") and each.difference.seeds < looks[-1] for each in outcomes):
            yield "Stopping at an early one tends to overstate a difference."


def _measured_on(view: View, metric: str, primaries: Sequence[Primary]) -> str:
    """Say on which tasks, and at what point of training, these primaries measure their metric."""
    results, name = view.results, view.metric_name(metric)
    name = name if name[0].isupper() else f"The metric {name}"
    if results.program:
        return f"{name} is taken from {view.describe(metric, 'test')}."
    if is_speed(metric):
        curves = [learning_speed.validation_curves(results, each.arms) for each in primaries]
        spans = " or ".join(
            dict.fromkeys(f"{budget:,.0f}" for budget in map(learning_speed.shared_budget, curves) if budget)
        )
        what = "the mean success" if metric == "auc" else "measured"
        return f"{name} is {what} on validation tasks, over the first {spans} episodes of RL." if spans else ""
    if split := split_of(metric):
        return f"{name} is measured on {split} tasks, at the last update of RL."
    test_sets = [view.describe(metric, each.test_set, each.arms) for each in primaries]
    return f"{name} is measured after RL, on {'; and on '.join(dict.fromkeys(test_sets))}."


def _averaged_over(view: View, primary: Primary) -> str:
    """Name the factors over which a primary's sides are averaged, or return "" if there are none."""
    averaged, sides = [], [[view.levels[arm] for arm in arms] for arms in zip(*primary.pairs, strict=True)]
    for factor in view.results.factors:
        by_side = [dict.fromkeys(view.level(factor, cell[factor]) for cell in side if factor in cell) for side in sides]
        if len(levels := max(by_side, key=len)) > 1:
            named = ", ".join(levels) if len(levels) <= 10 else f"{len(levels)} levels"
            averaged.append(f"{view.label(factor)} ({named})")
    return f"Scores are averaged over {with_and(averaged)}." if averaged else ""


def _how_to_settle(results: StudyResults, undecided: Sequence[Outcome]) -> tuple[str, list[str] | None]:
    """Return what would decide the open primaries, and the keys of a command that does it, if any does."""
    arms = dict.fromkeys(arm for each in undecided for arm in each.primary.arms)
    if unfinished := sum(run.arm in arms and run.status not in SCORED for run in results.runs):
        return f"{unfinished} run(s) of the open comparisons have not finished. To finish them:", []
    if any(each.wants_batch for each in undecided):
        return "seeds=auto calls for more seeds. To run them:", []
    if not any(each.difference.seeds for each in undecided):
        return "More seeds would not help. Check that the runs give that metric.", None
    if results.scale == "smoke":  # its scores mean nothing, so neither would a count of seeds
        return "", None
    have = sorted({run.seed for run in results.runs})
    needs = [each.seeds_needed for each in undecided if math.isfinite(each.seeds_needed)]
    if len(have) < 2:
        seeds, text = 5, "One seed says nothing of the spread. Five would take"
    elif needs:
        seeds = max(len(have) + 1, int(max((need for need in needs if need <= AFFORDABLE_SEEDS), default=min(needs))))
        settled = sum(need <= seeds for need in needs)
        which = "it" if settled == len(undecided) else f"{settled} of the {len(undecided)} open comparisons"
        text = f"About {seeds} seeds would settle {which}, if the differences and spreads so far are true. That takes"
    elif any(math.isinf(each.seeds_needed) for each in undecided):
        margin = "" if results.margin else " With a `margin`, the study could show that the sides are equivalent."
        return f"A difference this small would take over {MOST_SEEDS} seeds to settle.{margin}", None
    else:
        return "More seeds are unlikely to settle it, since these show no spread. Check that the tasks can.", None
    cost = duration(answer.seconds_for(results, seeds, arms if results.looks else results.arms))
    return f"{text} about {cost} more on one worker:", _seed_keys(results, have, seeds)


def _seed_keys(results: StudyResults, have: list[int], count: int) -> list[str]:
    """Return the keys that bring a study up to `count` seeds. They keep those it has, and skip those of its tuning."""
    if results.looks:
        return ["seeds=auto", f"max_seeds={count}"]
    fresh = (seed for seed in itertools.count(have[-1] + 1) if seed not in results.tuning.get("seeds", []))
    seeds = [*have, *itertools.islice(fresh, count - len(have))]
    if seeds == list(range(count)):
        return [f"seeds={count}"]
    firsts = [seed for seed in seeds if seed - 1 not in seeds]
    lasts = [seed for seed in seeds if seed + 1 not in seeds]
    ranges = (f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True))
    return [f"seeds=[{','.join(ranges)}]"]
