"""Packs a study into one archive, from which someone else can redraw its report and run it again."""

import json
import shlex
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from turnlab.errors import InputError, listed, unknown
from turnlab.log import warn
from turnlab.plugins import usercode
from turnlab.redaction import Secrets, hidden, secrets_in
from turnlab.store import FORMAT
from turnlab.store.files import replacing
from turnlab.store.results import SCORED, StudyResults
from turnlab.study.privacy import LocalPaths, named_paths, secret_line
from turnlab.study.request import writable
from turnlab.study.study import Study
from turnlab.tools.bundle_files import BundleFiles

EPISODES = "episodes"  # in `include`, beside the names of files
NOT_PACKED = "its text is not in this bundle, since it may quote an episode."
CONTENTS = "bundle.json"
PNG_START = "iVBORw0KGg"  # in base64, as a screenshot is stored
README = """# A study made with turnlab

`report/index.html` has its question and results. Install turnlab ({version}) and, for the same weights bit for bit,
the libraries that it ran with: `pip install -r requirements.txt`. `bundle.json` names the hardware.

To redraw the report, which runs none of the author's code:

    turnlab report from=report/results.json

To run the study again, and be told whether each run came out the same.
This does run the code in `study/`, so read that first:

    cd study
    {command}
"""


def write_bundle(study: Study) -> Path:
    """Write the archive of a study that has been run, and return its path."""
    study.placement.require_current(study.accept_command)  # or else its files would not repeat its results
    request, results = study.request, study.manifest.results()
    if not any(run.status in SCORED for run in results.runs):
        raise InputError(f"{request.store} holds no finished run of this study, scale and overrides. Run it first.")
    if unfinished := sum(run.status not in SCORED for run in results.runs):
        warn(f"{unfinished} of {len(results.runs)} runs have not finished, and the bundle has no result for them.")
    target = _target(study)
    layout = BundleFiles(study)
    folders = [layout.top, Path.cwd(), request.out, request.scratch or request.out, *usercode.found.values()]
    paths = LocalPaths([*folders, *(path.parent for path in named_paths(study.design))])

    files, left_out = _users_files(study, layout, paths)
    words = hidden(list(layout.command()), results.secrets)
    has_secret = words != list(layout.command())
    if threads := {origin["hardware"]["threads"] for origin in results.provenance if origin} - {None, 1}:
        words.append(f"launcher.threads={max(threads)}")  # the number of threads changes how sums round
    command = shlex.join([*words, "same_as=../report/results.json"])
    if python_path := layout.python_path():
        command = f"PYTHONPATH={shlex.quote(':'.join(python_path))} {command}"

    if study.file.command and "/" in (program := study.file.command.run[0]) and not Path(program).is_absolute():
        script = layout.place(Path(study.file.command.folder, program))
        command = f"chmod +x {shlex.quote(str(script))} && {command}" if script in files else command

    results.command = shlex.join(words)
    place = layout.study_place
    results.sources |= {"command": results.command, "name": str(place), "text": files[place].decode()}
    commits = {origin["commit"][:12] + origin["commit"][40:] for origin in results.provenance if origin.get("commit")}
    version = ", ".join([f"version {metadata.version('turnlab')}", *(f"commit {commit}" for commit in sorted(commits))])
    readme = README.format(version=version, command=command.replace("\n", "\n    "))
    if has_secret:
        readme += "\nWhere that says SECRET, give a value of your own.\n"
    if left_out:
        lines = (f"    {name}".replace("\n", " ") for name in left_out)
        readme += "\n".join(["\nThese files are not here, and must first be put under `study/`:\n", *lines, ""])
    contents = {"format": FORMAT, "command": command, "provenance": results.provenance, "left_out": left_out}

    archive = {"README.md": readme, CONTENTS: json.dumps(contents, indent=1) + "\n"}
    archive["requirements.txt"] = "".join(f"{line}\n" for line in _requirements(results, files))
    members = {name: text.encode() for name, text in archive.items()}
    members |= {f"study/{place}": data for place, data in files.items()}
    if EPISODES not in request.options.get("include", "").split(","):
        _drop_episodes(results)
    members |= _report(results, paths)
    with replacing(target) as scratch, zipfile.ZipFile(scratch, "w") as packed:
        for name, data in members.items():
            entry = zipfile.ZipInfo(f"{target.stem}/{name}")  # with no date or owner
            entry.external_attr = 0o100644 << 16  # a plain file, which anyone may read and none can run
            packed.writestr(entry, data, zipfile.ZIP_DEFLATED)
    if left_out:
        warn(f"the study also reads {listed(left_out)}. To pack a file or a folder, name it in include=.")
    return target


def _target(study: Study) -> Path:
    """Return the path to write the archive to, and refuse to replace any file but an earlier bundle."""
    default = study.request.out / f"{study.file.name}-{study.folder.name}.zip"
    target = Path(study.request.options.get("to", default)).expanduser().absolute()
    if target.suffix != ".zip":
        raise InputError(f"to= names the archive, which is a .zip file, not '{target.name}'.")
    writable("to", str(target.parent))
    inside = zipfile.Path(target).iterdir() if zipfile.is_zipfile(target) else []
    if target.exists() and not any((folder / CONTENTS).exists() for folder in inside):
        raise InputError(f"{target} exists, and is not a bundle. Move it, or give another path as to=.")
    return target


