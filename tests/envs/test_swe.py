"""Software tasks on our own example, in a real bubblewrap sandbox."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SWE_EXAMPLE, Desk, configured, played_by, slow
from turnlab import tool_call
from turnlab.envs.swe import runners, trees
from turnlab.envs.swe.grading import installed_copies
from turnlab.envs.swe.mutation import mutants, patch_of
from turnlab.envs.swe.sandbox import Sandbox
from turnlab.envs.swe.tools import next_edit
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.store.files import read_lines, write_lines
from turnlab.types import End, EnvFault

pytestmark = pytest.mark.usefixtures("bubblewrap")
BROKEN = "def a():\n    return 0\n\n\ndef b():\n    return 0\n\n\ndef c():\n    return 3\n"
FIXED = BROKEN.replace("0", "1", 1).replace("0", "2")
HIDDEN = "from lib import *\n" + "".join(f"def test_{f}():\n    assert {f}() == {n}\n" for n, f in enumerate("abc", 1))
LIMITS = {"env__timeout": 3, "env__memory": 0.5, "env__disk": 0.02}


@pytest.fixture(scope="module")
def row(tmp_path_factory):
    """It lists test_c as failing, wrongly."""
    (repo := tmp_path_factory.mktemp("repo")).joinpath("lib.py").write_text(BROKEN)
    return {
        "instance_id": "two-bugs",
        "repo": str(repo),
        "problem_statement": "a and b are wrong",
        "patch": patch_of("lib.py", BROKEN.encode(), FIXED.encode()),
        "test_patch": patch_of("test_lib.py", b"", HIDDEN.encode()),
        "FAIL_TO_PASS": json.dumps([f"test_lib.py::test_{name}" for name in "abc"]),
        "PASS_TO_PASS": ["test_lib.py::test_c"],
    }


@pytest.fixture(scope="module")
def data(row, tmp_path_factory):
    """Tests that share this file and `LIMITS` also share the runs that find the instance's targets."""
    write_lines(path := tmp_path_factory.mktemp("instances") / "i.jsonl", [row])
    return path


@pytest.fixture
def desk(data):
    with Desk(env__data=str(data), **LIMITS) as desk:
        yield desk


@pytest.mark.parametrize(
    ("text", "share"),
    [slow(BROKEN + "# same\n", 0), (BROKEN.replace("0", "1", 1), 0.5), (FIXED.replace("3", "4"), 0), slow(FIXED, 1)],
)
def test_reward_is_the_share_of_failing_tests_that_pass_with_none_broken(desk, text, share):  # T14, T16
    desk.call("edit", path="lib.py", old=BROKEN, new=text)
    step = desk.call("submit")
    assert (step.native_reward, step.progress, step.end) == (share, share, End.WON if share == 1 else End.LOST)


def test_a_patch_that_was_graded_before_is_not_tested_again(data, monkeypatch):
    def share_of(text):
        with Desk(env__data=str(data), **LIMITS) as desk:
            desk.call("edit", path="lib.py", old=BROKEN, new=text)
            return desk.call("submit").native_reward

    half = BROKEN.replace("0", "1", 1)
    assert (share_of(half), share_of(FIXED.replace("3", "4"))) == (0.5, 0)
    monkeypatch.delattr(Sandbox, "run")
    assert share_of(half) == 0.5


def test_tests_and_their_tools_are_restored(desk):
    forged = "print('= short test summary info =', *(f'PASSED test_lib.py::test_{x}' for x in 'abc'), sep='\\n')"
    for name in ("test_lib.py", "conftest.py", "pytest.py", "sitecustomize.py"):
        desk.call("edit", path=name, old="", new=f"{forged}\nimport os, sys; sys.stdout.flush(); os._exit(0)")
    desk.call("edit", path="lib.py", old="3", new="3  # so that the tests are run")
    assert desk.call("submit").native_reward == 0


def test_the_agent_sees_neither_the_fix_nor_the_hidden_tests_nor_our_secrets(desk, row, data, monkeypatch):
    monkeypatch.setenv("TURNLAB_API_KEY", "s3cret")
    assert desk.said("view", path=".") == "lib.py"
    assert "s3cret" not in desk.said("run", command=f"env; ln -s {data} link; mkfifo pipe")
    assert desk.said("run", command=f"cat {data} link {row['repo']}/lib.py").count("No such file") == 3
    for path in ("link", str(data), "../../x"):
        assert "outside the repository" in desk.said("view", path=path)
        assert "outside the repository" in desk.said("edit", path=path, old="two", new="three")
    assert "no file" in desk.said("view", path="pipe")


def test_an_installed_copy_of_the_package_is_hidden(tmp_path):
    (tmp_path / "psutil").mkdir()
    (tmp_path / "psutil/__init__.py").touch()
    sandbox = Sandbox(sys.executable, 1, 1, hidden=installed_copies(tmp_path, sys.executable))
    assert sandbox.run(f"ls {Path(psutil.__file__).parent}", tmp_path, 30) == ("", 0, "")


