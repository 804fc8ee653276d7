"""env=web in a real Chromium, on servers of the test's own."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import Script, configured, rollouts, slow
from turnlab.envs.web import window
from turnlab.types import End

HOME = """<title>Home</title><a href="/next">Next</a> <a href="{other}/link">Away</a> <a href="/redirect">Moved</a>
<a href="/busy">Busy</a> <a href="/robot">Robot</a> <a href="/absent">Absent</a> <a href="/file">File</a>
<button onclick="this.textContent = confirm('Sure?')">Ask</button> <a href="/next" target="_blank">Aside</a>
<a href="{other}/tab" target="_blank">Away aside</a> <a href="file://{secret}">Local</a>
<p style="margin-top: 2000px">Far down</p>"""
NEXT, AWAY, MOVED, BUSY, ROBOT, ABSENT, FILE, ASK, ASIDE, AWAY_ASIDE, LOCAL = range(1, 12)
LEAKY = """<img src="{other}/image"><img src="/redirect"><iframe src="{other}/frame"></iframe><script>
fetch("{other}/fetch"); new WebSocket("{other}/socket".replace("http", "ws")); navigator.sendBeacon("{other}/beacon");
new Worker(URL.createObjectURL(new Blob(['fetch("{other}/worker")'])));
const call = new RTCPeerConnection({{ iceServers: [{{ urls: "stun:127.0.0.1:{udp}" }}] }});
call.createDataChannel(""); call.setLocalDescription();
</script>"""
MEMBERS = """<table><tr><td data-label="Account"><span class="gl-avatar-labeled-sublabel">@ann</span>
<td class="col-max-role"><span>Owner</span><tr><td data-label="Account">
<span class="gl-avatar-labeled-sublabel">@bo</span><td class="col-max-role"><span>Guest</span></table>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, server = self.path.partition("?")[0], self.server
        server.asked.append((path, time.monotonic()))
        if path == "/endless":
            server.over.wait()
        status, body, headers = server.pages.get(path, (404, "<p>Nothing here</p>", {}))
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.replace("COOKIE", self.headers.get("Cookie", "none")).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.asked = f"http://127.0.0.1:{self.server_port}", {}, []
        self.over, self.connections = threading.Event(), 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        pass

    def end(self):
        self.over.set()
        self.shutdown()
        self.server_close()


class Web:
    def __init__(self, folder):
        self.folder, self.site, self.other = folder, Server(), Server()
        self.udp = socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind(("127.0.0.1", 0))
        (folder / "secret.html").write_text("<p>Secret</p>")
        names = {"other": self.other.url, "secret": folder / "secret.html", "udp": self.udp.getsockname()[1]}
        pages = {
            "/": HOME.format(**names),
            "/leaky": LEAKY.format(**names),
            "/next": "<p>Second &amp; last</p><p>COOKIE</p>",
            "/robot": "<h1>Verify you are human</h1>",
            "/slow": '<p>Shown</p><img src="/endless">',
            "/members": MEMBERS,
            "/f/books/7/": "<p>The post</p>",
            "/rest/default/V1/integration/admin/token": '"token"',
            "/rest/V1/orders": '{"items": [{"increment_id": "000000190"}]}',
            "/sales/order/view/order_id/190/": "<p>The order</p>",
        }
        self.site.pages = {path: (200, body, {}) for path, body in pages.items()} | {
            "/redirect": (302, "", {"Location": f"{self.other.url}/moved"}),
            "/busy": (429, "Slow down", {}),
            "/forbidden": (403, "No", {}),
            "/file": (200, "a,b", {"Content-Disposition": "attachment"}),
            "/log-in": (200, "In", {"Set-Cookie": "user=ann"}),
        }

    def settings(self, *tasks, **settings):
        rows = [{"goal": "Go", "url": "__SHOPPING__/"} | task for task in tasks]
        (self.folder / "tasks.json").write_text(json.dumps(rows))
        usual = {"data": str(self.folder / "tasks.json"), "sites": f"SHOPPING={self.site.url}", "syntax": "short"}
        return usual | {"stateful": False, "rate": None, "pause": 0.1} | settings

    def play(self, *scripts, task=None, **settings):
        own = {f"env__{key}": value for key, value in self.settings(*[task or {}] * len(scripts), **settings).items()}
        config = configured(env="web", judge="tiny", **own)
        tasks = [config.env.make_task(seed + 1) for seed in range(len(scripts))]
        turns = {each.id: [*script, "done"] for each, script in zip(tasks, scripts, strict=True)}
        return rollouts(Script(turns), config, tasks)


