"""Differences between arms: the rows of comparisons.csv, their table, and their sum in a sentence."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from turnlab.stats.estimates import ALPHA, BY_SEED, MOST_SEEDS, UNDECIDED, Estimate, judge, seeds_needed

WITHHELD = "withheld"  # in place of a verdict, where `compare` has an arm with a failed run
COLUMNS = ["n", "diff", "ci_low", "ci_high", "p_adjusted", "verdict", "p_equivalent", "seeds_needed"]


@dataclass(frozen=True)
class Rule:
    """How differences get their verdicts."""

    paired: bool
    margin: float | None
    better: str = "higher"
    looks: int = 1


def judged(family: Sequence[Estimate], rule: Rule, withheld: Sequence[bool] = ()) -> pd.DataFrame:
    """One that is `withheld` is not tested: it keeps its difference, and gets no interval, p or verdict."""
    rows, withheld = [], withheld or [False] * len(family)
    findings = iter(
        judge([each for each, out in zip(family, withheld, strict=True) if not out], rule.margin, rule.looks)
    )
    for each, is_withheld in zip(family, withheld, strict=True):
        if is_withheld:
            rows.append([each.seeds, each.value, *[math.nan] * 3, WITHHELD, math.nan, math.nan, ()])
            continue
        found = next(findings)
        needed = seeds_needed(each, rule.margin, ALPHA / len(family)) if found.verdict == UNDECIDED else math.nan
        numbers = each.seeds, each.value, *each.interval(), found.p_adjusted
        rows.append([*numbers, found.verdict_if(rule.better), found.p_equivalent, needed, each.values])
    return pd.DataFrame(rows, columns=[*COLUMNS, f"diff{BY_SEED}"])


def without_seeds(frame: pd.DataFrame) -> pd.DataFrame:
    """As users get it."""
    return frame.drop(columns=[name for name in frame if str(name).endswith(BY_SEED)])


@dataclass(frozen=True)
class Unit:
    """How scores are written."""

    factor: float
    decimals: int
    name: str = ""  # of differences
    width: float = math.inf  # of all the scores that there can be

    @classmethod
    def fitting(cls, scores: pd.Series) -> "Unit":
        """Four digits for the largest."""
        largest = scores.abs().max()
        return cls(1, max(0, 3 - math.floor(math.log10(largest))) if largest > 0 else 1)

    def write(self, value: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
        if math.isnan(value):
            return "-"
        written = f"{self.factor * value:{sign}z.{self.decimals}f}"
        if math.isnan(low):
            return written
        if self.write(high - value) != self.write(value - low) and not math.isclose(high - value, value - low):
            return f"{written} ({self.span(low, high, sign)})"  # the interval was cut off at the end of the scale
        return f"{written} ± {self.write((high - low) / 2)}"

    def span(self, low: float, high: float, sign: str = "") -> str:
        return f"{self.write(low, sign=sign)} to {self.write(high, sign=sign)}"

    def of(self, row: Mapping[Any, Any], name: str, prefix: str | None = None, sign: str = "") -> str:
        """From the columns of an `Estimate`."""
        prefix = f"{name}_" if prefix is None else prefix
        low, high, seeds = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"], row.get(f"{name}{BY_SEED}")
        # An interval says nothing that two values do not, or where it takes in all that can come out.
        if isinstance(seeds, tuple) and (len(seeds) == 2 or high - low >= self.width * (2 if sign else 1)):
            return f"{self.write(row[name], sign=sign)} [{', '.join(self.write(each, sign=sign) for each in seeds)}]"
        return self.write(row[name], low, high, sign)

    def gap(self, row: Mapping[Any, Any]) -> str:
        """The size of a difference, in a sentence."""
        way = -1 if row["diff"] < 0 else 1
        seeds = tuple(way * each for each in row.get(f"diff{BY_SEED}", ()))
        if len(seeds) == 2:
            size = f"{self.write(way * row['diff'])} {self.name}".strip()
            return f"{size} (by seed: {', '.join(map(self.write, seeds))})"
        low, high = sorted((way * row["ci_low"], way * row["ci_high"]))
        return f"{self.write(way * row['diff'], low, high)} {self.name}".strip()

    def margin(self, margin: float) -> str:
        return f"±{self.factor * margin:g} {self.name}".strip()


POINTS = Unit(100, 1, "points", width=1)
EPISODES = Unit(1, 0, "episodes")
HEADER = ["verdict", "seeds", "difference", "p", "seeds needed"]


def brackets_note(texts: Iterable[str]) -> str:
    """For the caption over these, if `Unit.of` has put the seeds' own values into any."""
    shown = any(re.fullmatch(r"[-+\d.]+ \[[-+\d., ]+\]", text) for text in texts)
    return " Brackets hold each seed's own value, in place of an interval that would say too little." * shown


