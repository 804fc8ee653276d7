"""Secrets and escape codes reach no report, bundle, tracker or terminal. All the secrets here are made up."""

import json
import os
import pty
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from support import COMMAND, column, made_up, slow
from turnlab.redaction import hidden, secrets_in
from turnlab.study.privacy import secret_line

SHOP = """
from pathlib import Path

from turnlab import End, Observation, Step, Task


class Shop:
    max_steps = 1

    def __init__(self, password: str = "", site: str = "", fails: str = "", note: str = ""):
        self.password, self.site, self.fails = password, site, fails
        self.note = Path(note).read_text() if note else ""

    def make_task(self, seed):
        return Task(str(seed), f"Order {seed}: log in to {self.site} with {self.password}. {self.note}")

    def reset(self, task):
        print("Opening", self.site, self.password)
        if self.fails:
            raise RuntimeError(f"{self.fails}: {self.password!r} was refused \\x1b]0;TITLE\\x07. {self.note}")
        return Observation("The login page.")

    def actions(self):
        return ["log in"]

    def step(self, action):
        return Step(Observation(""), end=End.WON)
"""
STUDY = """
question: Can it log in?
base:
  env: "shop:Shop"
  algo.group_size: 2
  train: {updates: 1, batch_size: 2, tasks: 2, validation_tasks: 0}
  eval.tasks: 2
seeds: 1
"""


@pytest.fixture
def shop(turnlab):
    Path("shop.py").write_text(SHOP)
    Path("s.yaml").write_text(STUDY)
    return "study=s.yaml"


def leaks(*folders):
    """List the files whose name or contents have one of the secrets, all of which hold the word madeup."""
    paths = [path for folder in folders for path in Path(folder).rglob("*")]
    assert paths
    return [path for path in paths if "madeup" in str(path) or (path.is_file() and b"madeup" in path.read_bytes())]