def _users_files(study: Study, layout: BundleFiles, paths: LocalPaths) -> tuple[dict[PurePosixPath, bytes], list[str]]:
    """Return the contents of the packed files by their paths in the bundle, and the paths of the files left out."""
    options, secrets, study_file = study.request.options, study.plan.secrets, study.file.path
    wanted, unwanted = (_chosen(options, key, layout.files) for key in ("include", "leave_out"))
    checked = _chosen(options, "checked", [study_file, *layout.files])
    text = layout.study_text()
    if study_file not in checked:
        _require_public_study(text, study, layout, paths)
        text = paths.shortened_in_study(text, study.design)
    files, left_out = {layout.study_place: text.encode()}, []
    for path in layout.files:
        place = layout.place(path)
        if path in wanted and not place:
            raise InputError(f"include= cannot pack {path}, which is outside the project. Name it in a setting.")
        if place and path in (layout.code | wanted) - unwanted:
            files[place] = path.read_bytes()
            if path not in checked:
                _require_public(path, files[place], secrets, paths)
        else:
            left_out.append(str(place or path.name))
    return files, left_out


def _chosen(options: dict[str, str], key: str, files: list[Path]) -> set[Path]:
    """Return the files that a key lists: by name, by path or by a folder's path."""
    chosen: set[Path] = set()
    for name in options[key].split(",") if key in options else ():
        if (key, name) == ("include", EPISODES):
            continue
        given = Path(name).expanduser().resolve()
        found = [path for path in files if path.name == name or (name and path.resolve().is_relative_to(given))]
        if not found:
            raise InputError(f"in {key}=: {unknown('file', name, dict.fromkeys(path.name for path in files))}")
        chosen.update(found)
    return chosen


def _require_public_study(text: str, study: Study, layout: BundleFiles, paths: LocalPaths) -> None:
    """Refuse a study file that seems to hold a secret, and an override that holds a local path."""
    unless = f"If it may be passed on, add checked={study.file.path.name}. Nothing was written."
    secrets = study.plan.secrets | secrets_in(yaml.safe_load(text))  # of every scale
    if line := secret_line(text, study.file.path.name, secrets):
        raise InputError(
            f"{study.file.path}, line {line}, seems to hold a secret. Write ${{oc.env:NAME}} in its place, and set "
            f"that environment variable; the runs {'are then new' if study.file.command else 'stay cached'}. {unless}"
        )
    for key, _, value in (word.partition("=") for word in layout.command()):
        if paths.first_line(value):
            raise InputError(
                f"{key} holds a local path, and turnlab saw no file read from it. Run the study with a path from "
                f"the project's folder. {unless}"
            )


def _require_public(path: Path, data: bytes, secrets: Secrets, paths: LocalPaths) -> None:
    """Refuse code or data that seems private. A cleaned file would not be the one that ran."""
    text = "" if path.suffix == ".safetensors" else data.replace(b"\0", b"").decode(errors="replace")  # UTF-16 too
    for what, line in (("a secret", secret_line(text, path.name, secrets)), ("a local path", paths.first_line(text))):
        if line:
            raise InputError(
                f"{path}, line {line}, seems to hold {what}. Take that out and run the study again; or add "
                f"leave_out={path.name}; or, if it may be passed on, checked={path.name}. Nothing was written."
            )


def _drop_episodes(results: StudyResults) -> None:
    """Remove from the results all text that an environment, a model or an error wrote, and keep the scores."""
    for run in results.runs:
        run.samples, run.rollouts, run.reasoning, run.workflows = {}, [], [], []
        run.cause = run.cause and NOT_PACKED
    results.warnings = [
        replace(warning, message=NOT_PACKED) if warning.run_id else warning for warning in results.warnings
    ]


def _requirements(results: StudyResults, files: dict[PurePosixPath, bytes]) -> Iterator[str]:
    """Yield the lines of requirements.txt: the libraries that the runs recorded, and those the user's code imports."""
    imported = {name for place, code in files.items() if place.suffix == ".py" for name in usercode.imported(code)}
    providers = metadata.packages_distributions()
    versions = {name: metadata.version(name) for top in sorted(imported) for name in providers.get(top, ())}
    for origin in results.provenance:
        versions |= origin.get("packages", {})
    versions.pop("turnlab", None)
    yield f"# Python {versions.pop('python', 'not recorded')}"
    yield from (f"{name}=={version.partition('+')[0]}" for name, version in sorted(versions.items()))


def _report(results: StudyResults, paths: LocalPaths) -> dict[str, bytes]:
    """Draw the report afresh, without the paths of its author's folders."""
    from turnlab.report.build import write_report

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {cleaned(key): cleaned(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return paths.shortened(value) if isinstance(value, str) and not value.startswith(PNG_START) else value

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "results.json")
        results.save(file)
        file.write_text(json.dumps(cleaned(json.loads(file.read_text())), separators=(",", ":")) + "\n")
        write_report(StudyResults.load(file), Path(scratch))
        return {f"report/{path.name}": path.read_bytes() for path in sorted(Path(scratch).iterdir())}
