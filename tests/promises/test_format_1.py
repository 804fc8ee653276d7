"""format_1/ was stored by the first release, with `turnlab study=study.yaml keep=resumable`. Never make it again.

Its policy is a model of a few thousand weights, so that all kinds of file fit. Only the code's snapshot is left out.
"""

import shutil
from pathlib import Path

import pytest

from support import read_csv
from turnlab.store.files import read_lines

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


def number(text):
    try:
        return float(text)
    except ValueError:
        return text


def test_its_tasks_weights_and_checkpoint_carry_a_run_on(turnlab):
    stored = {path.name for path in Path("results/runs").iterdir()}
    status, output = turnlab("study=study.yaml seeds=1 train.updates=2 keep=resumable")
    assert status == 0, output
    new = [path for path in Path("results/runs").glob("*-*") if path.name not in stored]
    assert sorted(path.name.partition("-")[0] for path in new) == ["eval", "rl"]
    (longer,) = (path for path in new if path.name.startswith("rl"))
    assert "resumed from" in (longer / "log.txt").read_text()
    (_, old), (_, carried, _) = map(read_lines, (*STORED.rglob("metrics.jsonl"), longer / "metrics.jsonl"))
    assert carried["seconds"] == old["seconds"]
