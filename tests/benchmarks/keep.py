"""`keep.py FROM TO` copies a results.json to commit.

Only the first seed keeps its test episodes, and only the first arm those with screenshots. No run keeps its training
episodes, and no data its path.
"""

import sys
from pathlib import Path

from turnlab.store.results import StudyResults

if __name__ == "__main__":
    results = StudyResults.load(Path(sys.argv[1]))
    for env in (arm["config"]["env"] for arm in results.arms.values()):
        env |= {"data": Path(env["data"]).name} if env.get("data") else {}
    first = results.runs[0]
    for run in results.runs:
        run.rollouts = []
        if run.seed != first.seed or (run.arm != first.arm and "iVBORw0KGg" in repr(run.samples)):
            run.samples = {}
    results.save(Path(sys.argv[2]))
