"""Writes scores, intervals and comparisons as text."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from turnlab.analysis.comparisons import Rule
from turnlab.stats.estimates import BY_SEED, MOST_SEEDS, UNDECIDED


@dataclass(frozen=True)
class Unit:
    """The way in which a metric's scores, intervals and differences are written as text."""

    factor: float  # such as 100, for a rate that is written in per cent
    decimals: int
    name: str = ""  # follows a difference, as in "3.5 points"
    width: float = math.inf  # the highest possible score minus the lowest

    @classmethod
    def fitting(cls, scores: pd.Series) -> "Unit":
        """Return a unit that writes the largest of these scores with four digits."""
        largest = scores.abs().max()
        return cls(1, max(0, 3 - math.floor(math.log10(largest))) if largest > 0 else 1)

    def write(self, value: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
        """Write a value, with its interval if it has one. `sign="+"` puts a sign before positive values too."""
        if math.isnan(value):
            return "-"
        written = f"{self.factor * value:{sign}z.{self.decimals}f}"
        if math.isnan(low):
            return written
        if self.write(high - value) != self.write(value - low) and not math.isclose(high - value, value - low):
            return f"{written} ({self.span(low, high, sign)})"  # the interval was cut off at the end of the scale
        return f"{written} ± {self.write((high - low) / 2)}"

    def span(self, low: float, high: float, sign: str = "") -> str:
        return "-" if math.isnan(low) else f"{self.write(low, sign=sign)} to {self.write(high, sign=sign)}"

    def of(self, row: Mapping[Any, Any], name: str, prefix: str | None = None, sign: str = "") -> str:
        """Write the estimate that `Estimate.columns(name, prefix)` put into a row."""
        prefix = f"{name}_" if prefix is None else prefix
        low, high, seeds = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"], row.get(f"{name}{BY_SEED}")
        # The seeds' values say more than an interval if there are only two, or if it covers the whole scale.
        if isinstance(seeds, tuple) and (len(seeds) == 2 or high - low >= self.width * (2 if sign else 1)):
            return f"{self.write(row[name], sign=sign)} [{', '.join(self.write(each, sign=sign) for each in seeds)}]"
        return self.write(row[name], low, high, sign)

    def gap(self, row: Mapping[Any, Any]) -> str:
        """Write the absolute size of a comparison's difference, for use in a sentence."""
        sign = -1 if row["diff"] < 0 else 1
        if len(seeds := row.get(f"diff{BY_SEED}", ())) == 2:
            size = f"{self.write(sign * row['diff'])} {self.name}".strip()
            return f"{size} (by seed: {', '.join(self.write(sign * each) for each in seeds)})"
        low, high = sorted((sign * row["ci_low"], sign * row["ci_high"]))
        return f"{self.write(sign * row['diff'], low, high)} {self.name}".strip()

    def margin(self, margin: float) -> str:
        return f"±{self.factor * margin:g} {self.name}".strip()


POINTS = Unit(100, 1, "points", width=1)
HEADER = ["verdict", "seeds", "difference", "p", "seeds needed"]


def brackets_note(texts: Iterable[str]) -> str:
    """Return the sentence that a caption needs if any of its table's cells lists the seeds' values."""
    if any(re.fullmatch(r"[-+\d.]+ \[[-+\d., ]+\]", text) for text in texts):
        return " Brackets hold each seed's own value, in place of an interval that would say too little."
    return ""


def cells(row: Mapping[Any, Any], unit: Unit) -> list[str]:
    """Write a comparison as the cells of a table, in the order of `HEADER`."""
    p = row["p_equivalent" if row["verdict"] == "equivalent" else "p_adjusted"]
    needed = f"over {MOST_SEEDS}" if math.isinf(row["seeds_needed"]) else Unit(1, 0).write(row["seeds_needed"])
    return [row["verdict"], str(row["n"]), unit.of(row, "diff", "", "+"), "-" if math.isnan(p) else f"{p:.2g}", needed]


def method(rule: Rule, unit: Unit, rows: Sequence[Mapping[Any, Any]]) -> str:
    """Say how these comparisons were tested, and why an interval and its verdict can seem to disagree."""
    text = f"{'paired by seed' if rule.paired else 'unpaired (Welch)'}, ± 95% interval. p is Holm-adjusted"
    if any(row["verdict"] in (UNDECIDED, "equivalent") and (row["ci_low"] > 0 or row["ci_high"] < 0) for row in rows):
        text += ", and the interval is not, so it can leave out 0 where no difference is established"
    if rule.margin:
        text += f". Equivalent means that typical runs are within {unit.margin(rule.margin)}"
    if any(row["verdict"] == "equivalent" for row in rows):
        text += "; such a row has the p of two one-sided tests, which go by the 90% interval"
    return f"{text}. Lower is better." if rule.better == "lower" else f"{text}."


def tally(comparisons: pd.DataFrame, rule: Rule, unit: Unit) -> str:
    """Sum up comparisons of which none is primary, in a sentence."""
    if not comparisons.ci_low.notna().any():
        return "There is no verdict: that takes two arms with scores from two seeds each."
    counts, margin = Counter(comparisons.verdict.replace("worse", "better")), unit.margin(rule.margin or 0)
    phrases = {  # in the singular and the plural
        "better": ("shows a difference", "show a difference"),
        "equivalent": (f"shows equivalence within {margin}", f"show equivalence within {margin}"),
        UNDECIDED: ("is undecided", "are undecided"),
    }
    *others, last = (f"{counts[kind]} {forms[counts[kind] > 1]}" for kind, forms in phrases.items() if counts[kind])
    if others:
        counted = f"of {len(comparisons)} comparisons, {', '.join(others)} and {last}"
    else:
        subject = {1: "the one comparison", 2: "both comparisons"}.get(len(comparisons))
        counted = f"{subject or f'all {len(comparisons)} comparisons'} {last.partition(' ')[2]}"
    among = comparisons[comparisons.verdict.isin(["better", "worse"])] if counts["better"] else comparisons
    top = among.iloc[among["diff"].abs().argmax()]
    if not counts["better"]:
        return f"No difference is established: {counted}; the widest gap is {unit.gap(top)}."
    ahead, behind = (top.a, top.b) if top.verdict == "better" else (top.b, top.a)
    return f"'{ahead}' beats '{behind}' by {unit.gap(top)}, the largest difference found; {counted}."
