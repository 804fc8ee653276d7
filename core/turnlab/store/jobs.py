"""A stage's folder. It holds all that its job needs, and the job writes only there and in its scratch folder."""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from turnlab.log import Warning
from turnlab.store.files import Damaged, read_json, read_lines, replacing, write_json
from turnlab.store.history import format_1
from turnlab.store.origin import Origin
from turnlab.store.spec import Spec

TASKS = "tasks.jsonl.gz"
EPISODES = "episodes.jsonl.gz"
METRICS = "metrics.jsonl"
COSTS = "costs.jsonl"
REASONING = "reasoning.jsonl.gz"
VERDICTS = "verdicts.jsonl"
ROLLOUTS = "rollouts"  # a folder, with a file for each update
PROMPTS = "prompts.jsonl.gz"
WARNINGS = "warnings.json"  # of a run that is under way
SKIPPED = "skipped.json"  # the validation and test tasks that a stage keeps out of its training
TENSORBOARD = "tensorboard"
WANDB_ID = "wandb_id"
MODEL = "model"
KEPT = "kept"  # a folder, with one like `MODEL` for each update whose weights are kept
JUDGE = "judge.json"  # in a trained judge's folder: how it is to be asked
CHECKPOINT = "checkpoint.pt"
SPEC = "job.json"
ORIGIN = "origin.json"
LOG = "log.txt"
STOP = "stop"  # asks a running job to give up
OUTPUTS = {
    "tasks": TASKS,
    "demos": EPISODES,
    "recordings": EPISODES,
    "eval": EPISODES,
    "sft": MODEL,
    "rl": MODEL,
    "judge": MODEL,
    "audit": EPISODES,
    "merge": MODEL,
    "pretrain": MODEL,
    "command": "out",
}
# A stage's id is its kind and the hash of its settings. After a change of code, a number tells its versions apart.
STAGE_ID = re.compile(rf"(?:{'|'.join(OUTPUTS)})-[0-9a-f]{{16}}(?:-\d+)?")


def stage_ids(root: Path) -> list[str]:
    """List the stages that have a folder in a store."""
    return list(filter(STAGE_ID.fullmatch, os.listdir(root))) if root.is_dir() else []  # noqa: PTH208 (it is faster)


