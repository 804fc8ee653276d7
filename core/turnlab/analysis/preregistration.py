"""Records, for each primary comparison and seed, that the comparison was chosen before the seed's scores were in.

A command that is about to run a study leaves a small file in the store for each primary and seed that still lacks a
score. The file is named for all that could be changed to get another verdict: the stages of the two sides, the metric
and its direction, the margin and the threshold.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from turnlab.store.files import Damaged, read_json, write_json
from turnlab.store.metrics import is_of_test_tasks
from turnlab.store.results import Primary

if TYPE_CHECKING:
    from turnlab.analysis.manifest import Manifest


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class Register:
    """The store's record of when each of a study's primary comparisons was chosen."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.primaries = manifest, [Primary(**each) for each in manifest.header["primary"]]
        self.runs = {(run.arm, run.seed): run for run in manifest.runs}
        self.seeds = list(dict.fromkeys(run.seed for run in manifest.runs))
        self.plan = manifest.header["looks"] or self.seeds  # what decides when the study stops

    def record(self) -> None:
        """Leave a file for each primary and seed that has no score yet."""
        for primary in self.primaries:
            for _, stages, path in self._entries(primary):
                if not all(self.manifest.job(stage).done for stage in stages):
                    write_json(path, {"family": len(self.primaries), "seeds": _digest(self.plan)})

    def read(self) -> list[Primary]:
        """Return the primaries, with `foreseen` and `reseeded` filled in from the record."""
        found = []
        for primary in self.primaries:
            records = {}
            for seed, _, path in self._entries(primary):
                with suppress(FileNotFoundError, Damaged):
                    records[seed] = read_json(path)
            # A family that has since been cut down gets an easier correction, which is a choice made afterwards too.
            foreseen = [seed for seed, record in records.items() if record["family"] <= len(self.primaries)]
            reseeded = any(record["seeds"] != _digest(self.plan) for record in records.values())
            found.append(replace(primary, foreseen=foreseen, reseeded=reseeded))
        return found

    def _entries(self, primary: Primary) -> Iterator[tuple[int, list[str], Path]]:
        """Yield each seed that all of a primary's arms have, the stages that score it, and its record's path."""
        header, by_test = self.manifest.header, is_of_test_tasks(primary.metric)
        threshold = header["threshold"] if primary.metric == "to_threshold" else None
        reading = header.get("program", {}).values()  # of a command's log
        for seed in self.seeds:
            if all(runs := [self.runs.get((arm, seed)) for pair in primary.pairs for arm in pair]):
                stages = [run.tests[primary.test_set][1] if by_test else run.rl for run in runs if run]
                pairs = sorted(zip(stages[::2], stages[1::2], strict=True))
                name = _digest((primary.metric, primary.better, header["margin"], threshold, pairs, *reading))
                yield seed, stages, Path(self.manifest.root, "primaries", f"{name}.json")
