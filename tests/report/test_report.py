"""The numbers, tables and figures of a report, from made-up results."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from support import made_up, read_csv
from turnlab.analysis import effects, frames
from turnlab.report import figures
from turnlab.report.build import Report, write_report
from turnlab.report.view import View
from turnlab.stats.estimates import Estimate, holm
from turnlab.store.results import FIGURES, Presentation, StudyResults

RENDERED = pytest.param("rendered", marks=[pytest.mark.figures, pytest.mark.slow])


def interval(values):
    return Estimate.of_mean(values).interval()


def test_the_interval_is_student_s_t_over_seeds():  # S1, S2
    (row,) = frames.summary(made_up({"a": [0.4, 0.5, 0.6]})).to_dict("records")
    half = 4.302653 * 0.1 / math.sqrt(3)
    assert [row[name] for name in ("n", "mean", "ci_low", "ci_high")] == pytest.approx([3, 0.5, 0.5 - half, 0.5 + half])
    assert (row["gain"], row["steps_per_reward"]) == (0.25, 3)


def test_intervals_on_three_seeds_cover_the_mean():  # S1
    bounds = np.array([interval(sample) for sample in np.random.default_rng(0).normal(size=(3000, 3))])
    assert np.mean((bounds[:, 0] < 0) & (bounds[:, 1] > 0)) == pytest.approx(0.95, abs=0.012)


def drawn(results, width=6):
    report = Report(results)
    return {each.name: each.draw(width) for each in figures.figures(report.view, report.data, {}, "")}


def test_figures_draw_every_seed_and_the_t_interval():  # S1
    made = drawn(made_up({"a": [0.4, 0.5, 0.6]}))
    scores, curves = made["scores"].axes[0], made["curves"].axes[0]
    assert scores.collections[0].get_offsets()[:, 0].tolist() == [40, 50, 60]
    assert tuple(scores.lines[0].get_xdata()) == interval([40, 50, 60])
    assert curves.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(interval([40, 50, 60])[1])


def means(figure):
    """The lines of its first panel that are not single seeds."""
    return [line for line in figure.axes[0].lines if line.get_alpha() is None]


def test_an_arm_keeps_its_colour_in_every_figure_and_order():
    results = made_up({"a": [0.4, 0.5, 0.6], "b": [0.6, 0.9, 0.7]})
    first = drawn(results)["curves"].axes[0].lines[0].get_color()
    results.report = Presentation(order=["b"], colours={"b": "#123456"}, labels={"b": "Bee"}, limits=[0.5, 1])
    made = drawn(results)
    rows = made["scores"].axes[0]
    assert [label.get_text() for label in rows.get_yticklabels()] == ["Bee", "a"]
    assert rows.get_xlim() == (50, 100)
    for lines in (rows.lines[0:4:2], means(made["curves"]), means(made["time"])):
        assert [line.get_color() for line in lines] == ["#123456", first]


def test_a_diverged_run_stays_in_the_curve_and_its_area():  # S5
    results = made_up({"a": [1.0, 0.0]}, {("a", 1): "diverged"})
    results.runs[0].curve = {"update": [0, 1, 2], "episodes": [0, 100, 1000], "validation_success": [1, 1, 1]}
    results.runs[1].curve = {"update": [0, 1], "episodes": [0, 100], "validation_success": [1, 0]}
    assert means(drawn(results)["curves"])[0].get_ydata().tolist() == [100, 50, 50]
    assert frames.summary(results).auc[0] == pytest.approx((1 + 0.05) / 2)


def test_unequal_budgets_and_tuning_are_pointed_out(tmp_path):  # S7
    results = made_up({"a": [0.1, 0.2], "b": [0.4, 0.6]})
    assert not Report(results).warnings
    results.runs[2].episodes = 3000  # the arm's other seed is like the baseline's
    results.tuning = {"space": {"algo.lr": "1, 2"}, "seeds": [9], "trials": {"a": 2, "b": 30}}
    assert write_report(results, tmp_path).warnings == [
        "Compared arms trained on unequal numbers of RL episodes, from 1,000 to 3,000. [unequal_budgets]",
        "Tuning was unequal: arms had from 2 to 30 trials. [unequal_budgets]",
    ]
    assert "a: 2; b: 30" in (tmp_path / "hyperparameters.tex").read_text()


def test_a_logged_metric_can_be_the_headline_and_lower_can_be_better():
    results = made_up({"a": [0.5] * 3, "b": [0.5] * 3})
    for run, kl in zip(results.runs, (3, 4, 5, 1, 2.1, 2.9), strict=True):
        run.curve["kl"] = [None, kl]
    results.report = Presentation(metric="kl", better="lower")
    assert frames.summary(results)["mean"].tolist() == [4, 2]
    assert frames.comparisons(results)[["diff", "verdict"]].values.tolist() == [[pytest.approx(-2), "better"]]


@pytest.mark.figures
def test_one_seed_gives_no_interval_and_no_verdict(tmp_path):  # S2
    write_report(made_up({"a": [0.1], "b": [0.9]}), tmp_path)
    assert [(row["ci_low"], row["ci_high"]) for row in read_csv(tmp_path / "summary.csv")] == [("", "")] * 2
    assert read_csv(tmp_path / "comparisons.csv")[0]["verdict"] == "undecided"
    assert "One seed gives no interval" in (tmp_path / "table.md").read_text()
    assert Image.open(tmp_path / "scores.png").width == 6.75 * 144


def test_failed_runs_are_shown_and_diverged_ones_count(tmp_path):  # S5, T10
    statuses = {("a", 1): "diverged", ("a", 2): "failed", ("b", 0): "pending"}
    write_report(made_up({"a": [0.8, 0.0, None], "b": [None]}, statuses), tmp_path)
    assert [row["status"] for row in read_csv(tmp_path / "runs.csv")] == ["done", "diverged", "failed", "pending"]
    a, b = read_csv(tmp_path / "summary.csv")
    assert [a[name] for name in ("n", "mean", "diverged", "failed")] == ["2", "0.4", "1", "1"]
    assert (b["n"], b["mean"]) == ("0", "")
    for name in ("table.md", "table.tex", "index.html"):
        assert "2 (1 diverged, 1 failed)" in (tmp_path / name).read_text()
    assert "seed 2: failed: out of memory" in (tmp_path / "table.md").read_text()


def test_comparisons_are_paired_and_corrected():
    scores = {
        "a": [0.1, 0.5, 0.8, 0.3],
        "b": [0.2, 0.61, 0.89, 0.4],
        "c": [0.15, 0.4, 0.85, 0.3],
        "d": [0, 0.4, 0.69, 0.2],
    }
    table = frames.comparisons(made_up(scores))
    assert table.verdict.tolist() == ["better", "undecided", "worse"]
    assert table.p_adjusted[2] == pytest.approx(3 * stats.ttest_rel(scores["d"], scores["a"]).pvalue)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_a_margin_gives_equivalence_and_the_page_opens_with_the_answer(tmp_path):
    scores = {
        "a": [0.5, 0.6, 0.7, 0.8],
        "b": [0.51, 0.59, 0.71, 0.8],
        "c": [0.7, 0.82, 0.88, 1],
        "d": [0.4, 0.7, 0.6, 1],
    }
    results = made_up(scores)
    assert frames.comparisons(results).verdict.tolist() == ["undecided", "better", "undecided"]
    results.margin = 0.05
    write_report(results, tmp_path)
    rows = read_csv(tmp_path / "comparisons.csv")
    assert [(row["verdict"], bool(row["seeds_needed"])) for row in rows] == [
        ("equivalent", False),
        ("better", False),
        ("undecided", True),
    ]
    assert (tmp_path / "table.md").read_text().split("\n\n")[1].startswith("**Yes: 'reward.density=c' beats ")


def test_main_effects_and_interactions_by_hand(tmp_path):
    scores = {"ax": [0.1, 0.2], "bx": [0.2, 0.4], "ay": [0.4, 0.4], "by": [0.9, 1.0], "extra": [0, 0.1]}
    results = made_up(scores)
    results.factors = ["f", "g"]
    for name, arm in results.arms.items():
        arm["levels"] = dict(zip("fg", name, strict=True)) if name != "extra" else {}
    write_report(results, tmp_path)
    found = {row["effect"]: float(row["diff"]) for row in read_csv(tmp_path / "effects.csv")}
    assert found == pytest.approx({"f: b − a": 0.35, "g: y − x": 0.45, "f: b − a × g: y − x": 0.4})
    assert (tmp_path / "grid.pdf").exists()
    assert (tmp_path / "table.tex").read_text().isascii()
    results.report.order = ["y", "extra"]
    assert View(results).arms == ["ay", "by", "extra", "ax", "bx"]
    results.arms["by"]["levels"] = {}
    assert not effects.full_grid(results)


def test_the_area_and_the_episodes_to_a_threshold_by_hand():
    results = made_up({"a": [0.5] * 3})
    for run, curve in zip(results.runs, ([0, None, 0.8, 1], [0, None, 0.4, 0.6], [0, None, 0, 0]), strict=True):
        run.curve = {"episodes": [0, 10, 20, 100], "validation_success": curve}
    for results.threshold, median, reached in ((0.6, 100, 2), (0.7, math.inf, 1)):
        (row,) = frames.summary(results).to_dict("records")
        assert (row["auc"], row["to_threshold"], row["reached"]) == (pytest.approx((0.8 + 0.44) / 3), median, reached)


def test_an_arm_where_only_some_seeds_learn_gets_a_warning():  # S3
    results = made_up({"all": [0.6, 0.9, 0.7], "none": [0.25, 0.31, 0.2], "some": [0.26, 0.9, 0.22]})
    found = [(each.code, each.arm, each.message.partition(".")[0]) for each in Report(results).warnings]
    assert found == [("two_fates", "some", "1 of 3 seeds improved, and the rest did not")]


def test_labels_stay_text(tmp_path):
    name = r"=1+1 <script> | $\bad$ 50% a_b"
    results = made_up({name: [0.1, 0.2], "-0.5": [0.3, 0.5]})
    results.question = name
    write_report(results, tmp_path)
    assert [row["arm"] for row in read_csv(tmp_path / "summary.csv")] == [f"'{name}", "-0.5"]
    assert (tmp_path / "index.html").read_text().count("<script>") == 1  # the page's own
    assert r"\<script\> \| \$\\bad\$" in (tmp_path / "table.md").read_text()
    assert r"\$\textbackslash{}bad\$ 50\% a\_b" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize("figures", ["built", RENDERED])
def test_a_report_is_a_pure_function_of_the_stored_results(tmp_path, figures):
    results = made_up({"a": [0.1, 0.2], "b": [0.3, 0.5]})
    results.save(tmp_path / "results.json")
    write_report(results, tmp_path / "first")
    write_report(StudyResults.load(tmp_path / "results.json"), tmp_path / "second")
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes(), path.name


@pytest.mark.parametrize("figures", ["built", RENDERED])
def test_every_kind_of_figure_is_drawn(tmp_path, figures):
    results = made_up({"ax": [0.1, 0.2, 0.4], "bx": [0.2, 0.4, 0.5], "ay": [0.4, 0.4, 0.7], "by": [0.9, 1.0, 0.6]})
    results.factors, results.report.by, results.report.and_by = ["f", "g"], "depth", "site"
    results.report.patterns = {"retrying": "again"}
    results.task_lists = [{f"t{task}": {"depth": str(task % 2), "site": "ab"[task // 5]} for task in range(10)}]
    for name, arm in results.arms.items():
        arm |= {"levels": {"f": str(ord(name[0])), "g": name[1]}, "config": arm["config"] | {"context": {"k": name}}}
    for run in results.runs:
        run.curve |= {"tokens": [None, 2000], "judged_success": [0.3, 0.9]}
        run.reasoning = [{"update": 1, "turns": 4, "texts": {"Try again.": 1 + run.seed}}]
        run.curve |= {f"validation_success/depth={depth}": [0.1, 0.5] for depth in (0, 1)} | {"response_length": [5, 9]}
        scores = [run.scores["test"]["success"], 0.1 * run.seed] * 5
        run.tasks = {"test": {"list": 0, "success": scores, "fewest_steps": [2, 3] * 5}}
        run.scores["test"]["pass@2"], run.ends["test"] = 1.0, {"won": 1, "lost": 2}
        run.endings["test"] = [["after", ending, len(ending), 1] for ending in ("won", "lost", "lost: drowned")]
    two_sets = made_up({"a": [0.4]})
    two_sets.test_sets["far"], two_sets.runs[0].scores["far"] = "others", {"success_start": 0.0, "success": 0.2}

    pages = {tmp_path / name: write_report(each, tmp_path / name) for name, each in (("a", results), ("b", two_sets))}
    paths = [folder / name for folder, page in pages.items() for name in page.figures]
    assert {path.name for path in paths} == set(FIGURES)
    for path in paths if figures == "rendered" else ():
        assert all(Path(f"{path}{end}").read_bytes().startswith(b"%PDF") for end in (".pdf", "-column.pdf"))
        assert len(Image.open(f"{path}.png").getcolors()) > 20


def test_reasoning_is_searched_when_the_report_is_drawn():
    results = made_up({"a": [0.4, 0.5]})
    texts = {"It FAILED, so I will try again.": 2, "failed twice": 1, "Nothing here.": 4}
    results.runs[0].reasoning = [{"update": 1, "turns": 10, "texts": texts}]
    row = frames.curves(results).iloc[1]
    assert [row[f"reasoning/{name}"] for name in ("diagnosing", "retrying", "checking")] == [0.3, 0.2, 0]
    assert row["reasoning_words/diagnosing"] == pytest.approx((2 * 7 + 2) / 3)
    results.report.patterns = {"mine": "^no"}
    axis = drawn(results)["reasoning"].axes[0]
    assert (axis.get_ylabel(), axis.lines[0].get_ydata().tolist()) == ("mine (% of turns)", [40])


def test_arms_with_other_contexts_are_drawn_against_tokens():
    results = made_up({"a": [0.4, 0.5], "b": [0.6, 0.9]})
    for run in results.runs:
        run.curve["tokens"] = [None, 2000 if run.arm == "a" else 5000]
    assert "tokens" not in drawn(results)
    results.arms["b"]["config"] = results.arms["b"]["config"] | {"context": {"k": 4}}
    assert [line.get_xdata().tolist() for line in means(drawn(results)["tokens"])] == [[0, 2], [0, 5]]
