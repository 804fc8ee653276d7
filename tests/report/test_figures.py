"""Sweeps, kinds of failure, scores by difficulty, and the settings of learning curves."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import COMMAND, CONFIG, made_up, read_csv
from turnlab.analysis import endings
from turnlab.analysis.joining import join
from turnlab.report import figures, layout, rendering
from turnlab.report.build import Report, write_report
from turnlab.report.results import Results
from turnlab.report.sweep_figure import positions
from turnlab.store.results import Presentation
from turnlab.types import Observation, Step

MARKUP = r"$\bad{$ <b>_"


def drawings(results):
    report = Report(results)
    return {each.name: each for each in figures.figures(report.view, report.data, {}, "")}


def drawn(results, name, width=3.25):
    with layout.style(results.report):
        return drawings(results)[name].draw(width)


def means(axis):
    return [line.get_xydata().round(6).tolist() for line in axis.lines if line.get_linewidth() == 1.5]


def texts(labels):
    return [label.get_text() for label in labels]


def swept(levels):
    """Make a study of `k` and `algo`. Its nth level has a mean of n / 10 with `a`, and 0.5 more with `b`."""
    cells = {
        f"k={k}, algo={algo}": (k, algo, n / 10 + more)
        for n, k in enumerate(levels, 1)
        for algo, more in (("a", 0), ("b", 0.5))
    }
    results = made_up({arm: [mean - 0.01, mean, mean + 0.01] for arm, (_, _, mean) in cells.items()})
    results.factors = ["k", "algo"]
    for arm, (k, algo, _) in cells.items():
        results.arms[arm]["levels"] = {"k": k, "algo": algo}
    return results


def test_a_sweep_has_a_line_for_each_level_with_intervals_and_published_marks(tmp_path):
    results = swept(["4", "1", "2"])
    published = [{"arm": "k=2, algo=b", "test_set": "test", "success": 0.33}]
    results.report.published = {"source": "a paper", "model": "other", "scores": published}
    figure = drawn(results, "sweep")
    (axis,) = figure.axes
    assert means(axis) == [[[1, 20], [2, 30], [4, 10]], [[1, 70], [2, 80], [4, 60]]]
    assert axis.collections[0].get_segments()[0][:, 1] == pytest.approx([20 - 2.484, 20 + 2.484], abs=1e-3)
    assert axis.lines[-1].get_xydata().tolist() == [[2, 33]]
    assert texts(figure.legends[0].texts) == ["algo=a", "algo=b", "published"]
    assert write_report(results, tmp_path).main_figure == "sweep"


def test_an_arm_without_a_number_is_a_level_line():
    (axis,) = drawn(swept(["1", "2", "all"]), "sweep").axes
    assert [line.get_ydata()[0] for line in axis.lines if line.get_linestyle() == "--"] == pytest.approx([30, 80])


def varying(factor, levels, **settings):
    results = made_up({f"{factor}={level}": [score] * 2 for level, score in levels.items()})
    results.factors = [factor]
    for arm, level in zip(results.arms.values(), levels, strict=True):
        arm.update(levels={factor: level}, config=CONFIG | settings)
    return results


def test_a_joined_sweep_places_arms_by_their_settings_and_not_by_spelling():
    rates = varying("algo.lr", {"1.0": 0.1, "2.0": 0.2})
    worlds = varying("world", {"small": 0.3, "large": 0.4}, algo={"lr": 2.0})
    axes = drawn(join({"rates": rates, "worlds": worlds}), "sweep", 6).axes
    assert {axis.get_title(): means(axis) for axis in axes} == {
        "world=unset": [[[1, 10], [2, 20]]],
        "world=small": [[[2, 30]]],
        "world=large": [[[2, 40]]],
    }


def test_the_published_score_of_a_level_line_is_at_the_left():
    results, scores = swept(["1", "2", "all"]), [{"arm": "k=all, algo=b", "test_set": "test", "success": 0.33}]
    results.report.published = {"source": "a paper", "model": "other", "scores": scores}
    figure = drawn(results, "sweep")
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[1, 33]]
    assert "published" in texts(figure.legends[0].texts)


def test_a_command_s_sweep_is_in_its_own_units():
    results = made_up({"0": [3.0, 5.0], "0.04": [200.0, 300.0]})
    results.program, results.report.metric = {"score": "eval_reward", "step": "step", "better": "higher"}, "score"
    for run in results.runs:
        run.curve["score"] = run.curve.pop("success")
        run.scores["test"] |= {"success": 0.25, "score_start": None, "score": run.scores["test"]["success"]}
    (axis,) = drawn(results, "sweep").axes
    assert (means(axis), axis.get_ylabel()) == ([[[0, 4], [0.04, 250]]], "eval_reward")


@pytest.mark.parametrize(
    ("values", "places"),
    [([1e-5, 1e-4, 1e-2], [-5, -4, -2]), ([0, 0.01, 0.1, 1], [-3, -2, -1, 0]), ([1, 2, 4], None), ([1, 5, 9], None)],
)
def test_the_axis_is_logarithmic_where_that_spreads_the_levels(values, places):
    assert positions(values) == (pytest.approx(places or values), bool(places))


def test_no_figure_is_drawn_without_something_to_show():
    results = made_up({"a": [0.1, 0.2], "1": [0.3, 0.4]})
    for run in results.runs:
        run.ends["test"], run.curve["response_length"] = {"won": 1, "lost": 2}, [2.0, 2.1]
    assert set(drawings(results)) == {"scores", "differences", "curves", "time"}


@pytest.mark.parametrize(
    ("actions", "more", "kind"),
    [
        ("abccc", {}, "out of steps: loop"),
        ("cabab", {}, "out of steps: loop"),
        ("aaabb", {}, "out of steps"),
        ("aa", {}, "out of steps"),
        ("", {}, "out of steps"),
        ("aaaa", {"invalid": 2}, "out of steps: invalid actions"),
        ("abcd", {"invalid": 1}, "out of steps"),
        ("aaaa", {"end": "won"}, "won"),
        ("aaaa", {"end": "won", "outcome": "stumbled"}, "won"),
        ("aaaa", {"end": "lost", "outcome": "drowned"}, "lost: drowned"),
    ],
)
def test_endings_are_sorted_without_a_judge(actions, more, kind):
    messages = [{"content": "goal"}]
    for turn, action in enumerate(actions):
        messages += [{"content": "A room."}, {"content": f"<think>{turn}</think>{action}"}]
    assert endings.kind_of({"end": "out_of_steps", "steps": len(actions), "messages": messages} | more) == kind


def test_one_action_in_changing_rooms_is_no_loop():
    assert not endings.ends_in_loop([{"content": text} for text in "g1a2a3a4a"])


def test_an_outcome_is_a_name():
    with pytest.raises(TypeError, match="such as 'drowned', not True"):
        Step(Observation(""), outcome=True)


def test_failures_and_steps_are_means_over_seeds_and_a_scored_arm_has_no_start():
    results = made_up({"a": [0.5, 0.75], "expert": [1.0]})
    results.arms["expert"]["config"] = CONFIG | {"policy": {"name": "expert"}}
    afters = ([("lost: drowned", 1, 1), ("won", 2, 1)], [("lost", 3, 1), ("won", 2, 3)], [("won", 2, 4)])
    for run, after in zip(results.runs, afters, strict=True):
        run.ends["test"], run.endings["test"] = {}, [["before", "lost", 3, 4], *(["after", *row] for row in after)]
    figure = drawn(results, "failures")
    assert texts(figure.legends[0].texts) == ["lost", "lost: drowned", "won", "before RL", "after RL"]
    widths = [[path.get_extents().width for path in part.get_paths()] for part in figure.axes[0].collections]
    assert widths == [[12.5, 100, 0], [25, 0, 0], [62.5, 0, 100]]  # a after RL, a before it, and the expert
    outline = drawn(results, "steps").axes[0].lines[0]
    assert outline.get_xydata().tolist() == [[0, 0], [1, 25], [2, 62.5], [3, 12.5], [4, 0]]


def test_the_legend_of_the_curves_leaves_out_an_arm_that_has_none():
    results = made_up({"a": [0.5], "b": [0.7], "without_rl": [0.25]})
    results.runs[2].curve = {"update": [0], "episodes": [0], "seconds": [0], "success": [None]}
    assert texts(drawn(results, "curves").legends[0].texts) == ["reward.density=a", "reward.density=b"]


def tagged(values, **settings):
    """Make a study of 20 tasks. `a` wins the first 5 before RL and 15 after it, and `b` the first 10 in fewer steps."""
    results = made_up({"a": [0.75], "b": [0.5]})
    results.report = Presentation(by="depth", **settings)
    results.task_lists = [{f"t{n}": {"depth": values[n >= 10], "site": "xy"[n % 2]} for n in range(20)}]
    for run, steps in zip(results.runs, ([7] * 15 + [None] * 5, [3] * 10 + [None] * 10), strict=True):
        success = [int(each is not None) for each in steps]
        run.tasks["test"] = {"list": 0, "success_start": [1] * 5 + [0] * 15, "success": success, "fewest_steps": steps}
    return results


def test_success_and_gain_by_a_tag_are_lines_for_numbers_and_bars_for_words():
    success, gain = drawn(tagged(["4", "10"]), "tags").axes
    assert means(success) == [[[4, 100], [10, 50]], [[4, 100], [10, 0]]]
    assert means(gain) == [[[4, 50], [10, 50]], [[4, 50], [10, 0]]]
    assert texts(gain.get_xticklabels()) == ["4\n(10)", "10\n(10)"]
    assert [bar.get_height() for bar in drawn(tagged(["easy", "hard"]), "tags").axes[0].patches] == [100, 50, 100, 0]


@pytest.mark.parametrize(("better", "word"), [("higher", "Gain"), ("lower", "Change")])
def test_a_rise_is_a_gain_only_where_higher_is_better(better, word):
    assert drawn(tagged(["4", "10"], better=better), "tags").axes[1].get_ylabel().startswith(word)


@pytest.mark.parametrize("values", [(4, 10), ("4", "hard")])
def test_results_give_a_numeric_tag_as_numbers(tmp_path, values):
    results = Results(tagged(list(map(str, values))), tmp_path)
    assert set(results.tag_summary.tag) == set(results.tag_comparisons.tag) == set(values)


def test_success_by_two_tags_and_by_the_fewest_steps_of_any_arm(tmp_path):
    results = tagged(["easy", "hard"], and_by="site")
    assert texts(drawn(results, "two_tags", 6).axes[0].texts) == ["100.0\n(5)", "60.0\n(5)", "100.0\n(5)", "40.0\n(5)"]
    (axis,) = drawn(results, "steps_needed").axes
    assert means(axis) == [[[3, 100], [7, 100]], [[3, 100], [7, 0]]]
    assert texts(axis.get_xticklabels()) == ["3\n(10)", "7\n(5)"]
    results.report.and_by = "sight"
    assert "no task has the tag 'sight'" in write_report(results, tmp_path).notes[-1]


def test_many_arms_and_long_labels_fit_the_figures_by_tag():
    results, small = swept(["1", "2", "3", "4"]), tagged(["easy", "hard"], and_by="site")
    results.report, results.task_lists = small.report, small.task_lists
    results.report.labels = {"depth": "the number of rooms that lie between the start and the goal"}
    for run in results.runs:
        run.tasks["test"] = small.runs[0].tasks["test"]
        run.curve |= {f"validation_success/depth={value}": [0, 1] for value in ("easy", "hard")}
    assert drawn(results, "two_tags").get_figheight() < 6
    assert all("algo=" in axis.get_title() for axis in drawn(results, "tag_curves").axes)


def test_pass_at_k_starts_from_success():
    results = made_up({"a": [0.2, 0.4]})
    for run in results.runs:
        run.scores["test"] |= {"pass@4": 0.8 + run.seed / 10, "pass@2": 0.5, "pass@2_start": 0.3, "pass@4_start": 0.4}
    (axis,) = drawn(results, "pass_at_k").axes
    assert means(axis) == [[[1, 30], [2, 50], [4, 85]]]
    assert axis.lines[-1].get_ydata().tolist() == [25, 30, 40]


def test_keys_hide_the_seeds_smooth_a_curve_and_choose_its_x_axis():
    results = made_up({"a": [0.1, 0.2]})
    for run in results.runs:
        run.curve = {"update": [0, 1, 2, 3], "episodes": [0, 8, 16, 24], "steps": [None, 1000, 500, 500]}
        run.curve["success"] = [0, 0.6, 0, 0.3]
    results.report = Presentation(seed_lines=False, smooth=3, x="steps")
    (axis,) = drawn(results, "curves").axes
    assert (len(axis.lines), means(axis)) == (1, [[[0, 0], [1, 20], [1.5, 30], [2, 30]]])
    caption = drawings(results)["curves"].caption
    assert "moving average of 3 points" in caption and "Thin lines" not in caption


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("episodes", [[0, 16], [0, 16, 24], [0, 16, 64], [0, 16, 900], [0, 16, 9000]])
def test_a_logarithmic_axis_has_numbers_even_beside_an_arm_with_no_updates(episodes):
    results = made_up({"a": [0.1, 0.2, 0.3], "b": [0.1, 0.2, 0.3]})
    for run in results.runs:
        own = episodes if run.arm == "a" else [0]
        run.curve = {"update": list(range(len(own))), "episodes": own, "success": [run.seed / 10] * len(own)}
    results.report.log_x = True
    (figure := drawn(results, "curves")).draw_without_rendering()
    low, high = figure.axes[0].get_xlim()
    assert sum(low <= tick <= high for tick in figure.axes[0].get_xticks()) > 1


@pytest.mark.parametrize(("count", "width", "across"), [(3, 3.25, 3), (4, 3.25, 2), (6, 3.25, 2), (5, 6.75, 5)])
def test_panels_fill_their_rows(count, width, across):  # R9
    assert layout.columns(count, width) == across


@pytest.mark.figures
@pytest.mark.parametrize("maths", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_markup_in_an_outcome_or_a_tag_stays_text(tmp_path, maths):
    results = tagged([MARKUP, "hard"], and_by="site", maths=maths)
    for run in results.runs:
        run.ends["test"], run.endings["test"] = {}, [["after", "lost", 1, 1], ["after", f"lost: {MARKUP}", 1, 1]]
        run.curve |= {f"validation_success/depth={value}": [0, 1] for value in (MARKUP, "hard")}
    for name in ("failures", "tags", "two_tags", "tag_curves"):
        with layout.style(results.report):
            rendering.save(figure := drawn(results, name, 6), tmp_path, name, png=False)  # as maths, it would raise
        shown = texts(figure.findobj(lambda artist: hasattr(artist, "get_text")))
        assert any(MARKUP in text.replace("\\$", "$").replace("\n", " ") for text in shown), name


def test_a_png_keeps_white_and_pale_colours_exactly():
    pixels = np.array([[(255, 255, 255, 255), (250, 252, 254, 255), (1, 115, 178, 255)]], np.uint8)
    assert (np.asarray(rendering._with_palette(pixels).convert("RGBA")) == pixels).all()


POND = """
from turnlab import End, Observation, Step, Task

