"""What a study's results keep of its test episodes: each task's scores, and a few episodes to read."""

from collections import Counter, defaultdict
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


class EpisodeReader:
    def __init__(self, wanted: list[str]) -> None:
        """`wanted` are the metrics to work out besides success and pass@k."""
        self.wanted = wanted
        self.task_lists: list[dict[str, dict[str, str]]] = []
        self._read = lru_cache(maxsize=32)(_by_task)  # a seed's arms share the evaluation before RL
        self._shown: set[tuple[str, str]] = set()

    def add(self, run: RunResult, test_set: str, before: Job, after: Job) -> None:
        """Fill in a finished run. Only an arm's first is sampled."""
        for job in (before, after):
            if not job.output.exists():
                raise Damaged(f"{job.output} is missing. Remove its folder, and it will be made again.")
        start, final = self._read(before.output), self._read(after.output)
        tasks = {task: episodes[0]["tags"] for task, episodes in final.items()}
        if list(tasks.items()) not in (lists := [list(known.items()) for known in self.task_lists]):
            self.task_lists.append(tasks)
            lists.append(list(tasks.items()))
        columns: dict[str, Any] = {"list": lists.index(list(tasks.items()))}

        names = ["success", *metrics.passes(max(map(len, final.values())))]
        for metric in dict.fromkeys(names + self.wanted):
            for column, played in ((f"{metric}_start", start), (metric, final)):
                values = [metrics.on_task(metric, played[task]) for task in tasks]
                run.scores[test_set].setdefault(column, metrics.mean(values))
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
