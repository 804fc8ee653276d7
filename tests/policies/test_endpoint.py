"""Failures that a real server will not produce on demand. tests/cluster/test_vllm.py has the real one."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import REPLY, chat_server, configured, played_by, replying, rollouts
from turnlab.errors import InputError
from turnlab.policies.aux_model import AuxModel
from turnlab.policies.endpoint import EndpointPolicy
from turnlab.types import End


@pytest.fixture
def server():
    with chat_server() as served:
        yield served


def played(server, tasks, **settings):
    settings = {"endpoint__url": server.url, "endpoint__model": "m", "env__max_steps": 1} | settings
    config = configured(policy="endpoint", **settings)
    return rollouts(EndpointPolicy(config.endpoint, config.context, 9), config, tasks)


class Gemini(BaseHTTPRequestHandler):
    """Refuses `seed`, and a call that comes back without its id or its signature. It calls two tools in each reply."""

    def do_POST(self):
        self.server.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        replies = [message for message in request["messages"] if message["role"] == "assistant"]
        answered = [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
        error = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.' * ("seed" in request)
        if [reply["tool_calls"] for reply in replies] != [self.calls(turn) for turn in range(len(replies))]:
            error = "Function call is missing a thought_signature in functionCall parts."
        if answered != [call["id"] for reply in replies for call in reply["tool_calls"]]:
            error = "A function response has no call."
        message = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": self.calls(len(replies))}
        self.send_response_only(400 if error else 200)
        self.end_headers()
        body = [{"error": {"message": error}}] if error else {"choices": [{"message": message}]}
        self.wfile.write(json.dumps(body).encode())

    def calls(self, turn):
        call = {"type": "function", "function": {"name": "look", "arguments": '{ "far":true }'}}
        signature = {"extra_content": {"google": {"thought_signature": f"signed {turn}"}}}
        return [call | {"id": f"a{turn}"} | signature, call | {"id": f"b{turn}"}]


@pytest.mark.parametrize("context", [{}, {"context__reasoning": False, "context__k": 1}])
def test_a_server_like_gemini_s_gets_no_seed_and_its_own_messages_back(turnlab, context):
    Path("tools.py").write_text(
        'def look(far: bool) -> str:\n    """Look.\n\n    Args:\n        far: How."""\n    return "Fog."'
    )
    Path("rows.jsonl").write_text('{"prompt": "A?", "answer": "a"}\n{"prompt": "B?", "answer": "b"}\n')
    with ThreadingHTTPServer(("127.0.0.1", 0), Gemini) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {"env": "dataset", "env__data": "rows.jsonl", "env__tools": "tools:look", "env__max_steps": 3}
        config = configured(policy="endpoint", endpoint__url=url, endpoint__model="m", **env, **context)
        episodes = played_by(EndpointPolicy(config.endpoint, config.context, 9), config, 1, 2)
        server.shutdown()
    assert [(episode.fault, len(episode.turns)) for episode in episodes] == [(None, 3)] * 2
    assert ["seed" in request for request in server.requests] == [True] + [False] * 6
    reply = next(message for message in server.requests[-1]["messages"] if message["role"] == "assistant")
    assert reply.get("reasoning_content") == (None if context else "Hm.")


def test_an_error_that_only_repeats_the_seed_does_not_drop_it(server, tasks):
    refusal = (400, {"error": "bad image", "input": {"seed": 1}})
    server.script = [(200, REPLY), refusal, refusal]
    played(server, tasks[:3], endpoint__concurrency=1)
    assert ["seed" in request for request in server.requests[:4]] == [True, True, False, True]


def test_concurrency_is_bounded_and_the_window_applies(server, tasks):
    episodes = played(server, tasks, endpoint__concurrency=2, env__max_steps=2, context__k=1, context__reasoning=False)
    assert server.most <= 2
    assert {turn.action.text for episode in episodes for turn in episode.turns} == {"look"}
    assert [message["content"] for message in server.requests[-1]["messages"][1:3]] == ["...", "look"]


def test_retries_are_bounded_and_a_lost_request_is_no_sample(server, tasks):
    server.script = [(429, {}), (200, REPLY), (503, {}), (200, "hang"), (400, "filtered")]
    episodes = played(server, tasks[:3], endpoint__retries=1, endpoint__timeout=0.5, endpoint__concurrency=1)
    assert [episode.end for episode in episodes] == [End.OUT_OF_STEPS, End.ENV_FAULT, End.ENV_FAULT]
    assert len(server.requests) == 5
    server.script = [(200, REPLY), (400, "maximum context length is 9")]
    assert played(server, tasks[:1], env__max_steps=2)[0].end is End.OUT_OF_TOKENS


def test_a_server_that_is_down_costs_one_request(server, tasks):
    server.script = [(429, "no quota")]
    with pytest.raises(InputError, match="no quota"):
        played(server, tasks, endpoint__retries=0)
    assert len(server.requests) == 1


def test_a_key_is_never_stored_even_when_the_server_repeats_it(server, turnlab, monkeypatch):
    monkeypatch.setenv("TURNLAB_API_KEY", "s3cret")
    server.script = [(401, "echo")]
    status, output = turnlab(f"eval policy=endpoint endpoint.url={server.url} endpoint.model=m eval.tasks=1")
    assert status == 1
    assert 'answered 401: "Bearer [key]"' in output
    assert not any(b"s3cret" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_passing_failures_are_retried_for_longer_than_a_minute(server, tasks, monkeypatch):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time))
    server.script = [
        (529, {}),
        (524, {}),
        (409, {}),
        (429, {}, ("Retry-After", "1.5")),
        (429, {}, ("Retry-After", "?")),
    ]
    assert played(server, tasks[:1])[0].end is End.OUT_OF_STEPS and 1.5 in waits
    server.script, waits[:] = [(429, {})] * 7, []
    assert played(server, tasks[:1])[0].end is End.OUT_OF_STEPS and sum(waits) > 60


def test_a_long_prompt_a_filter_and_reasoning_are_each_taken_for_what_they_are(server, tasks):
    thought = {"choices": [{"message": {"content": "look", "reasoning_content": "Hm."}}]}
    server.script = [(200, replying("", "content_filter")), (400, "prompt is too long: 9 tokens"), (200, thought)]
    filtered, long, reasoned = played(server, tasks[:3], endpoint__concurrency=1)
    assert "content filter" in filtered.fault and long.end is End.OUT_OF_TOKENS
    assert (reasoned.turns[0].action.reasoning, reasoned.turns[0].action.text) == ("<think>Hm.</think>", "look")


def test_a_model_that_takes_no_temperature_can_judge_and_can_play_at_its_own(server, tasks):
    refusal = (400, "Unsupported value: 'temperature' does not support 0 with this model.")
    server.script = [refusal]
    config = configured(judge="endpoint", judge__url=server.url, judge__model="m")
    AuxModel(config.judge, None, config.policy).check_endpoint()
    assert ["temperature" in request for request in server.requests] == [True, False]
    server.script = [(200, REPLY), (400, {"error": "unsupported image", "input": {"temperature": 0}})]
    assert "unsupported image" in played(server, tasks[:2], endpoint__concurrency=1)[1].fault
    server.script = [refusal]
    with pytest.raises(InputError, match=r"set eval.temperature=1"):
        played(server, tasks[:1])