class Pond:
    max_steps = 3

    def make_task(self, seed):
        return Task(str(seed), f"Cross {seed}.", tags={"water": ["deep", "wall", "calm", "none"][seed % 4]})

    def reset(self, task):
        self.water = task.tags["water"]
        return Observation("A pond.")

    def step(self, action):
        if self.water == "deep":
            return Step(Observation("Glug."), end=End.LOST, outcome="drowned")
        return Step(Observation("A pond."), end=End.WON if self.water == "calm" else None, invalid=self.water == "wall")

    def actions(self):
        return ["swim"]
"""


def test_an_environment_s_outcomes_reach_the_report(turnlab):
    Path("pond.py").write_text(POND)
    Path("s.yaml").write_text("question: How?\nseeds: 1\nbase: {env: 'pond:Pond', policy: random, eval.tasks: 8}")
    status, output = turnlab("study=s.yaml")
    assert status == 0, output
    (file,) = Path("reports").rglob("endings.csv")
    found = {row["ending"]: (row["steps"], row["episodes"]) for row in read_csv(file)}
    stuck = {"out of steps: invalid actions": ("3", "2"), "out of steps: loop": ("3", "2")}
    assert found == {"lost: drowned": ("1", "2"), "won": ("1", "2")} | stuck
    assert {row["fewest_steps"] for row in read_csv(file.with_name("tasks.csv"))} == {"", "1"}
    assert file.with_name("failures.pdf").exists()


@pytest.mark.parametrize(("entry", "message"), [("sweep: algo", "two levels that are numbers"), ("smooth: 4", "odd")])
def test_a_sweep_of_words_and_an_even_window_are_refused(turnlab, entry, message):
    Path("s.yaml").write_text(f"question: Which?\nfactors: {{algo: [ppo, grpo]}}\nreport: {{{entry}}}")
    status, output = turnlab("plan study=s.yaml")
    assert (status, message in output) == (2, True), output


@pytest.mark.slow
@pytest.mark.figures
def test_figures_that_are_shared_among_processes_are_the_same(tmp_path):
    """Only a process that has neither torch nor other threads forks, so the command runs in a fresh one."""
    results = made_up({"a": [0.1, 0.2], "b": [0.3, 0.5]})
    (forked := tmp_path / "forked").mkdir()
    results.save(forked / "results.json")
    subprocess.run([*COMMAND, "report", f"from={forked / 'results.json'}"], check=True)
    for name in write_report(results, tmp_path).figures:
        for file in (f"{name}.png", f"{name}.pdf", f"{name}-column.pdf"):
            assert (forked / file).read_bytes() == (tmp_path / file).read_bytes(), file
