"""Says in words which of a study's arms were tuned on what, and whether its answer survives that tuning."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from turnlab.analysis.answer import Outcome
from turnlab.analysis.survival import survival
from turnlab.report.units import POINTS, Unit
from turnlab.report.view import View, with_and
from turnlab.store.metrics import COMMAND_METRICS, sign_of
from turnlab.store.results import Primary

MAX_NAMED = 4  # arms in one sentence; any more are only counted
DECIDED = ("better", "worse")
OF_SUCCESS = ("success", "validation_success", *COMMAND_METRICS)  # the metrics that a trial's score bears on


def settings_in_words(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={v:.3g}" if isinstance(v, float) else f"{key}={v}" for key, v in settings.items())


def _arms(view: View, arms: Sequence[str]) -> str:
    if len(arms) == len(view.arms) > 1:
        return "every arm"
    if len(arms) > MAX_NAMED:
        return f"{len(arms)} of the {len(view.arms)} arms"
    return with_and([f"'{view.arm(arm)}'" for arm in arms])


def _sides(view: View, cells: Sequence[dict[str, Any]]) -> str:
    return with_and([f"'{view.side({k: str(v) for k, v in cell.items()}) or 'base'}'" for cell in cells])


def how_tuned(view: View, arm: str) -> str:
    """Say where one arm's settings came from, for the appendix."""
    tuning = view.results.tuning["arms"][arm]
    best = f"the best of {tuning.get('trials') or 'an unrecorded number of'} trials"
    scored_on = _sides(view, tuning.get("scored_on", []))
    text = {
        "own": f"{best} on this arm",
        "shared": f"{best}, each averaged over {scored_on}",
        "borrowed": f"borrowed: {best} on {scored_on}",
        "unrecorded": f"{best} for {tuning.get('search')}, on an arm that is not recorded",
        "overridden": "not tuned, since it sets every searched key itself",
        "nothing": "not tuned, since no searched key applies",
        None: "not tuned",
    }[tuning.get("source")]
    text += "" if tuning.get("same_setup", True) else ", with other settings than this study's"
    text += "".join(f"; {key} is set by the study" for key in tuning.get("overridden", ()))
    return text + "".join(f"; {key} is at the {side} edge" for key, side in tuning.get("edges", {}).items())


def what_was_tuned(view: View) -> str:
    """Say which arms were tuned, which shared their trials and which borrowed. Return "" if no search was used."""
    tuning = view.results.tuning
    if not (trials := tuning.get("trials")):
        return ""
    counts = " or ".join(map(str, sorted(set(trials.values()) - {None})))
    best = f"the best of {counts} trials" if counts else "the best of a search's trials"
    sources = {arm: tuning["arms"][arm].get("source") if "arms" in tuning else "unrecorded" for arm in view.arms}
    factors = dict.fromkeys(part.partition("=")[0] for name in trials for part in name.split(", ") if "=" in part)
    unrecorded = f"for each {' and '.join(map(view.label, factors))}" if factors else "for all arms at once"
    if others := [view.label(f) for f in view.results.factors if f not in factors and len(view.levels_of(f)) > 1]:
        unrecorded += f". Those trained only one level of {' and '.join(map(repr, others))}, and the others borrow them"
    wording = {
        "own": f"the settings are {best} on that arm itself",
        "shared": f"the settings are shared: {best}, each scored over all the arms that share it",
        "unrecorded": f"The settings are {best} {unrecorded}",
        "borrowed": "no trial was run, and the settings are borrowed from another arm",
        "overridden": "no tuned value is used, since the study sets those keys",
        "nothing": "no searched key applies",
        None: "nothing was tuned",
    }
    sentences = []
    for source, words in wording.items():
        if arms := [arm for arm in view.arms if sources[arm] == source]:
            sentences.append(f"{words}." if source == "unrecorded" else f"For {_arms(view, arms)}, {words}.")
    overridden = {arm: keys for arm in view.arms if (keys := tuning.get("arms", {}).get(arm, {}).get("overridden"))}
    if keys := sorted({key for own in overridden.values() for key in own}):
        sentences.append(f"For {_arms(view, list(overridden))}, the study overrides the tuned {with_and(keys)}.")
    if moved := [arm for arm in view.arms if not tuning.get("arms", {}).get(arm, {}).get("same_setup", True)]:
        sentences.append(f"The trials of {_arms(view, moved)} ran with other settings than this study's.")
    return " ".join(sentences)


