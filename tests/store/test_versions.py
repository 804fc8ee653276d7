"""What a run depended on, and what comes of an edit to it between two arms."""

import shutil
import sys
from pathlib import Path

import pytest

from support import configured, made_up, read_csv
from turnlab.analysis.mixed_code import MixedCode
from turnlab.analysis.report import Report
from turnlab.cli.arguments import parse
from turnlab.stages.demos import add_demos
from turnlab.stages.graph import Graph
from turnlab.store.jobs import Job
from turnlab.study.launching import launch

GAME = """
import functools, importlib, sys
from pathlib import Path
from turnlab import Observation, Step, Task

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "elsewhere"))
from engine import dice
import names

@functools.cache
def table():
    return (HERE / "table.txt").read_text()

class Game:
    max_steps, instructions = 1, "Reply with one game command."
    def __init__(self, side: int = 0):
        pass
    def make_task(self, seed):
        return Task(str(seed), "Open the box.", {"seed": seed})
    def reset(self, task):
        self.seed = task.data["seed"]
        with open("visits.log", "a") as log:
            log.write("x")
        Path("visits.log").read_text()
        return Observation("In the attic. Here: box.")
    def step(self, action):
        bonus = importlib.import_module("bonus").POINTS
        return Step(Observation(""), end="won" if self.seed % 4 < dice.LUCK + int(table()) + bonus else "lost")
    def expert(self):
        return "open box"
"""
STUDY = """
question: Which side?
base: {env: "game:Game", train: {updates: 0, validation_tasks: 0}, eval: {tasks: 4, temperature: 0}}
factors: {env.side: [0, 1]}
seeds: 2
"""
FILES = {
    "project/game.py": GAME,
    "project/names.py": "",
    "project/table.txt": "0",
    "project/s.yaml": STUDY,
    "elsewhere/engine/__init__.py": "",
    "elsewhere/engine/dice.py": "from . import rules\nLUCK = rules.LUCK",
    "elsewhere/engine/rules.py": "LUCK = 1",
    "elsewhere/engine/unused.py": "",
    "elsewhere/bonus.py": "POINTS = 0",
}
REPORT = Path("reports/s/cpu")


