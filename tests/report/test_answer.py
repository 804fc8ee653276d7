"""Primary comparisons: their numbers, their error rates and their words."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from simulated import AUTO, FIXED, alike, coin_collector, default_primaries, rate, verdicts
from support import made_up, read_csv
from turnlab.analysis import frames, per_task
from turnlab.report.build import Report, write_report
from turnlab.stats import sequential
from turnlab.stats.estimates import over_seeds_and_tasks
from turnlab.store.results import Presentation, Primary, StudyResults
from turnlab.study.definition.loading import HOME

DRAWS = 1000
AT_MOST = 0.05 + 2 * math.sqrt(0.05 * 0.95 / DRAWS)  # with the simulation's error


def primary(arm, against, metric="success", better="higher"):
    sides = [{"reward.density": name} for name in (arm, against)]
    return Primary(*sides, [(arm, against)], metric, "test", better, foreseen=list(range(20)))


def study(scores, *primaries, **fields):
    results = made_up(scores)
    results.primary, results.report.labels = list(primaries), {name: name for name in scores}
    for name, value in fields.items():
        setattr(results, name, value)
    return results


def with_curves(results, episodes, curves):
    for run, curve in zip(results.runs, curves, strict=True):
        run.curve = {"episodes": episodes[: len(curve)], "validation_success": curve}
    return results


def test_a_primary_is_averaged_within_each_seed_and_tested_apart_from_the_exploratory_comparisons():
    results = made_up({"ax": [0.2] * 3, "bx": [0.3, 0.5, 0.71], "ay": [0.2] * 3, "by": [0.7, 0.49, 0.3]})
    results.factors, results.comparisons = ["f", "g"], [("bx", "ax"), ("by", "ay")]
    for name, arm in results.arms.items():
        arm["levels"] = dict(zip("fg", name, strict=True))
    results.primary = [
        Primary({"f": "b"}, {"f": "a"}, results.comparisons, "success", "test", "higher", foreseen=[0, 1, 2])
    ]
    report, theirs = Report(results), stats.ttest_1samp([0.3, 0.295, 0.305], 0)
    (row,) = report.data["answer"].to_dict("records")
    assert [row[name] for name in ("arm", "against", "test_set", "verdict")] == ["f=b", "f=a", "test", "better"]
    numbers = [row[name] for name in ("n", "diff", "ci_low", "ci_high", "p_adjusted")]
    assert numbers == pytest.approx([3, 0.3, *theirs.confidence_interval(), theirs.pvalue])
    assert set(report.data["comparisons"].verdict) == {"undecided"}
    page = report.page()
    assert page.answer.sentence == "Yes: 'f=b' beats 'f=a' in success."
    assert page.answer.reasons == [
        "Yes. In success, 'f=b' scores 50.0% and 'f=a' 20.0%. "
        "The difference is +30.0 points (95% interval +28.8 to +31.2, over 3 seeds)."
    ]
    assert page.answer.basis == ["Success is measured after RL, on 200 tasks.", "Scores are averaged over g (x, y)."]
    with_verdicts = [table for table in page.tables if "verdict" in table.header and table.name != "answer"]
    assert [table.caption.startswith("Exploratory") for table in with_verdicts] == [True, True]


@pytest.mark.parametrize(
    ("pairs", "sentence"),
    [
        ("Aa Ab Ac Ad", "Yes: 'A' beats 'a', 'b', 'c' and 'd' in success."),
        ("Aa Ba", "Yes: 'A' and 'B' beat 'a' in success."),
        ("aA bA Bc", "Yes: 'B' beats 'c' in success. No: 'a' and 'b' are worse than 'A' in success."),
        ("Aa Bb", "Yes: 'A' beats 'a' in success; 'B' beats 'b' in success."),
        ("Aa Ab Bc Bd", "Yes for 4 of the 4 comparisons."),
    ],
)
def test_comparisons_that_share_a_side_make_one_claim(pairs, sentence):
    scores = {name: [0.9, 0.91, 0.89, 0.9] if name.isupper() else [0.1] * 4 for name in "ABabcd"}
    results = study(scores, *(primary(*pair) for pair in pairs.split()))
    assert Report(results).page().answer.sentence == sentence


def test_no_and_not_yet_say_what_they_leave_open():
    base = [0.5, 0.6, 0.7, 0.8, 0.6]
    scores = {"a": base, "same": [0.51, 0.59, 0.71, 0.8, 0.6], "maybe": [0.6, 0.9, 0.75, 0.95, 0.65]}
    results = study(scores, primary("same", "a"), primary("maybe", "a"), margin=0.05)
    page = Report(results).page()
    assert page.answer.sentence.startswith("No: 'same' is equivalent to 'a' in success. Not yet: ")
    assert "5 seeds can miss a failure that strikes up to 45% of runs" in page.answer.reasons[0]
    assert "That interval leaves out 0, but allowing for the other comparisons, p = 0.097" in page.answer.reasons[1]
    # An effect of 1.25 standard deviations takes 9 seeds at a level of 0.025, and a run took a second.
    assert page.answer.next_step.startswith("About 9 seeds would settle it") and "12 s more" in page.answer.next_step
    assert page.answer.next_command("turnlab study=s seeds=5 'out=a b'") == "turnlab study=s 'out=a b' seeds=9"
    table = page.reading_order()[0]
    assert float(table.rows[0][-2]) < 0.05 < float(table.rows[1][-2])  # each row has the p of its own verdict
    assert "it can leave out 0" in table.caption and "two one-sided tests" in table.caption
    results.scale = "smoke"
    assert not Report(results).page().answer.next_step


def test_the_command_for_more_seeds_keeps_those_there_are_and_skips_those_of_the_tuning():
    results = study({"a": [0.5, 0.6, 0.7, 0.8, 0.6], "b": [0.6, 0.9, 0.7, 0.95, 0.65]}, primary("b", "a"))
    for run in results.runs:
        run.seed += 96 + (run.seed == 4)
    results.tuning = {"seeds": [100, 103], "space": {}, "trials": {}}
    assert Report(results).page().answer.next_keys == ["seeds=[96-99,101-102,104-107]"]


def test_a_seed_that_never_reaches_the_threshold_counts_as_taking_the_whole_budget():
    fast = [[0, 0.9, 0.9, 0.9], [0, 0, 0.9, 0.9], [0, 0.9, 0.9, 0.9], [0, 0.9, 0.9, 0.9]]
    slow = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0.1], [0, 0, 0, 0.5]]
    speeds = primary("fast", "slow", "to_threshold", "lower"), primary("fast", "slow", "auc")
    results = study({"slow": [0.5] * 4, "fast": [0.5] * 4}, *speeds, threshold=0.5)
    report = Report(with_curves(results, [0, 10, 20, 100], slow + fast))
    assert report.data["runs"].to_threshold.tolist() == [math.inf] * 3 + [100, 10, 20, 10, 10]
    assert report.data["runs"].auc.tolist() == pytest.approx([0, 0, 0.04, 0.2, 0.855, 0.765, 0.855, 0.855])
    found = report.data["answer"]
    assert (found["diff"].tolist(), set(found.verdict)) == (pytest.approx([12.5 - 100, 0.8325 - 0.06]), {"better"})
    assert "4 of 4 runs of 'fast' got there, and 1 of 4 of 'slow'" in report.page().answer.reasons[0]


@pytest.mark.parametrize(("metric", "better"), [("auc", "higher"), ("to_threshold", "lower")])
def test_a_longer_budget_does_not_pass_for_another_speed(metric, better):
    results = study({"short": [0.5] * 2, "long": [0.5] * 2}, primary("long", "short", metric, better), threshold=0.9)
    results.report = Presentation(metric=metric, better=better)
    report = Report(with_curves(results, [0, 10, 100], [[0, 0.2], [0, 0.4], [0, 0.2, 1], [0, 0.4, 1]]))
    assert report.data["answer"]["diff"][0] == report.data["comparisons"]["diff"][0] == 0
    assert "over the first 10 episodes" in report.page().tables[0].caption


def test_an_interval_stays_within_the_scale_and_an_arm_shows_its_worst_and_best_seed(tmp_path):
    write_report(made_up({"a": [0.0, 0.0, 0.0, 0.0, 0.1], "b": [1, 1, 1, 1, 0.6]}), tmp_path)
    a, b = read_csv(tmp_path / "summary.csv")
    assert (a["ci_low"], b["ci_high"], b["worst_of_seeds"], b["best_of_seeds"]) == ("0", "1", "0.6", "1")
    assert (
        read_csv(tmp_path / "answer.csv")[0]["ci_high"] == read_csv(tmp_path / "comparisons.csv")[0]["ci_high"] == "1"
    )
    assert "| 92.0 (69.8 to 100.0) | 60.0 | 100.0 |" in (tmp_path / "table.md").read_text()


def test_the_interval_over_tasks_is_that_of_crossed_random_effects():
    # The mean squares are 1.5 for seeds, 8 for tasks and 0 for the rest.
    found = over_seeds_and_tasks(np.array([[0.0, 2, 4], [1, 3, 5]]))
    assert found.freedom == pytest.approx(9.5**2 / (1.5**2 / 1 + 8**2 / 2))
    assert found.error >= math.sqrt(9.5 / 6)
    results = StudyResults.load(HOME / "results/reference/task_diversity.json")
    six = frames.summary(results).iloc[-1]
    assert (six.ci_high - six["mean"], six.tasks_ci_high - six["mean"]) == pytest.approx((0.016, 0.063), abs=1e-3)
    assert "over tasks" in Report(results).page().tables[0].header


def test_the_values_of_a_tag_are_counted_once_however_many_test_sets_have_them():
    results = made_up({"a": [0.5, 0.5]})
    results.report.by, results.test_sets = "depth", {"test": "", "other": ""}
    results.task_lists = [{str(task): {"depth": str(task % 4)} for task in range(8)}]
    for run in results.runs:
        run.tasks = {name: {"list": 0, "success": [0, 1] * 4} for name in results.test_sets}
    assert per_task.grids(results, per_task.tasks(results))[1] == "4 values of depth on 2 test sets"


def test_a_results_file_with_no_primaries_is_drawn_with_the_default_ones(tmp_path):
    stored = json.loads((HOME / "results/reference/reward_sparsity.json").read_text())
    del stored["primary"]
    (tmp_path / "results.json").write_text(json.dumps(stored))
    found = Report(StudyResults.load(tmp_path / "results.json")).data["answer"]
    assert found.arm.tolist() == ["reward.density=milestones", "reward.density=dense"]
    assert (set(found.against), set(found.chosen_afterwards)) == ({"reward.density=sparse"}, {True})

    def mean(density):
        return np.mean([run["scores"]["test"]["success"] for run in stored["runs"] if density in run["arm"]])

    assert found["diff"][1] == pytest.approx(mean("=dense") - mean("=sparse"))


def test_the_levels_of_the_looks_are_close_to_the_published_ones():
    published = 2 * stats.norm.sf([2.368, 2.368, 2.358, 2.350])  # Lan and DeMets, Pocock type, known variance
    ours = sequential.levels(tuple(AUTO), 0.05)
    assert ours[0] == pytest.approx(0.05 * math.log(1 + (math.e - 1) / 4))
    assert all(0.8 * theirs < level <= 1.001 * theirs for level, theirs in zip(ours, published, strict=True))
    assert sequential.levels((5,), 0.05) == [0.05]


def test_a_decided_primary_keeps_the_seeds_that_decided_it():
    rng = np.random.default_rng(0)
    clear = np.array([1, 1.1, 0.9, 1, 1.05, *rng.normal(0, 9, 15)])
    assert verdicts([clear, np.resize([1.0, -1], 20)], AUTO) == [("better", 5), ("undecided", 20)]


@pytest.mark.parametrize("looks", [FIXED, AUTO])
@pytest.mark.parametrize("population", ["normal", "td3"])
def test_false_findings_among_the_primaries_are_rare(population, looks, request):  # S6
    rng = np.random.default_rng(0)
    scores = rng.normal(size=10_000)
    if population == "td3":
        scores = np.loadtxt(request.getfixturevalue("outside_data") / "td3-halfcheetah.txt")
    assert rate(alike(scores, rng, DRAWS, primaries=2), looks) < AT_MOST
    at_the_margin = alike(scores / scores.std(), rng, DRAWS) + 2
    assert rate(at_the_margin, looks, ["equivalent"], margin=2) < AT_MOST


def test_the_default_study_s_question_is_decided_on_few_seeds_and_seldom_falsely(outside_data):  # S6
    rng, coins = np.random.default_rng(0), coin_collector(outside_data)
    no_effect = default_primaries(*rng.choice(coins["sparse"], (2, DRAWS, 20)))
    assert max(rate(no_effect, FIXED), rate(no_effect, AUTO)) < AT_MOST
    orders = np.array([rng.permutation(20) for _ in range(300)])
    studies = default_primaries(coins["dense"][orders], coins["sparse"][orders])
    assert np.mean([verdicts(each, FIXED) == [("better", 5)] * 2 for each in studies]) >= 0.9
    assert np.mean([max(seeds for _, seeds in verdicts(each, AUTO)) for each in studies]) < 8
