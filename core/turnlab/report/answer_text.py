"""Puts a study's answer into plain words: yes, no or not yet, and then what that rests on."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from turnlab.analysis import answer, frames, learning_speed
from turnlab.analysis.answer import Outcome
from turnlab.analysis.comparisons import HEADER, cells, method
from turnlab.analysis.primaries import ARM, Cell
from turnlab.report.page import Answer, Table
from turnlab.report.view import View
from turnlab.runtime.stopwatch import duration
from turnlab.stats.estimates import ALPHA, MOST_SEEDS, UNDECIDED, unseen_failure_rate
from turnlab.store.metrics import is_of_test_tasks, is_rate, is_speed, split_of
from turnlab.store.results import SCORED, Primary, StudyResults

REPLIES = {"better": "Yes", "worse": "No", "equivalent": "No", UNDECIDED: "Not yet"}
CLAIMS = {
    "better": "{} beats {}",
    "worse": "{} is worse than {}",
    "equivalent": "{} and {} are equivalent",
    UNDECIDED: "the seeds do not tell {} from {}",
}
AFFORDABLE = 50  # seeds. The command that is offered settles what it can within these, or else the cheapest comparison.
MOST_NAMED = 3  # claims after one yes, no or not yet; any more are counted


def in_words(view: View, found: Sequence[Outcome]) -> Answer:
    if not found:
        why = "name its comparisons in `primary`" if view.results.comparisons else "the study compares no arms"
        return Answer(f"There is no verdict: {why}.")
    said = Answer(_first_sentence(view, found), [_reason(view, each) for each in found], _basis(view, found))
    if found[0].primary.stands_in:
        said.sentence = f"These keys leave that question unanswered. Of the arms that are left: {said.sentence}"
    if any(each.verdict == UNDECIDED for each in found):
        said.next_step, said.next_keys = _how_to_settle(view.results, found)
    return said


def _side(view: View, side: Cell) -> str:
    parts = (view.word(level) if factor == ARM else view.part(factor, level) for factor, level in side.items())
    return f"'{', '.join(parts)}'"


def _measure(view: View, primary: Primary) -> str:
    """Name the metric within a sentence, with the test set where the study has several."""
    name = view.name_of(primary.metric)
    name = name if name[1:2].isupper() or primary.metric in view.options.labels else name[0].lower() + name[1:]
    named_set = len(view.results.test_sets) > 1 and is_of_test_tasks(primary.metric)
    is_plain = all(each.test_set == primary.test_set for each in answer.primaries_of(view.results))
    name += " on training tasks" * view.repeats(primary.metric, primary.test_set, primary.arms)
    return f"{name} on '{view.word(primary.test_set)}'" if named_set and not is_plain else name


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _first_sentence(view: View, found: Sequence[Outcome]) -> str:
    by_reply: dict[str, dict[str, list[str]]] = {reply: {} for reply in REPLIES.values()}
    for each in found:
        claim = CLAIMS[each.verdict].format(_side(view, each.primary.arm), _side(view, each.primary.against))
        claim = claim if each.difference.seeds else "no run has a score"
        by_reply[REPLIES[each.verdict]].setdefault(claim, []).append(f"in {_measure(view, each.primary)}")
    sentences = []
    for reply, claims in by_reply.items():
        if len(claims) > MOST_NAMED:
            sentences.append(f"{reply} for {sum(map(len, claims.values()))} of the {len(found)} comparisons.")
        elif claims:
            sentences.append(f"{reply}: {'; '.join(f'{claim} {_listed(own)}' for claim, own in claims.items())}.")
    return " ".join(sentences)


def _reason(view: View, outcome: Outcome) -> str:
    """Give one primary's verdict, both sides' scores, and their difference with its interval."""
    primary, difference = outcome.primary, outcome.difference
    arm, against, measure = _side(view, primary.arm), _side(view, primary.against), _measure(view, primary)
    reply = REPLIES[outcome.verdict] + {"worse": ", it is worse", "equivalent": ", they are equivalent"}.get(
        outcome.verdict, ""
    )
    if not difference.seeds:
        return f"{reply}. No seed has a value of {measure} for both {arm} and {against}."
    unit = view.unit_of(primary.metric)
    suffix = "%" if is_rate(primary.metric) else f" {unit.name}".rstrip()
    ours, theirs = (unit.write(score) + suffix for score in outcome.scores.mean())
    verb = "takes" if primary.metric == "to_threshold" else "scores"
    said = f"{reply}. In {measure}{' (lower is better)' * (primary.better == 'lower')}, "
    said += f"{arm} {verb} {ours} and {against} {theirs}. "
    said += f"The difference is {unit.write(difference.value, sign='+')} {unit.name}".strip()
    if difference.seeds < 2:
        return f"{said}, on one seed, which gives no interval."
    if difference.varies:
        said += f" (95% interval {unit.span(*difference.interval(), '+')}, over {difference.seeds} seeds)."
    else:
        said += f" in each of {difference.seeds} seeds, which gives no interval."
    return " ".join([said, *_limits(view, outcome)])


def _limits(view: View, outcome: Outcome) -> list[str]:
    """Say what one primary's figures do not show."""
    primary, difference, said = outcome.primary, outcome.difference, []
    unit, (low, high) = view.unit_of(primary.metric), difference.interval()
    if outcome.verdict == "equivalent":
        said.append(
            f"Typical runs are within {unit.margin(outcome.margin or 0)}, but {difference.seeds} seeds can miss a "
            f"failure that strikes up to {unseen_failure_rate(difference.seeds):.0%} of runs."
        )
    if outcome.verdict in (UNDECIDED, "equivalent") and difference.varies and (low > 0 or high < 0):
        tests = "the other comparisons and looks" if view.results.looks else "the other comparisons"
        if (p := outcome.finding.p_adjusted) >= ALPHA:
            written = f"is just above {ALPHA}" if round(p, 3) == ALPHA else f"= {p:.2g}"
            said.append(f"That interval leaves out 0, but allowing for {tests}, p {written}.")
    if math.isfinite(outcome.seeds_needed) and len(answer.primaries_of(view.results)) > 1:
        said.append(f"It would take about {outcome.seeds_needed:.0f} seeds.")
    if primary.metric == "to_threshold":
        said.append(_reached(view, outcome))
    wider = (outcome.over_tasks or difference).interval()
    if wider[1] - wider[0] > 1.2 * (high - low) and frames.tasks_matter(outcome.tasks, (low, high), wider):
        low, high = wider
        doubt = ", so it may not hold on other tasks" * (low <= 0 <= high and outcome.verdict in ("better", "worse"))
        said.append(
            f"Allowing for the choice of {outcome.tasks} tasks too, the interval is {unit.span(low, high, '+')}{doubt}."
        )
    return said


