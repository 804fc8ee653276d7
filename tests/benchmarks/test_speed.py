from benchmarks.speed import compared, race
from turnlab.policies.weights import TINY


def test_both_trainers_do_whole_iterations_of_like_work():
    settings = {"train.batch_size": 16, "env.max_steps": 4}
    ((ours, peer),) = laps = race(TINY, settings, {"per_device_train_batch_size": 8}, pairs=1, threads=1)
    assert ours["episodes"] == peer["episodes"] == 16
    assert 0.8 < ours["trained"] / peer["trained"] < 1.25
    assert ours["backward"] < ours["trained"] and peer["trained"] <= peer["backward"]
    assert (
        peer["forward"] < 1.5 * (4 + 1) * peer["backward"]
    )  # a read for each turn and the reference: it has its cache
    assert compared("x", TINY, laps, threads=1)["x"]["ours"] == 16 / ours["seconds"]
