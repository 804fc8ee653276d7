from types import SimpleNamespace

import pytest

from benchmarks import chatter, stragglers
from benchmarks.speed import compared, race
from turnlab.policies.model.shapes import Shape
from turnlab.policies.model.weights import TINY
from turnlab.tools.doctor.models import saved_model


@pytest.mark.exhaustive
def test_both_trainers_do_whole_iterations_of_like_work():
    settings = {"train.batch_size": 16, "env.max_steps": 4}
    best, names = {"per_device_train_batch_size": 8}, ("turnlab", "trl")
    ((ours, peer),) = laps = race(TINY, settings, best, pairs=1, threads=1, names=names)
    assert ours["episodes"] == peer["episodes"] == 16
    assert 0.8 < ours["trained"] / peer["trained"] < 1.25
    assert ours["backward"] < ours["trained"] and peer["trained"] <= peer["backward"]
    assert (
        peer["forward"] < 1.5 * (4 + 1) * peer["backward"]
    )  # a read for each turn and the reference: it has its cache
    assert compared("x", laps)["x"]["ours"] == 16 / ours["seconds"]


@pytest.mark.exhaustive
def test_the_one_turn_race_samples_as_much_on_both_sides():
    settings = {"train.batch_size": 64, "env.max_steps": 1, "reward.density": "native", "algo.kl": 0}
    ((ours, peer),) = race(TINY, settings, {}, pairs=1, threads=1, names=("unfused", "trl"))
    assert ours["episodes"] == peer["episodes"] == 64
    assert 0.7 < ours["sampled"] / peer["sampled"] < 1.4


@pytest.mark.exhaustive
def test_a_random_model_reads_and_writes_as_much_on_both_sides(tmp_path):
    folder = saved_model(tmp_path, Shape(1, 32, 32, 2, 1, 16, vocabulary=20_000, context=2048, tied=True))
    settings = {"env": chatter.NAME, "reward.density": "native", "train.batch_size": 8, "policy.lora_rank": 2}
    ((ours, peer),) = race(folder, settings, {}, pairs=1, threads=1, names=("turnlab", "trl"))
    assert ours["turns"] == peer["turns"] == 8 * 8
    assert ours["sampled"] == pytest.approx(8 * 8 * 32, rel=0.1) == peer["sampled"]
    assert ours["trained"] == pytest.approx(peer["trained"], rel=0.1)


def test_the_ideal_gain_of_leaving_lockstep(monkeypatch):
    waits = {"a": [1, 5], "b": [4, 1], "c": [2]}
    monkeypatch.setattr(stragglers, "delay", lambda task, turn: waits[task][turn])
    episodes = [SimpleNamespace(task=name, turns=own) for name, own in waits.items()]
    assert stragglers.ideal_seconds(episodes, places=3) == (4 + 5, 6)
    assert stragglers.ideal_seconds(episodes, places=2) == (4 + 5 + 2, 5 + 2)
