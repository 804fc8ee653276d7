"""The entry `report.predictions`: what a study's author expects of its arms, before they run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnlab.algorithms.composed import PARTS
from turnlab.analysis.primaries import matched_pairs, matching
from turnlab.config.keys import all_keys, flatten, require, study_keys
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.errors import InputError, unknown
from turnlab.plugins.usercode import is_reference
from turnlab.study.definition.entries import Cell, mapping

WHAT = "report.predictions"
BOUNDS = ("at_least", "at_most", "above")
MEASURES = ("final", "training")


@dataclass
class Prediction:
    arm: Cell
    above: Cell | None
    entry: dict[str, Any]  # its other entries, as `analysis.predictions` reads them

    def of_arms(self, arms: dict[str, Cell]) -> list[dict[str, Any]]:
        """Return a copy of the prediction for each arm that it matches, with the arm to beat under `above`."""
        others = dict(matched_pairs(self.arm, self.above, arms)) if self.above else {}
        named = [name for name in matching(self.arm, arms) if name in others or not self.above]
        return [self.entry | {"arm": name, "above": others.get(name)} for name in named]


def read_prediction(value: Any, selector: Callable[[Any, str], Cell], of_rates: bool) -> Prediction:
    entry = mapping(value, f"an entry of {WHAT}", ["says", "arm", "of", *BOUNDS, "where", "unless"])
    bounds = [name for name in BOUNDS if name in entry]
    if not isinstance(entry.get("says"), str) or "arm" not in entry or len(bounds) != 1:
        raise InputError(f"each entry of {WHAT} needs `says`, `arm`, and one of {', '.join(BOUNDS)}.")
    bound, is_rate = entry[bounds[0]], of_rates or entry.get("of") == "training"
    if bounds != ["above"] and (type(bound) not in (int, float) or (is_rate and not 0 <= bound <= 1)):
        raise InputError(f"in {WHAT}, {bounds[0]} is a number, such as 0.8 for 80%, not {bound!r}.")
    if entry.setdefault("of", "final") not in MEASURES:
        raise InputError(f"in {WHAT}: {unknown('measure', entry['of'], MEASURES)}")
    for name in ("where", "unless"):
        settings = flatten(mapping(entry.get(name), f"`{name}` in {WHAT}"))
        require(settings, study_keys())
        entry[name] = {key: _values(key, given) for key, given in settings.items()}
    entry["says"] = " ".join(entry["says"].split())
    arm, above = selector(entry.pop("arm"), WHAT), selector(entry.pop("above"), WHAT) if "above" in entry else None
    if above is not None and (above == arm or above.keys() != arm.keys()):
        raise InputError(f"in {WHAT}, `above` must name other levels of the same factors as `arm`.")
    return Prediction(arm, above, entry)


def _values(key: str, given: Any) -> list[Any]:
    """Return a key's values in `where` or `unless` as a list. A typo is refused, since it would match no arm."""
    named: dict[str, Any] = {"algo": ALGORITHMS, "env": ENVS}
    named |= {f"algo.{part}": known for part, known in PARTS.items()}
    valid = named.get(key) or all_keys()[key].metadata.get("choices")
    values = given if isinstance(given, list) else [given]
    for value in values:
        if valid and value not in list(valid) and not is_reference(value):
            raise InputError(f"in {WHAT}: {unknown(key, value, valid)}")
    return values
