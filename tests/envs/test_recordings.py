"""Reading recordings, and naming those that cannot be used."""

import gzip
import json
import tarfile
from pathlib import Path

import pytest

from turnlab.envs.miniwob.recordings import read_recordings
from turnlab.errors import InputError
from turnlab.store.files import read_lines


def state(kind=None, target=None, value=""):
    box = {"left": 0, "width": 50, "height": 10, "children": []}
    parts = [
        box | {"tag": "INPUT_text", "ref": 2, "top": 0, "value": value},
        box | {"tag": "BUTTON", "ref": 3, "top": 20},
    ]
    parts = [part | {"recordingTarget": part["ref"] == target} for part in parts]
    action = kind and {"type": kind, "timing": 1, "x": 5, "y": 5}
    return {"action": action, "dom": box | {"tag": "BODY", "ref": 1, "top": 0, "children": parts}}


def recording(*values, **changes):
    states = [state(), state("mousedown", 2), state("click", 2), state("keydown", 2)]
    states += [state("keyup", 2, value) for value in values]
    states += [state(kind, 3, values[-1]) for kind in ("mousedown", "click")]
    goal = 'Enter "Bo" into the text field and press Submit.'
    return json.dumps(
        {"taskName": "enter-text", "utterance": goal, "rawReward": 1, "states": states} | changes
    ).encode()


def test_events_become_moves_and_each_unusable_recording_is_named(turnlab):
    files = {
        "2.json": recording("B", "Bp", "B", "Bo"),
        "10.json.gz": gzip.compress(recording("Bo")),
        "other.json": recording("Bo", taskName="login-user"),
        "cut.json.gz": gzip.compress(recording("Bo"))[:40],
        "lost.json": recording("Bo", rawReward=-1),
        "idle.json": recording("Bo", states=[]),
        "typo.json": recording("Bp"),
        "goal.json": recording("Bo", utterance="Dance."),
        "list.json": b"[]",
        "unsent.json": recording("Bo", states=json.loads(recording("Bo"))["states"][:-2]),
    }
    Path("people").mkdir()
    for name, content in files.items():
        Path("people", name).write_bytes(content)
    status, output = turnlab("demos env.task=enter-text sft.recordings=people")
    assert status == 0, output
    causes = [
        "7 recording(s)",
        "unsent.json: it ends in typing",
        "cut.json.gz: it is not JSON",
        "lost.json: it did not win",
        "idle.json: it has no click",
    ]
    causes += ["typo.json: it types 'Bp'", "goal.json: its goal is not", "list.json: it is not a recording"]
    assert [cause for cause in causes if cause not in output] == []
    moves = {
        row["task"]: [each["content"] for each in row["messages"][2::2]] for row in read_lines(Path("demos.jsonl"))
    }
    assert list(moves.items()) == [(name, ['write 2 "Bo"', "click 3"]) for name in ("2.json", "10.json.gz")]
    status, output = turnlab("demos env.task=enter-text sft.recordings=people sft.demos=3")
    assert (status, "2 usable recordings of enter-text, and sft.demos asks for 3" in output) == (1, True), output


def test_an_archive_that_was_cut_or_is_of_another_task_is_refused(tmp_path):
    (tmp_path / "1.json").write_bytes(recording("Bo"))
    with tarfile.open(path := tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "1.json", "1.json")
        end = archive.offset
    assert len(read_recordings(path, ["enter-text"])[0]) == 1
    with pytest.raises(InputError, match="It has 1 of 'enter-text'"):
        read_recordings(path, ["click-button"])
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="an intact tar"):
        read_recordings(path, ["enter-text"])
