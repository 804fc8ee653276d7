"""Results change only together with `BEHAVIOUR`. golden.py has the cases, and golden.json their recorded results."""

import copy
import json

import pytest

from promises import golden
from turnlab.store import BEHAVIOUR

RECORDED = json.loads(golden.GOLDEN.read_text())


def test_the_results_are_those_recorded_for_this_behaviour_number(turnlab):
    assert RECORDED["behaviour"] == BEHAVIOUR, "BEHAVIOUR has changed, so run `make golden`."

    def run_command(line):
        status, output = turnlab(line)
        assert status == 0, output

    cases, _ = golden.measure(run_command)
    if changes := golden.differences(RECORDED["cases"], cases):
        pytest.fail("\n".join([*changes, golden.CHANGED]), pytrace=False)
    assert cases.keys() == RECORDED["cases"].keys(), "The list of cases has changed, so run `make golden`."


def test_every_golden_run_moves_its_weights_in_a_way_of_its_own():
    changes = [tuple(case["weights"]) for name, case in RECORDED["cases"].items() if name.startswith("run ")]
    assert all(length > 0 for length, *_ in changes)
    assert len(set(changes)) == len(golden.RUNS)


@pytest.fixture
def file(tmp_path):
    golden.record(RECORDED["cases"], 2, path := tmp_path / "golden.json")
    return path


@pytest.mark.parametrize(
    ("case", "entry", "key", "value"),
    [
        ("run grpo", "metrics", "loss", [0.5, 0.5]),
        ("defaults", "algo", "lr", 1.001e-4),
        ("defaults under algo=ppo", "train", "updates", 31),
    ],
)
def test_a_changed_result_is_recorded_only_under_a_higher_number(file, case, entry, key, value):
    before, cases = file.read_text(), copy.deepcopy(RECORDED["cases"])
    cases[case].setdefault(entry, {})[key] = value
    with pytest.raises(SystemExit, match=f"(?s){case}: {entry}: {key} was.*raise BEHAVIOUR"):
        golden.record(cases, 2, file)
    with pytest.raises(SystemExit, match="cannot fall"):
        golden.record(cases, 1, file)
    assert file.read_text() == before
    golden.record(cases, 3, file)
    assert json.loads(file.read_text()) == {"behaviour": 3, "cases": cases}


def test_new_cases_and_settings_are_added_under_the_same_number_and_last_bits_are_kept(file):
    expected = copy.deepcopy(RECORDED["cases"])
    expected["run new"] = expected["run ppo"]
    expected["defaults"]["train"]["new"] = 1
    cases = copy.deepcopy(expected)
    cases["run grpo"]["weights"][0] *= 1.00001
    golden.record(cases, 2, file)
    assert json.loads(file.read_text()) == {"behaviour": 2, "cases": expected}