def _reached(view: View, outcome: Outcome) -> str:
    curves, threshold = frames.validation_curves(view.results, outcome.primary.arms), view.results.threshold or math.inf
    budget, counts = learning_speed.shared_budget(curves.values()), []
    for arms in zip(*outcome.primary.pairs, strict=True):
        firsts = [
            learning_speed.to_threshold(curves[arm][seed], threshold)
            for arm in set(arms)
            for seed in outcome.scores.index
        ]
        counts.append(f"{sum(first <= budget for first in firsts)} of {len(firsts)}")
    arm, against = _side(view, outcome.primary.arm), _side(view, outcome.primary.against)
    got_there = f"{counts[0]} runs of {arm} got there, and {counts[1]} of {against}"
    return f"{got_there}; any other counts as taking all {budget:,.0f} episodes."


def _basis(view: View, found: Sequence[Outcome]) -> list[str]:
    """Say what the scores were measured on, and how the comparisons were chosen."""
    results, metrics = view.results, dict.fromkeys(each.primary.metric for each in found)
    said = [_measured_on(view, [each.primary for each in found if each.primary.metric == name]) for name in metrics]
    averaged = {_averaged_over(view, each.primary) for each in found}
    said += averaged if len(averaged) == 1 else ["Each side is averaged over the factors that it does not name."]
    if late := [each for each in found if each.seeds_seen_first]:
        which = "; ".join(
            f"{_side(view, each.primary.arm)} against {_side(view, each.primary.against)} in "
            f"{_measure(view, each.primary)}"
            for each in late
        )
        which = which if len(late) < len(found) else "these comparisons" if found[1:] else "this comparison"
        said.append(f"Chosen afterwards, when runs had already been scored: {which}. Fresh seeds would be a fair test.")
    if any(each.primary.reseeded for each in found):
        said.append("The seeds were changed after some had been scored, so a false finding is likelier than 5%.")
    if found[0].primary.default:
        said.append("No `primary` entry applies, so yes means that an arm beats the baseline.")
    if results.looks:
        looks = ", ".join(map(str, results.looks))
        early = any(each.verdict in ("better", "worse") and each.difference.seeds < results.looks[-1] for each in found)
        said.append(
            f"seeds=auto allows for a look at {looks} seeds."
            + " Stopping at an early one tends to overstate a difference." * early
        )
    return [line for line in dict.fromkeys(said) if line]


