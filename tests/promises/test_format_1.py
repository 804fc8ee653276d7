"""format_1/ was stored by the first release, with `turnlab study=study.yaml keep=resumable`. Never make it again.

Its policy is a model of a few thousand weights, so that all kinds of file fit. Only the code's snapshot is left out.
"""

import json
import shutil
from pathlib import Path

import pytest

from support import made_up, read_csv
from turnlab import load
from turnlab.store.jobs import Job
from turnlab.store.results import StudyResults

STORED = Path(__file__).with_name("format_1")
REPORT = Path("reports/study/cpu")


@pytest.fixture(autouse=True)
def _copy(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("line", ["study=study.yaml", f"report from={REPORT}/results.json"])
def test_the_report_has_every_column_and_value_that_it_had(turnlab, line):
    for path in REPORT.glob("*.csv"):
        path.unlink()
    status, output = turnlab(line)
    assert status == 0, output
    assert "report" in line or "nothing to run" in output
    for path in (STORED / REPORT).glob("*.csv"):
        for old, new in zip(read_csv(path), read_csv(REPORT / path.name), strict=True):
            assert {key: number(new[key]) for key in old} == pytest.approx({key: number(old[key]) for key in old})


def test_a_redraw_leaves_a_folder_that_is_not_a_report_alone(turnlab):
    (paper := Path("paper")).mkdir()
    shutil.copy(REPORT / "results.json", paper)
    (paper / "grid.png").write_text("mine")
    status, output = turnlab("report from=paper/results.json")
    assert (status, "a folder of its own" in output) == (2, True)
    assert sorted(path.name for path in paper.iterdir()) == ["grid.png", "results.json"]


def number(text):
    try:
        return float(text)
    except ValueError:
        return text


def test_its_checkpoint_finishes_a_run_and_its_weights_play_a_new_test(turnlab):
    (run,) = Path("results/runs").glob("rl-*")
    weights, metrics = Job(run).result()["weights_sha256"], Job(run).metrics()
    (run / "done.json").unlink()  # as if it had been killed at the very end
    shutil.rmtree(run / "model")
    status, output = turnlab("study=study.yaml keep=resumable eval.tasks=4")
    assert status == 0, output
    assert "resumed from" in output
    assert (Job(run).result()["weights_sha256"], Job(run).metrics()) == (weights, metrics)
    assert [len(list(Path("results/runs").glob(f"{kind}-*"))) for kind in ("sft", "rl", "eval")] == [1, 1, 4]


def test_a_corrected_default_redoes_nothing_until_it_is_asked_to(turnlab, monkeypatch):
    monkeypatch.setattr(
        "turnlab.config.model_defaults.LARGE_MODEL_BYTES", 1
    )  # so its model now has a large one's learning rates
    status, output = turnlab("study=study.yaml")
    assert (status, "nothing to run" in output, "lack a correction: the defaults" in output) == (0, True, True)
    assert rates() == {1e-4}
    assert turnlab("study=study.yaml seeds=2")[0] == 2
    assert turnlab("study=study.yaml redo=stale")[0] == 0 and rates() == {1e-6}
    assert "lack a correction" not in turnlab("study=study.yaml")[1] and rates() == {1e-6}


def rates():
    return {arm["config"]["algo"]["lr"] for arm in StudyResults.load(REPORT / "results.json").arms.values()}


def test_a_longer_run_carries_on_from_its_checkpoint(turnlab):
    assert "resumed from" in turnlab("study=study.yaml train.updates=2 verbose=true")[1]


def test_a_report_whose_verdicts_were_withheld_gets_none(turnlab):
    results = made_up({"a": [0.1, 0.11], "b": [0.9, 0.92]})
    results.save(path := Path("mixed/results.json"))
    data = json.loads(path.read_text())
    for run in data["runs"]:
        run["versions"] = {"mine.py": {"rl": [run["arm"]]}}
    path.write_text(json.dumps(data | {"format": 1, "accepted": []}))
    opened = load(path)
    assert (len(opened.runs), len(opened.comparisons), len(opened.answer)) == (4, 0, 0)
    assert opened.warnings.code[0] == "mixed_code"
