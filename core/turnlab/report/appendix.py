"""The tables that it takes to repeat a study: its settings, search ranges, code, hardware and hours."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from turnlab.report.page import Table
from turnlab.report.tuning_text import how_tuned, what_was_tuned
from turnlab.report.view import View
from turnlab.store.results import MAX_DRAWN, StudyResults

UNREPORTED = {"train.checkpoint_seconds", "train.wandb", "env.step_timeout"}  # they change no result
UNREPORTED |= {"train.stored_episodes", "train.stored_images_mb", "train.save_every", "train.save_best"}


def appendix(view: View) -> list[Table]:
    return [table for table in (*_settings(view), _ranges(view), _provenance(view.results)) if table.rows]


def _written(value: Any) -> str:
    """Write a setting's value. An absolute path is cut to its last part, since it could name the author."""
    if isinstance(value, str) and re.fullmatch(r"/[^\n]*/[^/\n]+|/\S+", value):
        return Path(value).name
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_written(each)}' for name, each in value.items() if each is not None)}}}"
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _flat(config: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Return an arm's settings as text, by key, without the sections that it does not use."""
    used = {
        "sft": any(config.get("sft", {}).get(key) for key in ("demos", "data")),
        "budget": config.get("budget", {}).get("total"),
    }
    settings = {
        section if name == "name" else f"{section}.{name}": _written(value)
        for section, values in config.items()
        for name, value in values.items()
        if value is not None and used.get(section, True)
    }
    return {key: value for key, value in settings.items() if key not in UNREPORTED}


def _settings(view: View) -> list[Table]:
    by_arm = {arm: _flat(view.results.arms[arm]["config"]) for arm in view.arms}
    first = by_arm[view.arms[0]]
    shared = {key: value for key, value in first.items() if all(each.get(key) == value for each in by_arm.values())}
    seeds = ", ".join(map(str, dict.fromkeys(run.seed for run in view.results.runs)))
    sections = itertools.groupby(shared.items(), key=lambda item: item[0].partition(".")[0])
    common = [[section, _listed(items, section)] for section, items in sections] + [["seeds", seeds]]
    rows = [[view.arm(arm), _listed(item for item in by_arm[arm].items() if item[0] not in shared)] for arm in by_arm]
    if len(rows) > MAX_DRAWN:
        rows[MAX_DRAWN:] = [[f"and {len(rows) - MAX_DRAWN} more", "see results.json"]]
    return [
        Table("Settings of every arm.", ["section", "settings"], common, 2, prose=True),
        Table("Settings that differ between arms.", ["arm", "settings"], rows if len(rows) > 1 else [], 2, prose=True),
    ]


def _listed(settings: Iterable[tuple[str, str]], section: str = "") -> str:
    return "; ".join(v if key == section else f"{key.removeprefix(f'{section}.')} = {v}" for key, v in settings)


def _ranges(view: View) -> Table:
    tuning = view.results.tuning
    if "seeds" in tuning:
        trials = "; ".join(f"{arm}: {count or 'not recorded'}" for arm, count in tuning["trials"].items())
        on = "from the program's log" if view.results.program else "on validation tasks"
        caption = f"Search ranges. Trials were scored {on}, with seeds {tuning['seeds']}. "
        caption += what_was_tuned(view)
        by_arm = [[view.arm(arm), how_tuned(view, arm)] for arm in view.arms[:MAX_DRAWN] if "arms" in tuning]
        rows = [*map(list, tuning["space"].items()), *(by_arm or [["trials", trials]])]
    else:
        caption = "The study's search ranges. These runs do not take their settings from that search."
        rows = list(map(list, tuning.get("space", {}).items()))
    return Table(
        caption,
        ["setting or arm", "range or tuning"] if "arms" in tuning else ["setting", "range"],
        rows,
        2,
        prose=True,
    )


def _provenance(results: StudyResults) -> Table:
    def hardware(parts: dict[str, Any]) -> str:
        return ", ".join(filter(None, [parts["gpu"], parts["cpu"], f"{parts['threads'] or 1} thread(s) a run"]))

    origins = [origin for origin in results.provenance if origin]
    facts = {
        "hardware": [hardware(origin["hardware"]) for origin in origins],
        "hours": [] if results.hours is None else [f"{results.hours:.3g}, summed over all stages, without start-up"],
        "commit": [commit[:12] + commit[40:] for origin in origins if (commit := origin["commit"])],
        "code snapshot": [origin["snapshot"] for origin in origins],
        "libraries": [", ".join(map(" ".join, origin["packages"].items())) for origin in origins],
    }
    rows = [[name, "; ".join(dict.fromkeys(values))] for name, values in facts.items() if values]
    return Table("Provenance and cost.", ["item", "value"], rows, 2, prose=True)
