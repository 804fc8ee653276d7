"""Against OpenEnv's own server, on loopback."""

import os
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support import Saying, chat_server, configured, played_by, shown_in, slow
from turnlab import End, InputError, tool_call
from turnlab.envs.adapters.openenv_client import Session
from turnlab.rollout.episodes import EnvRunner
from turnlab.store.overlap import fingerprint_of
from turnlab.types import rng_for

DIGITS = Saying(*"123456789")


@contextmanager
def serving(folder):
    if not (python := os.environ.get("TURNLAB_TEST_OPENENV")):
        pytest.skip("no OpenEnv; see .ci/openenv")
    script = Path(__file__).with_name("openenv_server.py")
    with subprocess.Popen([python, "-P", script], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}", process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as (url, _):
        yield url


def at(url, **settings):
    return configured(env="openenv", env__url=url, **{f"env__{key}": value for key, value in settings.items()})


@pytest.mark.parametrize("name", ["guess", *map(slow, ["echo", "single", "line", "mcp"])])
def test_check_passes(turnlab, url, name):
    keys = "env.winning_reward=1 env.hidden_state=true"
    status, output = turnlab(f"check env=openenv env.url={url}/{name}/ env.max_steps=5 {keys}")
    assert status == 0 and "0 fault(s) in 10 tasks" in output, output


@pytest.mark.slow
def test_tasks_that_start_alike_are_one_unless_their_state_is_hidden(turnlab, url):
    for hidden_state, distinct in ((False, 1), (True, 5)):
        tasks = map(at(f"{url}/walk", hidden_state=hidden_state).env.make_task, range(1, 6))
        assert len({fingerprint_of(vars(task)) for task in tasks}) == distinct
    status, output = turnlab(f"check env=openenv env.url={url}/walk/ env.max_steps=5 env.winning_reward=1")
    assert (status, "set env.hidden_state=true" in output) == (1, True), output


@pytest.mark.parametrize("name", ["guess", slow("single")])
def test_more_episodes_than_places_wait_their_turn_and_equal_those_played_alone(url, name):
    config, seeds = at(f"{url}/{name}"), range(1, 13)
    together = played_by(DIGITS, config, *seeds)
    assert together == played_by(DIGITS, config, *seeds, at_once=1)
    assert all(episode.success for episode in together) and len({len(episode.turns) for episode in together}) > 3


def test_a_win_is_by_reward_or_by_a_field(url):
    def end(**settings):
        return played_by(Saying("quit"), at(f"{url}/guess", **settings), 1)[0].end

    assert (end(winning_reward=0.25), end(success_field="metadata.won")) == (End.WON, End.LOST)
    with pytest.raises(InputError, match=r"a reward of 0\.25 at the end"):
        end()
    (episode,) = played_by(DIGITS, at(f"{url}/guess", success_field="metadata.won", options=["highest=1"]), 1)
    assert episode.success and episode.task.goal.startswith("Guess a number up to 1.")
    assert [message["content"] for message in episode.chat()] == ["", episode.task.goal, "1"]
    with pytest.raises(InputError, match="no such field"):
        end(success_field="metadata.solved")


WALK = """
import gem, gymnasium

class Steps:
    observation_space = action_space = gymnasium.spaces.Text(9)
    def reset(self, seed=None, options=None):
        if seed == 3:
            raise ValueError("no such game")
        self.at = 0
        return "Walk.", {}
    def step(self, action):
        self.at += 1
        won = self.at == 3
        return "On.", 1.0 if won else -0.1, won or action == "quit", False, {"metadata": {"won": won}}

class OfGymnasium(Steps, gymnasium.Env): pass
class OfGEM(Steps, gem.Env): pass
gymnasium.registry.pop("Walk-v0", None)
gymnasium.register("Walk-v0", OfGymnasium)
gem.envs.registration.ENV_REGISTRY.pop("Walk-v0", None)
gem.register("Walk-v0", OfGEM)
"""


@pytest.fixture
def walks(turnlab, url):
    """One game, in each library."""
    Path("walk.py").write_text(WALK)
    ways = {name: {"env": name, "env.task": "walk:Walk-v0"} for name in ("gymnasium", "gem")}
    return ways | {"openenv": {"env": "openenv", "env.url": f"{url}/walk"}}


@pytest.mark.parametrize("library", ["openenv", "gymnasium", "gem"])
def test_a_game_that_charges_for_steps_is_won_by_the_rule_that_is_named_in_every_library(walks, library):
    def wins(**rule):
        config = configured(**walks[library], **rule)
        return [played_by(Saying(reply), config, 1)[0].success for reply in ("go", "quit")]

    assert wins(env__winning_last_reward=1) == wins(env__success_field="metadata.won") == [True, False]
    assert (wins(env__winning_reward=0.8), wins(env__winning_reward=0.81)) == ([True, False], [False, False])
    with pytest.raises(InputError, match=r"a reward of -0\.1 before the end .* Set env\.success_field"):
        wins()
    with pytest.raises(InputError, match="Set one of them"):
        wins(env__winning_reward=1, env__winning_last_reward=1)


