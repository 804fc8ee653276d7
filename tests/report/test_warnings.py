"""The warnings about runs and arms."""

from pathlib import Path

import pytest

from support import made_up, read_csv
from turnlab.analysis import frames
from turnlab.report import latex
from turnlab.report.build import Report
from turnlab.store.results import StudyResults
from turnlab.study.definition.loading import HOME

STEADY = {
    "success": [0.3, 0.3, 0.3, 0.3],
    "entropy": [0.5, 0.5, 0.5, 0.5],
    "equal_group_share": [0.5] * 4,
    "paid_steps": [9] * 4,
    "end_out_of_tokens": [0] * 4,
    "end_unparseable": [0] * 4,
}


def warnings_of(after=0.25, group_size=8, validation=(0.25,) * 5, **curves):
    """Return the warnings about a run of four updates that starts at 25%."""
    results = made_up({"a": [after]})
    results.arms["a"]["config"] = results.arms["a"]["config"] | {
        "algo": {"group_size": group_size},
        "train": {"validation_tasks": 64},
        "eval": {"tasks": 200},
    }
    (run,) = results.runs
    run.curve = {name: [None, *values] for name, values in (STEADY | curves).items()}
    run.curve |= {
        "update": list(range(5)),
        "episodes": list(range(0, 1001, 250)),
        "validation_success": list(validation),
    }
    return {warning.code: warning.message for warning in Report(results).warnings}


@pytest.mark.parametrize(
    ("run", "code", "said"),
    [
        ({"end_out_of_tokens": [0.1, 0.7, 0.2, 0.9]}, "collapsed", "from update 4 on, episodes ended in replies"),
        ({"entropy": [0.5, 0.6, 4, 6]}, "collapsed", "rose from 0.5 to 6, and was high from update 3 on"),
        ({"entropy": [0.5, 0.1, 0.001, 0]}, "collapsed", "fell from 0.5 to 0 by update 3"),
        ({"validation": [0.25, 0.8, 0.5, 0.1, 0]}, "collapsed", "was 80% at update 1, and from update 3 on fell to 0%"),
        ({"equal_group_share": [1, 1, 0.9, 1], "success": [0] * 4}, "no_signal", "updates 1 to 4, 98% of groups"),
        ({"equal_group_share": [1] * 4, "success": [1] * 4}, "no_signal", "try harder tasks"),
        ({"group_size": 1, "equal_group_share": [1] * 4, "paid_steps": [0] * 4}, "no_signal", "no step was rewarded"),
        ({"after": 0.1}, "got_worse", "fell from 25% to 10% over its 4 updates"),
    ],
)
def test_each_warning_says_what_was_seen_and_when(run, code, said):
    found = warnings_of(**run)
    assert list(found) == [code] and said in found[code]


@pytest.mark.parametrize(
    "run",
    [
        {},
        {"after": 0.2},  # within chance
        {"after": 1.0, "entropy": [0.5, 0.1, 0.001, 0], "equal_group_share": [0.9, 1, 1, 1]},  # it has learned
        {"group_size": 1, "equal_group_share": [1] * 4},
        {"end_out_of_tokens": [0.9] * 4},  # it never could
    ],
)
def test_a_sound_run_gets_none(run):
    assert warnings_of(**run) == {}


def test_the_default_study_s_only_alarms_are_for_sparse_runs_that_learned_nothing():
    results = StudyResults.load(HOME / "results/reference/reward_sparsity.json")
    runs, found = {run.run_id: run for run in results.runs}, Report(results).warnings
    assert {warning.code for warning in found} == {"no_signal", "two_fates"}
    for warning in found:
        assert "sparse" in warning.arm
        assert warning.code == "two_fates" or runs[warning.run_id].scores["test"]["success"] < 0.05


def test_compared_arms_with_equal_weights_are_pointed_out():
    results = made_up({"a": [0.25, 0.25], "b": [0.25, 0.25], "c": [0.25, 0.25]})
    for run in results.runs:
        run.weights_sha256 = f"{run.seed}{run.arm == 'c'}"
    ((code, arm, _, message),) = Report(results).data["warnings"].to_numpy()
    assert (code, arm, "in 2 of 2 seeds" in message) == ("same_weights", "b", True)


def test_a_warning_stays_a_comment_in_latex():
    assert latex.comments(["one\n\\input{two}\r"]) == "% Warning: one \\input{two} \n"


@pytest.mark.slow
def test_a_diverged_run_s_curve_ends_at_its_last_weights(turnlab, no_figures):  # T10
    Path("s.yaml").write_text("""
        question: Q?
        base:
          {algo: ppo, algo.lr: 1e30, eval.tasks: 4, train: {updates: 20, batch_size: 8, tasks: 1, validation_tasks: 8}}
        seeds: 1
    """)
    assert turnlab("study=s.yaml")[0] == 0
    first, *_, last = read_csv(Path("reports/s/cpu/curves.csv"))
    assert float(first["validation_success"]) > 0 == float(last["validation_success"])
    assert {"diverged", "collapsed"} <= {row["code"] for row in read_csv(Path("reports/s/cpu/warnings.csv"))}


def test_a_stored_run_that_diverged_unvalidated_ends_at_its_test_score():
    results = made_up({"a": [0.0]}, {("a", 0): "diverged"})
    results.runs[0].curve["validation_success"] = [0.75, None]
    assert frames.summary(results).auc[0] == 0.375
