"""Arms that are scored and not trained."""

from pathlib import Path

import pytest

from support import chat_server
from turnlab import load

STUDY = """
question: Does training beat chance?
base:
  env: {name: corridor, length: 1, max_cut_off: 1}
  policy.max_new_tokens: 2
  algo: {group_size: 2, lr: 1e-4}
  train: {updates: 1, batch_size: 2, tasks: 2, validation_tasks: 1}
  eval.tasks: 2
test_sets: {test: {}, longer: {env.length: 2}}
arms:
  trained: {}
  chance: {policy: random}
  solver: {policy: expert}
baseline: chance
seeds: 2
"""


@pytest.mark.slow
def test_scored_arms_stand_beside_a_trained_one(turnlab):
    Path("s.yaml").write_text(STUDY)
    status, output = turnlab("study=s.yaml")
    results = load("reports/s/cpu")
    assert status == 0 and "unequal" not in output and list(results.answer.arm) == ["trained", "solver"]
    assert list(results.runs.query("arm == 'solver'").success) == [1] * 4
    assert set(results.runs.query("arm != 'trained'").episodes) == {0}
    assert len(list(Path("results/runs").glob("rl-*"))) == 2
    assert set(results.turns(results.runs.run_id.iloc[-1]).split) == {"test", "longer"}
    assert "solver, seed 1  test 100.0%, longer 100.0%" in turnlab("status study=s.yaml")[1]
    assert "take coin" in turnlab("show study=s.yaml arm=solver split=test")[1]
    assert "solver: 0 to run, 2 cached" in turnlab("plan study=s.yaml")[1]
    assert turnlab("pilot study=s.yaml")[0] == 0


@pytest.mark.slow
def test_an_endpoint_is_asked_once_for_each_model(turnlab):
    with chat_server() as server:
        asked = f"{{policy: endpoint, endpoint: {{url: '{server.url}', model: m}}}}"
        arms = f"arms: {{chance: {{policy: random}}, asked: {asked}}}"
        Path("s.yaml").write_text(STUDY[: STUDY.index("  algo:")] + "  eval.tasks: 2\n" + arms)
        assert turnlab("study=s.yaml")[0] == 0 and server.requests
        count = len(server.requests)
        assert turnlab("report study=s.yaml")[0] == turnlab("study=s.yaml")[0] == 0 and len(server.requests) == count
        assert turnlab("study=s.yaml endpoint.model=other")[0] == 0 and len(server.requests) > count


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("policy: random", "policy: random, algo.kl: 1", "cannot be trained, and is only scored"),
        ("policy: random", "policy: endpoint", "needs endpoint.url"),
        ("seeds: 2", "primary: [{arm: trained, against: chance, metric: auc}]", "a policy that trains"),
    ],
)
def test_what_needs_training_is_refused(turnlab, old, new, message):
    Path("s.yaml").write_text(STUDY.replace(old, new))
    status, output = turnlab("plan study=s.yaml")
    assert status == 2 and message in output
