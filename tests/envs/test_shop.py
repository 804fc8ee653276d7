import pytest

from support import Script, configured, rollouts, shown_in, slow
from turnlab.policies.chat.window import answers_to, call_message, parts_of, windowed
from turnlab.policies.config import ContextConfig
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.tool_calls import MALFORMED, tool_call
from turnlab.types import End


def shop(count, **settings):
    config = configured(env="shop", env__syntax="short", env__pages=2, **settings)
    return config, [config.env.make_task(seed) for seed in range(1, count + 1)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        slow({"env__observe": "screenshot"}),
        {"env__popups": 0.15, "env__slow_loads": 0.15, "env__failed_loads": 0.15},
    ],
)
def test_the_expert_wins_tasks_of_each_size(settings):
    config, tasks = shop(8, **settings)
    assert sorted(task.tags["constraints"] for task in tasks) == list("11223344")
    episodes = rollouts(ScriptedPolicy(0), config, tasks)
    assert [episode.end for episode in episodes] == [End.WON] * 8
    waited = any(turn.action.text.startswith("wait") for episode in episodes for turn in episode.turns)
    assert waited == ("env__slow_loads" in settings)
    assert bool(episodes[0].turns[-1].step.observation.images) == ("env__observe" in settings)


def test_progress_counts_the_constraints_met_and_a_near_miss_loses():
    config, (*_, task) = shop(3)
    (won,) = rollouts(ScriptedPolicy(0), config, [task])
    assert [turn.step.progress for turn in won.turns][-3:] == [0, 0.8, 1]
    script = [turn.action.text for turn in won.turns if f'"{task.data["wanted"]["quantity"]}"' not in turn.action.text]
    (lost,) = rollouts(Script({task.id: script}), config, [task])
    assert (lost.end, lost.turns[-1].step.progress) == (End.LOST, 0.6)


def test_remembering_changes_no_episode():
    def played(remember):
        config, tasks = shop(2, env__remember=remember, env__popups=0.2, env__max_steps=6)
        return [(each.chat(), each.end) for each in rollouts(ScriptedPolicy(0.3), config, tasks, members=3)]

    assert played(True) == played(False)


def test_native_calls_play_the_same_episodes_and_each_call_gets_its_result():
    config, tasks = shop(2)
    native = configured(env="shop", env__syntax="native", env__pages=2)
    usual, episodes = (rollouts(ScriptedPolicy(0), each, tasks) for each in (config, native))
    assert [shown_in(each) for each in episodes] == [shown_in(each) for each in usual] and episodes[0].success
    tools = {tool["function"]["name"]: tool["function"] for tool in episodes[0].chat()[0]["tools"]}
    assert len(tools) == 13 and tools["write"]["parameters"]["required"] == ["text"]

    native.env.max_steps = 3
    replies = [f"{tool_call('wait', seconds=1)}\n{tool_call('go_back')}", tool_call("click"), MALFORMED + "{"]
    (episode,) = rollouts(Script({tasks[0].id: replies}), native, tasks[:1])
    *_, reply, seen = windowed(episode.chat()[:4], ContextConfig())
    first, second = answers_to(call_message("", parts_of(reply["content"])[2]), seen)
    assert (first["role"], first["content"]) == ("tool", "wait: nothing changed.")
    assert second["content"] == f"go_back failed: there is no earlier page.\n{shown_in(episode)[0]}"
    assert [turn.step.observation.feedback[:15] for turn in episode.turns[1:]] == ["Not understood:"] * 2
