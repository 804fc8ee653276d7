"""A stage's folder. It holds all that its job needs, and the job writes nowhere else."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.store.files import read_json, read_lines, replacing, write_json

TASKS = "tasks.jsonl.gz"
EPISODES = "episodes.jsonl.gz"
METRICS = "metrics.jsonl"
MODEL = "model"
LOG = "log.txt"


@dataclass(frozen=True)
class Job:
    path: Path

    def submit(self, spec: dict[str, Any]) -> None:
        write_json(self.path / "job.json", spec)
        (self.path / "failed.json").unlink(missing_ok=True)

    def spec(self) -> dict[str, Any]:
        """`kind`, `config` (the sections it reads), `args`, and `parents` (ids by role)."""
        return read_json(self.path / "job.json")

    def parents(self, role: str) -> list[Job]:
        return [Job(self.path.parent / name) for name in self.spec()["parents"].get(role, [])]

    @property
    def done(self) -> bool:
        return (self.path / "done.json").exists()

    def finish(self, result: dict[str, Any]) -> None:
        write_json(self.path / "done.json", result)
        (self.path / "progress").unlink(missing_ok=True)

    def result(self) -> dict[str, Any]:
        """Empty until the job is done."""
        return read_json(self.path / "done.json") if self.done else {}

    def fail(self, cause: str) -> None:
        write_json(self.path / "failed.json", {"cause": cause})

    def failure(self) -> str | None:
        path = self.path / "failed.json"
        return read_json(path)["cause"] if path.exists() and not self.done else None

    def report_progress(self, share: float) -> None:
        with replacing(self.path / "progress") as scratch:
            scratch.write_text(str(share))

    def progress(self) -> float:
        try:
            return float((self.path / "progress").read_text())
        except FileNotFoundError:
            return 0.0

    def metrics(self) -> list[dict[str, Any]]:
        return read_lines(self.path / METRICS) if (self.path / METRICS).exists() else []
