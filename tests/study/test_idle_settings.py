"""Settings that would have no effect. tests/cluster/test_every_key.py tries them all in real runs."""

from pathlib import Path

import pytest

from support import read_csv

METHOD = """
class Method:
    def advantages(self, returns):
        return self.centred(returns)

    def centred(self, returns):
        return returns - returns.mean()

    def episode_loss(self, tokens):
        return -tokens.advantages * tokens.logprobs

    def denominator(self, trajectories):
        return 1

class WithClip(Method):
    def __init__(self, clip_low: float = 0.2):
        self.clip_low = clip_low
"""
STUDY = """
question: Q?
base: {train: {updates: 1, batch_size: 16, tasks: 2, validation_tasks: 0}, eval.tasks: 1, env.max_steps: 2}
seeds: 1
"""


@pytest.fixture(autouse=True)
def _files(tmp_path):
    (tmp_path / "mine.py").write_text(METHOD)
    (tmp_path / "s.yaml").write_text(STUDY)


@pytest.mark.parametrize(
    ("keys", "status", "said"),
    [
        ("algo=mine:Method algo.epochs=2 algo.clip_low=0.1", 2, "algo.clip_low has no effect"),
        ("algo=mine:Method", 0, "turnlab never calls denominator() of mine:Method."),
        ("algo.clip_high=0.2,0.28", 0, "algo.clip_high has no effect: a batch has one optimiser step"),
        ("algo=ppo algo.value_clip=1", 0, "algo.value_clip has no effect"),
        ("algo.minibatches=2,4", 0, "algo.minibatches=4 acts as 2"),
        ("algo=awr algo.replay_ratio=1", 0, "it needs algo.replay"),
        ("train.max_draws=2", 0, "it needs train.dynamic_sampling"),
    ],
)
def test_it_is_said_before_the_run(turnlab, keys, status, said):
    found, output = turnlab(f"plan study=s.yaml {keys}")
    assert (found, said in output) == (status, True), output


@pytest.mark.parametrize("keys", ["algo.clip_high=0.3 algo.epochs=1,2", "algo=mine:WithClip algo.clip_low=0.1,0.2"])
def test_a_key_that_acts_in_some_arm_is_not(turnlab, keys):
    status, output = turnlab(f"plan study=s.yaml {keys}")
    assert (status, "no effect" in output) == (0, False)


def test_a_loss_of_the_user_s_has_no_clip_share_and_no_clip_setting_in_its_report(turnlab):
    assert turnlab("study=s.yaml algo=mine:Method")[0] == 0
    (report,) = Path("reports/s").iterdir()
    assert "clip_share" not in read_csv(report / "curves.csv")[0]
    settings = (report / "hyperparameters.tex").read_text()
    assert "temperature" in settings and "clip" not in settings


def test_a_misspelt_hook_is_refused(turnlab, tmp_path):
    (tmp_path / "mine.py").write_text(METHOD.replace("def denominator", "def token_weight"))
    status, output = turnlab("plan study=s.yaml algo=mine:Method")
    assert (status, "Rename it to token_weights()" in output) == (2, True), output
