"""The verb `status`."""

from collections import Counter

from turnlab.analysis.live import Live, in_words, live
from turnlab.cli.arguments import parse
from turnlab.store.results import MAX_DRAWN
from turnlab.study.cache import changes_in_words
from turnlab.study.request import STUDY_OPTIONS
from turnlab.study.study import Study
from turnlab.tools.status import other_variants, standings


def main(words: list[str]) -> int:
    study = Study(parse(words, *STUDY_OPTIONS, "detach"), as_last_run=True)
    found = standings(study)
    # Reading every run's metrics would take too long in a very large study.
    all_read = len(study.design.arms) <= MAX_DRAWN
    by_arm: dict[str, list[Live]] = {arm.name: [] for arm in study.design.arms}
    for run, (state, detail) in found:
        print(f"{state:8} {run.rl}  {run.arm}, seed {run.seed}{'  ' + detail if detail else ''}")
        if (all_read or state in ("running", "failed")) and (so_far := live(study.manifest.job(run.rl))):
            by_arm[run.arm].append(so_far)
            lines = [str(so_far), *so_far.warnings.values()] if state != "done" or so_far.warnings else []
            print(*(f"{'':9}{line}\n" for line in lines), sep="", end="")
    if begun := {arm: runs for arm, runs in by_arm.items() if runs and all_read}:
        print("By arm, as means over the seeds that have begun:")
        print(*(f"  {arm}: {in_words(runs)}" for arm, runs in begun.items()), sep="\n")
    counts = Counter(standing.state for _, standing in found)
    print(f"{len(found)} runs: {', '.join(f'{count} {state}' for state, count in counts.most_common())}")
    if stale := study.placement.stale:
        print(f"These runs are out of date. {changes_in_words(stale.values())}")
    if others := other_variants(study):
        print(f"The study was also started with other keys, which status needs too: {', '.join(others)}")
    return 1 if counts["failed"] else 0
