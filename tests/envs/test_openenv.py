"""Against OpenEnv's own server, on loopback."""

import os
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support import Saying, configured, played_by, shown_in
from turnlab import End, InputError, tool_call
from turnlab.envs.standards.openenv_session import Session
from turnlab.notices import flags_of_a_stage
from turnlab.rollout.episodes import EnvRunner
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


@pytest.mark.parametrize("name", ["echo", "guess", "single", "line", "mcp"])
def test_check_passes(turnlab, url, name):
    status, output = turnlab(f"check env=openenv env.url={url}/{name}/ env.max_steps=5")
    assert status == 0 and "0 fault(s) in 10 tasks" in output, output


@pytest.mark.parametrize("name", ["guess", "single"])
def test_more_episodes_than_places_wait_their_turn_and_equal_those_played_alone(url, name):
    config, seeds = at(f"{url}/{name}"), range(1, 13)
    together = played_by(DIGITS, config, *seeds)
    assert together == played_by(DIGITS, config, *seeds, at_once=1)
    assert all(episode.success for episode in together) and len({len(episode.turns) for episode in together}) > 3


def test_a_win_is_by_reward_or_by_a_field(url):
    def end(**settings):
        return played_by(Saying("quit"), at(f"{url}/guess", **settings), 1)[0].end

    assert (end(), end(winning_reward=0.25), end(success_field="metadata.won")) == (End.LOST, End.WON, End.LOST)
    (episode,) = played_by(DIGITS, at(f"{url}/guess", success_field="metadata.won", options=["highest=1"]), 1)
    assert episode.success and episode.task.goal.startswith("Guess a number up to 1.")
    assert [message["content"] for message in episode.chat()] == ["", episode.task.goal, "1"]
    with pytest.raises(InputError, match="no such field"):
        end(success_field="metadata.solved")


def test_an_action_of_several_fields_is_a_tool_and_so_are_those_of_mcp(url):
    moves = Saying("Hm.", tool_call("act", steps="far"), tool_call("act", steps=1, backwards=True))
    (episode,) = played_by(moves, at(f"{url}/line", max_steps=3, fields=["at"]), 1)
    assert shown_in(episode) == ["Reply with a call of act.", "Error: act: steps: 'far' is not of type 'integer'", "-1"]
    (episode,) = played_by(Saying(tool_call("add", a=2, b=3)), at(f"{url}/mcp", max_steps=1), 1)
    assert (episode.task.goal, shown_in(episode)) == ("message: Add something.", ["5"])
    assert episode.chat()[0]["tools"][0]["function"]["parameters"]["required"] == ["a", "b"]


def test_an_error_at_an_action_is_shown_counted_and_reported(url):
    with flags_of_a_stage() as flags:
        (episode,) = played_by(Saying("raise"), at(f"{url}/guess", max_steps=2), 1)
    assert (shown_in(episode), episode.metrics["refused"]) == (["Error: illegal move"] * 2, 2)
    assert [each["code"] for each in flags] == ["server_raised"]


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


def test_a_slow_server_is_a_fault(url):
    config = at(f"{url}/slow")
    task, config.env.timeout = config.env.make_task(1), 1
    (episode,) = EnvRunner(Saying("sleep"), config.env, 0, 1, lockstep=False).run_episodes([(task, rng_for())])
    assert episode.end is End.ENV_FAULT and "within env.timeout=1 seconds" in episode.fault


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
        ("check env.url={}/unseeded", 1, "must give the same task for the same seed"),
        ("check env.url={}/nothing", 2, "is no OpenEnv server"),
        ("check env.url={}/guess env.fields=[hints]", 2, "Did you mean 'hint'?"),
        ("train env.url={}/guess train.lockstep=true", 2, "env.sessions=1"),
        ("check env.url=localhost:8000", 2, "must start with http://"),
    ],
)
def test_what_is_wrong_is_named(turnlab, url, line, status, said):
    outcome, output = turnlab(f"{line.format(url)} env=openenv")
    assert outcome == status and said in output, output


def test_a_run_trains_through_a_server_with_one_place(turnlab, url):
    small = "train.updates=1 train.batch_size=8 train.tasks=2 train.validation_tasks=2 eval.tasks=2 algo.group_size=4"
    status, output = turnlab(f"train env=openenv env.url={url}/single env.max_steps=2 algo=grpo {small}")
    assert status == 0, output
    assert Path("model/model.safetensors").exists()
