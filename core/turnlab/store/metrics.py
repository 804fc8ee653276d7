"""The metrics that a report can show, and how those of test episodes are computed."""

import math
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from turnlab.types import End

LOGGED = (  # the metrics that training logs, and that test episodes lack
    *("reward", "validation_success", "kl", "entropy", "mismatch", "paid_steps", "tokens", "episodes", "seconds"),
    *("clip_share", "equal_group_share", "truncated_share", "judged_success", "judge_agreement_share"),
    *("replayed_share", "new_task_share", "feasible_share", "in_band_share", "kl_term_share"),
    *("workflow_success", "workflow_steps", "replay_loss", "buffered", "train/lr", "train/stale_gap"),
    *("update_kl", "explained_variance", "lone_state_share", "response_length"),
    *(f"{network}{name}" for network in ("", "critic_") for name in ("loss", "grad_norm", "skipped_share")),
)
SPEEDS = ("auc", "to_threshold")  # the measures of learning speed, which come from a validation curve
COMMAND_METRICS = ("score", *SPEEDS)  # those of a study of a command. None of them is a rate there.
_PASS = re.compile(r"pass@([1-9]\d{0,5})")
_ENDINGS = [f"end_{end}" for end in End if end is not End.WON]


def is_known(metric: str) -> bool:
    named = metric in ("success", "steps", *_ENDINGS, *SPEEDS) or is_logged(metric)
    return named or bool(re.fullmatch("env/.+", metric) or k_of(metric))


def is_logged(metric: str) -> bool:
    return metric in LOGGED or bool(re.fullmatch("(algo|validation_success)/.+", metric))


def is_speed(metric: str) -> bool:
    return metric in SPEEDS


def split_of(metric: str) -> str | None:
    """Return `training` or `validation` for a metric that is measured during RL, and None for one of test tasks."""
    if is_speed(metric) or metric.startswith("validation_success"):
        return "validation"
    return "training" if is_logged(metric) else None


def is_of_test_tasks(metric: str) -> bool:
    return split_of(metric) is None


def better_of(metric: str) -> str | None:
    """Return `higher` or `lower` where the metric itself says which is better."""
    if metric.endswith("success") or metric.startswith("validation_success/") or metric == "auc" or k_of(metric):
        return "higher"
    return "lower" if metric == "to_threshold" else None


def sign_of(better: str | None) -> int:
    """Return the factor that turns a score into one of which more is better."""
    return -1 if better == "lower" else 1


def is_rate(metric: str) -> bool:
    successes = r"(validation_|judged_|workflow_)?success|validation_success/.+"
    return bool(re.fullmatch(rf"{successes}|auc|pass@\d+|end_\w+|\w+_share|reasoning/.+", metric))


def k_of(metric: str) -> int:
    """Return the k of pass@k, and 0 for any other metric."""
    return int(found[1]) if (found := _PASS.fullmatch(metric)) else 0


def passes(attempts: int) -> list[str]:
    """List the pass@k metrics that a report gives by default: the powers of two, and the number of attempts."""
    return [f"pass@{k}" for k in range(2, attempts + 1) if k == attempts or k.bit_count() == 1]


def never_started(episode: dict[str, Any]) -> bool:
    """Say whether `reset` broke down in this line of `episodes.jsonl`. A line without `started` goes by its steps."""
    return episode["end"] == End.ENV_FAULT and not episode.get("started", episode["steps"])


def counts_endings(metric: str) -> bool:
    """Say whether a metric depends only on how episodes ended. An episode that broke down then counts as not won."""
    return metric == "success" or metric in _ENDINGS or bool(k_of(metric))


def on_task(metric: str, episodes: Sequence[dict[str, Any]]) -> float | None:
    """Return a task's score, from its lines of `episodes.jsonl`."""
    if k := k_of(metric):  # the unbiased estimate of Chen et al. (2021)
        lost = sum(not episode["success"] for episode in episodes)
        return 1 - math.comb(lost, k) / math.comb(len(episodes), k) if len(episodes) >= k else None
    if metric in _ENDINGS:
        return mean([f"end_{episode['end']}" == metric for episode in episodes])
    if metric.startswith("env/"):
        return mean([episode["metrics"].get(metric.removeprefix("env/")) for episode in episodes])
    return mean([episode[metric] for episode in episodes])


def mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the finite values, or None if there are none."""
    given = [value for value in values if value is not None and math.isfinite(value)]
    return fmean(given) if given else None
