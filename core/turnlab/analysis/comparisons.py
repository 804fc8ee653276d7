"""Tests a family of differences between arms, and gives the rows of comparisons.csv."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from turnlab.stats.estimates import ALPHA, BY_SEED, UNDECIDED, Decision, Estimate, judge, seeds_needed

WITHHELD = "withheld"  # in place of a verdict, where `compare` has an arm with a failed run
COLUMNS = ["n", "diff", "ci_low", "ci_high", "p_adjusted", "verdict", "p_equivalent", "seeds_needed", f"diff{BY_SEED}"]


@dataclass(frozen=True)
class Rule:
    """The settings by which differences get their verdicts."""

    paired: bool
    margin: float | None
    better: str = "higher"
    looks: int = 1


def comparison_row(difference: Estimate, decision: Decision, better: str, needed: float) -> dict[str, Any]:
    """Return one comparison's `COLUMNS`. `needed` is the number of seeds that would decide it."""
    tested = vars(decision) | {"verdict": decision.verdict_if(better), "seeds_needed": needed}
    return {"n": difference.seeds} | difference.columns("diff", "") | tested


def judged(family: Sequence[Estimate], rule: Rule, withheld: Sequence[bool] = ()) -> pd.DataFrame:
    """Return a row for each difference. One that is `withheld` keeps its value, but gets no interval, p or verdict."""
    rows, marked = [], list(zip(family, withheld or [False] * len(family), strict=True))
    decisions = iter(judge([each for each, is_withheld in marked if not is_withheld], rule.margin, rule.looks))
    for each, is_withheld in marked:
        decision = Decision(WITHHELD) if is_withheld else next(decisions)
        needed = seeds_needed(each, rule.margin, ALPHA / len(family)) if decision.verdict == UNDECIDED else math.nan
        shown = Estimate(each.value, each.seeds) if is_withheld else each
        rows.append(comparison_row(shown, decision, rule.better, needed))
    return pd.DataFrame(rows, columns=COLUMNS)


def without_seeds(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that hold each seed's value, which only the report's tables read."""
    return frame.drop(columns=[name for name in frame if str(name).endswith(BY_SEED)])
