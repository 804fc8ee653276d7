"""People's recordings in MiniWoB's own format, as demonstrations: events become clicks and typed texts."""

import gzip
import json
import lzma
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

from turnlab.data.dom import DOM, Move, Page, from_tree
from turnlab.envs.miniwob.fields import fields_of
from turnlab.errors import InputError

NAME = re.compile(r"(.*/)?[^./][^/]*\.json(\.gz)?", re.IGNORECASE)
BEFORE = 1  # an event is recorded before the page has heard it, and again after
Row = dict[str, Any]


def read_recordings(path: Path, tasks: Sequence[str]) -> tuple[list[Row], dict[str, str]]:
    """Those of these tasks, which take turns, as lines of `episodes.jsonl`; and why each of the others is unusable."""
    rows, unusable, others = {task: list[Row]() for task in tasks}, {}, Counter[str]()
    for name, content in sorted(_files(path), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file[0])):
        try:
            recording = json.loads(gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content)
            if recording["taskName"] in rows:
                rows[recording["taskName"]].append(_row(name, recording))
            else:
                others[repr(recording["taskName"])] += 1
        except (json.JSONDecodeError, UnicodeDecodeError, OSError, EOFError, zlib.error) as error:
            unusable[name] = f"it is not JSON, plain or gzipped ({error})"
        except ValueError as error:
            unusable[name] = str(error)
        except KeyError as error:
            unusable[name] = f"it is not a recording: {error} is missing"
        except (TypeError, AttributeError, IndexError, RecursionError, OverflowError) as error:
            unusable[name] = f"it is not a recording ({error})"
    if others and not unusable and not any(rows.values()):
        found = ", ".join(f"{count} of {task:.60}" for task, count in others.most_common(12))
        raise InputError(f"{path} has no recording of env.task={'+'.join(tasks)}. It has {found}.")
    return [row for turn in zip_longest(*rows.values()) for row in turn if row], unusable


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        found = ((file.relative_to(path).as_posix(), file) for file in path.rglob("*") if file.is_file())
        yield from ((name, file.read_bytes()) for name, file in found if NAME.fullmatch(name))
    elif NAME.fullmatch(path.name):
        yield path.name, path.read_bytes()
    else:
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile() and NAME.fullmatch(member.name) and (file := archive.extractfile(member)):
                        yield member.name, file.read()
                assert archive.fileobj
                archive.fileobj.seek(archive.offset)
                if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile just stops at damage
                    raise EOFError
        except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            raise InputError(f"sft.recordings: {path} is no folder, whole tar archive or .json(.gz) file.") from error


def _row(name: str, recording: dict[str, Any]) -> Row:
    if float(recording["rawReward"]) != 1:
        raise ValueError(f"it did not win: its raw reward is {recording['rawReward']!r}")
    goal = recording["utterance"]
    try:
        fields = fields_of(recording["taskName"], goal, recording.get("fields"))
    except ValueError as error:
        raise ValueError(f"its goal is not of this task's form: {goal!r:.200}") from error
    if not (turns := _turns(recording["states"], fields)):
        raise ValueError("it has no click or typing")
    for text in {move.number: move.text for _, move in turns if move.text is not None}.values():
        if not Page(turns[0][0]).field_of(text):
            raise ValueError(f"it types {text!r:.200}, which is no field of its goal")
    if turns[-1][1].text is not None:
        raise ValueError("it ends in typing, so what won it is neither a click nor a text")
    messages: list[dict[str, Any]] = [{"role": "system", "content": goal}]
    for dom, move in turns:
        messages += [{"role": "user", "content": "", "dom": dom}, {"role": "assistant", "content": str(move)}]
    return {"task": name, "goal": goal, "success": True, "steps": len(turns), "messages": messages}


def _target(node: dict[str, Any]) -> int | None:
    return node["ref"] if node.get("recordingTarget") else next(filter(None, map(_target, node["children"])), None)


def _texts(dom: DOM) -> dict[int, str]:
    return {leaf.number: str(leaf.value) for leaf in Page(dom).leaves if leaf.editable}


def _turns(states: list[dict[str, Any]], fields: Sequence[Sequence[str]]) -> list[tuple[DOM, Move]]:
    """Typing is told from the fields' values, so pastes and corrections need no care."""
    turns = list[tuple[DOM, Move]]()
    pressed: DOM | None = None  # the page before the button or key went down: a box is ticked by the time of its click
    seen = [(state, from_tree(state["dom"], fields), state["action"] or {}) for state in states]
    for index, ((_, last, cause), (state, dom, event)) in enumerate(pairwise([*seen[:1], *seen])):
        earlier = {} if (cause.get("type"), cause.get("timing")) == ("click", BEFORE) else _texts(last)
        for number, text in _texts(dom).items():
            if earlier.get(number, text) != text:  # a click on the field, or earlier keys, are part of this move
                page = last
                while turns and turns[-1][1].number == number:
                    page = turns.pop()[0]
                turns += [(page, Move(number, text))] * (_texts(page).get(number) != text)
        if event.get("timing") == BEFORE and event["type"] in ("mousedown", "keydown"):
            pressed = dom
        elif event.get("timing") == BEFORE and event["type"] == "click" and pressed:  # a label's box echoes its click
            after = next((later for _, later, what in seen[index:] if what.get("type") != "click"), None)
            if move := _click(Page(pressed), _target(state["dom"]), (event["x"], event["y"]), after):
                turns.append((pressed, move))
            pressed = None
    return turns


def _click(page: Page, target: int | None, point: tuple[float, float], after: DOM | None) -> Move | None:
    """A click beside every leaf counts, as one on the nearest, only if it did something."""
    if not target or (at := page.place(target, point)) is None:
        return None
    leaf = page.leaves[at]
    hit = leaf.number == target or leaf.distance(*point) < 2
    return Move(leaf.number) if hit or not after or Page(after).contents() != page.contents() else None