def cells(row: Mapping[Hashable, Any], unit: Unit) -> list[str]:
    """Under `HEADER`."""
    needed, p = row["seeds_needed"], row["p_equivalent" if row["verdict"] == "equivalent" else "p_adjusted"]
    return [
        row["verdict"],
        str(row["n"]),
        unit.of(row, "diff", "", "+"),
        "-" if math.isnan(p) else f"{p:.2g}",
        "-" if math.isnan(needed) else f"over {MOST_SEEDS}" if math.isinf(needed) else f"{needed:.0f}",
    ]


def method(rule: Rule, unit: Unit, rows: Iterable[Mapping[Any, Any]]) -> str:
    """Say how these rows were tested, and why any row's interval and verdict can seem to disagree."""
    rows = list(rows)
    said = f"{'paired by seed' if rule.paired else 'unpaired (Welch)'}, ± 95% interval. p is Holm-adjusted"
    if any(row["verdict"] in (UNDECIDED, "equivalent") and (row["ci_low"] > 0 or row["ci_high"] < 0) for row in rows):
        said += ", and the interval is not, so it can leave out 0 where no difference is established"
    if rule.margin:
        said += f". Equivalent means that typical runs are within {unit.margin(rule.margin)}"
    if any(row["verdict"] == "equivalent" for row in rows):
        said += "; such a row has the p of two one-sided tests, which go by the 90% interval"
    return f"{said}.{' Lower is better.' * (rule.better == 'lower')}"


def tally(comparisons: pd.DataFrame, rule: Rule, unit: Unit) -> str:
    """Sum up comparisons of which none is primary, in a sentence."""
    if not comparisons.ci_low.notna().any():
        return "There is no verdict: that takes two arms with scores from two seeds each."
    counts = Counter(comparisons.verdict.replace({"better": "apart", "worse": "apart"}))
    words = {
        "apart": ("shows a difference", "show a difference"),
        "equivalent": [f"{verb} equivalence within {unit.margin(rule.margin or 0)}" for verb in ("shows", "show")],
        "undecided": ("is undecided", "are undecided"),
    }
    *others, last = (f"{counts[kind]} {forms[counts[kind] > 1]}" for kind, forms in words.items() if counts[kind])
    if others:
        counted = f"of {len(comparisons)} comparisons, {', '.join(others)} and {last}"
    else:
        count, _, state = last.partition(" ")
        counted = {"1": "the one comparison", "2": "both comparisons"}.get(
            count, f"all {count} comparisons"
        ) + f" {state}"
    among = comparisons[comparisons.verdict.isin(["better", "worse"])] if counts["apart"] else comparisons
    top = among.iloc[among["diff"].abs().argmax()]
    gap = unit.gap(top)
    if not counts["apart"]:
        return f"No difference is established: {counted}; the widest gap is {gap}."
    ahead, behind = (top.a, top.b) if top.verdict == "better" else (top.b, top.a)
    return f"'{ahead}' beats '{behind}' by {gap}, the largest difference found; {counted}."
