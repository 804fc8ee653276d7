"""Real bugs, each fixed between two successive source releases of a package. None of their code is kept."""

import os
import shutil
import subprocess
import sys
import tarfile
from itertools import pairwise
from pathlib import Path

import pytest

from support import Desk
from turnlab.envs.swe import trees
from turnlab.envs.swe.mutation import patch_of
from turnlab.envs.swe.runners import command_for, read_pytest
from turnlab.envs.swe.sandbox import Sandbox, apptainer
from turnlab.store.files import read_lines, write_lines
from turnlab.types import End

pytestmark = pytest.mark.usefixtures("bubblewrap")
RELEASES = {"inflection": ("0.3.0", "0.3.1", "0.4.0"), "parse": ("1.16.0", "1.17.0", "1.18.0", "1.19.0")}


def fetched(package, version, folder):
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-binary=:all:", "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{package}=={version}"], check=True)
    with tarfile.open(folder / f"{package}-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"{package}-{version}"


def instance(package, old, new, scratch):
    def passing(folder):
        ran = Sandbox(sys.executable, 4, 1).run(command_for(sys.executable, [tests]), folder, 120)
        return {name for name, passed in read_pytest(ran.output) if passed}

    code, tests = f"{package}.py", f"test_{package}.py"
    shutil.copy(new / tests, trees.copy(old, scratch / old.name))
    before, after = passing(scratch / old.name), passing(trees.copy(new, scratch / f"after-{old.name}"))
    patches = [patch_of(name, (old / name).read_bytes(), (new / name).read_bytes()) for name in (code, tests)]
    row = {"instance_id": new.name, "repo": str(old), "problem_statement": f"Fix what {new.name} fixed."}
    row |= {"FAIL_TO_PASS": sorted(after - before), "PASS_TO_PASS": sorted(after & before)}
    return row | dict(zip(("patch", "test_patch"), patches, strict=True))


def scores(seed, **settings):
    """Of the gold patch, of none, and of one that deletes the tests."""
    found = []
    for command in (None, "true", "rm test_*.py; for file in *.py; do echo >> $file; done"):
        with Desk(seed, **settings) as desk:
            step = (
                desk.call("run", command=command) and desk.call("submit") if command else desk.step(desk.env.expert())
            )
            while not step.end:
                step = desk.step(desk.env.expert())
            found.append((step.native_reward, step.end))
    return found


@pytest.mark.parametrize("package", RELEASES)
def test_only_the_fix_scores_on_real_bugs(package, tmp_path):  # T16
    releases = [fetched(package, version, tmp_path) for version in RELEASES[package]]
    rows = [instance(package, *pair, tmp_path / "scratch") for pair in pairwise(releases)]
    write_lines(tmp_path / "bugs.jsonl", rows)
    for seed in range(1, len(rows) + 1):
        assert scores(seed, env__data=str(tmp_path / "bugs.jsonl")) == [(1, End.WON), (0, End.LOST), (0, End.LOST)]


def test_mutants_of_a_real_repository_are_instances_without_its_history(turnlab, tmp_path):
    repo = fetched("inflection", "0.5.0", tmp_path)
    (repo / ".gitattributes").write_text("test_inflection.py export-ignore")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        trees.git(repo, *words.split())
    status, output = turnlab(f"mutate repo={repo} count=2 out=made")
    assert (status, len(rows := read_lines(Path("made/instances.jsonl")))) == (0, 2), output
    assert [row["hidden_files"] for row in rows] == [["test_inflection.py"]] * 2
    with Desk(env__data="made/instances.jsonl") as desk:
        assert not {".git/", "test_inflection.py"} & set(desk.said("view", path=".").split())
    assert "100.0% of 2" in turnlab("eval env=swe env.data=made/instances.jsonl policy=expert launcher.workers=1")[1]


@pytest.mark.container_engine
def test_an_instance_runs_in_its_image(tmp_path):
    if not (apptainer() and (system := os.environ.get("TURNLAB_TEST_IMAGE"))):
        pytest.skip("no Apptainer, or no TURNLAB_TEST_IMAGE; see tests/README.md")
    old, new = (fetched("inflection", version, tmp_path) for version in ("0.3.1", "0.4.0"))
    write_lines(Path("bugs.jsonl"), [instance("inflection", old, new, tmp_path / "scratch") | {"repo": "not/here"}])
    trees.git(old, "init")
    Path("recipe").write_text(f"Bootstrap: localimage\nFrom: {system}\n%files\n{old} /testbed\n")
    Path("images").mkdir()
    subprocess.run([apptainer(), "--quiet", "build", f"images/{new.name}.sif", "recipe"], check=True)
    settings = {"env__data": "bugs.jsonl", "env__images": "images", "env__timeout": 10}
    assert scores(1, **settings) == [(1, End.WON), (0, End.LOST), (0, End.LOST)]
    with Desk(**settings) as desk:
        assert desk.said("run", command=f"ls .git {tmp_path}/bugs.jsonl").count("No such file") == 2
        assert desk.said("run", command="tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
        assert "Read-only" in desk.said("run", command="touch /usr/x")
        assert "limit on time" in desk.said("run", command="while :; do :; done")
        assert "limit on output" in desk.said("run", command="yes")


def test_outcomes_are_read_beside_pytest_pretty(tmp_path):
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path, "pytest-pretty==1.2.0"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (tmp_path / "test_it.py").write_text("def test_a(): pass\ndef test_b(): assert 0\n")

    def outcomes(command):
        return dict(read_pytest(Sandbox(sys.executable, 4, 1).run(command, tmp_path, 120).output))

    command = command_for(sys.executable, ["test_it.py"])
    assert outcomes(command) == {"test_it.py::test_a": True, "test_it.py::test_b": False}
    assert not outcomes(command.replace("-p no:pretty", ""))
