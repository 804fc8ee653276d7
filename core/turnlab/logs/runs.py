"""Reads the log of each run that a pattern of paths names."""

import math
import re
from pathlib import Path

import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs import names
from turnlab.logs.events import event_files
from turnlab.logs.logs import read_log
from turnlab.logs.names import Keys, described, listed
from turnlab.logs.patterns import Template

Matches = dict[Path, dict[str, str]]  # the fields of each path


def only_runs(template: Template, matches: Matches, events: bool, notes: list[str]) -> Matches:
    """Leave out what a pattern catches between the runs: plots, summaries, and links such as `latest`."""
    reasons = {}
    real = {path.resolve(): path for path in sorted(matches, key=lambda path: path.resolve() == path.absolute())}
    for path, fields in matches.items():
        died = events and path.is_dir() and fields.get("seed", "").isdigit()
        if real[path.resolve()] != path:
            reasons[path] = f"it is the same as {real[path.resolve()]}"
        elif (events or path.is_dir()) and not (event_files(path) or died):
            reasons[path] = "it holds no TensorBoard events"
    seeds = {own["seed"]: str(path) for path, own in matches.items() if "seed" in own and path not in reasons}
    summaries = names.summaries_among(seeds)
    reasons |= {path: "it is a summary" for path, fields in matches.items() if fields.get("seed") in summaries}
    if len(reasons) == len(matches):
        path, reason = next(iter(reasons.items()))
        tables = sorted(file.name for kind in ("*.csv", "*.jsonl", "trainer_state.json") for file in path.glob(kind))
        hint = f" For a file in each folder, add its name, as in '{template.text}/{tables[0]}'." if tables else ""
        raise InputError(f"{path} is no run: {reason}.{hint}")
    notes += [f"{path} is left out: {reason}." for path, reason in reasons.items()]
    return {path: fields for path, fields in matches.items() if path not in reasons}


def read_runs(template: Template, matches: Matches, keys: Keys, notes: list[str]) -> list[tuple[pd.DataFrame, str]]:
    """Return the rows of each run, and a line that says how they were read. A run with no score has one row of NaN."""
    if "arm" not in template.fields:
        raise InputError(f"{template.text} needs {{arm}}, in the place where the arms' paths differ.")
    if unread := keys.keys() & {"layout", "seed"}:
        raise InputError(f"{template.text} names the log of each run, so {min(unread)}= does not apply. Leave it out.")
    runs: dict[tuple[tuple[str, str], ...], list[Path]] = {}
    for path, fields in (matches | _died(template, matches)).items():
        runs.setdefault(tuple(fields.items()), []).append(path)
    logs = {fields: read_log(paths, keys, dict(fields)) for fields, paths in runs.items()}
    if all(log.rows.empty for log in logs.values()):
        offered = list(dict.fromkeys(name for log in logs.values() for name in log.offered))
        if "score" not in keys:
            raise InputError(f"{template.text}: say which is the score, with score=NAME: {listed(offered, 40)}.")
        if keys["score"] not in offered:
            raise InputError(f"{template.text}: {unknown('score', keys['score'], offered)}")
    read = []
    for (pairs, log), paths in zip(logs.items(), runs.values(), strict=True):
        notes += log.notes
        folders = sorted({file.parent for path in paths for file in event_files(path)})
        if "seed" not in template.fields and len(folders) > 1:
            raise InputError(f"{folders[0]} and {folders[1]} may be two runs. Put {{seed}} where their paths differ.")
        source = str(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)
        nothing = pd.DataFrame({"where": [source], "score": math.nan, "episodes": False})
        rows = (nothing if log.rows.empty else log.rows).assign(**{"seed": "1", "log": source, **dict(pairs)})
        read.append((rows, f"{source}: {described(dict(pairs))}; {log.how}."))
    return read


def _died(template: Template, matches: Matches) -> Matches:
    """Find the folders of numbered runs that died before they wrote a log, and must count as failed."""
    folders = re.match(r"(.*\{\w+\}[^/]*)/[^{]*\Z", template.text)
    arms = {fields["arm"] for fields in matches.values()}
    found = {parent for path in matches for parent in path.parents}
    return {
        folder / "(no log)": fields
        for folder, fields in (Template(folders[1]).paths() if folders else {}).items()
        if folder.is_dir() and folder not in found and fields.get("seed", "").isdigit() and fields["arm"] in arms
    }