def _measured_on(view: View, primaries: Sequence[Primary]) -> str:
    """Say what the one metric of these primaries is measured on."""
    results, metric = view.results, primaries[0].metric
    name = view.name_of(metric)
    name = name if name[0].isupper() else f"The metric {name}"
    if is_speed(metric):
        budgets = (
            learning_speed.shared_budget(frames.validation_curves(results, each.arms).values()) for each in primaries
        )
        if not (spans := " or ".join(dict.fromkeys(f"{budget:,.0f}" for budget in budgets if budget))):
            return ""
        what = "the mean success" if metric == "auc" else "measured"
        return f"{name} is {what} on validation tasks, over the first {spans} episodes of RL."
    if split := split_of(metric):
        return f"{name} is measured on {split} tasks, at the last update of RL."
    test_sets = dict.fromkeys(
        view.described(metric, each.test_set, results.test_sets[each.test_set], each.arms) for each in primaries
    )
    return f"{name} is measured after RL, on {'; and on '.join(test_sets)}."


def _averaged_over(view: View, primary: Primary) -> str:
    arms, averaged = view.results.arms, []
    for factor in view.results.factors:
        sides = [
            dict.fromkeys(
                view.level(factor, arms[arm]["levels"][factor]) for arm in side if factor in arms[arm]["levels"]
            )
            for side in zip(*primary.pairs, strict=True)
        ]
        if len(levels := max(sides, key=len)) > 1:
            named = ", ".join(levels) if len(levels) <= 10 else f"{len(levels)} levels"
            averaged.append(f"{view.word(factor)} ({named})")
    return f"Scores are averaged over {_listed(averaged)}." if averaged else ""


def _how_to_settle(results: StudyResults, found: Sequence[Outcome]) -> tuple[str, list[str] | None]:
    """Return what would decide the open primaries, and the keys of a command that does it, if any does."""
    still_open = [each for each in found if each.verdict == UNDECIDED]
    arms = dict.fromkeys(arm for each in still_open for arm in each.primary.arms)
    if unfinished := sum(run.arm in arms and run.status not in SCORED for run in results.runs):
        return f"{unfinished} run(s) of the open comparisons have not finished. To finish them:", []
    if any(each.wants_batch for each in still_open):
        return "seeds=auto calls for more seeds. To run them:", []
    have = sorted({run.seed for run in results.runs})
    needs = [each.seeds_needed for each in still_open if math.isfinite(each.seeds_needed)]
    if not any(each.difference.seeds for each in still_open):
        return "More seeds would not help. Check that the runs give that metric.", None
    if len(have) < 2:
        seeds, said = 5, "One seed says nothing of the spread. Five would take"
    elif needs:
        seeds = max(len(have) + 1, int(max((need for need in needs if need <= AFFORDABLE), default=min(needs))))
        settled = sum(need <= seeds for need in needs)
        which = "it" if settled == len(still_open) else f"{settled} of the {len(still_open)} open comparisons"
        said = f"About {seeds} seeds would settle {which}, if the differences and spreads so far are true. That takes"
    else:
        margin = "" if results.margin else " With a `margin`, the study could show that the sides are equivalent."
        if any(math.isinf(each.seeds_needed) for each in still_open):
            return f"A difference this small would take over {MOST_SEEDS} seeds to settle.{margin}", None
        return "More seeds are unlikely to settle it, since these show no spread. Check that the tasks can.", None
    cost = duration(answer.seconds_for(results, seeds, arms if results.looks else results.arms))
    return f"{said} about {cost} more on one worker:", _seed_keys(results, have, seeds)


def _seed_keys(results: StudyResults, have: list[int], seeds: int) -> list[str]:
    if results.looks:
        return ["seeds=auto", f"max_seeds={seeds}"]
    taken = {*have, *results.tuning.get("seeds", [])}
    more = [seed for seed in range(have[-1], have[-1] + seeds + len(taken)) if seed not in taken][: seeds - len(have)]
    if have + more == list(range(seeds)):
        return [f"seeds={seeds}"]
    runs = (list(own) for _, own in itertools.groupby(enumerate(have + more), lambda each: each[1] - each[0]))
    return [f"seeds=[{','.join(f'{own[0][1]}-{own[-1][1]}' if own[1:] else str(own[0][1]) for own in runs)}]"]


def table(view: View, found: Sequence[Outcome]) -> Table:
    rows, measured = [], answer.as_frame(found).to_dict("records")
    for each, row in zip(found, measured, strict=True):
        unit, sides = view.unit_of(each.primary.metric), (each.primary.arm, each.primary.against)
        names = [_side(view, side)[1:-1] for side in sides]
        measure = _measure(view, each.primary) + " (lower is better)" * (each.primary.better == "lower")
        measure += " (chosen afterwards)" * bool(each.seeds_seen_first)
        rows.append([*names, measure, *cells(row, unit)])
    tested = method(replace(view.rule, better="higher"), view.unit, measured)  # each row's measure says its own way
    caption = f"The primary comparisons, which answer the question, {tested}"
    return Table(caption, ["arm", "against", "measure", *HEADER], rows, 4, name="answer")
