"""What a study's report says of its tuning."""

from dataclasses import replace

import pytest

from support import made_up
from turnlab.analysis.survival import survival
from turnlab.report.build import Report, write_report
from turnlab.store.results import Primary

RATES = [0.001, 0.002, 0.004]
FLAT = [[0.3, 0.32]] * 3


def tuned(scores, best=1, **more):
    tried = [{"settings": {"algo.lr": lr}, "scores": own} for lr, own in zip(RATES, scores, strict=True)]
    return {"source": "own", "trials": 3, "settings": {"algo.lr": RATES[best]}, "tried": tried} | more


def study(a, b, compared=("a", "b")):
    """Return a study in which the arm a clearly beats b."""
    results = made_up({"a": [0.8, 0.82, 0.85], "b": [0.2, 0.21, 0.2]})
    sides = [{"reward.density": name} for name in compared]
    results.primary = [Primary(*sides, [compared], "success", "test", "higher", foreseen=[0, 1, 2])]
    results.report.labels = {"a": "a", "b": "b"}
    results.tuning = {"space": {"algo.lr": "some"}, "seeds": [7, 8], "score": "final", "trials": {"a": 3, "b": 3}}
    results.tuning["arms"] = {"a": a, "b": b}
    return results


@pytest.mark.parametrize("compared", [("a", "b"), ("b", "a")])
@pytest.mark.parametrize(
    ("scores", "verdict", "numbers"),
    [
        ([[0.5, 0.52], [0.7, 0.74], [0.4, 0.4]], "holds at every setting tried.", "3 of 3 settings (+9.0 to +41.0"),
        ([[0.2, 0.4], [0.7, 0.74], [0.4, 0.4]], "holds at each arm's best, but not at every", "2 of 3"),
        ([[0.5, 0.52], [0.7, 0.74], [0.1, 0.1]], "holds at each arm's best, but reverses", "at algo.lr=0.004."),
        ([[0.25, 0.27], [0.3, 0.3], [0.2, 0.2]], "does not survive tuning", "at each arm's best is -1.0"),
    ],
)
def test_the_answer_says_whether_it_survives_tuning(scores, verdict, numbers, compared):
    results = study(tuned(scores), tuned(FLAT), compared)
    results.primary.insert(0, replace(results.primary[0], metric="auc"))  # it is undecided, and has the same sides
    (line,) = Report(results).page().answer.tuning
    assert line.startswith(f"The lead of 'a' over 'b' {verdict}") and numbers in line.replace("−", "-")
    assert "validation scores" in line


def test_settings_are_matched_by_the_keys_that_all_arms_have_and_on_the_seeds_that_all_had():
    a = tuned([[0.5, 0.7], [0.6, 0.6, 0.9, 0.9], [0.3, 0.3]])
    for each in (a, *a["tried"]):
        each["settings"]["algo.lam"] = 0.9
    a["tried"].append({"settings": {"algo.lr": 0.003, "algo.lam": 0.9}, "scores": [0, 0]})
    results = study(a, tuned([[0.2, 0.2]] * 3))
    results.tuning["space"]["algo.lam"] = "some"
    found = survival(results.tuning, [("a", "b")])
    assert [lead for _, lead in found.leads] == pytest.approx([0.4, 0.4, 0.1])
    assert (found.at_best, found.noise) == pytest.approx((0.55, 4.8567 * (0.02 / 3 / 2) ** 0.5), abs=1e-4)


def test_failed_trials_one_seed_and_the_search_s_own_direction_are_allowed_for():
    def line(a, b, **search):
        (results := study(a, b)).tuning.update(search)
        return Report(results).page().answer.tuning[0]

    high = [[0.5, 0.52]] * 3
    assert "but not at every setting tried" in (text := line(tuned(high, failed=2), tuned(FLAT))) and "2 failed" in text
    assert "holds at every setting" in line(tuned(high), tuned(FLAT, failed=2))
    assert "but not at every setting tried" in line(tuned([[0.9], [0.2], [0.9]]), tuned([[0.3]] * 3))
    assert "holds at every" in (text := line(tuned(FLAT), tuned(high), logged="loss", better="lower"))
    assert "These are values of loss" in text


def test_a_lead_that_only_shared_settings_give_does_not_survive():
    a, b = (tuned(scores, 0, source="shared") for scores in ([[0.7], [0.4], [0.1]], [[0.2], [0.4], [0.7]]))
    assert "does not survive tuning" in Report(study(a, b)).page().answer.tuning[0]


def test_the_page_and_the_latex_say_which_arms_borrowed_and_which_are_at_an_edge(tmp_path, no_figures):
    borrowed = {"source": "borrowed", "trials": 3, "scored_on": [{"reward.density": "a"}]}
    write_report(study(tuned(FLAT, edges={"algo.lr": "high"}, same_setup=False), borrowed), tmp_path)
    for name in ("table.md", "hyperparameters.tex"):
        text = (tmp_path / name).read_text().replace("`", "'")
        assert "For 'a', the settings are the best of 3 trials on that arm itself. For 'b', no trial was run" in text
        assert "The trials of 'a' ran with other settings" in text
    assert "borrowed: the best of 3 trials on 'a'" in text
    for name in ("table.md", "index.html"):
        text = (tmp_path / name).read_text()
        assert "the best algo.lr is at the high edge of its range" in text and "unknown whether this survives" in text
