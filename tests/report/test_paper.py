"""Figures and tables as a paper needs them."""

from pathlib import Path

import numpy as np
import pytest

from support import SMALL, compiled, made_up, read_csv
from turnlab.report import figures, layout, maths
from turnlab.report.build import Report, write_report
from turnlab.store.results import Presentation


def drawn(results, name):
    report = Report(results)
    with layout.style(results.report):
        return next(each for each in figures.figures(report.view, report.data, {}, "") if each.name == name).draw(6)


def test_two_seeds_are_shown_as_they_are(tmp_path):
    results = made_up({"a": [0.3, 0.34], "b": [0.0, 0.74]})
    page = write_report(results, tmp_path)
    assert page.tables[0].rows[1][3:7] == ["37.0 [0.0, 74.0]", "0.0", "74.0", "+12.0 [-25.0, +49.0]"]
    assert "Brackets hold each seed's own value" in page.tables[0].caption
    assert page.reading_order()[0].rows[0][-3] == "+5.0 [-30.0, +40.0]"
    assert "470" not in (tmp_path / "table.md").read_text()
    row = read_csv(tmp_path / "summary.csv")[1]
    assert float(row["ci_high"]) == 1 and not any("by seed" in name for name in row)


def test_no_table_or_figure_has_an_interval_of_two_seeds():
    results = made_up({"a": [0.3, 0.34], "b": [0.0, 0.74]})
    for run in results.runs:
        run.curve["validation_success"] = run.curve["success"]
        run.scores |= dict.fromkeys(("far", "near"), run.scores["test"])
    results.test_sets |= {"far": "others", "near": "more"}
    assert not [cell for table in Report(results).page().tables for row in table.rows for cell in row if "±" in cell]
    assert drawn(results, "differences").axes[0].get_xlim()[1] < 10


def test_an_interval_gives_way_only_where_it_is_wider_than_the_scale():
    rows = Report(made_up({"a": [0.3, 0.4, 0.5], "b": [0.0, 0.1, 1.0]})).page().tables[0].rows
    assert [row[3] for row in rows] == ["40.0 ± 24.8", "36.7 [0.0, 10.0, 100.0]"]


@pytest.mark.parametrize("scores", [[0.3, 0.45], [0.3, 0.32, 0.45]])
def test_curves_draw_each_seed_and_their_axes_follow_the_data(scores):
    (axis,) = drawn(made_up({"a": scores}), "curves").axes
    *seeds, mean = axis.lines
    assert [line.get_ydata()[-1] for line in seeds] == pytest.approx([100 * score for score in scores])
    assert mean.get_ydata()[-1] == pytest.approx(100 * np.mean(scores))
    assert all(line.get_linewidth() < mean.get_linewidth() / 2 for line in seeds)
    assert axis.get_ylim() == pytest.approx((25 - 1.6, 45 + 1.6))
    assert bool(axis.collections[0].get_paths()) == (len(scores) > 2)  # the band


def test_a_flat_rate_is_not_blown_up():
    assert layout.around([0.0, 0.5], (0, 100)) == pytest.approx((-0.25, 10.8))


@pytest.mark.slow
@pytest.mark.figures
def test_maths_and_captions_are_the_author_s_and_other_dollars_stay_text(tmp_path):
    results = made_up({"a": [0.3, 0.4, 0.5], "b $x$": [0.5, 0.6, 0.8]})
    results.question = f"Is $5 or {maths.OPEN}\\input{{/etc/passwd}}{maths.CLOSE} text?"
    captions = {"curves": r"With $\gamma^{t}$, for \$5.", "summary": "Mine.", "tags": "Not there."}
    results.report = Presentation(maths=True, labels={"a": r"$\lambda_{1} = 0.95$ & more"}, captions=captions)
    page = write_report(results, tmp_path)
    table, html = (tmp_path / "table.tex").read_text(), (tmp_path / "index.html").read_text()
    assert r"$\lambda_{1} = 0.95$ \& more" in table and r"b \$x\$" in table and r"\caption{Mine. The best" in table
    assert r"\caption{With $\gamma^{t}$, for \$5.}" in (tmp_path / "figures.tex").read_text()
    assert r"$\lambda_{1} = 0.95$ \& more" in (tmp_path / "table.md").read_text()
    assert r'alt="\lambda_{1} = 0.95"' in html
    assert html.index('id="answer"') < html.index('id="figure-curves"') < html.index("<table>")
    assert page.notes[-1].endswith("this report lacks: tags.")
    legend = [text.get_text() for text in drawn(results, "curves").legends[0].texts]
    assert legend == [r"$\lambda_{1} = 0.95$ & more", r"reward.density=b \$x\$"]
    assert maths.converted(results.question, formula=lambda formula: "MATHS").count("MATHS") == 0
    compiled(tmp_path, "table", "figures")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (r"captions: {curves: '$\input{x}$'}", "not maths that Matplotlib can draw"),
        (r"captions: {curves: '$a % b$'}", "a backslash before any %"),
        (r"captions: {curves: 'costs $5'}", "is not closed"),
        (r'captions: {curves: "$\beta$"}', "needs single quotes"),
        ("captions: {curve: Mine.}", "Did you mean 'curves'"),
        ("x: step", "report.x"),
        ("smooth: 0", "report.smooth"),
        ("and_by: site", "report.by must name another"),
        ("sweep: algo", "unknown factor"),
        ("figure: score", "Did you mean 'scores'"),
    ],
)
def test_what_cannot_be_set_is_refused_before_a_run(turnlab, entry, said):
    Path("s.yaml").write_text(f"{SMALL}report:\n  maths: true\n  {entry}")
    status, output = turnlab("plan study=s.yaml")
    assert (status, said in output) == (2, True), output


def test_two_test_sets_get_a_table_that_leaves_the_others_their_numbers(tmp_path):
    results = made_up({"a": [0.3, 0.4, 0.5]})
    results.test_sets["far"] = "100 other tasks"
    for run in results.runs:
        run.scores["far"] = {"success_start": 0.0, "success": run.scores["test"]["success"] / 2}
    page = write_report(results, tmp_path)
    assert (page.tables[0].name, page.tables[-1].rows) == ("summary", [["a", "40.0 ± 24.8", "20.0 ± 12.4"]])
    assert r"\label{tab:s:test-sets:1}" in (tmp_path / "test_sets.tex").read_text()