def about_the_answer(view: View, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Yield a verdict on each primary's pair of sides by the search's trials, and a line on winners at an edge."""
    by_sides: dict[str, Outcome] = {}  # primaries that differ only in their metric get one line
    for each in sorted(outcomes, key=lambda each: (each.primary.metric not in OF_SUCCESS, each.verdict not in DECIDED)):
        by_sides.setdefault(_key(each.primary), each)
    verdicts = {sides: _survival(view, each) for sides, each in by_sides.items() if each.primary.metric in OF_SUCCESS}
    yield from filter(None, verdicts.values())
    decided = [each.primary for each in outcomes if each.verdict in DECIDED]
    unchecked = any(each.metric not in OF_SUCCESS or not verdicts[_key(each)] for each in decided)
    if unchecked and view.results.tuning.get("trials"):
        which = "the other verdicts survive" if any(verdicts.values()) else "this survives"
        yield f"It is unknown whether {which} tuning: no stored trials measure that on both sides at equal settings."
    compared, at_edge = {arm for each in outcomes for arm in each.primary.arms}, defaultdict(list)
    for arm in (arm for arm in view.arms if arm in compared):
        for key, side in view.results.tuning.get("arms", {}).get(arm, {}).get("edges", {}).items():
            at_edge[f"{key} is at the {side} edge of its range"].append(arm)
    if at_edge:
        found = "; ".join(f"{edge} for {_arms(view, arms)}" for edge, arms in at_edge.items())
        yield f"A wider search may change this, since the best {found}."


def _key(primary: Primary) -> str:
    return repr((primary.arm, primary.against))


def _survival(view: View, outcome: Outcome) -> str:
    primary, is_decided, search = outcome.primary, outcome.verdict in DECIDED, view.results.tuning
    sides, pairs = [primary.arm, primary.against], [(a, b) for a, b in primary.pairs]
    sign = -1 if primary.metric == "to_threshold" else sign_of(view.results.program.get("better"))
    if is_decided and sign * outcome.difference.value < 0:
        sides, pairs = sides[::-1], [(b, a) for a, b in pairs]
    if not (found := survival(search, pairs)):
        return ""
    (leader, other), leads = (f"'{view.side(side)}'" for side in sides), [lead for _, lead in found.leads]
    failed = {arm: count for pair in pairs for arm in pair if (count := search["arms"][arm].get("failed"))}
    ahead, subject = sum(lead > 0 for lead in leads), f"The lead of {leader} over {other}"
    if not is_decided:
        verdict = f"There is no lead of {leader} or {other} to check against tuning."
    elif found.at_best <= 0:
        verdict = f"{subject} does not survive tuning, since it is gone at each arm's best."
    elif found.reversals:
        verdict = f"{subject} holds at each arm's best, but reverses elsewhere."
    elif ahead < len(leads) or any(arm in failed for arm, _ in pairs):
        verdict = f"{subject} holds at each arm's best, but not at every setting tried."
    else:
        verdict = f"{subject} holds at every setting tried."

    unit = Unit.fitting(pd.Series([*leads, found.at_best])) if search.get("logged") else POINTS
    span = f"{unit.span(min(leads), max(leads), '+')} {unit.name}".strip()
    averaged = f", averaged over {len(pairs)} pairs of arms" if len(pairs) > 1 else ""
    sentences = [
        verdict,
        f"In the search's trials{averaged}, {leader} is ahead at {ahead} of {len(leads)} settings ({span}), and the "
        f"difference at each arm's best is {unit.write(found.at_best, sign='+')}.",
    ]
    if found.reversals:
        where = f"{len(found.reversals)}, most of all at {settings_in_words(found.reversals[0][0])}"
        sentences.append(f"{other} is ahead by more than the seeds' noise at {where}.")
    if found.at_best > 0 and (behind := [arm for (arm, _), lead in found.by_pair.items() if lead <= 0]):
        sentences.append(f"There is no lead at the best settings for {_arms(view, behind)}.")
    if failed:
        sentences.append(f"That leaves out {sum(failed.values())} failed trial(s), of {_arms(view, list(failed))}.")
    what = f"values of {search['logged']}" if search.get("logged") else "validation scores"
    when = "averaged over training" if search["score"] == "mean" else "at the end of training"
    return " ".join([*sentences, f"These are {what}, {when}."])