def test_secret_settings_are_in_no_report_tracker_or_terminal_and_their_arms_stay_apart(turnlab, shop, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    Path("s.yaml").write_text(STUDY + "test_sets: {test: {}, other: {env.site: 'http://shop/?token=madeup3'}}")
    words = [shop, "env.password=madeup one,it's madeup", "env.site=http://ada:madeup%2F2@shop", "train.wandb=p"]
    monkeypatch.setattr("sys.argv", ["turnlab", *words])
    outputs = [turnlab([verb, *words]) for verb in ("plan", "run", "status", "show", "report")]
    assert [(status, "madeup" in output) for status, output in outputs] == [(0, False)] * 5, outputs
    assert "env.site=http://ada:SECRET_2@shop" in outputs[1][1]  # the command that the answer suggests
    assert "log in to http://ada:SECRET_2@shop with SECRET." in outputs[3][1]
    assert sorted(set(column(".", "arm"))) == ["env.password=SECRET", "env.password=SECRET_4"]
    assert leaks("reports", "results/tensorboard", *Path("results/runs").glob("rl-*/tensorboard")) == []
    sent = list(Path("results/runs").glob("rl-*/wandb/offline-run-*"))
    assert (len(sent), leaks(*sent)) == (2, [])
    assert "Give the real one" in turnlab(f"{shop} env.password=SECRET")[1]


def test_a_secret_in_the_study_file_is_hidden_in_errors_whose_escape_codes_are_text(turnlab, shop):
    Path("s.yaml").write_text(STUDY + "arms: {a: {env.password: 'made\\up madeup', env.fails: shop}}")
    for verb in ("run", "status", "report"):
        output = turnlab(f"{verb} {shop}")[1]
        assert r"'SECRET' was refused \x1b]0;TITLE\x07" in output and "madeup" not in output and "\x1b" not in output
    assert leaks("reports") == []
    Path("s.yaml").write_text(STUDY + "arms: {a: {env.password: madeup: [}}")
    assert "madeup" not in turnlab(shop)[1]


@pytest.mark.slow
def test_a_search_over_secret_levels_shows_none_of_them(turnlab, shop):
    search = "search: {per: [env.password], seeds: [100], space: {algo.lr: {log: [1e-4, 1e-3]}}}"
    Path("s.yaml").write_text(f"{STUDY}factors: {{env.password: [madeupa, madeupb]}}\n{search}")
    status, output = turnlab(f"search {shop} trials=1 train.validation_tasks=2")
    assert (status, "madeup" in output, "env.password=SECRET_2" in output, leaks("reports")) == (0, False, True, [])


def test_a_stored_report_loses_its_secrets_when_it_is_drawn_again(turnlab):
    results = made_up({"sparse": [0.1, 0.2], "dense": [0.5, 0.7]})
    results.save(path := Path("old/results.json"))
    data = json.loads(path.read_text())
    data["command"] = "turnlab study=s.yaml 'env.password=madeup 1'"
    data["test_sets"]["test"] = "2 tasks of shop token=madeup2, greedy"
    data["warnings"] = ["madeup3 was refused."]
    data["arms"]["dense"]["config"]["env"] = {"name": "shop", "password": "madeup 1", "db": "pg://a:madeup3@db"}
    path.write_text(json.dumps(data))
    status, output = turnlab("report from=old/results.json")
    assert (status, "madeup" in output, leaks("old")) == (0, False, [])
    assert "pg://a:SECRET" in Path("old/index.html").read_text()


@pytest.mark.parametrize(
    ("settings", "text", "shown"),
    [
        ({"env.clientSecret": "swordfish"}, "no swordfish!", "no SECRET!"),
        ({"env.pin": 4821}, "4821 is not 148210", "SECRET is not 148210"),
        ({"env.password": "ab"}, "env.password=ab, ab initio", "env.password=SECRET, ab initio"),
        ({"env.password": "p@ss word"}, "?p=p%40ss+word", "?p=SECRET"),
        ({"env.url": "redis://:p@ss@host/0"}, "redis://:p@ss@host/0", "redis://:SECRET@host/0"),
        ({"env.db": "Server=a;Password=tulip;User=b"}, "tulip, b", "SECRET, b"),
        ({"env.reset": "curl -H 'Authorization: Bearer tulip' x"}, "Bearer tulip", "Bearer SECRET"),
        ({"env.note": "hf_" + "Ab1" * 10}, "hf_" + "Ab1" * 10, "SECRET"),
        ({"env.url": "https://ada:pa/ss1word@shop"}, "ada:pa/ss1word@shop", "ada:SECRET@shop"),
        ({"env.db_pass": "tulip", "env.password_admin": "daisy"}, "tulip daisy", "SECRET SECRET_2"),
        ({"env.reset": "mysql -uroot -ptulip db; sshpass -p daisy ssh"}, "tulip daisy", "SECRET SECRET_2"),
        ({"env.instructions": "Log in with password: tulip"}, "tulip", "SECRET"),
        ({"env.url": "http://shop:8000?user=ada@shop", "env.a": "The Bearer must"}, "8000?user=ada must", None),
        ({"env.max_token": 2048, "env.prompt_key": "question_v2"}, "2048 question_v2", None),
        ({"labels": {"token": "Tokenwise"}, "pause_token": "learned"}, "Tokenwise learned", None),
        ({"env.answer_key": "solution", "env.stop_token": "halt"}, "solution, halt", "solution, halt"),
        ({"policy.batch_tokens": 10_000_000, "env.use_password": True}, "10000000 True", "10000000 True"),
    ],
)
def test_secrets_are_known_by_their_names_and_forms(settings, text, shown):
    assert hidden(text, secrets_in(settings)) == (shown or text)


@pytest.mark.parametrize("word", [slow("test"), "done", slow("password"), slow("success")])
def test_a_password_that_is_one_of_the_report_s_own_words_changes_no_result(turnlab, shop, word):
    assert turnlab(f"{shop} train.updates=0 env.password={word} env.site=a,b")[0] == 0
    assert (column(".", "status"), column(".", "test_set")) == (["done"] * 2, ["test"] * 2)
    assert all(column(".", "success"))


@pytest.mark.slow
def test_a_password_may_be_an_arm_s_name_too(turnlab, shop):
    Path("s.yaml").write_text(STUDY + "arms: {admin: {}, guest: {env.site: b}}")
    assert turnlab(f"{shop} train.updates=0 env.password=admin")[0] == 0
    assert column(".", "arm") == ["SECRET", "guest"]


@pytest.mark.slow
def test_a_bundle_has_files_and_episodes_only_when_asked(turnlab, shop):
    def packed(keys=""):
        assert turnlab(f"bundle {shop} {keys}")[0] == 0
        with zipfile.ZipFile("s-cpu.zip") as archive:
            names = [name.removeprefix("s-cpu/") for name in archive.namelist()]
            private = {name for name in names if b"madeup" in archive.read(f"s-cpu/{name}")}
        return {name.removeprefix("study/") for name in names if name.startswith("study/")}, private

    Path("note.txt").write_text("The door opens with madeup.")
    Path("s.yaml").write_text(STUDY + "arms: {a: {env.note: note.txt}, b: {env.note: note.txt, env.fails: shop}}")
    turnlab(shop)
    assert packed() == ({"s.yaml", "shop.py"}, set())
    assert packed("include=note.txt") == ({"s.yaml", "shop.py", "note.txt"}, {"study/note.txt"})
    assert {"report/index.html", "report/runs.csv"} <= packed("include=episodes")[1]

    Path("s.yaml").write_text(Path("s.yaml").read_text() + "\n# old password: madeup")
    status, output = turnlab(f"bundle {shop}")
    assert (status, "s.yaml, line 10, seems to hold a secret" in output) == (2, True)


@pytest.mark.slow
def test_a_secret_from_an_environment_variable_keeps_the_runs_and_can_be_bundled(turnlab, shop, monkeypatch):
    Path("s.yaml").write_text(STUDY.replace("  eval.", "  env.password: madeup\n  eval."))
    assert (turnlab(shop)[0], turnlab(f"bundle {shop}")[0]) == (0, 2)
    monkeypatch.setenv("LOGIN", "madeup")
    Path("s.yaml").write_text(STUDY.replace("  eval.", "  env.password: ${oc.env:LOGIN}\n  eval."))
    assert turnlab(f"bundle {shop}")[0] == 0
    zipfile.ZipFile("s-cpu.zip").extractall("theirs")
    assert leaks("theirs") == []


@pytest.mark.parametrize(
    ("name", "line", "is_secret"),
    [
        ("a.py", 'DB_PASSWORD = "plain"', True),
        ("a.py", 'def login(user="lab", password: str = "plain"): ...', True),
        ("a.py", 'LOGIN = os.environ.get("SHOP_PASSWORD", "plain")', True),
        ("a.py", 'os.environ["HF_TOKEN"] = "plain"', True),
        ("a.py", 'URL = "postgres://lab:plain@db/shop"', True),
        ("a.py", 'PAY = "sk_live_' + "a1" * 12 + '"', True),
        ("a.json", '{"user": "lab", "clientSecret": "two words"}', True),
        (".env", "export SHOP_PASSWORD=plain", True),
        ("a.py", 'def login(password: str = "", user: str = "lab"): ...', False),
        ("a.py", 'password = os.environ["SHOP_PASSWORD"]', False),
        ("a.py", 'URL = f"postgres://{user}:{password}@db/shop"', False),
        ("a.py", "token = tokenizer_v2(text)", False),
        ("s.yaml", "question: Can it find the secret: the word behind the door?", False),
    ],
)
def test_files_are_scanned_for_ordinary_passwords(name, line, is_secret):
    assert secret_line(f"\n\n{line}\n\n", name, {}) == (3 if is_secret else None)


def test_a_crash_and_what_the_user_s_code_prints_are_text_too(turnlab, monkeypatch):
    Path("loud.py").write_text('print("\\x1b[2J\\x9b")\nraise SystemError("\\r\\x1b[2J")')
    status, output = turnlab("check env=loud:Env")
    assert (status, "\x1b" in output, r"\x1b[2J\x9b" in output, r"\r\x1b[2J" in output) == (2, False, True, True)
    monkeypatch.setattr("turnlab.cli.list.main", lambda words: getattr(words, "\x1b[2J"))
    status, output = turnlab("list")
    assert (status, "Traceback" in output, "\x1b" in output) == (1, True, False)


@pytest.mark.slow
def test_a_terminal_gets_the_live_bar_and_no_other_escape_code(shop):
    ours, theirs = pty.openpty()
    words = ["eval", "env=shop:Shop", "env.fails=shop", "policy=random", "eval.tasks=1", "launcher.workers=1"]
    shown = b""
    with subprocess.Popen([*COMMAND, *words], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):  # at the end of its output
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert b"\x1b[2K" in shown and rb"\x1b[2K" not in shown  # the bar erases its line
    assert rb"\x1b]0;TITLE\x07" in shown and b"\x1b]" not in shown
