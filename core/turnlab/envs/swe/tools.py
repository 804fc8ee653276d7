"""The agent's tools: how a call is read, and what it does to the agent's copy."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from turnlab.envs.swe import trees
from turnlab.envs.swe.sandbox import TESTBED, Sandbox
from turnlab.tool_calls import MalformedCall, Schema, function_schema, read_calls, tool_call
from turnlab.types import json_calls


class Tool(NamedTuple):
    about: str
    arguments: dict[str, type]
    optional: tuple[str, ...] = ()


TOOLS = {
    "search": Tool("Find lines by regular expression.", {"pattern": str, "path": str}, ("path",)),
    "view": Tool("Show a file's lines, or a folder.", {"path": str, "start": int, "end": int}, ("start", "end")),
    "edit": Tool("Replace old, which occurs once, or is empty for a new file.", {"path": str, "old": str, "new": str}),
    "run": Tool("Run a shell command.", {"command": str}),
    "submit": Tool("End the task, and have the changes tested.", {}),
}
LINES = 100  # that `view` shows unless told
LARGEST = 2**24  # bytes of a file that is viewed or edited
LONGEST = 30_000  # characters of a command


class Refused(Exception):
    """Its message is for the policy."""


def written(syntax: str, name: str, **arguments: Any) -> str:
    if syntax == "native":
        return tool_call(name, **arguments)
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def schemas() -> list[Schema]:
    described = []
    for name, (about, arguments, optional) in TOOLS.items():
        properties = {key: {"type": "integer" if kind is int else "string"} for key, kind in arguments.items()}
        required = [key for key in arguments if key not in optional]
        described.append(
            function_schema(name, about, {"type": "object", "properties": properties, "required": required})
        )
    return described


def instructions(syntax: str, calls: int | None) -> str:
    task = f"Fix the issue below in the repository, and submit. You have {calls} calls."
    dropped = "Changes to tests are dropped, as are new files outside a package."
    if syntax == "native":
        return f"{task} Make one in each reply. {dropped}"
    return (
        f"{task} Reply with one, such as {written(syntax, 'view', path='setup.py')}\nTools: search(pattern, path?), by "
        "regular expression; view(path, start?, end?), a file or folder; edit(path, old, new), where old occurs once, "
        f"or is empty for a new file; run(command); submit(). {dropped}"
    )


def parse(reply: str, syntax: str = "json") -> tuple[str, dict[str, Any]]:
    """The first call. Other text is passed over."""
    try:
        calls = (call._asdict() for call in read_calls(reply)[1]) if syntax == "native" else json_calls(reply)
        call = next(calls, None)
    except MalformedCall as error:
        raise Refused(f"Not understood: {error}.") from error
    except ValueError as error:
        raise Refused("The call is not valid JSON.") from error
    if call is None or not isinstance(name := call.get("name"), str) or name not in TOOLS:
        raise Refused(f"Reply with a call of {', '.join(TOOLS)}.")
    kinds, given = TOOLS[name].arguments, call.get("arguments", {})
    if (
        not isinstance(given, dict)
        or kinds.keys() - TOOLS[name].optional - given.keys()
        or any(type(value) is not kinds.get(key) for key, value in given.items())
        or any(isinstance(value, str) and re.search("[\0\ud800-\udfff]", value) for value in given.values())
    ):
        raise Refused(f"{name} takes ({', '.join(f'{key}: {kind.__name__}' for key, kind in kinds.items())}).")
    return name, given


@dataclass
class Tools:
    folder: Path
    sandbox: Sandbox
    seconds: float

    def _path(self, name: str) -> Path:
        if not (path := trees.inside(self.folder, re.sub(f"^{TESTBED}(/|$)", "./", name))):
            raise Refused(f"{name} is outside the repository.")
        return path

    def _read(self, name: str) -> str:
        if not (path := self._path(name)).is_file():
            raise Refused(f"There is no file {name}.")
        if path.stat().st_size > LARGEST:
            raise Refused(f"{name} is too large.")
        return path.read_bytes().decode(errors="surrogateescape")

    def search(self, pattern: str, path: str = ".") -> str:
        grep = shlex.join(["grep", "-rnIHE", "-e", pattern, "--", path])
        return self.run(f"{grep} | sed 's|^\\./||' | LC_ALL=C sort -s -t: -k1,1", nothing="No match.")

    def view(self, path: str, start: int = 1, end: int | None = None) -> str:
        if (folder := self._path(path)).is_dir():
            names = (each.name + "/" * (not each.is_symlink() and each.is_dir()) for each in folder.iterdir())
            return "\n".join(sorted(names)) or "It is empty."
        lines, start = self._read(path).removesuffix("\n").split("\n"), max(start, 1)
        shown = lines[start - 1 : max(start + LINES - 1 if end is None else end, 0)]
        more = [f"({len(lines)} lines in all)"] * (len(shown) < len(lines))
        return "\n".join([*(f"{number}: {line}" for number, line in enumerate(shown, start)), *more])

    def edit(self, path: str, old: str, new: str) -> str:
        text = self._read(path) if old or self._path(path).exists() else ""
        if text and not old:
            raise Refused(f"{path} exists, so old must be some of its text.")
        if old and text.count(old) != 1:
            raise Refused(f"old occurs {text.count(old)} times in {path}, and must occur once.")
        self._path(path).parent.mkdir(parents=True, exist_ok=True)
        self._path(path).write_bytes(text.replace(old, new, 1).encode(errors="surrogateescape"))
        return f"Edited {path}."

    def run(self, command: str, nothing: str = "No output.") -> str:
        if len(command) > LONGEST:
            raise Refused("The command is too long.")
        ran = self.sandbox.run(command, self.folder, self.seconds)
        ending = f"Stopped by the limit on {ran.stopped}." if ran.stopped else f"Exit status {ran.status}."
        return f"{ran.output.rstrip()}\n{ending * bool(ran.status or ran.stopped)}".strip("\n") or nothing
