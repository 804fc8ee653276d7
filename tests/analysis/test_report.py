import math

import numpy as np
import pytest
from scipy import stats

from support import read_csv
from turnlab.analysis import effects, figures, frames
from turnlab.analysis.report import write_report
from turnlab.analysis.statistics import holm, interval
from turnlab.store.results import RunResult, StudyResults

CONFIG = {"policy": {"name": "other"}, "reward": {"density": "dense"}}


def study(scores, statuses=None):
    """From each arm's score for each seed. The first arm is the baseline."""
    runs = [
        RunResult(
            f"rl-{arm}{seed}",
            arm,
            seed,
            status := (statuses or {}).get((arm, seed), "done"),
            "out of memory" if status == "failed" else None,
            1000,
            1.0,
            "abc",
            {"test": {"success_start": 0.25, "success": score}},
            {"episodes": [0, 1000], "success": [0.25, score], "steps": [None, 90], "paid_steps": [None, 30]},
        )
        for arm, values in scores.items()
        for seed, score in enumerate(values)
    ]
    first, *others = scores
    arms = {arm: {"levels": {"reward.density": arm}, "config": CONFIG} for arm in scores}
    pairs = [(arm, first) for arm in others]
    return StudyResults("s", "cpu", "Which?", "turnlab", ["reward.density"], arms, pairs, {"test": "200 tasks"}, runs)


def test_the_interval_is_student_s_t_over_seeds():  # S1, S2
    (row,) = frames.summary(study({"a": [0.4, 0.5, 0.6]})).to_dict("records")
    half = 4.302653 * 0.1 / math.sqrt(3)
    assert [row[name] for name in ("n", "mean", "ci_low", "ci_high")] == pytest.approx([3, 0.5, 0.5 - half, 0.5 + half])
    assert (row["gain"], row["steps_per_reward"]) == (0.25, 3)


def test_intervals_on_three_seeds_cover_the_mean():  # S1
    bounds = np.array([interval(sample) for sample in np.random.default_rng(0).normal(size=(3000, 3))])
    assert np.mean((bounds[:, 0] < 0) & (bounds[:, 1] > 0)) == pytest.approx(0.95, abs=0.012)


def test_figures_draw_every_seed_and_the_t_interval():  # S1
    results = study({"a": [0.4, 0.5, 0.6]})
    drawn = dict(
        figures.figures(results, {name: getattr(frames, name)(results) for name in ("runs", "curves", "comparisons")})
    )
    scores, curves = drawn["scores"].axes[0], drawn["curves"].axes[0]
    assert scores.collections[0].get_offsets()[:, 0].tolist() == [0.4, 0.5, 0.6]
    assert tuple(scores.lines[0].get_xdata()) == interval([0.4, 0.5, 0.6])
    assert curves.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(interval([0.4, 0.5, 0.6])[1])


def test_one_seed_gives_no_interval_and_no_verdict(tmp_path):  # S2
    write_report(study({"a": [0.1], "b": [0.9]}), tmp_path)
    assert [(row["ci_low"], row["ci_high"]) for row in read_csv(tmp_path / "summary.csv")] == [("", "")] * 2
    assert read_csv(tmp_path / "comparisons.csv")[0]["verdict"] == "undecided"
    assert "One seed gives no interval" in (tmp_path / "table.md").read_text()


def test_failed_runs_are_shown_and_diverged_ones_count(tmp_path):  # S5, T10
    statuses = {("a", 1): "diverged", ("a", 2): "failed", ("b", 0): "pending"}
    write_report(study({"a": [0.8, 0.0, None], "b": [None]}, statuses), tmp_path)
    assert [row["status"] for row in read_csv(tmp_path / "runs.csv")] == ["done", "diverged", "failed", "pending"]
    a, b = read_csv(tmp_path / "summary.csv")
    assert [a[name] for name in ("n", "mean", "diverged", "failed")] == ["2", "0.4", "1", "1"]
    assert (b["n"], b["mean"]) == ("0", "")
    for name in ("table.md", "table.tex", "index.html"):
        assert "2 (1 diverged, 1 failed)" in (tmp_path / name).read_text()
    assert "seed 2, failed: out of memory" in (tmp_path / "table.md").read_text()


