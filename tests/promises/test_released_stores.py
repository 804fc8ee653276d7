"""Each store_COMMIT.tar.xz is a project as that release left it, less its figures and its copy of turnlab's code.

It has a finished study, a search, and a study whose second seed was killed half-way. Never make them again.
"""

import hashlib
import json
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import read_csv
from turnlab import load
from turnlab.store import FORMAT
from turnlab.store.history import corrections
from turnlab.store.history.corrections import Correction
from turnlab.store.jobs import Job
from turnlab.study import versions
from turnlab.study.definition.tuned import read_tuned

STORE, REPORT = Path("results/runs"), Path("reports/study/cpu")
SEARCH = "search study=study.yaml algo=ranked:Ranked trials=3"
KILLED_AT_A_STEP = """
import os, signal, sys
from pathlib import Path
from turnlab.store.migration import migrate
steps = iter(range(int(sys.argv[1]), -1, -1))
def step(event, arguments):
    changes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
    if changes and not next(steps):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(step)
migrate(Path("results/runs").absolute())
"""


@pytest.fixture(params=["08f7d7b", "5877a27"])
def finished(request, turnlab):
    """Unpacks a project, and returns a hash of each file of results in its finished stages."""
    with tarfile.open(Path(__file__).with_name(f"store_{request.param}.tar.xz")) as archive:
        archive.extractall(filter="data")
    return hashes()


def hashes(top=STORE):
    files = (path for done in top.glob("*/done.json") for path in done.parent.rglob("*") if path.is_file())
    kept = (path for path in files if path.name not in ("job.json", "origin.json") and not path.name.startswith("."))
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in kept}


def columns(path, *names):
    rows = ([row[name] for name in names] for row in read_csv(path))
    return [[float(cell) if cell[:1].isdigit() else cell for cell in row] for row in rows]


def tables():
    runs = columns(REPORT / "runs.csv", "run_id", "arm", "seed", "success", "success_start")
    curves = columns(REPORT / "curves.csv", "arm", "update", "reward", "validation_success")
    return runs, curves, columns(Path("reports/study/search/trials.csv"), "trial", "score")


def test_the_study_the_search_and_the_killed_run_open_whole(turnlab, finished):
    before, ids = tables(), {path.name for path in STORE.glob("rl-*")}
    assert "nothing to run" in (output := turnlab("study=study.yaml")[1]) and "migrating" in output
    assert turnlab(SEARCH)[0] == 0 and tables() == before
    assert {json.loads(path.read_text())["format"] for path in STORE.glob("*/job.json")} == {FORMAT}
    results = load(REPORT)
    assert results.model(results.runs.run_id[0]).is_dir() and len(results.turns(results.runs.run_id[0]))

    status, output = turnlab("study=killed.yaml verbose=true")
    assert status == 0 and "running 2" in output and "resumed from" in output, output
    assert {path.name for path in STORE.glob("rl-*")} == ids and hashes().items() > finished.items()
    assert "Every stage is needed" in turnlab("clean")[1]


@pytest.mark.slow
def test_a_stored_search_keeps_its_winner_and_can_be_extended(turnlab, finished):
    def winner():
        (arm,) = read_tuned(Path("reports/study/search/best.yaml")).arms
        return arm.settings, arm.trials

    before, scores = winner(), tables()[2]
    for line in ("report from=reports/study/search/search.json", SEARCH):
        assert turnlab(line)[0] == 0 and winner() == before
    assert columns(Path("reports/study/search/trials.csv"), "trial", "seed_100") == scores
    assert turnlab(SEARCH.replace("=3", "=5"))[0] == 0 and tables()[2][:3] == scores
    assert columns(Path("reports/study/search/trials.csv"), "phase")[3:] == [["spread"], ["rerun"]]


