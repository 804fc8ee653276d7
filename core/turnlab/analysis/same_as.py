"""Says whether a study's runs came out as they did in an earlier results.json."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from turnlab.errors import listed
from turnlab.store.results import SCORED, RunResult, StudyResults


def same_as(ours: StudyResults, theirs: StudyResults) -> tuple[bool, list[str]]:
    """Return whether the runs with the same arm and seed have equal weights and scores, and the lines that say so."""
    here, there = ({(run.arm, run.seed): run for run in each.runs} for each in (ours, theirs))
    finished = [key for key, run in there.items() if run.status in SCORED]
    pairs = [(here[key], there[key]) for key in finished if key in here]
    if not pairs:
        return False, ["Not comparable: no run here has the arm and seed of one that finished there."]
    shared = [name for name in ours.test_sets if name in theirs.test_sets]
    different = [(a, b) for a, b in pairs if _outcome(a, shared) != _outcome(b, shared)]
    lines = [f"The same: {len(pairs)} of {len(pairs)} runs have the same weights and scores as there."]
    if different:
        weights = sum(a.weights_sha256 != b.weights_sha256 for a, b in different)
        lines = [f"Not the same: {len(different)} of {len(pairs)} runs differ, {weights} of them in their weights."]
        lines += [*_means(pairs, {a.arm for a, _ in different}, shared), *_causes(ours, theirs, different)]
    if len(finished) > len(pairs) or len(here) > len(pairs):
        only_there, only_here = len(finished) - len(pairs), len(here) - len(pairs)
        lines.append(f"Not compared: {only_there} run(s) only there, and {only_here} only here.")
    if lone := sorted(ours.test_sets.keys() ^ theirs.test_sets.keys()):
        lines.append(f"Not compared: the test set(s) {listed(lone)}, which only one side has.")
    return not different, lines


def _outcome(run: RunResult, test_sets: list[str]) -> list[Any]:
    return [
        run.weights_sha256,
        *(run.scores[name].get(score) for name in test_sets for score in ("success_start", "success", "score")),
    ]


def _means(pairs: list[tuple[RunResult, RunResult]], arms: set[str], test_sets: list[str]) -> Iterator[str]:
    """Yield each arm's mean success on both sides, which can be compared even where other hardware changes the bits."""
    for arm in sorted(arms):
        if not (scored := [(a, b) for a, b in pairs if a.arm == arm and a.status in SCORED]):
            continue
        for name in test_sets:
            metric, form = ("score", ".6g") if "score" in scored[0][0].scores[name] else ("success", ".1%")
            a, b = (fmean(run.scores[name].get(metric) or 0 for run in side) for side in zip(*scored, strict=True))
            yield f"  {arm}, on {name}: {a:{form}} here and {b:{form}} there, over {len(scored)} seed(s)"


def _causes(ours: StudyResults, theirs: StudyResults, different: list[tuple[RunResult, RunResult]]) -> Iterator[str]:
    """Yield the likely reasons why runs differ."""
    if unfinished := sum(a.status not in SCORED for a, _ in different):
        yield f"{unfinished} of them did not finish here."
    a, b = _versions(ours), _versions(theirs)
    causes = [
        f"{name} ({listed(sorted(a[name]))} here, {listed(sorted(b[name]))} there)"
        for name in a
        if a[name] != b.get(name, a[name])
    ]
    if any(a.run_id != b.run_id for a, b in different):
        causes.append("the runs' ids, which depend on their settings, data and base model")
    if any(warning.code == "other_held_out" for warning in (*ours.warnings, *theirs.warnings)):
        causes.append("the tasks that training skipped, since one side's runs were stored with other test sets")
    if causes:
        yield f"What else differs: {'; '.join(causes)}."
    else:
        yield (
            "The code, libraries and hardware are alike. vLLM, a GPU, an edited data file, or an environment that "
            "draws random numbers outside `make_task` can each give other weights."
        )


def _versions(results: StudyResults) -> dict[str, set[str]]:
    """Return the versions of the code, libraries and hardware that the runs were made with."""
    versions: dict[str, set[str]] = {}
    for origin in filter(None, results.provenance):
        modules = {f"the module {name}": code for name, code in origin.get("modules", {}).items()}
        parts = {"turnlab's code": origin["source"]} | modules | origin["packages"] | origin["hardware"]
        for name, value in parts.items():
            versions.setdefault(name, set()).add(str(value))
    return versions