@pytest.fixture
def web(tmp_path):
    yield (made := Web(tmp_path))
    made.site.end()
    made.other.end()
    made.udp.close()


def said(episode):
    assert episode.fault is None
    return [turn.step.observation.feedback for turn in episode.turns[:-1]]


def test_an_agent_sees_the_window_and_moves_about(web):
    script = [f"click {FILE}", f"click {ASK}", f"click {ABSENT}", "go_back", f"click {ASIDE}", "switch_tab 1"]
    (episode,) = web.play(script, observe="both")
    first, last = episode.turns[0].observation, episode.turns[-1].step.observation
    assert first.text.startswith(f"{web.site.url}/ 'Home' (more below)\n[1] a \"Next\"")
    assert "Far down" not in first.text
    assert "A dialog was accepted: 'Sure?'" in said(episode)[1]
    assert 'button "true"' in episode.turns[2].observation.text
    assert "Nothing here" in episode.turns[3].observation.text  # a 404 is the agent's to deal with
    assert "a new tab opened" in said(episode)[4]
    assert ("Second & last" in last.text, len(last.images), episode.end) == (True, 1, End.SUBMITTED)


def test_no_other_host_and_no_local_file_is_reached(web):
    clicks = [f"click {each}" for each in (AWAY, MOVED, AWAY_ASIDE, LOCAL)]
    secret = f"file://{web.folder}/secret.html"
    urls = (web.other.url, secret, f"view-source:{secret}", f"{web.site.url}/leaky")
    (episode,) = web.play([*clicks, *(f"goto_url {url}" for url in urls), "wait 1"])
    assert ["cannot be reached" in each for each in said(episode)[:2] + said(episode)[4:8]] == [True] * 5 + [False]
    assert "'Home'" in episode.turns[2].observation.text  # back from where the redirect led
    assert not any("Secret" in turn.observation.text for turn in episode.turns)
    assert web.other.connections == 0
    with pytest.raises(BlockingIOError):
        web.udp.recv(100, socket.MSG_DONTWAIT)

    web.play([f"goto_url {web.site.url}/leaky", "wait 1"], hosts=f"127.0.0.1:{web.other.server_port}")
    assert {path for path, _ in web.other.asked} >= {"/image", "/moved", "/fetch", "/socket", "/frame"}


def test_a_wildcard_does_not_reach_this_machine(web):
    port = web.other.server_port
    (episode,) = web.play([f"goto_url {web.other.url}", f"goto_url http://localhost:{port}"], hosts=f"*:{port}")
    assert ["cannot be reached" in each for each in said(episode)] == [True, True]
    assert web.other.connections == 0


@pytest.mark.parametrize(
    ("path", "script", "cause"),
    [
        ("", [f"click {ROBOT}"], "Verify you are human"),
        slow("", [f"click {BUSY}"], "status 429"),
        slow("forbidden", [], "status 403"),
        slow("redirect", [], "not in env.hosts"),
    ],
)
def test_a_blocked_page_is_a_fault(web, path, script, cause):
    (episode,) = web.play(script, task={"url": f"__SHOPPING__/{path}"})
    assert (episode.end, cause in episode.fault) == (End.ENV_FAULT, True), episode.fault