def test_the_verbs_that_only_read_leave_the_store_as_it_is(turnlab, finished):
    def files():
        return {path: path.read_bytes() for path in STORE.rglob("*.json")}

    before, runs = files(), tables()
    assert "4 runs, 0 to run" in turnlab("plan study=study.yaml")[1]
    for line in ("status study=killed.yaml", "report study=study.yaml", "show study=study.yaml split=test", "clean"):
        assert turnlab(line)[0] == 0
    assert (files(), tables()) == (before, runs)


def test_clean_keeps_all_that_an_old_report_needs(turnlab, finished):
    assert turnlab("clean yes=true")[0] == 0
    assert "nothing to run" in turnlab("study=study.yaml")[1] and hashes() == finished


@pytest.mark.slow
def test_a_migration_can_be_killed_at_any_step(turnlab, finished):
    for steps in (0, 7, 50, 57, 80, 100):  # it writes some 48 files, renames them, and then tidies up
        assert subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, str(steps)]).returncode == -signal.SIGKILL
        assert "4 runs, 0 to run" in turnlab("plan study=study.yaml")[1]
    assert "nothing to run" in turnlab("study=study.yaml")[1] and hashes() == finished
    assert not list(STORE.glob("*/.*.new"))


def test_a_store_is_not_migrated_under_a_running_job(turnlab, finished):
    with Job(next(STORE.glob("rl-*"))).lock():
        status, output = turnlab("study=study.yaml")
    assert (status, "still running" in output) == (2, True)


@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.slow
def test_its_stages_follow_the_rule_of_the_cache(turnlab, finished, is_migrated):
    if is_migrated:
        turnlab("study=study.yaml")
    Path("lock.py").write_text(Path("lock.py").read_text() + "# A comment.\n")
    assert "4 runs, 0 to run" in turnlab("plan study=study.yaml")[1]
    Path("ranked.py").write_text(Path("ranked.py").read_text().replace(".mean(1)", ".sum(1)"))
    assert "4 runs, 2 to run" in (output := turnlab("plan study=study.yaml")[1]) and "ran: ranked.py." in output
    Path("lock_rules.py").write_text("def opens(action, key): return True")
    assert "4 runs, 4 to run" in turnlab("plan study=study.yaml")[1]


@pytest.fixture
def corrected(monkeypatch):
    """As if this release had corrected something that concerns every run."""
    correction = Correction(2, "locks are oiled", lambda stage: stage.kind == "rl")
    monkeypatch.setattr(versions, "CORRECTIONS", (*corrections.CORRECTIONS, correction))


@pytest.mark.slow
def test_an_upgrade_never_redoes_a_finished_study_and_extending_it_needs_a_word(turnlab, finished, corrected):
    before = tables()
    for line in ("study=study.yaml", SEARCH, "report study=study.yaml"):
        status, output = turnlab(line)
        assert (status, "lack a correction: locks are oiled" in output) == (0, True)
    assert (tables(), hashes()) == (before, finished) and "lacks_correction" in set(load(REPORT).warnings.code)
    for line in ("study=study.yaml seeds=3", SEARCH.replace("=3", "=4")):
        status, output = turnlab(line)
        assert (status, "locks are oiled" in output, "turnlab accept" in output) == (2, True, True)

    assert "4 runs, 4 to run" in turnlab("plan study=study.yaml redo=stale")[1]
    assert "the upgrade of turnlab" in turnlab("accept study=study.yaml")[1]
    status, output = turnlab("study=study.yaml seeds=3 algo=grpo")
    assert (status, "locks are oiled" in output) == (0, True) and hashes().items() > finished.items()


@pytest.mark.slow
def test_a_redo_after_an_upgrade_keeps_the_earlier_runs_and_their_report(turnlab, finished, corrected):
    before = tables()[0]
    status, output = turnlab("study=study.yaml redo=stale")
    assert status == 0 and "lacks_correction" not in output and hashes().items() > finished.items()
    assert "nothing to run" in (output := turnlab("study=study.yaml")[1]) and "lacks_correction" not in output
    assert list(load("reports/study/cpu-format-1").runs.run_id) == [row[0] for row in before]