@dataclass(frozen=True)
class Job:
    path: Path

    def submit(self, spec: Spec) -> None:
        if not self.running and not self.available:  # otherwise another command owns it, and its job.json stays
            write_json(self.path / SPEC, vars(spec))
        self.forget_failure()
        (self.path / STOP).unlink(missing_ok=True)

    def spec(self) -> Spec:
        return Spec(**format_1.spec_fields(read_json(self.path / SPEC)))

    def amend(self, **terms: Any) -> None:
        write_json(self.path / SPEC, vars(replace(self.spec(), **terms)))

    def parents(self, role: str) -> list[Job]:
        return [Job(self.path.parent / name) for name in self.spec().parents.get(role, [])]

    def lineage(self, seen: set[Job]) -> set[Job]:
        """Add this stage and all its ancestors to `seen`, and return that set."""
        if self not in seen and self.path.exists():
            seen.add(self)
            with suppress(Damaged, FileNotFoundError):
                for name in itertools.chain(*self.spec().parents.values()):
                    Job(self.path.parent / name).lineage(seen)
        return seen

    @property
    def files(self) -> Path:
        """Return the folder of the stage's bulky files. They can be made again, so it may be in a scratch folder."""
        scratch = self.spec().scratch if (self.path / SPEC).exists() else None
        return Path(scratch) / self.path.name if scratch else self.path

    @property
    def kind(self) -> str:
        return self.path.name.partition("-")[0]

    @property
    def output(self) -> Path:
        return self.files / OUTPUTS[self.kind]

    def last_saved(self) -> int:
        """Return when the stage last saved work that it could resume from, in nanoseconds, or 0 if it never has."""
        paths = self.output.rglob("*") if self.kind == "command" else self.files.glob(CHECKPOINT)
        return max((path.lstat().st_mtime_ns for path in paths), default=0)

    @property
    def done(self) -> bool:
        return (self.path / "done.json").exists()

    @property
    def available(self) -> bool:
        """Say whether the stage is done, and its output is still intact."""
        return self.done and not self.loss()

    def loss(self) -> str | None:
        """Say what has happened to a finished stage's output. A purge by age may take only some of a model's files."""
        result, output = self.result(), self.output
        if not output.exists():
            return f"{output} is missing"
        paths = [output / name for name in result.get("model_files", [])] or [output]
        if missing := next((path for path in paths if not path.exists()), None):
            return f"{missing} is missing"
        kept = (self.weights(int(update)) / name for update in result.get("kept", {}) for name in result["model_files"])
        if missing := next((path for path in kept if not path.exists()), None):
            return f"{missing} is missing"
        if paths[0].is_file() and sum(path.stat().st_size for path in paths) < result.get("bytes", 0):
            return f"{output} has been cut short"
        return None

    def last_update(self) -> int:
        """Return the number of updates that a finished run made. A policy that is only scored has had none."""
        if self.kind == "eval":
            return 0
        return int(self.result()["updates"] if "updates" in self.result() else self.whole_metrics()[-1]["update"])

    def update_for(self, choice: str) -> int:
        """Return the update that a value of eval.weights means in this run, or its last if it ended sooner."""
        if choice == "best":
            return int(self.result()["best_update"])
        return self.last_update() if choice == "last" else min(int(choice), self.last_update())

    def weights(self, update: int) -> Path:
        return self.output if update == self.last_update() else self.files / KEPT / str(update)

    def follow_to(self, scratch: Path | None) -> None:
        """Point the stage at this scratch folder, if its files have been moved there."""
        moved = (
            scratch and (self.path / SPEC).exists() and not self.files.exists() and (scratch / self.path.name).exists()
        )
        if moved and os.access(self.path, os.W_OK):
            self.amend(scratch=str(scratch))

    def delete_weights(self) -> None:
        """Delete a finished stage's models and checkpoint, and record keep=none so that they do not count as lost."""
        self.amend(keep="none")
        (self.files / CHECKPOINT).unlink(missing_ok=True)
        for weights in (self.output, self.files / KEPT):
            shutil.rmtree(weights, ignore_errors=True)

    def lock(self) -> FileLock:
        """Return the lock that is held while the stage runs. The system frees it however the process ends."""
        return FileLock(self.path / "lock")

    @property
    def running(self) -> bool:
        try:
            with (self.path / "lock").open("rb") as lock:  # for reading, so that someone else's store can be asked
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def origin(self) -> Origin | None:
        """Return the code and inputs that the stage's work so far was done with, or None if it has never begun."""
        with suppress(FileNotFoundError):
            return Origin.from_json(read_json(self.path / ORIGIN))
        begun = self.path / format_1.BEGUN
        provenance = self.result().get("provenance", {}) if self.done else begun.exists() and read_json(begun)
        if provenance is False:
            return None
        config = self.spec().config if provenance.get("modules") else {}
        return format_1.origin_of(provenance, config, self.path.parent)

    def save_origin(self, origin: Origin) -> None:
        write_json(self.path / ORIGIN, origin.as_json())

    def begin(self) -> None:
        """Start the stage's record with its parents' dependencies. A stage that resumes also keeps its own."""
        earlier = self.origin() if self.done or self.last_saved() else None
        parents = (Job(self.path.parent / name).origin() for name in self.spec().made_from())
        self.save_origin((earlier or Origin(used=time.time())).including(filter(None, parents)))

    def note_origin(self, other: Origin) -> None:
        """Add what a running stage has come to depend on, in case it is killed before it ends."""
        if (known := self.origin()) and (more := known.including([other])) != known:
            self.save_origin(more)

    def finish(self, result: dict[str, Any]) -> None:
        write_json(self.path / "done.json", result)
        for name in ("progress", WARNINGS):
            (self.path / name).unlink(missing_ok=True)

    def seconds(self) -> float:
        """Return the time that the stage took, or has taken so far."""
        with suppress(Damaged, FileNotFoundError):
            rows = [self.result()] if self.done else self.metrics()
            return float(rows[-1].get("seconds", 0)) if rows else 0.0
        return 0.0

    def result(self) -> dict[str, Any]:
        """Return the contents of done.json, or an empty dictionary until the stage is done."""
        return read_json(self.path / "done.json") if self.done else {}

    def log(self, line: str) -> None:
        with (self.path / LOG).open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(line, file=file)

    def fail(self, cause: str) -> None:
        write_json(self.path / "failed.json", {"cause": cause})

    def forget_failure(self) -> None:
        (self.path / "failed.json").unlink(missing_ok=True)

    def failure(self) -> str | None:
        path = self.path / "failed.json"
        return read_json(path)["cause"] if path.exists() and not self.available else None

    def note_warnings(self, warnings: list[Warning]) -> None:
        if warnings != self.warnings():
            write_json(self.path / WARNINGS, {"warnings": [vars(warning) for warning in warnings]})

    def warnings(self) -> list[Warning]:
        """Return the warnings that the stage has raised so far."""
        noted = read_json(self.path / WARNINGS) if (self.path / WARNINGS).exists() else self.result()
        return [Warning(**warning) for warning in noted.get("warnings", [])]

    def report_progress(self, share: float) -> None:
        with replacing(self.path / "progress", durable=False) as scratch:
            scratch.write_text(str(share))

    def progress(self) -> float:
        try:
            return float((self.path / "progress").read_text())
        except (FileNotFoundError, ValueError):
            return 0.0

    def whole_metrics(self) -> list[dict[str, Any]]:
        """Return a run's metrics, and refuse those of a finished run that stop short of its last update."""
        rows, path = self.metrics(), self.path / METRICS
        if self.done and (not rows or rows[-1].get("episodes") != self.result().get("episodes")):
            raise Damaged(f"{path} {'has been cut short' if path.exists() else 'is missing'}.")
        return rows

    def metrics(self) -> list[dict[str, Any]]:
        return read_lines(self.path / METRICS) if (self.path / METRICS).exists() else []