def test_comparisons_are_paired_and_corrected():
    scores = {
        "a": [0.1, 0.5, 0.8, 0.3],
        "b": [0.2, 0.61, 0.89, 0.4],
        "c": [0.15, 0.4, 0.85, 0.3],
        "d": [0, 0.4, 0.69, 0.2],
    }
    table = frames.comparisons(study(scores))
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
    results = study(scores)
    assert frames.comparisons(results).verdict.tolist() == ["undecided", "better", "undecided"]
    results.margin = 0.05
    write_report(results, tmp_path)
    rows = read_csv(tmp_path / "comparisons.csv")
    assert [(row["verdict"], bool(row["seeds_needed"])) for row in rows] == [
        ("equivalent", False),
        ("better", False),
        ("undecided", True),
    ]
    assert (tmp_path / "table.md").read_text().split("\n\n")[1] == (
        "Of 3 comparisons, 1 shows a difference, 1 shows equivalence within ±5 points and 1 is undecided. "
        "In the largest, 'c' beats 'a' by 20.0 ± 2.6 points."
    )


def test_main_effects_and_interactions_by_hand(tmp_path):
    scores = {"ax": [0.1, 0.2], "bx": [0.2, 0.4], "ay": [0.4, 0.4], "by": [0.9, 1.0]}
    results = study(scores)
    results.factors = ["f", "g"]
    for name, arm in results.arms.items():
        arm["levels"] = dict(zip("fg", name, strict=True))
    write_report(results, tmp_path)
    found = {row["effect"]: float(row["diff"]) for row in read_csv(tmp_path / "effects.csv")}
    assert found == pytest.approx({"f: b − a": 0.35, "g: y − x": 0.45, "f: b − a × g: y − x": 0.4})
    assert (tmp_path / "grid.pdf").exists()
    assert (tmp_path / "table.tex").read_text().isascii()
    del results.arms["by"]
    assert not effects.grid(results)


def test_the_area_and_the_episodes_to_a_threshold_by_hand():
    results = study({"a": [0.5] * 3})
    for run, curve in zip(results.runs, ([0, None, 0.8, 1], [0, None, 0.4, 0.6], [0, None, 0, 0]), strict=True):
        run.curve = {"episodes": [0, 10, 20, 100], "validation_success": curve}
    for results.threshold, median, reached in ((0.6, 100, 2), (0.7, math.inf, 1)):
        (row,) = frames.summary(results).to_dict("records")
        assert (row["auc"], row["to_threshold"], row["reached"]) == (pytest.approx((0.8 + 0.44) / 3), median, reached)


def test_an_arm_where_only_some_seeds_learn_gets_a_warning():  # S3
    results = study({"all": [0.6, 0.9, 0.7], "none": [0.25, 0.31, 0.2], "some": [0.26, 0.9, 0.22]})
    assert [note.partition(".")[0] for note in frames.two_fates(results)] == ["some: 1 of 3 learned"]


def test_labels_stay_text(tmp_path):
    name = r"=1+1 <script> | $\bad$ 50% a_b"
    results = study({name: [0.1, 0.2], "-0.5": [0.3, 0.5]})
    results.question = name
    write_report(results, tmp_path)
    assert [row["arm"] for row in read_csv(tmp_path / "summary.csv")] == [f"'{name}", "-0.5"]
    assert "<script>" not in (tmp_path / "index.html").read_text()
    assert r"\<script\> \| \$\\bad\$" in (tmp_path / "table.md").read_text()
    assert r"\$\textbackslash{}bad\$ 50\% a\_b" in (tmp_path / "table.tex").read_text()


def test_a_report_is_a_pure_function_of_the_stored_results(tmp_path):
    results = study({"a": [0.1, 0.2], "b": [0.3, 0.5]})
    results.save(tmp_path / "results.json")
    write_report(results, tmp_path / "first")
    write_report(StudyResults.load(tmp_path / "results.json"), tmp_path / "second")
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes(), path.name
