"""Twenty tasks in WebArena's format, on an application that we did not write."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import configured, rollouts
from turnlab.types import Action, End

USERS, GROUPS, PAGES, REDIRECTS = (
    f"__ADMIN__/{path}/" for path in ("auth/user", "auth/group", "flatpages/flatpage", "redirects/redirect")
)
ROWS = "[...document.querySelectorAll('#result_list tbody tr')].map((row) => row.innerText).join(' ')"
SAVE = 'click value="Save"'


def answer(**rules):
    return {"eval_types": ["string_match"], "reference_answers": rules}


def at(url, note="EXACT"):
    return {"eval_types": ["url_match"], "reference_url": url, "url_note": note}


def holds(url, locator, **rules):
    return {
        "eval_types": ["program_html"],
        "program_html": [{"url": url, "locator": locator, "required_contents": rules}],
    }


def both(first, second):
    return first | second | {"eval_types": first["eval_types"] + second["eval_types"]}


def field(name, part="value"):
    return f"document.querySelector('#id_{name}').{part}"


# Each is a goal, where it starts, its check, a right script, and the change that makes a near miss of that.
# A line names its element by a part of what the agent sees. `read` answers with a match in what it sees.
TASKS = [
    ("How many users are there?", "__ADMIN__/", answer(must_include=["12"]),
     'click a "Users"; read (\\d+) users', (r"(\d+) users", r"\d(\d) users")),
    ("What is user4's email?", USERS, answer(exact_match="u4@example.org"),
     "read (u4@\\S+org)", ("u4@", "u5@")),
    ("Name the groups.", "__ADMIN__/", answer(must_include=["Editors", "Reviewers"]),
     'click a "Groups"; read (Editors|Reviewers)', ("|Reviewers", "")),
    ("Which user is inactive?", USERS, answer(must_include=["user7"], must_exclude=["user1"]),
     "goto_url ?is_active__exact=0; read (user\\d+)", ("exact=0", "exact=")),
    ("Who is in Editors?", USERS, answer(must_include=["user2", "user5"], must_exclude=["admin"]),
     'click a "Editors"; read (user\\d+)', ('"Editors"', '"Reviewers"')),
    ("When were we founded?", PAGES, answer(must_include="1998 |OR| nineteen ninety-eight"),
     'click a "/about/"; read Founded in (\\d+)', (r"(\d+)", r"(\d\d\d)")),
    ("Where does /old/ lead?", f"{USERS} |AND| {REDIRECTS}", answer(exact_match="/about/"),
     'switch_tab 1; read td "(/\\w+/)"', ('td "', 'a "')),
    ("Open the groups.", "__ADMIN__/", at(GROUPS),
     'click a "Groups"', ("Groups", "Users")),
    ("Open user2.", USERS, at(f"{USERS}2/change/"),
     'click a "user2"', ("user2", "user3")),
    ("Search the users for user1.", USERS, at(f"{USERS}?q=user1"),
     "write searchbar=user1; press_keys Enter", ("user1", "user10")),
    ("Show the Editors.", USERS, at(f"{USERS}?groups__id__exact=1 |OR| {USERS}?groups=1", "GOLD in PRED"),
     'click a "Editors"', ("Editors", "Reviewers")),
    ("Open user9, and give the email.", USERS,
     both(answer(must_include=["u9@example.org"]), at(f"{USERS}9/", "GOLD in PRED")),
     'click a "user9"; read (u9@\\S+org)', ('click a "user9"; ', "")),
    ("Add the group Authors.", f"{GROUPS}add/", holds(GROUPS, ROWS, must_include=["Authors"]),
     f"write id_name=Authors; {SAVE}", (f"; {SAVE}", "")),
    ("Rename Reviewers to Critics.", GROUPS,
     holds(GROUPS, ROWS, must_include=["Critics", "Editors"], must_exclude=["Reviewers"]),
     f'click a "Reviewers"; write id_name=Critics; {SAVE}', ("Reviewers", "Editors")),
    ("Change user6's email to new@example.org.", USERS,
     holds(f"{USERS}6/change/", field("email"), exact_match="new@example.org"),
     f'click a "user6"; write id_email=new@example.org; {SAVE}', (".org", ".com")),
    ("Make user8 staff.", f"{USERS}8/change/",
     holds(f"{USERS}8/change/", field("is_staff", "checked"), exact_match="true"),
     f"click id_is_staff; {SAVE}", ("is_staff", "is_superuser")),
    ("Delete user10.", f"{USERS}10/change/",
     holds(USERS, "", must_include=["user11"], must_exclude=["u10@example.org"]),
     'click a "Delete"; click submit value="Yes', ('submit value="Yes', 'a "No, take me back"')),
    ("Retitle the page as Q&A.", f"{PAGES}1/change/", holds(PAGES, "", must_include=[">Q&A<"]),
     f"write id_title=Q&A; {SAVE}", ("Q&A", "Q & A")),
    ("Redirect /shop/ to /store/.", f"{REDIRECTS}add/",
     holds(f"{REDIRECTS}2/change/", field("new_path"), exact_match="/store/"),
     f"write id_site=example.com; write id_old_path=/shop/; write id_new_path=/store/; {SAVE}",
     ("write id_site=example.com; ", "")),
    ("Draft the group Guests, and do not save it.", GROUPS,
     both(holds("last", field("name"), exact_match="Guests"), at(f"{GROUPS}add/")),
     'click a "Add group"; write id_name=Guests', ("=Guests", f"=Guests; {SAVE}")),
]  # fmt: skip


class Reader:
    def __init__(self, scripts):
        self.scripts = scripts

    def act(self, rollouts, temperature):
        lines = [
            [*self.scripts[int(rollout.episode.task.id)].split("; "), "done"][len(rollout.episode.turns)]
            for rollout in rollouts
        ]
        return [
            Action(self.call(line, rollout.observation.text)) for line, rollout in zip(lines, rollouts, strict=True)
        ]

    def call(self, line, seen):
        tool, _, rest = line.partition(" ")
        if tool == "read":
            return f"done {json.dumps(', '.join(dict.fromkeys(re.findall(rest, seen))))}"
        if tool == "goto_url":
            return f"goto_url {seen.split()[0]}{rest}"
        if tool not in ("click", "write"):
            return line
        part, text = rest.split("=") if tool == "write" else (rest, None)
        found = re.search(rf"^\[(\d+)\] .*{re.escape(part)}", seen, re.MULTILINE)
        assert found, f"no {part} in {seen}"
        return f"{tool} {found[1]} {json.dumps(text) if text else ''}"

    def release(self):
        pass


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    shared = {"sites": ["admin"], "storage_state": "./.auth/admin_state.json"}
    rows = [
        shared | {"task_id": number, "intent": goal, "start_url": start, "eval": check}
        for number, (goal, start, check, *_) in enumerate(TASKS)
    ]
    (data := tmp_path_factory.mktemp("admin") / "tasks.json").write_text(json.dumps(rows))
    settings = {
        "data": str(data),
        "sites": "ADMIN=http://127.0.0.1:{port}/admin",
        "start": f"{sys.executable} {Path(__file__).with_name('django_site.py')} {{port}}",
        "reset": "cp {port}.seeded {port}.db",
        "syntax": "short",
        "height": 2400,
        "rate": None,
        "pause": 0.05,
    }
    yield (made := configured(env="web", **{f"env__{key}": value for key, value in settings.items()}))
    made.env.shutdown()


@pytest.mark.exhaustive
def test_right_solutions_score_1_and_near_misses_0(config):
    tasks = [config.env.make_task(seed) for seed in config.env.seeds("test", 20)]
    right = [script for *_, script, _ in TASKS]
    near = [script.replace(*change) for *_, script, change in TASKS]
    for scripts, end in ((right, End.WON), (near, End.LOST)):  # in this order, so that a miss needs the reset
        ends = {episode.task.goal: episode.fault or episode.end for episode in rollouts(Reader(scripts), config, tasks)}
        assert ends == {task.goal: end for task in tasks}
