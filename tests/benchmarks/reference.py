"""`reference.py NAME` measures a shipped study, and replaces its committed results.

Only the first seed keeps its test episodes, and only the first arm those with screenshots. No run keeps its training
episodes, and no data its path. Runs that another study stored with other tasks held out are trained again.
"""

import sys
from pathlib import Path

import turnlab
from turnlab.store.results import StudyResults

FIRST_SEED = 20  # the lower ones had been seen when the primaries were written

if __name__ == "__main__":
    name, keys = sys.argv[1], {"seeds": "auto", "first_seed": FIRST_SEED, "redo": "stale"}
    results = StudyResults.load(turnlab.run(name, keys).folder / "results.json")
    for section in (arm["config"][part] for arm in results.arms.values() for part in ("env", "sft")):
        section |= {"data": Path(section["data"]).name} if section.get("data") else {}
    first = results.runs[0]
    for run in results.runs:
        run.rollouts = []
        if run.seed != first.seed or (run.arm != first.arm and "iVBORw0KGg" in repr(run.samples)):
            run.samples = {}
    results.save(Path(__file__).parents[2] / "results" / "reference" / f"{name}.json")
