import shutil

from support import configured
from turnlab.envs import corridor
from turnlab.types import End, Task


def test_a_copy_of_its_file_is_a_user_s_environment(turnlab):
    shutil.copy(corridor.__file__, "mine.py")
    for name in ("corridor", "mine:Corridor"):
        assert turnlab(f"check env={name} env.length=4") == (0, f"{name}: 0 fault(s) in 10 tasks.\n")
    assert "env.length must be at least 1" in turnlab("check env=corridor env.length=0")[1]


def test_an_episode_by_hand():
    env = configured(env="corridor", env__length=2).env.open()
    assert env.reset(Task("t", "", {"route": ["west", "north"]})).text == "Exits: west."
    steps = [env.step(each) for each in ("take coin", "go west", "go east", "go west", "go north", "take coin")]
    assert [step.progress * 3 for step in steps] == [0, 1, 0, 1, 2, 3]
    assert [step.observation.text for step in steps[:2]] == ["You cannot do that.", "Exits: east, north."]
    assert (steps[-2].observation.text, steps[-1].end) == ("Exits: south. A coin lies here.", End.WON)


def test_a_command_that_the_corridor_refuses_is_invalid():
    env = corridor.Corridor()
    env.reset(env.make_task(0))
    assert [env.step(action).invalid for action in ("take coin", env.expert())] == [True, False]
