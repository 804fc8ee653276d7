"""Says whether a study's runs came out as they did in an earlier results.json."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from turnlab.errors import listed
from turnlab.store.results import SCORED, RunResult, StudyResults


def same_as(ours: StudyResults, theirs: StudyResults) -> tuple[bool, list[str]]:
    """Runs are matched by arm and seed. They are the same if their weights and their scores are."""
    here, there = ({(run.arm, run.seed): run for run in each.runs} for each in (ours, theirs))
    finished = [key for key, run in there.items() if run.status in SCORED]
    pairs = [(here[key], there[key]) for key in finished if key in here]
    if not pairs:
        return False, ["Not comparable: no run here has the arm and seed of one that finished there."]
    shared = [name for name in ours.test_sets if name in theirs.test_sets]
    unlike = [(a, b) for a, b in pairs if _outcome(a, shared) != _outcome(b, shared)]
    said = [f"The same: {len(pairs)} of {len(pairs)} runs have the same weights and scores as there."]
    if unlike:
        weights = sum(a.weights_sha256 != b.weights_sha256 for a, b in unlike)
        said = [f"Not the same: {len(unlike)} of {len(pairs)} runs differ, {weights} of them in their weights."]
        said += [*_means(pairs, {a.arm for a, _ in unlike}, shared), *_causes(ours, theirs, unlike)]
    if len(finished) > len(pairs) or len(here) > len(pairs):
        only_there, only_here = len(finished) - len(pairs), len(here) - len(pairs)
        said.append(f"Not compared: {only_there} run(s) only there, and {only_here} only here.")
    if lone := sorted(ours.test_sets.keys() ^ theirs.test_sets.keys()):
        said.append(f"Not compared: the test set(s) {listed(lone)}, which only one side has.")
    return not unlike, said


def _outcome(run: RunResult, test_sets: list[str]) -> list[Any]:
    return [
        run.weights_sha256,
        *(run.scores[name][score] for name in test_sets for score in ("success_start", "success")),
    ]


def _means(pairs: list[tuple[RunResult, RunResult]], arms: set[str], test_sets: list[str]) -> Iterator[str]:
    """On other hardware the bits differ, and this is what is left to compare."""
    for arm in sorted(arms):
        if not (own := [(a, b) for a, b in pairs if a.arm == arm and a.status in SCORED]):
            continue
        for name in test_sets:
            a, b = (fmean(run.scores[name]["success"] or 0 for run in side) for side in zip(*own, strict=True))
            yield f"  {arm}, on {name}: {a:.1%} here and {b:.1%} there, over {len(own)} seed(s)"


def _causes(ours: StudyResults, theirs: StudyResults, unlike: list[tuple[RunResult, RunResult]]) -> Iterator[str]:
    if unfinished := sum(a.status not in SCORED for a, _ in unlike):
        yield f"{unfinished} of them did not finish here."
    a, b = _facts(ours), _facts(theirs)
    causes = [
        f"{name} ({listed(sorted(a[name]))} here, {listed(sorted(b[name]))} there)"
        for name in a
        if a[name] != b.get(name, a[name])
    ]
    if any(a.run_id != b.run_id for a, b in unlike):
        causes.append("the runs' ids, which go by their settings, data and base model")
    if any(warning.code == "other_held_out" for warning in (*ours.warnings, *theirs.warnings)):
        causes.append("the tasks that training skipped, since one side's runs were stored with other test sets")
    if causes:
        yield f"What else differs: {'; '.join(causes)}."
    else:
        yield (
            "The code, libraries and hardware are alike. vLLM, a GPU, an edited data file, or an environment that "
            "draws on chance outside `make_task` can each give other weights."
        )


def _facts(results: StudyResults) -> dict[str, set[str]]:
    facts: dict[str, set[str]] = {}
    for origin in filter(None, results.provenance):
        modules = {f"the module {name}": code for name, code in origin.get("modules", {}).items()}
        parts = {"turnlab's code": origin["source"]} | modules | origin["packages"] | origin["hardware"]
        for name, value in parts.items():
            facts.setdefault(name, set()).add(str(value))
    return facts
