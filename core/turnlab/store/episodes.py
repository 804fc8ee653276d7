"""What a study's results keep of its test episodes: each task's scores, and a few episodes to read."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.store import metrics
from turnlab.store.files import Damaged, read_lines
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, short
from turnlab.types import End

LONGEST = 2000  # characters of one message
ByTask = dict[str, list[dict[str, Any]]]


def _by_task(path: Path) -> ByTask:
    tasks = defaultdict(list)
    for episode in read_lines(path):
        tasks[episode["task"]].append(episode)
    return tasks


@dataclass
class LeftOut:
    """The tasks of a test set that no arm is scored on in one seed, by their places in the set."""

    seen: set[int] = field(default_factory=set)  # some arm was trained on them
    unstarted: set[int] = field(default_factory=set)  # they could not start, in some arm
    broken: set[int] = field(default_factory=set)  # they broke down, so they lack such scores as `steps`

    def __bool__(self) -> bool:
        return bool(self.seen or self.broken)

    def of(self, metric: str) -> set[int]:
        if metric == "end_env_fault":
            return self.seen
        return self.seen | (self.unstarted if metrics.counts_endings(metric) else self.broken)


class EpisodeReader:
    def __init__(self, wanted: list[str]) -> None:
        """`wanted` are the metrics to work out besides success and pass@k."""
        self.wanted = wanted
        self.task_lists: list[dict[str, dict[str, str]]] = []
        self._read = lru_cache(maxsize=32)(_by_task)  # a seed's arms share the evaluation before RL
        self._shown: set[tuple[str, str]] = set()

    def _episodes(self, evaluation: Job) -> ByTask:
        if not evaluation.output.exists():
            raise Damaged(f"{evaluation.output} is missing. Remove its folder, and it will be made again.")
        return self._read(evaluation.output)

    def note_faults(self, evaluation: Job, left_out: LeftOut) -> str | None:
        """Add the tasks that broke down in this evaluation, and return the cause of the first."""
        causes = []
        for place, episodes in enumerate(self._episodes(evaluation).values()):
            for episode in (each for each in episodes if each["end"] == End.ENV_FAULT):
                causes.append(episode["fault"] or "unknown")
                left_out.broken.add(place)
                left_out.unstarted |= {place} if metrics.never_started(episode) else set()
        return next(iter(causes), None)

    def add(self, run: RunResult, test_set: str, before: Job, after: Job, left_out: LeftOut) -> None:
        """Fill in a finished run. Only an arm's first is sampled."""
        start, final = self._episodes(before), self._episodes(after)
        tasks = {task: episodes[0]["tags"] for task, episodes in final.items()}
        if list(tasks.items()) not in (lists := [list(known.items()) for known in self.task_lists]):
            self.task_lists.append(tasks)
            lists.append(list(tasks.items()))
        columns: dict[str, Any] = {"list": lists.index(list(tasks.items()))}

        names = ["success", *metrics.passes(max(map(len, final.values())))]
        for metric in dict.fromkeys(names + self.wanted):
            for column, played in ((f"{metric}_start", start), (metric, final)):
                out = left_out.of(metric)
                values = [None if at in out else metrics.on_task(metric, played[task]) for at, task in enumerate(tasks)]
                if left_out or column not in run.scores[test_set]:
                    run.scores[test_set][column] = metrics.mean(values)
                columns[column] = [short(value) for value in values]
        run.tasks[test_set] = columns
        run.ends[test_set] = dict(Counter(episode["end"] for episodes in final.values() for episode in episodes))
        if (run.arm, test_set) not in self._shown:
            self._shown.add((run.arm, test_set))
            run.samples[test_set] = _samples(start, final)


def _samples(start: ByTask, final: ByTask) -> list[dict[str, Any]]:
    """The first task of each fate, such as lost before RL and won after it, with how many tasks share that fate."""
    fates = defaultdict(list)
    for task, (after, *_) in final.items():
        if End.ENV_FAULT not in ((before := start[task][0])["end"], after["end"]):
            fates[before["success"], after["success"]].append((before, after))
    return [
        {"task": after["task"], "goal": cut(after["goal"]), "alike": len(fates[fate]), "of": len(final)}
        | {"before": _told(before), "after": _told(after)}
        for fate in ((False, True), (True, True), (False, False), (True, False))
        for before, after in fates[fate][:1]
    ]


def _told(episode: dict[str, Any]) -> dict[str, Any]:
    """A turn is what was seen and done; and if there was a screen, that and where the action pointed."""
    turns = []
    for seen, reply in zip(episode["messages"][1::2], episode["messages"][2::2], strict=True):
        text = "\n".join(filter(None, [seen.get("feedback"), seen["content"]]))
        screen = [seen["images"][-1], reply.get("points", [])] if "images" in seen else []
        turns.append([cut(text), cut(reply["content"]), *screen])
    return {"end": episode["end"], "turns": turns}


def cut(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[:LONGEST]} [and {len(text) - LONGEST} more characters]"
