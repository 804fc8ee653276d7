from support import Saying, configured, played_by
from turnlab import End
from turnlab.types import rng_for


def test_it_passes_check(turnlab):
    status, output = turnlab("check env=ladder")
    assert status == 0, output


def test_every_length_is_as_common_and_has_a_limit_of_its_own():
    config = configured(env="ladder", env__shortest=2, env__length=4)
    episodes = played_by(Saying("wait"), config, *range(6))
    assert [(each.task.tags["moves"], len(each.turns)) for each in episodes] == [("2", 5), ("3", 6), ("4", 7)] * 2
    assert {each.end for each in episodes} == {End.OUT_OF_STEPS}


def test_a_varied_task_is_near_its_parent_and_never_above_the_top():
    env = configured(env="ladder", env__shortest=12).env
    varied = [env.varied(env.make_task(1), rng_for(seed)) for seed in range(60)]
    assert {task and len(task.data["route"]) for task in varied} == {None, 9, 10, 11, 12}
