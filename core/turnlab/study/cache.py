"""The one rule of the cache: a stage whose code or inputs have changed is not cached.

A key may have several versions in the store, each in a folder of its own. None is ever overwritten, so undoing an edit
finds the earlier version again. An upgrade of turnlab is no such change: a finished study keeps its stages, and says
which corrections they lack.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from turnlab.config.keys import Settings
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.errors import InputError, listed
from turnlab.log import notify
from turnlab.plugins.dependencies import Dependency, Present
from turnlab.runtime.stopwatch import duration
from turnlab.stages.graph import Graph, Stage
from turnlab.store import BEHAVIOUR
from turnlab.store.history.corrections import former_settings
from turnlab.store.jobs import Job
from turnlab.store.origin import Origin
from turnlab.store.spec import HELD_OUT
from turnlab.study.versions import StoredVersions, Version

REDONE_UNASKED = 3600  # stale stages that took up to this many seconds are rerun without asking


class Placement:
    """Gives each of a graph's stages its folder, and says what would have to be redone."""

    def __init__(
        self, graph: Graph, root: Path, present: Present, redo: bool = False, former: Collection[str] = ()
    ) -> None:
        """Choose stored versions; with `redo`, only fully corrected ones. `former` are keys with old defaults."""
        self.stages, self.root, self.present, self.redo = dict(graph.stages), root, present, redo
        self.versions = StoredVersions(graph, root, present, redo, former)
        self.chosen = self._choose(keep_outdated=False)
        if not redo and any(not version.changes for version in self._passed_over().values()):
            self.chosen = self._choose(keep_outdated=True)
        self.stale = self._passed_over()

    def tasks_to_make_first(self) -> list[Stage]:
        """List the held-out tasks without which it is unknown whether some stored training can be used."""
        return [replace(self.stages[key], id=self._folder(key, self.chosen)) for key in sorted(self.versions.unmade)]

    def has_other_held_out(self) -> bool:
        """Say whether a stage is stale because it skipped other training tasks than this plan would."""
        return any(version.held_out for version in self.stale.values())

    def _choose(self, keep_outdated: bool, keep_changed: bool = False) -> dict[str, Version]:
        """Pick the stored work that each key can use, where it has any."""
        chosen: dict[str, Version] = {}
        for key, stage in self.stages.items():
            usable = [
                version
                for version in self.versions.by_key[key]
                if not version.is_blank
                and (keep_changed or not version.changes)
                and (keep_outdated or not version.is_outdated)
                # A score, or a merged model, is that of one set of weights.
                and (stage.kind not in ("eval", "merge") or self._follows(version, stage, "model", chosen))
            ]
            if len(usable) > 1:
                usable.sort(
                    key=lambda v: (not v.is_outdated, not v.is_done, not self._follows(v, stage, HELD_OUT, chosen))
                )
            if usable:
                chosen[key] = usable[0]
        return chosen

    def _follows(self, version: Version, stage: Stage, role: str, chosen: dict[str, Version]) -> bool:
        """Say whether a stored version's parents in this role are the ones that the current plan has chosen."""
        planned = [self._folder(key, chosen) for key in stage.spec.parents.get(role, [])]
        return version.spec is stage.spec or version.spec.parents.get(role, []) == planned

    def _folder(self, key: str, chosen: dict[str, Version]) -> str:
        return chosen[key].job.path.name if key in chosen else self.versions.free_folder(key)

    def _passed_over(self) -> dict[str, Version]:
        """Return the least changed version of each key that is stale, unless the user has agreed to run it again."""
        found = {}
        for key in self.stages.keys() - self.chosen.keys():
            versions = self.versions.by_key[key]
            is_agreed = any(each.is_blank and not each.changes for each in versions)
            unusable = [each for each in versions if not each.is_blank and (each.changes or each.is_outdated)]
            if unusable and not is_agreed:
                found[key] = unusable[0]
        return found

    def folders(self, as_last_run: bool = False) -> dict[str, str]:
        """Return each key's folder name. With `as_last_run`, ignore changes to code and inputs since stages ran."""
        chosen = self._choose(True, True) if as_last_run and self.stale else self.chosen
        return {key: self._folder(key, chosen) for key in self.stages}

    def lacking(self) -> list[str]:
        """Return a report's sentences on the corrections to turnlab that the chosen stages were made without."""
        return lacking_in_words(self.chosen.values())

    def require_current(self, accept: str) -> None:
        """Stop a command that only reads results, if they are not those of today's code."""
        if self.stale:
            raise InputError(
                f"the stored results are out of date. {changes_in_words(self.stale.values())} Run the study again, or "
                f"undo that; {_offer(accept, self.stale.values())}. `turnlab report "
                "from=FOLDER/results.json` redraws the earlier report."
            )
        if self._mixes_behaviours(once_run=False):
            refuse_to_extend(self.chosen.values(), accept)

    def verdict(self, accept: str) -> str | None:
        """Return a message on the stale stages to rerun, or raise if that needs consent, offering `accept`."""
        if self._mixes_behaviours(once_run=True):
            refuse_to_extend(self.chosen.values(), accept)
        return redo_verdict(self.stale.values(), self.redo, accept)

    def claim(self, verdict: str | None = None) -> None:
        """Record which versions are in use. A stale stage's new folder records the code for which a redo is agreed."""
        if verdict:
            notify(verdict)
        for key, version in self.stale.items():
            agreed = {
                each: self.present.version(each) or "" for each in (*version.origin.versions, *self.present.edits)
            }
            Job(self.root / self.versions.free_folder(key)).save_origin(Origin.of(agreed))
        for key, version in self.chosen.items():
            if version.is_done and any(each.origin.used > version.origin.used for each in self.versions.by_key[key]):
                version.job.save_origin(replace(version.origin, used=time.time()))
        self.stale = {}

    def _mixes_behaviours(self, once_run: bool) -> bool:
        """Say whether some stages have a correction that others lack: now, or once the rest have run."""
        lacked = {each for version in self.chosen.values() if version.is_outdated for each in version.lacks}
        for key, stage in self.stages.items() if lacked else ():
            is_new = self.chosen[key].origin.behaviour == BEHAVIOUR if key in self.chosen else once_run
            if is_new and lacked & self.versions.corrections(stage, min(each.behaviour for each in lacked) - 1):
                return True
        return False

    def to_accept(self) -> list[Version]:
        """List the stale versions that `accept` would cache again, except those whose code a rerun has replaced."""
        nearest, redone = [], set[tuple[Dependency, frozenset[str]]]()
        for key, every in self.versions.by_key.items():
            if with_work := [version for version in every if not version.is_blank]:
                nearest.append(version := self.chosen.get(key, with_work[0]))
                others = (item for each in with_work for item in each.origin.versions.items() if version.changes)
                redone |= {
                    (each, valid)
                    for each, valid in others
                    if valid.isdisjoint(version.origin.versions.get(each, valid))
                }
        return [v for v in nearest if (v.changes or v.is_outdated) and redone.isdisjoint(v.origin.versions.items())]


