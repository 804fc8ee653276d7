"""The agent's tools: how a call is read, what it does to the agent's copy, and the calls that the expert makes."""

import base64
import difflib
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
VIEWED_LINES = 100  # unless the call gives an end
MAX_FILE_BYTES = 2**24
MAX_COMMAND_LENGTH = 30_000
MAX_SEPARATE_EDITS = 3  # in a file with more hunks, the expert makes one edit that spans them all


class Refused(Exception):
    """A call cannot be carried out. The message is shown to the policy."""


def call_text(syntax: str, name: str, **arguments: Any) -> str:
    """Write a tool call as a reply in this `env.syntax`."""
    if syntax == "native":
        return tool_call(name, **arguments)
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def schemas() -> list[Schema]:
    described = []
    for name, (about, arguments, optional) in TOOLS.items():
        properties = {key: {"type": "integer" if kind is int else "string"} for key, kind in arguments.items()}
        required = [key for key in arguments if key not in optional]
        parameters = {"type": "object", "properties": properties, "required": required}
        described.append(function_schema(name, about, parameters))
    return described


def instructions(syntax: str, calls: int | None) -> str:
    task = f"Fix the issue below in the repository, and submit. You have {calls} calls."
    dropped = "Changes to tests are dropped, as are new files outside a package."
    if syntax == "native":
        return f"{task} Make one in each reply. {dropped}"
    return (
        f"{task} Reply with one, such as {call_text(syntax, 'view', path='setup.py')}\nTools: search(pattern, path?), "
        "by regular expression; view(path, start?, end?), a file or folder; edit(path, old, new), where old occurs "
        f"once, or is empty for a new file; run(command); submit(). {dropped}"
    )


def parse(reply: str, syntax: str = "json") -> tuple[str, dict[str, Any]]:
    """Return the tool and the arguments of a reply's first call, ignoring any other text."""
    try:
        calls = (call._asdict() for call in read_calls(reply)[1]) if syntax == "native" else json_calls(reply)
        call = next(calls, dict[str, Any]())
    except MalformedCall as error:
        raise Refused(f"Not understood: {error}.") from error
    except ValueError as error:
        raise Refused("The call is not valid JSON.") from error
    name = call.get("name")
    if not isinstance(name, str) or name not in TOOLS:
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
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refused(f"{name} is too large.")
        return path.read_bytes().decode(errors="surrogateescape")

    def search(self, pattern: str, path: str = ".") -> str:
        grep = shlex.join(["grep", "-rnIHE", "-e", pattern, "--", path])
        return self.run(f"{grep} | sed 's|^\\./||' | LC_ALL=C sort -s -t: -k1,1", nothing="No match.")

    def view(self, path: str, start: int = 1, end: int | None = None) -> str:
        if (folder := self._path(path)).is_dir():
            names = (f"{p.name}/" if p.is_dir() and not p.is_symlink() else p.name for p in folder.iterdir())
            return "\n".join(sorted(names)) or "It is empty."
        lines, start = self._read(path).removesuffix("\n").split("\n"), max(start, 1)
        shown = lines[start - 1 : max(start + VIEWED_LINES - 1 if end is None else end, 0)]
        more = [f"({len(lines)} lines in all)"] if len(shown) < len(lines) else []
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
        if len(command) > MAX_COMMAND_LENGTH:
            raise Refused("The command is too long.")
        output, status, stopped = self.sandbox.run(command, self.folder, self.seconds)
        output = output.rstrip()
        if stopped:
            output += f"\nStopped by the limit on {stopped}."
        elif status:
            output += f"\nExit status {status}."
        return output.strip("\n") or nothing


def expert_call(folder: Path, gold: trees.Changes, viewed: set[str], syntax: str) -> str:
    """Return the next call that brings a copy closer to the gold patch. The expert views a file before it edits it."""
    for name, wanted in gold.items():
        now = trees.read(folder, name)
        if now == wanted:
            continue
        if wanted is None:
            return call_text(syntax, "run", command=shlex.join(["rm", "--", name]))
        if not (_is_text(wanted) and _is_text(now or b"")):
            start = f"mkdir -p {shlex.quote(str(Path(name).parent))}; echo {base64.b64encode(wanted).decode()}"
            return call_text(syntax, "run", command=f"{start} | base64 -d > {shlex.quote(name)}")
        line, old, new = next_edit((now or b"").decode(), wanted.decode())
        if now and name not in viewed:
            return call_text(syntax, "view", path=name, start=max(line - 2, 1), end=line + old.count("\n") + 2)
        return call_text(syntax, "edit", path=name, old=old, new=new)
    return call_text(syntax, "submit")


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def next_edit(text: str, wanted: str) -> tuple[int, str, str]:
    """Return the first hunk's line number, old text and new text, with enough context for the old to occur once."""
    ours, theirs = text.splitlines(keepends=True), wanted.splitlines(keepends=True)
    hunks = list(difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_grouped_opcodes(0))
    _, start, _, new_start, _ = hunks[0][0]
    _, _, stop, _, new_stop = hunks[-1 if len(hunks) > MAX_SEPARATE_EDITS else 0][-1]
    for margin in range(len(ours) + 1):
        before, after = "".join(ours[max(start - margin, 0) : start]), "".join(ours[stop : stop + margin])
        old = before + "".join(ours[start:stop]) + after
        if old and text.find(old) == text.rfind(old):
            break
    return max(start - margin, 0) + 1, old, before + "".join(theirs[new_start:new_stop]) + after
