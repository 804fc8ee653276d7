"""A study passed to someone else. test_tutorial.py does it with a fresh install."""

import contextlib
import json
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

from support import column

KEY = "sk-" + "Ab1" * 12
ENV = """
from pathlib import Path

from helpers.words import GREETING
from turnlab import Observation
from turnlab.envs.corridor import Corridor

Path(__file__).with_name(".env").exists() and Path(__file__).with_name(".env").read_text()


class Mine(Corridor):
    def __init__(self, data: str = "", password: str = ""):
        self.length, self.sign = 1, Path(data, "sign.txt").read_text()

    def reset(self, task):
        super().reset(task)
        return Observation(f"{GREETING} {self.sign} {Path(__file__).with_name('beside.txt').read_text()}")


def by_length(episode):
    return len(episode.turns[0].action.text)
"""
STUDY = """
question: Does it travel?
base:
  env: {{name: "mine:Mine", data: {data}}}  # not in the project
  reward.function: "mine:by_length"
  algo: {{group_size: 4, temperature: 1.5}}
  train: {{updates: 2, batch_size: 4, tasks: 2, validation_tasks: 0}}
  eval.tasks: 2
seeds: 1
scales:
  cpu:
  paper: {{base: {{policy: /gpfs/ada/models/large}}}}
"""


@pytest.fixture
def usual_launcher():
    return "launcher=inline"


@pytest.fixture
def project(tmp_path, turnlab, monkeypatch):
    files = {
        "project/studies/mine.py": ENV,
        "project/studies/helpers/words.py": "GREETING = 'Hello.'",
        "project/studies/beside.txt": "Beside.",
        "project/studies/.env": "OPENAI=short",
        "project/studies/s.yaml": STUDY.format(data=tmp_path / "far away"),
        "project/notes.txt": "Not part of it.",
        "far away/sign.txt": "Far.",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.chdir("project")
    return "study=studies/s.yaml"


def members(archive="s-cpu.zip"):
    with zipfile.ZipFile(archive) as packed:
        return {name.partition("/")[2]: packed.read(name) for name in packed.namelist()}


def test_a_bundle_repeats_its_study_elsewhere_and_says_so(turnlab, project, tmp_path):
    assert "Run it first" in turnlab(f"bundle {project}")[1]
    assert turnlab(project)[0] == 0
    weights = column(".", "weights_sha256")
    page = Path("reports/s/cpu/index.html").read_text()
    assert "question: Does it travel?" in page and "turnlab study=s.yaml" in page and "words.py" in page
    assert str(tmp_path) not in page

    status, output = turnlab(["bundle", project, f"include=beside.txt,{tmp_path}/far away"])
    assert (status, "also reads studies/.env" in output) == (0, True), output
    packed = members()
    assert {name.removeprefix("study/") for name in packed if name.startswith("study/")} == {
        *(f"studies/{name}" for name in ("s.yaml", "mine.py", "helpers/words.py", "beside.txt")),
        "far away/sign.txt",
    }
    assert b"# not in the project" in packed["study/studies/s.yaml"] and b"torch==" in packed["requirements.txt"]
    for private in (str(tmp_path), tmp_path.name, "ada/", "OPENAI"):
        assert not [name for name, data in packed.items() if private.encode() in data]

    shutil.unpack_archive("s-cpu.zip", theirs := tmp_path / "theirs")
    with contextlib.chdir(theirs / "s-cpu"):
        for ours in ("project", "far away"):
            (tmp_path / ours).rename(tmp_path / f"{ours} gone")
        Path("study/studies/mine.py").write_text("raise SystemExit('it was run')")
        Path("report/table.md").unlink()
        assert turnlab("report from=report/results.json")[0] == 0
        assert Path("report/table.md").read_bytes() == packed["report/table.md"]

        Path("study/studies/mine.py").write_text(ENV)
        command = shlex.split(json.loads(packed["bundle.json"])["command"])[1:]
        with contextlib.chdir("study"):
            status, output = turnlab(command)
            assert (status, "The same: 1 of 1 runs" in output, column(".", "weights_sha256")) == (0, True, weights)

            Path("studies/helpers/words.py").write_text("GREETING = 'Go north.'")
            status, output = turnlab(command)
            assert (status, "Not the same: 1 of 1 runs differ" in output, "the module helpers.words" in output) == (
                1,
                True,
                True,
            )
        (tmp_path / "project gone").rename(tmp_path / "project")


@pytest.mark.parametrize(
    ("line", "what"),
    [
        (f"KEY = '{KEY}'", "a secret"),
        ("URL = 'https://ada:hunter2@example.org'", "a secret"),
        ("WORDS = 'only the shell knows this'", "a secret"),
        ("CACHE = '/home/ada/cache'", "a local path"),
    ],
)
def test_code_with_a_secret_or_a_local_path_is_refused(turnlab, project, monkeypatch, line, what):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "only the shell knows this")
    Path("studies/helpers/words.py").write_text(f"GREETING = 'Hi.'\n{line}")
    assert turnlab(f"{project} train.updates=0")[0] == 0
    status, output = turnlab(bundle := f"bundle {project} train.updates=0 to=b.zip")
    assert (status, f"words.py, line 2, seems to hold {what}" in output, Path("b.zip").exists()) == (2, True, False)
    assert line not in output
    assert turnlab(f"{bundle} leave_out=words.py")[0] == 0
    assert b"    studies/helpers/words.py" in members("b.zip")["README.md"]
    assert turnlab(f"{bundle} checked=words.py")[0] == 0
    assert line.encode() in members("b.zip")["study/studies/helpers/words.py"]


