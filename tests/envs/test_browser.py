"""The tools and faults of a real Chromium, on pages of the test's own."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from PIL import Image

from support import Script, slow
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.browser.env import BrowserEnv
from turnlab.envs.browser.pool import pool
from turnlab.envs.browser.window import Site
from turnlab.rollout.episodes import EnvRunner
from turnlab.types import End, Task, rng_for

HOME = """<!doctype html><body style="margin: 0; height: 900px">
<input id="name" maxlength="5" onkeydown="if (event.key == 'Enter') say('sent ' + this.value, event)"><input id="copy">
<button onclick="say('clicked ' + event.detail, event)" oncontextmenu="say('menu', event)">Press</button>
<span onmouseover="document.getElementById('tip').hidden = false">Help</span><b id="tip" hidden>Tip</b>
<i onmousedown="window.held = true">Thing</i> <u onmouseup="window.held && say('dropped', event)">Bin</u>
<a href="next.html">Next</a> <a href="next.html" target="_blank">Aside</a> <a href="http://elsewhere.test/">Away</a>
<select><option>Red<option>Blue</select>
<button onclick="alert('Sure?')">Ask</button><button onclick="while (true);">Hang</button>
<button onclick="setTimeout(() => say('late', event), 3000)">Later</button>
<s onmouseover="while (true);">Stall</s> <q onmousemove="say('moved', event)">Watch</q>
<input id="keyed" onkeyup="say(log.textContent + event.key, event)"><p id="log">Quiet</p>
<script>const say = (what, event) => { log.textContent = what + (event.isTrusted ? "" : " falsely") }</script>
"""
NAME, COPY, PRESS, HELP, THING, BIN, NEXT, ASIDE, AWAY, LIST, ASK, HANG, LATER, STALL, WATCH, KEYED = range(1, 17)


@dataclass
class Pages(BrowserConfig):
    folder: Path = Path()
    syntax: str = "short"
    resolve = task_settings = make_task = None

    def open(self):
        return PagesEnv(self)


class PagesEnv(BrowserEnv):
    async def window_for(self, task):
        site = Site((400, 300), "http://pages.test", (self.config.folder,))
        return await pool().take(self.config.program(), site, "http://pages.test/home.html")

    async def begin(self, task):
        await self.window.page.goto("http://pages.test/home.html")
        return await self.window.look()

    def outcome(self, answer):
        return {} if answer is None else {"end": End.SUBMITTED}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("pages") / "site").mkdir()
    (folder / "home.html").write_text(HOME)
    (folder / "next.html").write_text("<p>Second page</p>")
    (folder.parent / "private.html").write_text("<p>Private</p>")
    return folder


def played(site, *scripts, before_turn=None, **settings):
    tasks = [Task(str(index), "") for index in range(len(scripts))]
    policy = Script({task.id: [*turns, "done"] for task, turns in zip(tasks, scripts, strict=True)}, before_turn)
    return EnvRunner(policy, Pages(folder=site, max_steps=20, **settings), 0, 8).run_episodes(
        [(task, rng_for()) for task in tasks]
    )


CASES = {
    f"click {PRESS}": ('click on button "Press": the page changed.', '"clicked 1"'),
    f"click {PRESS} click_type=double": ("the page changed", '"clicked 2"'),
    f"click {PRESS} button=right": ("the page changed", '"menu"'),
    f"click {WATCH}": ("the page changed", '"moved"'),
    f'write {KEYED} "ab"': ("write on text#keyed.", '"Quietab"'),
    "click 990 990": ("click on the page: nothing changed.", '"Quiet"'),
    f"hover {HELP}": ('hover on span "Help": 1 appeared.', '"Tip"'),
    f"drag {THING} {BIN}": ('drag of i "Thing": the page changed.', '"dropped"'),
    f'write {NAME} "old"\nwrite "new é"\npress_keys "enter"': (
        "write on text#name.\npress_keys: the page changed",
        '"sent new é"',
    ),
    f'write {NAME} "too long"': ("the field holds 'too l'", 'value="too l"'),
    'click 99\nwrite "x"\npress_keys "Shift+Nope"\nwrite 10 10 "on"': (
        "no element 99.\nwrite failed: no field has the focus.\npress_keys failed",
        'text#name value="on"',
    ),
    f'write {NAME} "abc"\npress_keys "ctrl+a ctrl+c Tab ctrl+v"': ("the page changed", 'text#copy value="abc"'),
    f'write {LIST} "Blue"': ("write on select", 'select chosen=["Blue"]'),
    "scroll up\nscroll down amount=5\nscroll down": (
        "scroll up: it is at the edge.\nscroll down.\nscroll down: it is at the edge.",
        "",
    ),
    f"click {NEXT}": ("now at http://pages.test/next.html", '[1] p "Second page"'),
    'go_back\ngoto_url "http://pages.test/next.html"\ngo_back': (
        "no earlier page.\ngoto_url: now at http://pages.test/next.html.\ngo_back: now at http://pages.test/home.html",
        '"Quiet"',
    ),
    f"click {AWAY}": ("http://elsewhere.test/ cannot be reached", '"Quiet"'),
    'goto_url "http://pages.test/%2e%2e/private.html"': ("cannot be reached", '"Quiet"'),
    f"click {LATER}\nwait 2": ("wait: nothing changed", '"Quiet"'),
    f"click {LATER}\nwait 3": ("wait: the page changed", '"late"'),
    f"click {ASIDE}\nswitch_tab 1": (
        "a new tab opened.\nswitch_tab: now at",
        'Tab 1 of tabs 0 to 1.\n[1] p "Second page"',
    ),
    "close_tab\nnew_tab\nswitch_tab 5\nclose_tab": (
        "only tab.\nnew_tab: now at about:blank.\nswitch_tab failed",
        '"Quiet"',
    ),
    f'click {LIST}\npress_keys "down enter"': ("click on select", 'chosen=["Blue"]'),
    f'write {KEYED} "{"x" * 900}y"': ("write on text#keyed.", 'xy"'),
    f"click {NEXT} button=middle": ("a new tab opened", "Tab 0 of tabs 0 to 1"),
    "tap it": ("Not understood", '"Quiet"'),
}


@pytest.mark.slow
def test_each_tool_acts_through_real_events_and_says_what_changed(site):
    for episode, (turn, (said, shown)) in zip(
        played(site, *([turn] for turn in CASES), pages=4), CASES.items(), strict=True
    ):
        assert (episode.end, episode.fault) == (End.SUBMITTED, None), turn
        seen = episode.turns[0].step.observation
        assert said in seen.feedback and shown in seen.text, (turn, seen)


def test_screenshots_points_and_unparseable_turns(site):
    pictured, lost = played(site, ["click 100 20"], ["?", f"hover {HELP}", "?", "?", "?"], observe="screenshot")
    first = pictured.turns[0]
    assert (first.observation.text, first.step.points) == ("", ((100, 20),))
    assert Image.open(io.BytesIO(first.observation.images[0])).size == (400, 300)
    assert (lost.end, len(lost.turns), lost.metrics) == (End.UNPARSEABLE, 5, {"unparseable": 4})


def test_episodes_share_no_clipboard_and_no_files(site):
    copies, pastes = (
        [f'write {NAME} "abc"\npress_keys "ctrl+a ctrl+c"'],
        ["wait 1", f'click {COPY}\npress_keys "ctrl+v"'],
    )
    _, other, local = played(site, copies, pastes, [f'goto_url "{(site / "next.html").as_uri()}"'])
    assert "abc" not in other.turns[1].step.observation.text
    assert "cannot be reached" in local.turns[0].step.observation.feedback


def test_a_dialog_is_a_fault(site):
    (asked,) = played(site, [f"click {ASK}"])
    assert (asked.end, "dialog: Sure?" in asked.fault) == (End.ENV_FAULT, True)


@pytest.mark.slow
def test_a_hang_costs_one_episode(site):
    played(site, *[[]] * 4)  # so that the time limit is not spent on opening windows
    scripts = [f"click {HANG}"], [f"hover {STALL}"], *[["scroll down", f"click {PRESS}"]] * 2
    episodes = played(site, *scripts, timeout=8, observe="both")
    assert [episode.end for episode in episodes] == [End.ENV_FAULT] * 2 + [End.SUBMITTED] * 2
    assert "env.timeout=8" in episodes[0].fault


def command_of(process):
    with suppress(psutil.NoSuchProcess):  # that of a page that was just closed
        return " ".join(process.cmdline())
    return ""


@pytest.mark.parametrize("victim", ["renderers", slow("browser"), slow("driver")])
def test_the_episodes_in_flight_at_a_kill_are_played_again(site, victim):
    begun = []

    def kill(rollouts=None):
        begun.extend(each.episode.task.id for each in rollouts or () if not each.episode.turns)
        if rollouts is None or (begun == list("0123") and rollouts[0].episode.turns):
            first, *others = pool().processes()
            renderers = [each for each in others if "--type=renderer" in command_of(each)]
            for process in {"browser": [first, *others], "driver": [first.parent()], "renderers": renderers}[victim]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    ends = [episode.end for episode in played(site, *[["wait 1", "wait 1"]] * 6, before_turn=kill, pages=2, timeout=20)]
    assert (ends, begun) == ([End.SUBMITTED] * 6, list("01234523"))
    kill()  # between batches, it loses none
    assert [episode.end for episode in played(site, [], [], timeout=20)] == [End.SUBMITTED] * 2
