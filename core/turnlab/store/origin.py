"""Which versions of turnlab, and of the user's code and files, a stage's result is valid for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from turnlab.plugins.dependencies import Dependency, Present, output_note
from turnlab.store import BEHAVIOUR


@dataclass(frozen=True)
class Origin:
    """The contents of origin.json. A stage inherits the dependencies of those that it was made from."""

    behaviour: int = BEHAVIOUR  # of the turnlab that ran it
    accepted: int = 0  # the latest behaviour that the user has accepted it for
    # By dependency: the version that the stage saw, and any that `accept` added. Empty if the stage saw two versions.
    versions: Mapping[Dependency, frozenset[str]] = field(default_factory=dict)
    used: float = 0.0  # when a command last chose this version of the stage
    held_out: frozenset[tuple[str, ...]] = frozenset()  # each list of held-out task stages that it was accepted for

    @classmethod
    def of(cls, versions: Mapping[Dependency, str], behaviour: int = BEHAVIOUR) -> Origin:
        return cls(behaviour, versions={each: frozenset([version]) for each, version in versions.items()})

    def including(self, others: Iterable[Origin]) -> Origin:
        """Return this origin merged with `others`, keeping only the versions of each dependency that all accept."""
        versions = dict(self.versions)
        for other in others:
            versions |= {each: valid & versions.get(each, valid) for each, valid in other.versions.items()}
        return replace(self, versions=versions)

    def changes(self, present: Present) -> list[Dependency]:
        """List the dependencies that have changed since the stage ran."""
        changed = [
            each for each, valid in self.versions.items() if not valid or present.version(each) not in (None, *valid)
        ]
        changed = [each for each in changed if not present.is_output(each)]
        return changed + [each for each in present.edits if each not in self.versions and self.behaviour == BEHAVIOUR]

    def accepting(self, present: Present) -> Origin:
        """Return an origin that is valid for the present versions as well."""
        now = {each: present.version(each) or "" for each in self.changes(present)}
        versions = {each: self.versions.get(each, frozenset()) | {version} for each, version in now.items()}
        return replace(self, accepted=BEHAVIOUR, versions={**self.versions, **versions})

    def as_json(self) -> dict[str, Any]:
        entries = [each._asdict() | {"versions": sorted(valid)} for each, valid in sorted(self.versions.items())]
        facts = {"behaviour": self.behaviour, "accepted": self.accepted, "used": self.used, "dependencies": entries}
        return facts | ({"held_out": sorted(self.held_out)} if self.held_out else {})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Origin:
        versions = {
            Dependency(*(entry[name] for name in Dependency._fields)): frozenset(entry["versions"])
            for entry in data["dependencies"]
        }
        held_out = frozenset(map(tuple, data.get("held_out", ())))
        return cls(data["behaviour"], data["accepted"], versions, data["used"], held_out)


def outdated(origins: Mapping[str, Origin], out: Path) -> dict[str, Dependency]:
    """Return the stages that read an older version of a file than later stages did, each with that file."""
    latest: dict[Dependency, frozenset[str]] = {}
    found = {}
    for stage, origin in sorted(origins.items(), key=lambda each: -each[1].used):
        for dependency, versions in origin.versions.items():
            if shared := versions & latest.get(dependency, versions):
                latest[dependency] = shared
            elif not output_note(out, dependency).exists():
                found[stage] = dependency
    return found