def test_what_else_a_bundle_refuses_or_leaves_out(turnlab, project):
    Path("studies/beside.txt").write_text("Beside.")
    line = f"{project} train.updates=0"
    assert turnlab(line)[0] == 0
    Path("mine.zip").write_text("mine")
    assert "exists, and is not a bundle" in turnlab(f"bundle {line} to=mine.zip")[1]
    assert "Did you mean 'mine.py'" in turnlab(f"bundle {line} checked=mien.py")[1]

    assert turnlab(f"{line} env.password=hunter2")[0] == 0
    assert turnlab(f"bundle {line} env.password=hunter2 to=b.zip")[0] == 0
    assert b"env.password=SECRET" in members("b.zip")["README.md"]
    assert not [name for name, data in members("b.zip").items() if b"hunter2" in data]
    Path("studies/beside.txt").write_text("Edited.")
    status, output = turnlab(f"bundle {line}")
    assert (status, "out of date" in output, "beside.txt" in output) == (2, True, True), output
    assert "there is no file" in turnlab(f"{line} same_as=nowhere.json")[1]


def test_data_behind_a_link_goes_where_the_link_was_and_other_paths_are_left_alone(turnlab, project, tmp_path):
    Path("linked").symlink_to(tmp_path / "far away")
    Path("studies/s.yaml").write_text(STUDY.format(data="linked"))
    Path("linked/sign.txt").write_text("Copy /tmp/a/x.txt to /tmp/b/x.txt.")
    Path("studies/mine.py").write_text(ENV.replace('password: str = ""', 'box: str = ""'))
    assert turnlab(line := f"{project} env.box=/tmp/box/site")[0] == 0
    assert "1 of 2 runs have not finished" in turnlab(f"bundle {line} seeds=2 to=b.zip include=linked,episodes")[1]
    packed = members("b.zip")
    assert b"data: linked" in packed["study/studies/s.yaml"] and "study/linked/sign.txt" in packed
    assert b"env.box=/tmp/box/site" in packed["README.md"] and b"Copy /tmp/a/x.txt to" in packed["report/results.json"]

    line = f"{project} train.updates=0 env.box={Path.cwd()}/site"
    assert turnlab(line)[0] == 0
    assert "env.box holds a local path" in turnlab(f"bundle {line}")[1]


def test_same_as_compares_the_test_sets_that_both_have(turnlab, project, tmp_path):
    line = f"{project} train.updates=0"
    assert turnlab(line)[0] == 0
    shutil.copy(next(Path("reports").rglob("results.json")), "before.json")
    Path("studies/s.yaml").write_text(
        STUDY.format(data=tmp_path / "far away") + "test_sets: {test: {}, more: {eval.tasks: 3}}"
    )
    status, output = turnlab(f"{line} same_as=before.json")
    assert (status, "test set(s) more, which only" in output, "in the store already" in output) == (0, True, True)
