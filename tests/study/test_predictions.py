"""Predictions in a study file, and the tasks whose answers are known."""

import itertools
from pathlib import Path

import pytest

from support import SMALL, made_up, read_csv
from turnlab.envs.known_answers import KnownAnswer
from turnlab.report.build import Report
from turnlab.types import End


def test_each_verdict_goes_by_the_mean_over_seeds():
    results = made_up({"a": [0.9, 0.5], "b": [0.2, 0.6], "c": [0.0, 0.0]}, {("c", 0): "failed", ("c", 1): "failed"})
    plain = {"says": "So.", "of": "final", "above": None, "where": {}, "unless": {}}
    cases = [
        ({"arm": "a", "at_least": 0.69}, "holds"),
        ({"arm": "a", "at_most": 0.69}, "fails"),
        ({"arm": "a", "at_most": 0.5, "of": "training"}, "holds"),  # with the 0.25 that each curve starts at
        ({"arm": "a", "above": "b"}, "holds"),
        ({"arm": "b", "above": "a"}, "fails"),
        ({"arm": "c", "at_most": 1}, "not measured"),
        ({"arm": "b", "at_least": 1, "where": {"algo.gamma": [0.9]}}, "does not apply"),
        ({"arm": "b", "at_least": 1, "unless": {"policy": ["tiny", "other"]}}, "does not apply"),
    ]
    results.report.predictions = [plain | entry for entry, _ in cases]
    report = Report(results)
    assert list(report.data["predictions"].verdict) == [verdict for _, verdict in cases]
    assert report.data["predictions"]["mean"][3] == pytest.approx(0.3)
    assert report.page().answer.sentence.startswith("Provisional. No: 3 of 6 predictions hold, and 2 FAIL.")
    assert list(report.data["warnings"].query("code == 'prediction_failed'").arm) == ["a", "b"]


def test_a_prediction_that_fails_fails_the_command(turnlab, no_figures):
    keys = "seeds=1 env=corridor env.max_steps=2 env.max_cut_off=1 policy.max_new_tokens=2 train.updates=1"
    study = SMALL + "factors: {algo: [grpo, rloo], algo.lr: [0, 1e-9]}\nreport:\n  predictions:\n"
    Path("s.yaml").write_text(study + "  - {says: Any., arm: grpo, at_most: 1}\n")
    assert turnlab(f"study=s.yaml {keys}")[0] == 0
    Path("s.yaml").write_text(study + "  - {says: No gap., arm: grpo, above: rloo}\n")
    status, output = turnlab(f"study=s.yaml {keys}")
    assert (status, "2 FAIL" in output) == (1, True)
    rows = read_csv(next(Path().rglob("predictions.csv")))
    assert [row["above"] for row in rows] == [row["arm"].replace("grpo", "rloo") for row in rows]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{says: So., arm: grpo}", "one of at_least, at_most, above"),
        ("{says: So., arm: grpo, at_least: 80%}", "such as 0.8"),
        ("{says: So., arm: grpo, at_least: 80}", "such as 0.8"),
        ("{says: So., arm: grpo, at_least: 1, unless: {algo: [ppo, gspoo]}}", "Did you mean 'gspo'"),
        ("{says: So., arm: gpro, at_least: 1}", "Did you mean 'grpo'"),
        ("{says: So., arm: grpo, at_least: 1, where: {algo.gama: 1}}", "Did you mean 'algo.gamma'"),
    ],
)
def test_a_faulty_prediction_is_refused(turnlab, entry, cause):
    Path("s.yaml").write_text(SMALL + f"factors: {{algo: [grpo, rloo]}}\nreport: {{predictions: [{entry}]}}\n")
    status, output = turnlab("plan study=s.yaml")
    assert (status, cause in output) == (2, True), output


def outcomes(task, length, seed, practice=False):
    """Of every way to play: its replies, whether it won, and its rewards."""
    env, paths = KnownAnswer(task, length, practice), [()]
    for path in paths:
        env.reset(env.make_task(seed))
        steps = [env.step(action) for action in path]
        if steps and steps[-1].end:
            yield path, steps[-1].end is End.WON, [step.native_reward for step in steps]
        else:
            paths += [(*path, action) for action in env.actions()]


def test_the_tasks_are_as_theory_has_them():
    winners = {task: [[p for p, won, _ in outcomes(task, 3, s) if won] for s in range(20)] for task in ("lock", "cue")}
    assert len(set(itertools.chain(*winners["lock"]))) == 1
    assert {tuple(each) for each in winners["cue"]} == {(("wait",) * 3 + (colour,),) for colour in ("red", "blue")}
    assert [rewards for _, _, rewards in outcomes("delay", 2, 0)] == [[1.0], [0.0, 0.0, 1.1]]

    plays = list(outcomes("distraction", 4, 0))
    assert all(won == (path[0] == "right") for path, won, _ in plays)
    assert {reward for _, _, rewards in plays for reward in rewards[1:-1]} == {-1.0, 1.0}
    assert not any(won for task in ("lock", "cue", "delay") for _, won, _ in outcomes(task, 2, 0, practice=True))


@pytest.mark.parametrize("task", ["lock", "cue", "delay", "distraction"])
def test_they_pass_check(turnlab, task):
    status, output = turnlab(f"check env=known_answer env.task={task}")
    assert status == 0, output
