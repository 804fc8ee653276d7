"""Reads stored episodes for a study's results: each test task's scores, and a few episodes for the page to show."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.analysis import endings
from turnlab.store import metrics
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, short
from turnlab.store.rollouts import Row, StoredEpisode, evaluation_rows, seen_in, stored_updates, training_episodes
from turnlab.types import End

MAX_CHARACTERS = 2000  # of one message on the page
PAGE_BYTES = 4e6  # for the training episodes of all runs together, and as much again for their test episodes
MIN_TASKS, MAX_TASKS = 2, 6  # of a test set, on the page
ByTask = dict[str, list[Row]]


@dataclass
class LeftOut:
    """The tasks of a test set that no arm is scored on in one seed, by their indices in the set."""

    seen: set[int] = field(default_factory=set)  # some arm was trained on them
    unstarted: set[int] = field(default_factory=set)  # they could not start, in some arm
    broken: set[int] = field(default_factory=set)  # they broke down, so they lack such scores as `steps`

    def __bool__(self) -> bool:
        return bool(self.seen or self.broken)

    def of(self, metric: str) -> set[int]:
        """Return the indices of the tasks that do not count towards a metric."""
        if metric == "end_env_fault":
            return self.seen
        return self.seen | (self.unstarted if metrics.counts_endings(metric) else self.broken)


class EpisodeReader:
    """Scores runs from their test episodes, on success, pass@k and any further `metrics`.

    A run's sample of a test set's episodes may take `allowance` bytes.
    """

    def __init__(self, metrics: list[str], allowance: float = 0) -> None:
        self.metrics = metrics
        self.task_lists: list[dict[str, dict[str, str]]] = []
        self._read = lru_cache(maxsize=32)(_by_task)  # a seed's arms share the evaluation before RL
        self._allowance, self._sampled = allowance, set[tuple[str, str]]()
        self._shown: dict[tuple[str, ...], list[str]] = {}  # by a test set's tasks: those that every run shows

    def add_faults(self, evaluation: Job, left_out: LeftOut) -> str | None:
        """Add the tasks that broke down in this evaluation to `left_out`, and return the cause of the first."""
        cause = None
        for index, episodes in enumerate(self._read(evaluation.path).values()):
            for episode in episodes:
                if episode["end"] == End.ENV_FAULT:
                    cause = cause or episode["fault"] or "unknown"
                    left_out.broken.add(index)
                if metrics.never_started(episode):
                    left_out.unstarted.add(index)
        return cause

    def add(self, run: RunResult, test_set: str, before: Job, after: Job, left_out: LeftOut) -> None:
        """Fill in a finished run's scores on one test set, and its sample of episodes."""
        start, final = self._read(before.path), self._read(after.path)
        tags = {task: episodes[0]["tags"] for task, episodes in final.items()}
        known = [list(each.items()) for each in self.task_lists]  # as lists, since the order matters
        if list(tags.items()) not in known:
            self.task_lists.append(tags)
            known.append(list(tags.items()))
        columns: dict[str, Any] = {"list": known.index(list(tags.items()))}

        for metric in dict.fromkeys(["success", *metrics.passes(max(map(len, final.values()))), *self.metrics]):
            skipped = left_out.of(metric)
            for column, episodes in ((f"{metric}_start", start), (metric, final)):
                scores = [metrics.on_task(metric, episodes[task]) for task in tags]
                values = [None if index in skipped else score for index, score in enumerate(scores)]
                if left_out or column not in run.scores[test_set]:
                    run.scores[test_set][column] = metrics.mean(values)
                columns[column] = [short(value) for value in values]
        wins = ([each["steps"] for each in (*start[task], *final[task]) if each["success"]] for task in tags)
        run.tasks[test_set] = columns | {"fewest_steps": [min(steps, default=None) for steps in wins]}
        new = [task for index, task in enumerate(tags) if index not in left_out.seen]
        run.endings[test_set] = endings.counted(
            {"before": {task: start[task] for task in new}, "after": {task: final[task] for task in new}}
        )
        run.ends[test_set] = dict(Counter(episode["end"] for task in new for episode in final[task]))
        self._add_samples(run, test_set, start, final)

    def _add_samples(self, run: RunResult, test_set: str, start: ByTask, final: ByTask) -> None:
        """Give a run its first attempts at as many of the shown tasks as fit. An arm's first run always gets some."""
        kinds = {task: (start[task][0]["success"], final[task][0]["success"]) for task in final}
        least = 0 if (run.arm, test_set) in self._sampled else MIN_TASKS
        self._sampled.add((run.arm, test_set))
        alike, room, samples = Counter(kinds.values()), self._allowance, run.samples.setdefault(test_set, [])
        for task in self._shown.setdefault(tuple(final), _tasks_to_show(kinds)):
            before, after = start[task][0], final[task][0]
            sample = {"task": task, "goal": _cut(after["goal"]), "alike": alike[kinds[task]], "of": len(final)}
            sample |= {"before": _test_episode(before), "after": _test_episode(after)}
            room -= len(json.dumps(sample))
            if room < 0 and len(samples) >= least:
                break
            samples.append(sample)