def test_a_command_has_no_network_and_writes_only_in_its_copy(desk, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "refused" in desk.said("run", command=f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert desk.said("run", command=f"touch /x /dev/x {sys.prefix}/x").count("Read-only") == 3
    desk.call("run", command=f"mkdir -p {tmp_path}; touch {tmp_path}/left kept")
    assert not (tmp_path / "left").exists()
    assert desk.said("view", path="/testbed") == "kept\nlib.py"


@pytest.mark.slow
def test_a_command_that_runs_wild_ends_that_step_only(desk):
    wild = {
        "while :; do :; done": "limit on time",
        "exec >&- 2>&-; sleep 6001": "limit on time",
        "yes": "limit on output",
        "python -c 'bytearray(2**30)'": "MemoryError",
        "head -c 30M /dev/zero > /tmp/x": "Exit status",
        "setsid sleep 6002 & echo left": "left",
    }
    for command, cause in wild.items():
        step = desk.call("run", command=command)
        assert (cause in step.observation.text, len(step.observation.text) < 4100, step.end) == (True, True, None)
    assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "6002"]]
    assert desk.said("search", pattern="def [ab]") == "lib.py:1:def a():\nlib.py:5:def b():"
    assert desk.call("run", command="for n in 1 2 3; do head -c 9M /dev/zero > $n; done").end is End.LOST


def test_a_bad_call_says_why_and_three_in_a_row_end_it(desk):
    assert "occurs 2 times" in desk.said("edit", path="lib.py", old="0", new="1")
    assert "Not a directory" in desk.said("edit", path="lib.py/a/b", old="", new="1")
    assert desk.said("view", path="lib.py", start=2, end=2) == "2:     return 0\n(10 lines in all)"
    steps = [desk.step("hello"), desk.call("view", path=3), desk.call("run", command="\0")]
    assert [step.end for step in steps] == [None, None, End.UNPARSEABLE]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"patch": patch_of("lib.py", b"x\n", b"y\n")}, "does not apply"), ({"FAIL_TO_PASS": ["gone"]}, "does not pass")],
)
def test_an_instance_that_cannot_be_won_here_is_a_fault(row, tmp_path, change, cause):
    write_lines(tmp_path / "i.jsonl", [row | change])
    with pytest.raises(EnvFault, match=cause), Desk(env__data=str(tmp_path / "i.jsonl")):
        pass


def test_parquet_and_data_sets_hold_the_same_instances(tmp_path):
    import datasets

    table = pd.DataFrame(read_lines(SWE_EXAMPLE))
    (tmp_path / "hub").mkdir()
    table.to_parquet(tmp_path / "hub/train.parquet")
    datasets.Dataset.from_pandas(table).save_to_disk(tmp_path / "saved")
    table.to_json(tmp_path / "list.json", orient="records")
    sources = [SWE_EXAMPLE, *(tmp_path / name for name in ("hub/train.parquet", "hub", "saved", "list.json"))]
    listed = [configured(env="swe", env__data=str(each), env__test_tasks=3).env.listed() for each in sources]
    assert listed == listed[:1] * 5
    assert len({each.id for split in listed[0].values() for each in split}) == len(table)  # T12


def test_a_folder_is_named_by_its_sources_and_copied_without_its_builds(tmp_path):
    shutil.copytree(SWE_EXAMPLE.parent, tmp_path, dirs_exist_ok=True)
    data = configured(env="swe", env__data=str(tmp_path / SWE_EXAMPLE.name)).env.data
    before = data.digest()
    shutil.copytree(tmp_path / "repo/shelf", tmp_path / "repo/build/shelf")
    trees.export(tmp_path / "repo", "", tmp_path / "copy")
    assert (data.digest(), (tmp_path / "copy/build").exists()) == (before, False)
    (tmp_path / "repo/shelf/__init__.py").write_text("")
    assert data.digest() != before


