"""Turns people's recordings in MiniWoB's format into demonstrations, in which each turn clicks or fills a field."""

import gzip
import json
import lzma
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from turnlab.data.dom import DOM, Move, Page, from_tree
from turnlab.envs.miniwob import goal_fields
from turnlab.errors import InputError

JSON_NAME = re.compile(r"(.*/)?[^./][^/]*\.json(\.gz)?", re.IGNORECASE)
BEFORE_PAGE = 1  # the `timing` of an event's record from before the page handled it; a second record follows
Row = dict[str, Any]


def read_recordings(path: Path, tasks: Sequence[str]) -> tuple[list[Row], dict[str, str]]:
    """Return the recordings as `episodes.jsonl` rows, interleaved by task, and the reason for each unusable file."""
    rows, unusable, others = {task: list[Row]() for task in tasks}, {}, Counter[str]()
    for name, content in sorted(_files(path), key=lambda file: _with_padded_numbers(file[0])):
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


def _with_padded_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and contents of each JSON file in a folder or a tar archive, or of the one file at the path."""
    if path.is_dir():
        for child in path.rglob("*"):
            if child.is_file() and JSON_NAME.fullmatch(name := child.relative_to(path).as_posix()):
                yield name, child.read_bytes()
    elif JSON_NAME.fullmatch(path.name):
        yield path.name, path.read_bytes()
    else:
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile() and JSON_NAME.fullmatch(member.name) and (file := archive.extractfile(member)):
                        yield member.name, file.read()
                assert archive.fileobj
                archive.fileobj.seek(archive.offset)
                if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(
                    tarfile.BLOCKSIZE
                ):  # tarfile raises no error for a truncated archive
                    raise EOFError
        except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            raise InputError(f"sft.recordings: {path} must be a folder, a .json(.gz) file or an intact tar.") from error


def _row(name: str, recording: dict[str, Any]) -> Row:
    if float(recording["rawReward"]) != 1:
        raise ValueError(f"it did not win: its raw reward is {recording['rawReward']!r}")
    goal = recording["utterance"]
    try:
        fields = goal_fields(recording["taskName"], goal, recording.get("fields"))
    except ValueError as error:
        raise ValueError(f"its goal is not of this task's form: {goal!r:.200}") from error
    if not (turns := _turns(recording["states"], fields)):
        raise ValueError("it has no click or typing")
    final_texts = {move.number: move.text for _, move in turns if move.text is not None}
    for text in final_texts.values():
        if not Page(turns[0][0]).field_of(text):
            raise ValueError(f"it types {text!r:.200}, which is no field of its goal")
    if turns[-1][1].text is not None:
        raise ValueError("it ends in typing, so it was won by a key press, which is not an action of DOMNet")
    messages: list[dict[str, Any]] = [{"role": "system", "content": goal}]
    for dom, move in turns:
        messages += [{"role": "user", "content": "", "dom": dom}, {"role": "assistant", "content": str(move)}]
    return {"task": name, "goal": goal, "success": True, "steps": len(turns), "messages": messages}


def _target(node: dict[str, Any]) -> int | None:
    """Return the number of the element in this tree that the recorded event was aimed at."""
    return node["ref"] if node.get("recordingTarget") else next(filter(None, map(_target, node["children"])), None)


def _texts(dom: DOM) -> dict[int, str]:
    return {leaf.number: str(leaf.value) for leaf in Page(dom).leaves if leaf.editable}


def _turns(states: list[dict[str, Any]], fields: Sequence[Sequence[str]]) -> list[tuple[DOM, Move]]:
    """Return each move with the page before it. Typing is read from the fields' values, which covers pastes too."""
    turns: list[tuple[DOM, Move]] = []
    at_press: DOM | None = None  # the page when the button went down; by the click event, a box is already ticked
    doms = [from_tree(state["dom"], fields) for state in states]
    events = [state["action"] or {} for state in states]
    for index, (dom, event) in enumerate(zip(doms, events, strict=True)):
        if index and (events[index - 1].get("type"), events[index - 1].get("timing")) != ("click", BEFORE_PAGE):
            _add_typing(turns, doms[index - 1], dom)  # a text that a click has changed was not typed
        if event.get("timing") != BEFORE_PAGE:
            continue
        if event["type"] in ("mousedown", "keydown"):
            at_press = dom
        elif event["type"] == "click" and at_press:
            after = next((doms[at] for at in range(index, len(doms)) if events[at].get("type") != "click"), None)
            if move := _click(Page(at_press), _target(states[index]["dom"]), (event["x"], event["y"]), after):
                turns.append((at_press, move))
            at_press = None  # a click on a label is followed by a second click event, on its box
    return turns


def _add_typing(turns: list[tuple[DOM, Move]], before: DOM, after: DOM) -> None:
    """Add a move for each field whose text has changed. It replaces the last moves, if they were on that field."""
    old_texts = _texts(before)
    for number, text in _texts(after).items():
        if old_texts.get(number, text) != text:
            start = before
            while turns and turns[-1][1].number == number:
                start, _ = turns.pop()
            if _texts(start).get(number) != text:
                turns.append((start, Move(number, text)))


def _click(page: Page, target: int | None, point: tuple[float, float], after: DOM | None) -> Move | None:
    """Return a click's move, or None. A click that hits no leaf counts for the nearest, if it changed the page."""
    if not target or (at := page.leaf_index(target, point)) is None:
        return None
    leaf = page.leaves[at]
    hit = leaf.number == target or leaf.distance(*point) < 2
    return Move(leaf.number) if hit or not after or Page(after).contents() != page.contents() else None