@pytest.fixture(autouse=True)
def _project(turnlab, tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")


def test_each_stage_of_a_warm_worker_records_what_was_imported_and_read_and_nothing_else(turnlab):
    request, graph = parse(["env=game:Game", "launcher.workers=1"]), Graph()
    stages = add_demos(graph, configured(env="game:Game").env, range(104))
    assert len(stages) == 2 and launch(graph.stages.values(), request, Path("notes"))
    for job in (Job(request.store / stage) for stage in stages):
        recorded = job.provenance()
        assert set(recorded["copied"]) == {"game.py", "names.py"}
        elsewhere = ("engine/__init__.py", "engine/dice.py", "engine/rules.py", "bonus.py")
        assert set(recorded["files"]) == {"table.txt", *(f"../elsewhere/{name}" for name in elsewhere)}


@pytest.mark.parametrize(
    ("name", "text"), [("../elsewhere/engine/rules.py", "LUCK = 40"), ("table.txt", "30"), ("names.py", "# edited")]
)
def test_arms_that_ran_on_different_code_get_no_verdict_until_they_are_redone_or_accepted(turnlab, name, text):  # L7
    assert turnlab("study=s.yaml env.side=0")[0] == 0
    Path("../elsewhere/engine/unused.py").write_text("# edited")
    assert "other code" not in turnlab("plan study=s.yaml")[1]
    Path(name).write_text(text)
    planned = turnlab("plan study=s.yaml")[1]
    assert f"Changed since: {name}." in planned and "4 runs, 2 to run" in planned
    assert "4 runs, 4 to run" in turnlab("plan study=s.yaml redo=stale")[1]

    status, output = turnlab("study=s.yaml")
    assert status == 0 and "No answer: edits to the code" in output
    (row,) = read_csv(REPORT / "comparisons.csv")
    assert (row["verdict"], row["p_adjusted"], row["ci_low"]) == ("withheld", "", "")
    assert float(row["diff"]) == (0 if name == "names.py" else 0.75)
    warning = read_csv(REPORT / "warnings.csv")[0]
    assert (warning["code"], warning["arm"], name in warning["message"]) == ("mixed_code", "env.side=1", True)
    assert (REPORT / "headline.tex").read_text().startswith("% Warning: env.side=1: it and env.side=0 ran on different")
    for page in ("index.html", "table.md"):
        written = (REPORT / page).read_text()
        assert written.index("different versions") < written.index("Success (%)")

    assert "only because of accept=mixed_code" in turnlab("report study=s.yaml accept=mixed_code")[1]
    assert read_csv(REPORT / "comparisons.csv")[0]["verdict"] != "withheld"
    assert turnlab("study=s.yaml redo=stale")[0] == 0
    assert len(set(column_of("success"))) == 1
    assert not {"mixed_code", "stale_code"} & {row["code"] for row in read_csv(REPORT / "warnings.csv")}


READS = {  # how a step finds its luck, and an edit that changes that
    "thread": (
        "int(await asyncio.to_thread((HERE / 'table.txt').read_text))",
        lambda: Path("table.txt").write_text("30"),
    ),
    "read-write": ("int(open(HERE / 'table.txt', 'r+').read())", lambda: Path("table.txt").write_text("30")),
    "listing": ("sum(int(p.read_text()) for p in HERE.glob('*.txt'))", lambda: Path("more.txt").write_text("30")),
    "deleted": ("int(table()) if (HERE / 'table.txt').exists() else 30", lambda: Path("table.txt").unlink()),
    "link": ("int((HERE / 'link').read_text())", lambda: (Path("link").unlink(), Path("link").symlink_to("high"))),
    "checkout": ("0", lambda: Path("../first").rename("../second/engine")),
}


def with_luck(luck, more=""):
    game = GAME.replace("import functools,", "import asyncio, functools, os, sqlite3,").replace(
        "int(table())", f"({luck})"
    )
    Path("game.py").write_text(
        game.replace("    def step(self, action):\n", f"    async def step(self, action):\n{more}")
    )


@pytest.mark.parametrize("way", READS)
def test_other_ways_of_depending_on_a_file(turnlab, way):
    luck, edit = READS[way]
    with_luck(luck)
    Path("high").write_text("30")
    Path("link").symlink_to("table.txt")
    shutil.copytree("../elsewhere/engine", "../first")
    Path("../first/rules.py").write_text("LUCK = 40")
    Path("../second").mkdir()
    sys.path.insert(0, str(Path("../second").resolve()))
    line = "study=s.yaml seeds=1 scratch=.."
    assert turnlab(f"{line} env.side=0")[0] == 0
    edit()
    assert "other code" in turnlab(f"plan {line}")[1]
    assert "No answer: edits to the code" in turnlab(line)[1]
    assert "_code]" not in turnlab(f"{line} redo=stale")[1]


def test_what_the_user_s_code_writes_is_no_dependency(turnlab):
    with_luck(
        "0",
        more="""
        with sqlite3.connect("log.db") as log:
            log.execute("create table if not exists seen (seed)")
            log.execute("insert into seen values (1)")
        count = Path("count.json").read_text() if Path("count.json").exists() else ""
        Path("count.tmp").write_text(count + "1")
        os.replace("count.tmp", "count.json")
""",
    )
    status, output = turnlab("study=s.yaml")
    assert status == 0 and "_code]" not in output, output


def column_of(name):
    return [row[name] for row in read_csv(REPORT / "runs.csv")]


def test_a_run_that_resumes_after_an_edit_counts_as_the_files_that_it_began_with(tmp_path):
    (job := Job(tmp_path / "rl-0")).begin({"source": "s"})
    job.note_files({"files": {"a": "old"}})
    job.finish({"provenance": {"source": "s", "files": {"a": "new", "b": "new"}}})
    assert job.provenance()["files"] == {"a": "old", "b": "new"}


def with_versions(**by_arm):
    """Each arm has a version of one file for each seed; a dash is none."""
    results = made_up({arm: [0.1 * (place + 1), 0.11 * (place + 1)] for place, arm in enumerate(by_arm)})
    for run in results.runs:
        version = by_arm[run.arm][run.seed]
        run.versions = {} if version == "-" else {"mine.py": {"rl": [version]}}
    return results


@pytest.mark.parametrize(
    ("a", "b", "mixed"),
    [("11", "11", False), ("11", "12", True), ("12", "12", False), ("--", "22", False), ("--", "12", True)],
)
def test_what_counts_as_different_code(a, b, mixed):
    assert MixedCode(with_versions(a=a, b=b)).withholds("a", "b") == mixed


def test_only_the_comparisons_that_the_edit_touches_are_withheld_and_every_main_effect_is():
    results = with_versions(a="11", b="11", c="11", d="22")
    results.factors = ["x", "y"]
    for arm, levels in zip("abcd", ("00", "01", "10", "11"), strict=True):
        results.arms[arm]["levels"] = dict(zip("xy", levels, strict=True))
    report = Report(results)
    assert [verdict == "withheld" for verdict in report.data["comparisons"].verdict] == [False, False, True]
    assert list(report.data["effects"].verdict) == ["withheld"] * 3
    assert list(report.data["answer"].verdict) == ["withheld"]  # x's main effect takes in every arm