@pytest.mark.parametrize("library", ["openenv", slow("gymnasium"), slow("gem")])
def test_a_seed_that_cannot_start_is_one_fault(turnlab, url, walks, library):
    settings = walks[library] | {"env.url": f"{url}/fragile"} if library == "openenv" else walks[library]
    settings |= {"env.winning_last_reward": 1, "env.max_steps": 3, "env.max_faults": 0.3}
    episodes = played_by(DIGITS, configured(**settings), 2, 3, 4)
    assert ["no such game" in (episode.fault or "") for episode in episodes] == [False, True, False]
    with chat_server() as server:
        line = f"eval policy=endpoint endpoint.url={server.url} endpoint.model=m eval.tasks=4"
        status, output = turnlab([*line.split(), *(f"{key}={value}" for key, value in settings.items())])
    assert status == 0 and "of 3 tasks" in output, output


def test_a_server_that_ignores_the_seed_is_played_only_if_the_user_says_so(url):
    assert all("set env.seeded=false" in each.fault for each in played_by(DIGITS, at(f"{url}/unseeded"), 1))
    assert played_by(DIGITS, at(f"{url}/unseeded", seeded=False), 1)[0].success


def test_an_action_of_several_fields_is_a_tool_and_so_are_those_of_mcp(url):
    moves = Saying("Hm.", tool_call("act", steps="far"), tool_call("act", steps=1, backwards=True))
    (episode,) = played_by(moves, at(f"{url}/line", max_steps=3, fields=["at"]), 1)
    assert shown_in(episode) == ["Reply with a call of act.", "Error: act: steps: 'far' is not of type 'integer'", "-1"]
    (episode,) = played_by(Saying(tool_call("add", a=2, b=3)), at(f"{url}/mcp", max_steps=1), 1)
    assert (episode.task.goal, shown_in(episode)) == ("message: Add something.", ["5"])
    assert episode.chat()[0]["tools"][0]["function"]["parameters"]["required"] == ["a", "b"]


def test_an_error_at_an_action_is_a_fault_unless_it_is_to_be_shown(url):
    (episode,) = played_by(Saying("raise"), at(f"{url}/guess", max_steps=2), 1)
    assert "illegal move. If that is how it refuses a move, set env.show_errors=true" in episode.fault
    (episode,) = played_by(Saying("raise"), at(f"{url}/guess", max_steps=2, show_errors=True), 1)
    assert (shown_in(episode), episode.metrics["refused"]) == (["Error: illegal move"] * 2, 2)


def test_a_server_that_others_have_filled_is_waited_for_or_named(url):
    config = at(f"{url}/single", queue_timeout=0.3)
    starts = [(config.env.make_task(seed), rng_for()) for seed in (1, 2, 3)]
    runner = EnvRunner(DIGITS, config.env, 0, 8, lockstep=False)
    with closing(Session(f"{url}/single", 10)) as other:
        assert all("was full for env.queue_timeout=0.3" in episode.fault for episode in runner.run_episodes(starts))
        config.env.queue_timeout = 60
        (leaving := threading.Timer(0.3, other.close)).start()
        assert all(episode.success for episode in runner.run_episodes(starts))
        leaving.join()


@pytest.mark.slow
def test_a_slow_server_is_a_fault(url):
    config = at(f"{url}/slow")
    task, config.env.timeout = config.env.make_task(1), 1
    (episode,) = EnvRunner(Saying("sleep"), config.env, 0, 1, lockstep=False).run_episodes([(task, rng_for())])
    assert episode.end is End.ENV_FAULT and "within env.timeout=1 seconds" in episode.fault


@pytest.mark.slow
def test_a_server_that_dies_is_a_fault_and_nothing_starts_without_it(turnlab, tmp_path):
    with serving(tmp_path) as (url, process):

        class Killing(Saying):
            def act(self, rollouts, temperature):
                process.kill()
                process.wait()
                return super().act(rollouts, temperature)

        first, second = played_by(Killing("1"), at(f"{url}/guess", sessions=1), 1, 2)
    assert "closed the connection during step" in first.fault and "is gone" in second.fault
    status, output = turnlab(f"eval env=openenv env.url={url}/guess")
    assert status == 2 and f"no OpenEnv server answers at {url}/guess" in output


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        slow("check env.url={}/unseeded", 1, "must give the same task for the same seed"),
        ("check env.url={}/nothing", 2, "is no OpenEnv server"),
        ("check env.url={}/guess env.fields=[hints]", 2, "Did you mean 'hint'?"),
        ("train env.url={}/guess train.lockstep=true", 2, "env.sessions=1"),
        ("check env.url=localhost:8000", 2, "must start with http://"),
    ],
)
def test_what_is_wrong_is_named(turnlab, url, line, status, said):
    outcome, output = turnlab(f"{line.format(url)} env=openenv")
    assert outcome == status and said in output, output


@pytest.mark.slow
def test_a_run_trains_through_a_server_with_one_place(turnlab, url):
    small = "train.updates=1 train.batch_size=8 train.tasks=2 train.validation_tasks=2 eval.tasks=2 algo.group_size=4"
    status, output = turnlab(f"train env=openenv env.url={url}/single env.max_steps=2 algo=grpo {small}")
    assert status == 0, output
    assert Path("model/model.safetensors").exists()
