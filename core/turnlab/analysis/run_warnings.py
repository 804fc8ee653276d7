"""Warns of the ways in which one RL run can go wrong without an error. Each message says what, when and what to try."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from turnlab.store.results import SCORED, RunResult

MIN_GAIN = 0.05  # the least rise in success that counts as learning
MIN_STANDARD_ERRORS = 2.33  # of a fall in success; chance gives such a fall to one run in a hundred
NEARLY_ALL = 0.95
MIN_GROUPS = 6  # with fewer, equal rewards may be chance
HOW_TO_STABILISE = "Lower algo.lr, or try algo.warmup_updates or a larger algo.kl."

Points = list[tuple[int, float]]  # updates and values


def run_warnings(run: RunResult, config: dict[str, Any]) -> dict[str, str]:
    """Return the messages of a report's warnings about one run, by their codes."""
    if run.status not in SCORED:
        return {"failed": f"failed: {run.cause}"} if run.status == "failed" else {}
    if "command" in config:  # the rest is about turnlab's own trainer
        return {}
    found = {}
    if run.status == "diverged":
        found["diverged"] = "the run diverged. It counts in the mean, at the score of its last weights. Lower algo.lr."
    elif mismatch := large_mismatch(run.logged("mismatch")):
        found["mismatch"] = mismatch
    found |= curve_warnings(run, config)
    if config.get("train", {}).get("log_kl") and run.logged("loss") and not run.logged("kl"):
        found["kl_not_logged"] = "it has no KL, since it trained without train.log_kl. Train it again in another `out`."
    return found


def curve_warnings(run: RunResult, config: dict[str, Any]) -> dict[str, str]:
    """Return, by their codes, the warnings that a run's curves and scores give, whether or not it has finished."""
    has_learned = max(map(run.gain, run.scores)) >= MIN_GAIN  # low entropy and equal rewards are then to be expected
    collapse = _broken_replies(run) or (not has_learned and _extreme_entropy(run)) or _lost_success(run, config)
    found = {
        "collapsed": f"the policy collapsed: {collapse}. {HOW_TO_STABILISE}" if collapse else None,
        "no_signal": None if has_learned else _no_signal(run, config),
        "got_worse": _got_worse(run, config),
    }
    return {code: message for code, message in found.items() if message}


def _points(run: RunResult, metric: str) -> Points:
    logged = zip(run.curve.get("update", []), run.curve.get(metric, []), strict=False)
    return [(int(update or 0), value) for update, value in logged if value is not None]


def _since(points: Points, holds: Callable[[float], bool]) -> int | None:
    """Return the update from which a condition held to the end, or None if it fails at the end."""
    since = None
    for update, value in reversed(points):
        if not holds(value):
            break
        since = update
    return since


def _fell(before: float, after: float, episodes: float) -> bool:
    """Say whether a rate, measured twice over this many episodes, fell by ten points and by more than chance."""
    pooled = (before + after) / 2
    return before - after >= max(0.1, MIN_STANDARD_ERRORS * math.sqrt(2 * pooled * (1 - pooled) / max(episodes, 1)))


def _broken_replies(run: RunResult) -> str | None:
    cut_off, unparseable = _points(run, "end_out_of_tokens"), _points(run, "end_unparseable")
    shares = [(update, a + b) for (update, a), (_, b) in zip(cut_off, unparseable, strict=False)]
    if shares and (since := _since(shares, lambda share: share >= shares[0][1] + 0.5)):
        return (
            f"from update {since} on, episodes ended in replies that were cut off or unparseable: "
            f"{shares[-1][1]:.0%} of the last batch, against {shares[0][1]:.0%} of the first"
        )
    return None


def _extreme_entropy(run: RunResult) -> str | None:
    if not (entropy := _points(run, "entropy")):
        return None
    first, last = entropy[0][1], entropy[-1][1]
    if since := _since(entropy, lambda value: value > max(3 * first, first + 1)):
        return f"its entropy rose from {first:.2g} to {last:.2g}, and was high from update {since} on"
    losing = all((each["success"] or 0) < 0.5 for each in run.scores.values())
    if losing and first > 0.1 and (since := _since(entropy, lambda value: value < first / 50)):
        return f"its entropy fell from {first:.2g} to {last:.2g} by update {since}, and it learned nothing"
    return None


def _lost_success(run: RunResult, config: dict[str, Any]) -> str | None:
    if not (scores := _points(run, "validation_success")):
        return None
    (best_update, best), last = max(scores, key=lambda point: point[1]), scores[-1][1]
    if last > best / 5 or best < 0.25 or not _fell(best, last, config.get("train", {}).get("validation_tasks", 0)):
        return None
    since = _since(scores, lambda score: score <= best / 5)
    return f"validation success was {best:.0%} at update {best_update}, and from update {since} on fell to {last:.0%}"


def _no_signal(run: RunResult, config: dict[str, Any]) -> str | None:
    """Return a message if rewards hardly ever told a run's episodes apart."""
    equal, group_size = _points(run, "equal_group_share"), config.get("algo", {}).get("group_size", 1)
    if not equal or (run.episodes or 0) < MIN_GROUPS * group_size:
        return None
    share, won = fmean(run.logged("equal_group_share")), fmean(run.logged("success"))
    if group_size > 1 and share >= NEARLY_ALL:
        seen = f"{share:.0%} of groups had equal rewards"
    elif group_size == 1 and not any(run.logged("paid_steps")):  # a group of one is always equal
        seen = "no step was rewarded"
    else:
        return None
    remedy = "Try a denser reward.density, easier tasks, a warm start or a higher algo.temperature."
    if won > NEARLY_ALL:
        remedy = "It wins from the start, so try harder tasks."
    span = f"over updates {equal[0][0]} to {equal[-1][0]}"
    return f"there was next to nothing to learn from: {span}, {seen}, and {won:.0%} of episodes were won. {remedy}"


def _got_worse(run: RunResult, config: dict[str, Any]) -> str | None:
    for name, scores in run.scores.items():
        before, after = scores["success_start"] or 0, scores["success"] or 0
        episodes = sum(run.ends.get(name, {}).values()) or config.get("eval", {}).get("tasks", 0)
        if run.episodes and _fell(before, after, episodes):
            updates = run.scored.get(name, {}).get("update", len(run.curve.get("update", [0])) - 1)
            fall = f"success on '{name}' fell from {before:.0%} to {after:.0%} over its {updates} updates"
            if validated := _points(run, "validation_success"):
                fall += f"; validation was at its best at update {max(validated, key=lambda point: point[1])[0]}"
            return f"RL made it worse: {fall}. Check that rewards favour wins. {HOW_TO_STABILISE}"
    return None


def large_mismatch(curve: Iterable[float | None]) -> str | None:
    """Return a warning's message if the sampler was too far from the trainer for importance weights to correct it."""
    if (worst := max(filter(None, curve), default=0)) <= 0.05:
        return None
    return f"the sampler's log-probabilities were {worst:.2g} from the trainer's. Compare with sampler=transformers."
