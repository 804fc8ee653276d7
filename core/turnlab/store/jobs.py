"""A stage's folder. It holds all that its job needs, and the job writes only there and in its scratch folder."""

from __future__ import annotations

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from turnlab.store.files import Damaged, read_json, read_lines, replacing, write_json

TASKS = "tasks.jsonl.gz"
EPISODES = "episodes.jsonl.gz"
METRICS = "metrics.jsonl"
COSTS = "costs.jsonl"
REASONING = "reasoning.jsonl.gz"
VERDICTS = "verdicts.jsonl"
ROLLOUTS = "rollouts"  # a folder, with a file for each update
PROMPTS = "prompts.jsonl.gz"
FLAGS = "warnings.json"  # of a run that is under way
SKIPPED = "skipped.json"  # the validation and test tasks that a stage keeps out of its training
TENSORBOARD = "tensorboard"
WANDB_ID = "wandb_id"
MODEL = "model"
KEPT = "kept"  # a folder, with one like `MODEL` for each update whose weights are kept
JUDGE = "judge.json"  # in a trained judge's folder: how it is to be asked
CHECKPOINT = "checkpoint.pt"
BEGUN = "begun.json"
MACHINE = {"packages", "hardware"}  # of a provenance; known only once the work is done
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
}


@dataclass(frozen=True)
class Job:
    path: Path

    def submit(self, spec: dict[str, Any]) -> None:
        if not self.running and not self.available:  # or else it is another command's, and keeps that one's terms
            write_json(self.path / "job.json", spec)
        self.forget_failure()
        (self.path / STOP).unlink(missing_ok=True)

    def spec(self) -> dict[str, Any]:
        """`kind`, `config` (the sections it reads), `args`, `parents` (ids by role), `scratch` and `keep`."""
        return read_json(self.path / "job.json")

    def parents(self, role: str) -> list[Job]:
        return [Job(self.path.parent / name) for name in self.spec()["parents"].get(role, [])]

    @property
    def files(self) -> Path:
        """Where its bulky files are. They can be made again, so they may be purged."""
        scratch = self.spec().get("scratch") if (self.path / "job.json").exists() else None
        return Path(scratch) / self.path.name if scratch else self.path

    @property
    def kind(self) -> str:
        return self.path.name.partition("-")[0]

    @property
    def output(self) -> Path:
        return self.files / OUTPUTS[self.kind]

    @property
    def done(self) -> bool:
        return (self.path / "done.json").exists()

    @property
    def available(self) -> bool:
        """Done, with its output still whole."""
        return self.done and not self.loss()

    def loss(self) -> str | None:
        """What has happened to a finished stage's output. A purge by age may take some of a model's files only."""
        result = self.result()
        paths = [self.output / name for name in result.get("model_files", [])] or [self.output]
        if missing := next((path for path in (self.output, *paths) if not path.exists()), None):
            return f"{missing} is missing"
        kept = (self.weights(int(update)) / name for update in result.get("kept", {}) for name in result["model_files"])
        if missing := next((path for path in kept if not path.exists()), None):
            return f"{missing} is missing"
        if paths[0].is_file() and sum(path.stat().st_size for path in paths) < result.get("bytes", 0):
            return f"{self.output} has been cut short"
        return None

    def last_update(self) -> int:
        """Of a finished run."""
        return int(self.result()["updates"] if "updates" in self.result() else self.whole_metrics()[-1]["update"])

    def update_for(self, choice: str) -> int:
        """That which a value of `eval.weights` means in this run. One that ended too soon has only its last."""
        if choice == "best":
            return int(self.result()["best_update"])
        return self.last_update() if choice == "last" else min(int(choice), self.last_update())

    def weights(self, update: int) -> Path:
        return self.output if update == self.last_update() else self.files / KEPT / str(update)

    def follow_to(self, scratch: Path | None) -> None:
        """Take its bulky files to be in this scratch folder, if they have left their own and are there."""
        spec = self.path / "job.json"
        moved = scratch and spec.exists() and not self.files.exists() and (scratch / self.path.name).exists()
        if moved and os.access(self.path, os.W_OK):
            write_json(spec, self.spec() | {"scratch": str(scratch)})

    def lock(self) -> FileLock:
        """Held while it runs. The system frees it however the process ends."""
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

    def begin(self, provenance: dict[str, Any]) -> None:
        """Note the code that starts it. A run that resumes on other code still counts as this code's."""
        if not (self.files / CHECKPOINT).exists() or not (self.path / BEGUN).exists():
            write_json(self.path / BEGUN, {name: provenance[name] for name in provenance.keys() - MACHINE})

    def note_files(self, files: dict[str, dict[str, str]]) -> None:
        """Add the user's files that a run has come to depend on, in case it is killed before it can say so."""
        if files and (self.path / BEGUN).exists():
            begun = read_json(self.path / BEGUN)
            if (known := _first_wins(begun, files)) != begun:
                write_json(self.path / BEGUN, known)

    def provenance(self) -> dict[str, Any] | None:
        """Of its result, or else of its checkpoint."""
        if self.done:
            return dict(self.result().get("provenance", {}))
        resumes = (self.path / BEGUN).exists() and (self.files / CHECKPOINT).exists()
        return read_json(self.path / BEGUN) if resumes else None

    def finish(self, result: dict[str, Any]) -> None:
        if (self.path / BEGUN).exists():
            result = result | {"provenance": _first_wins(read_json(self.path / BEGUN), result["provenance"])}
        write_json(self.path / "done.json", result)
        for name in ("progress", BEGUN, FLAGS):
            (self.path / name).unlink(missing_ok=True)

    def result(self) -> dict[str, Any]:
        """Empty until the job is done."""
        return read_json(self.path / "done.json") if self.done else {}

    def retire(self) -> None:
        """Make way for a fresh run. The scores and metrics so far move to `earlier/`."""
        with self.lock():
            earlier = self.path / "earlier" / str(len(list(self.path.glob("earlier/*"))))
            earlier.mkdir(parents=True)
            (self.files / CHECKPOINT).unlink(missing_ok=True)
            for name in (METRICS, VERDICTS, WANDB_ID, "done.json"):
                if (self.path / name).exists():
                    (self.path / name).rename(earlier / name)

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

    def note_flags(self, flags: list[dict[str, str]]) -> None:
        if flags != self.flags():
            write_json(self.path / FLAGS, {"warnings": flags})

    def flags(self) -> list[dict[str, str]]:
        """The warnings that the stage itself has raised so far."""
        noted = read_json(self.path / FLAGS) if (self.path / FLAGS).exists() else self.result()
        return list(noted.get("warnings", []))

    def report_progress(self, share: float) -> None:
        with replacing(self.path / "progress", durable=False) as scratch:
            scratch.write_text(str(share))

    def progress(self) -> float:
        try:
            return float((self.path / "progress").read_text())
        except (FileNotFoundError, ValueError):
            return 0.0

    def whole_metrics(self) -> list[dict[str, Any]]:
        """Refuses those of a finished run that stop short of its end, which would pass for its whole curve."""
        rows, path = self.metrics(), self.path / METRICS
        if self.done and (not rows or rows[-1].get("episodes") != self.result().get("episodes")):
            raise Damaged(f"{path} {'has been cut short' if path.exists() else 'is missing'}.")
        return rows

    def metrics(self) -> list[dict[str, Any]]:
        return read_lines(self.path / METRICS) if (self.path / METRICS).exists() else []


def _first_wins(first: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Two provenances of one run, as one."""
    files = {part: later.get(part, {}) | first.get(part, {}) for part in ("files", "copied")}
    return later | first | {part: digests for part, digests in files.items() if digests}