def _by_task(evaluation: Path) -> ByTask:
    tasks = defaultdict(list)
    for episode in evaluation_rows(Job(evaluation)):
        tasks[episode["task"]].append(episode | {"ending": endings.kind_of(episode)})
    return tasks


def _tasks_to_show(kinds: dict[str, tuple[bool, bool]]) -> list[str]:
    """Return the first task of each kind, by whether it was won before and after RL, and others from across the set."""
    first = {kind: task for task, kind in reversed(kinds.items())}
    examples = [first[kind] for kind in ((False, True), (False, False), (True, False), (True, True)) if kind in first]
    spread = list(kinds)[:: -max(1, len(kinds) // MAX_TASKS)]  # from the end, since the examples are early ones
    return list(dict.fromkeys(examples + spread))[:MAX_TASKS]


def _test_episode(episode: Row) -> Row:
    """Return an episode as the page reads it. A turn is [observation, reply], and then any screenshot and clicks."""
    turns = []
    for seen, reply in zip(episode["messages"][1::2], episode["messages"][2::2], strict=True):
        screen = [seen["images"][-1], reply.get("points", [])] if "images" in seen else []
        turns.append([_cut(seen_in(seen)), _cut(reply["content"]), *screen])
    last = _cut(seen_in(episode["last"])) if episode.get("last") else ""
    return {"end": episode["end"], "outcome": episode.get("outcome"), "turns": turns, "last": last}


def training_excerpts(rl: Job, allowance: float) -> list[Row]:
    """Return the episodes of a run's last update, and of as many other updates as fit into `allowance` bytes."""
    updates, found = stored_updates(rl), list[Row]()
    eighths = (8, 0, 4, 2, 6, 1, 3, 5, 7) if updates else ()  # the last, the first, the middle, the quarters, ...
    for update in dict.fromkeys(updates[round(eighth * (len(updates) - 1) / 8)] for eighth in eighths):
        every = list(training_episodes(rl, update))
        one_group = [each for each in every if each.group == 0 or each.number < 2]
        for episodes, with_screens in ((every, True), (one_group, True), (one_group, False)):
            excerpt = _excerpt(update, episodes, with_screens)
            if (size := len(json.dumps(excerpt))) <= allowance:
                break
        allowance -= size
        if found and allowance < 0:
            break
        found.append(excerpt)
    return sorted(found, key=lambda excerpt: excerpt["update"])


def _excerpt(update: int, episodes: Sequence[StoredEpisode], with_screens: bool) -> Row:
    """Return an update's episodes as viewer.js reads them. Each screenshot is stored once, and turns give its index."""
    screens, rows = dict[str, int](), []
    for episode in episodes:
        turns: list[list[Any]] = []
        for turn in episode.turns:
            texts = map(_cut, (turn.observation, turn.reasoning, turn.action))
            turns.append([*texts, short(turn.reward), short(turn.advantage)])
            if with_screens and turn.images:
                turns[-1] += [screens.setdefault(turn.images[-1], len(screens)), turn.points]
        row = {"group": episode.group, "task": episode.task, "goal": _cut(episode.goal), "end": episode.end}
        row |= {"outcome": episode.outcome, "return": short(episode.reward)}
        rows.append(row | {"turns": turns, "last": _cut(episode.last)})
    return {"update": update, "episodes": rows, "screens": list(screens)}


def _cut(text: str) -> str:
    excess = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]} [and {excess} more characters]" if excess > 0 else text
