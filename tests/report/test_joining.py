"""What an author takes from a report: joined studies, marks in LaTeX, and tables and figures in Python."""

from pathlib import Path

import pandas as pd
import pytest

from support import made_up
from turnlab import InputError, load
from turnlab.analysis.joining import join
from turnlab.report import latex
from turnlab.report.build import Report

SCORES = {"1": [0.2, 0.21, 0.23], "10": [0.8, 0.82, 0.85], "null": [0.6, 0.95, 0.7]}


def saved(name, scores, **changes):
    results = made_up(scores)
    vars(results).update(study=name, **changes)
    results.save(Path(name, "results.json"))


@pytest.mark.parametrize(("better", "bold", "underlined"), [("higher", "82.3", ["75.0"]), ("lower", "21.3", ["75.0"])])
def test_latex_marks_the_best_arm_and_those_not_told_from_it(better, bold, underlined):
    results = made_up(SCORES | {"null": [0.25, 1, 1]})
    results.report.better = better
    text = latex.tables(Report(results).page().tables[:1], "s")
    assert [part[:4] for part in text.split(r"\textbf{")[1:]] == [bold]
    assert [part[:4] for part in text.split(r"\underline{")[1:]] == underlined


@pytest.mark.parametrize(("shift", "is_tested"), [(0, True), (2, False), (7, False)])
def test_studies_without_two_shared_seeds_get_a_warning_and_no_underline(shift, is_tested):
    ours, theirs = made_up({"a": [0.5, 0.9, 0.7]}), made_up({"a": [0.6, 0.5, 0.7]})
    for run in theirs.runs:
        run.seed += shift
    page = Report(join({"ours": ours, "theirs": theirs})).page()
    assert (r"\underline{" in latex.tables(page.tables[:1], "s")) == is_tested
    assert any("ours and theirs share too few seeds" in line for line in page.warnings) != is_tested


def test_a_joined_report_says_how_to_run_its_studies_without_the_author_s_folders():
    studies = {name: made_up(SCORES) for name in "ab"}
    for name, each in studies.items():
        each.command, each.sources = f"turnlab study=/home/me/{name}.yaml", {"command": f"turnlab study={name}.yaml"}
    assert Report(join(studies)).page().command == "turnlab study=a.yaml && turnlab study=b.yaml"


def test_one_report_joins_the_arms_of_several_studies(turnlab):
    saved("ours", SCORES)
    saved("theirs", {"10": [0.5, 0.52, 0.56], "100": [0.9, 0.9, 0.9]}, test_sets={"test": "200 tasks (test)"})
    status, output = turnlab("report from=ours/results.json,theirs")
    results = load("reports/ours+theirs/joined")
    assert status == 0 and "exploratory" in output and results.answer.empty
    assert list(results.summary.study) == ["ours"] * 3 + ["theirs"] * 2
    across = results.comparisons.set_index(["a", "b"])["diff"]
    assert across["study=theirs, 10", "study=ours, 10"] == pytest.approx(-0.89 / 3)
    assert across["study=theirs, 100", "study=ours, 1"] == pytest.approx(0.9 - 0.64 / 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [("ours,other", "share no test set"), ("ours,ours", "the same study"), ("ours,none", "no file")],
)
def test_reports_that_cannot_be_compared_are_not_joined(turnlab, line, message):
    saved("ours", SCORES)
    saved("other", SCORES, test_sets={"test": "50 other tasks"})
    status, output = turnlab(f"report from={line}")
    assert status == 2 and message in output and not Path("reports").exists()


def test_results_have_every_table_with_numeric_levels_and_every_figure(turnlab):
    saved("ours", SCORES)
    assert turnlab("report from=ours/results.json")[0] == 0
    results = load("ours")
    for path in Path("ours").glob("*.csv"):
        assert list(getattr(results, path.stem)) == list(pd.read_csv(path))
    assert results.summary["reward.density"].fillna(-1).tolist() == [1, 10, -1]
    assert results.figure("scores", column=True).get_figwidth() == 3.25 < results.figure("scores").get_figwidth()
    with pytest.raises(InputError, match="scores"):
        results.figure("score")