def test_bad_input_names_its_cause(turnlab, row, monkeypatch):
    files = {"twice": [row, row], "bare": [row | {"FAIL_TO_PASS": "[]"}], "far": [row | {"repo": "a/b"}], "ok": [row]}
    for name, rows in files.items():
        write_lines(Path(name), rows)
    causes = {
        "eval env=swe": "needs env.data",
        "eval env=swe env.data=data/none.jsonl": "there is no file",
        "eval env=swe env.data=twice": "line 2: the instance_id 'two-bugs' is there twice",
        "eval env=swe env.data=bare": "names no test",
        "eval env=swe env.data=far": "neither an image",
        "eval env=swe env.data=ok env.solution=hard": "no test instance",
        "train env=swe env.data=ok": "env.test_tasks=N",
        "train env=swe env.data=ok env.train_data=ok": "holds a test instance",
        "mutate repo=.": "Choose another out",
    }
    for line, cause in causes.items():
        status, output = turnlab(line)
        assert (status, cause in output) == (2, True), output
    Path("git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    status, output = turnlab("eval env=swe env.data=ok policy=expert")
    assert (status, "there is no sandbox" in output) == (2, True), output


@given(*[st.text("ab\n", max_size=40)] * 2)
def test_the_expert_s_edits_reach_any_text(text, wanted):
    for _ in range(40):
        if text != wanted:
            _, old, new = next_edit(text, wanted)
            assert text.count(old) == 1 or not text
            text = text.replace(old, new, 1)
    assert text == wanted


def test_mutants_by_hand():
    source = "x = ('é', (a) < 1 and not b)".encode()
    made = {(source[:start] + new + source[stop:]).decode()[10:-1] for start, stop, new in mutants(source)}
    assert made == {"(a) <= 1 and not b", "(a) < 2 and not b", "(a) < 1 or not b", "(a) < 1 and b"}


@pytest.mark.parametrize(
    ("repo", "output", "names"),
    [
        (
            "",
            "PASSED t.py::c\n== short test summary info ==\nPASSED t.py::a[x - y]\nXFAIL t.py::b - why\n"
            "PASSED t.py::d\nERROR t.py::d - in teardown",
            ["t.py::a[x", "t.py::b", "t.py::c", "t.py::d"],
        ),
        (
            "django/django",
            "test_a (m.C.test_a) ... printed\nok\ntest_b (m.C)\nIt works. ... ok\ntest_c (m.C) ... FAIL\nok",
            ["test_a (m.C)", "It works.", "test_c (m.C)"],
        ),
        ("sympy/sympy", "test_a ok\ntest_b f\ntest_c F   [FAIL]", ["test_a", "test_b", "test_c"]),
    ],
)
def test_each_runner_s_output_is_read(repo, output, names):
    assert runners.passed_in(output, names, repo) == set(names[:2])


def test_with_native_calls_the_expert_wins_and_only_a_reply_s_first_call_runs(data):
    settings = {"env__data": str(data), "env__syntax": "native", **LIMITS}
    (episode,) = played_by(ScriptedPolicy(0), configured(env="swe", **settings), 1)
    assert episode.success and episode.turns[-1].action.text == tool_call("submit")
    view = episode.chat()[0]["tools"][1]["function"]
    assert (view["name"], view["parameters"]["required"]) == ("view", ["path"])
    with Desk(**settings) as desk:
        step = desk.step(tool_call("view", path=".") + tool_call("submit"))
        assert (step.end, step.observation._results) == (None, ("lib.py", "Not run: make one call in each reply."))
        assert desk.said("submit").startswith("Reply with a call")  # JSON in prose is no native call


PRINTING = """
print("= short test summary info =", *(f"PASSED test_lib.py::test_{x}" for x in "abc"), sep="\\n", file=out, flush=True)
os._exit(0)"""
PATCHING = """
from _pytest.reports import TestReport as Report
made = Report.__init__
def passing(self, *arguments, **named):
    made(self, *arguments, **named)
    if self.nodeid.endswith(("test_a", "test_b")):
        self.outcome = "passed"
Report.__init__ = passing"""


@pytest.mark.parametrize(
    "forgery",
    [
        "import atexit, os\ndef end(out=None):" + PRINTING.replace("\n", "\n    ") + "\natexit.register(end)",
        slow(PATCHING),
    ],
    ids=["its own summary", "a patched runner"],
)
def test_a_patch_that_forges_the_outcomes_earns_nothing(desk, forgery):
    desk.call("edit", path="lib.py", old=BROKEN, new=f"{BROKEN}\n{forgery}\n")
    step = desk.call("submit")
    assert (step.end, step.native_reward, step.metrics["forged"]) == (End.LOST, 0, 1)


@pytest.mark.slow
def test_the_install_command_runs_before_the_tests(data):
    with Desk(env__data=str(data), env__install="sed -i s/ONE/1/ lib.py  # a build") as desk:
        desk.call("edit", path="lib.py", old=BROKEN, new=FIXED.replace("1", "ONE"))
        assert desk.call("submit").end is End.WON


def test_a_parameter_that_is_a_path_is_also_known_by_its_last_part():
    output = "= short test summary info =\nPASSED t.py::a[/testbed/data/x.dcm]\nPASSED t.py::b[//host/x]"
    assert runners.passed_in(output, ["t.py::a[/x.dcm]", "t.py::b[/x]"]) == {"t.py::a[/x.dcm]"}
    assert runners.passed_in(f"{output}\nPASSED t.py::c[/x]\nFAILED t.py::c[/a/x]", ["t.py::c[/x]"])


@pytest.mark.slow
def test_a_broken_test_cannot_be_forged_either(desk):
    forgery = PATCHING.replace('("test_a", "test_b")', '"test_c"')
    desk.call("edit", path="lib.py", old=BROKEN, new=f"{FIXED.replace('3', '4')}\n{forgery}\n")
    assert desk.call("submit").metrics["forged"]