@pytest.mark.slow
def test_an_unreachable_site_is_a_fault(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (episode,) = web.play([], task={"url": f"http://127.0.0.1:{closed.getsockname()[1]}"})
    assert (episode.end, "is unreachable" in episode.fault) == (End.ENV_FAULT, True), episode.fault


def test_a_page_that_never_ends_loading_is_taken_as_it_is(web, monkeypatch):
    monkeypatch.setattr(window, "LOAD_SECONDS", 0.5)
    (episode,) = web.play([], task={"url": "__SHOPPING__/slow"})
    assert "Shown" in episode.turns[0].observation.text


def test_page_loads_keep_to_the_rate_across_episodes(web):
    started = time.monotonic()
    web.play([f"click {NEXT}"], [f"click {NEXT}"], rate=1.5)
    loads = [at for path, at in web.site.asked if path in ("/", "/next")]
    assert [at - started >= number / 1.5 for number, at in enumerate(loads)] == [True] * 4


def test_a_saved_log_in_is_used_and_no_episode_keeps_another_s(web):
    cookie = {"name": "user", "value": "bo", "domain": "127.0.0.1", "path": "/"}
    (web.folder / "bo.json").write_text(json.dumps({"cookies": [cookie]}))
    visits = [f"goto_url {web.site.url}/{path}" for path in ("log-in", "next")]
    episodes = web.play(visits, visits[1:], task={"storage_state": "./bo.json"}, pages=1)
    assert [each.turns[-1].observation.text.split()[-1] for each in episodes] == ['"user=ann"', '"user=bo"']


def page(url, locator, **contents):
    return {"url": url, "locator": locator, "required_contents": contents}


def checks(*targets):
    return {"eval": {"eval_types": ["program_html"], "program_html": list(targets)}}


def test_checks_read_other_pages_and_call_named_functions(web):
    role = "func:gitlab_get_project_memeber_role(__page__, 'bo')"
    every = checks(
        page("func:reddit_get_post_url('__last_url__')", "", must_include=["The post"]),
        page("func:shopping_get_latest_order_url()", "document.querySelector('p').outerText", exact_match="The order"),
        page("__SHOPPING__/members", role, exact_match="Guest"),
        page("__SHOPPING__/next", "", must_include=["second & last"]),
        page("last", "document.body.innerText", exact_match="Nothing here"),
    )
    at_post = [f"goto_url {web.site.url}/f/books/7/title"]
    assert [episode.end for episode in web.play(at_post, [], task=every)] == [End.WON, End.LOST]


def test_checks_also_run_when_the_steps_run_out(web):
    task = checks(page("last", "document.body.innerText", must_include=["Second"]))
    episodes = web.play([f"click {NEXT}"], ["wait 0.1"], task=task, max_steps=1)
    assert [episode.end for episode in episodes] == [End.WON, End.OUT_OF_STEPS]


@pytest.mark.slow
def test_a_check_that_cannot_run_is_a_fault_and_a_fuzzy_one_is_a_claim(web):
    web.site.pages["/broken"] = (500, "Sorry", {})
    for url, locator, fault in (
        ("__SHOPPING__/broken", "", "status 500"),
        ("last", "document.querySelectr('p')", "is not a function"),
        ("last", "document.querySelector('#absent').innerText", None),
    ):
        (played,) = web.play([], task=checks(page(url, locator, must_exclude=["Home"])))
        assert fault in played.fault if fault else played.success

    (fuzzy,) = web.play([], task=checks(page("last", "document.title", fuzzy_match=["start page"])))
    assert (fuzzy.end, fuzzy.turns[-1].step.claims) == (End.SUBMITTED, (("start page", "Home"),))


@pytest.mark.slow
def test_too_many_faults_fail_the_command(web, turnlab):
    check = {"eval": {"eval_types": ["url_match"], "reference_url": "__SHOPPING__/next"}}
    settings = web.settings(check, check | {"url": "__SHOPPING__/busy"}, rate="null", max_steps=1, blocked="null")
    web.site.pages["/"] = (200, '<a href="/next">Next</a>', {})
    words = ["eval", "env=web", "policy=random", *(f"env.{key}={value}" for key, value in settings.items())]
    status, output = turnlab([*words, "env.max_faults=0.3"])
    assert (status, "1 of 2 episodes broke down, above env.max_faults=0.3" in output) == (1, True), output
    status, output = turnlab([*words, "env.max_faults=0.5"])
    assert (status, "Success: 100.0% of 1 tasks" in output) == (0, True), output