def resolve_as_format_1(settings: Settings, only_scored: bool = False) -> RunConfig:
    return resolve(former_settings(settings), only_scored, model_defaults=False)


def changes_in_words(versions: Iterable[Version]) -> str:
    changes = sorted({each for version in versions for each in version.changes}) or ["turnlab"]
    return f"Changed since they ran: {listed(changes)}."


def lacking_in_words(versions: Iterable[Version]) -> list[str]:
    return [
        f"These results are from an earlier turnlab, and lack a correction: {says}. redo=stale runs them again with it."
        for says in sorted({each.says for version in versions for each in version.lacks})
    ]


def _offer(accept: str, stale: Iterable[Version]) -> str:
    if any(version.held_out for version in stale):
        return f"or keep the runs as they were trained with `{accept}`"
    return f"or, if no result can have changed, say so once with `{accept}`"


def redo_verdict(stale: Collection[Version], is_asked_for: bool, accept: str) -> str | None:
    """Say that stale stages are run again, or stop if that would take long and has not been asked for."""
    if not stale:
        return None
    seconds = sum(version.job.seconds() for version in stale)
    said = f"{len(stale)} stage(s) are out of date, and took {duration(seconds)}. {changes_in_words(stale)}"
    if seconds >= REDONE_UNASKED and not is_asked_for:
        other_way = f"; {_offer(accept, stale)}" if accept else ""
        raise InputError(f"{said} Nothing was started. Add redo=stale to run them again{other_way}.")
    return f"{said} So they are run again. The earlier results stay in the store, until `turnlab clean`."


def refuse_to_extend(versions: Iterable[Version], accept: str) -> None:
    outdated = [version for version in versions if version.is_outdated and not version.is_blank]
    lacks = "; ".join(sorted({each.says for version in outdated for each in version.lacks}))
    seconds = sum(version.job.seconds() for version in outdated)
    raise InputError(
        f"{len(outdated)} stored stage(s), which took {duration(seconds)}, are from an earlier turnlab. Newer stages "
        f"would have a correction that they lack: {lacks}. Nothing was started. Add redo=stale to run them again; or, "
        f"if that changes none of your results, say so once with `{accept}`."
    )
