"""The rule of the cache: a stage whose code or inputs have changed is not cached, and nothing is lost."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import read_csv, slow
from turnlab import load
from turnlab.plugins.dependencies import code_version
from turnlab.plugins.usercode import PACKAGE
from turnlab.store.jobs import Job

GAME = '''
"""A game of luck."""
import asyncio, glob, importlib, os, sqlite3, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from turnlab import Observation, Step, Task

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "elsewhere"))
from engine import dice
import names

class Game:
    max_steps, instructions = 1, "Reply with one game command."
    def __init__(self, side: int = 0):
        pass
    def make_task(self, seed):
        return Task(str(seed), f"Open box {seed}.", {"seed": seed})
    def reset(self, task):
        self.seed = task.data["seed"]
        return Observation("In the attic. Here: box.")
    async def step(self, action):
        # MORE
        luck = dice.LUCK + names.LUCK + importlib.import_module("bonus").POINTS
        luck += int((HERE / "table.txt").read_text())
        return Step(Observation(""), end="won" if self.seed % 4 < luck else "lost")
    def actions(self):
        return ["open box"]
'''
STUDY = """
question: Which side?
base:
  env: game:Game
  policy.max_new_tokens: 2
  env.max_cut_off: 1
  train: {updates: 0, validation_tasks: 0}
  eval: {tasks: 4, temperature: 0}
factors: {env.side: [0, 1]}
seeds: 2
"""
FILES = {
    "my-packages/game.py": GAME,
    "my-packages/names.py": "LUCK = 0",
    "my-packages/table.txt": "0",
    "my-packages/levels/a/1.txt": "0",
    "my-packages/s.yaml": STUDY,
    "elsewhere/engine/__init__.py": "",
    "elsewhere/engine/dice.py": "from . import rules\nLUCK = rules.LUCK",
    "elsewhere/engine/rules.py": "LUCK = 1",
    "elsewhere/engine/unused.py": "",
    "elsewhere/bonus.py": "POINTS = 0",
}
REPORT = Path("reports/s/cpu")
ONE = "study=s.yaml seeds=1 env.side=0"
EVAL = "eval env=game:Game policy=random eval.tasks=4"


@pytest.fixture(autouse=True)
def _project(turnlab, tmp_path, monkeypatch):
    for name, text in FILES.items():
        write(tmp_path / name, text)
    monkeypatch.chdir(tmp_path / "my-packages")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def scores(folder=REPORT):
    return [float(row["success"]) for row in read_csv(folder / "runs.csv")]


def stored():
    return sorted(path.parent.name for path in Path("results/runs").glob("*/done.json"))


def took_long(kind="rl"):
    for path in Path("results/runs").glob(f"{kind}-*/done.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 3600}))


def test_an_edit_is_neither_served_nor_pooled_and_undoing_it_brings_the_results_back(turnlab):  # L7
    assert turnlab("study=s.yaml")[0] == 0
    before, first = scores(), load(REPORT)
    assert before == [0.25] * 4
    write("names.py", "LUCK = 1")
    assert "4 runs, 4 to run" in (planned := turnlab("plan study=s.yaml")[1]) and "ran: names.py." in planned
    for verb in ("report", "bundle"):
        status, output = turnlab(f"{verb} study=s.yaml")
        assert (status, "names.py" in output, "`turnlab accept study=s.yaml`" in output) == (2, True, True)
    assert "4 done" in (output := turnlab("status study=s.yaml")[1]) and "out of date" in output

    status, output = turnlab("study=s.yaml seeds=3")
    assert status == 0 and "Changed since they ran: names.py. So they are run again." in output
    assert scores(next(REPORT.parent.glob("cpu-seeds*"))) == [0.5] * 6
    assert set(first.turns(first.runs.run_id[0]).query("end == 'won'").task) == {"4"}  # the earlier run is whole

    write("names.py", "LUCK = 0")
    assert "nothing to run" in turnlab("study=s.yaml")[1]
    assert (scores(), list(load(REPORT).runs.run_id)) == (before, list(first.runs.run_id))


@pytest.mark.slow
def test_a_long_redo_needs_the_users_word_and_accept_is_said_once(turnlab):
    assert turnlab(ONE)[0] == 0
    took_long()
    before = stored()
    edit("game.py", "pass", "self.side = side")
    status, output = turnlab("study=s.yaml")
    assert (status, stored()) == (2, before)
    assert all(words in output for words in ("game.py", "took 60 min", "redo=stale", "`turnlab accept study=s.yaml`"))
    assert "game.py" in turnlab("accept study=s.yaml")[1]
    assert "4 runs, 3 to run" in turnlab("plan study=s.yaml")[1]
    assert turnlab("study=s.yaml")[0] == 0 and set(before) < set(stored())
    assert read_csv(REPORT / "comparisons.csv")[0]["verdict"] == "undecided"
    assert "nothing to accept" in turnlab("accept study=s.yaml")[1]

    write("names.py", "LUCK = 3")  # which the earlier word does not cover
    assert turnlab("study=s.yaml")[0] == 2
    assert turnlab("study=s.yaml redo=stale")[0] == 0 and scores() == [1] * 4


@pytest.mark.slow
def test_accept_takes_the_version_that_was_last_used_and_none_that_was_redone(turnlab):
    assert turnlab("study=s.yaml env.side=0")[0] == 0
    write("names.py", "LUCK = 1")
    assert turnlab(ONE)[0] == 0
    write("names.py", "LUCK = 2 - 1")
    assert "stay out of date" in turnlab("accept study=s.yaml env.side=0")[1]  # seed 1 is of the first code
    write("names.py", "LUCK = 0")
    assert "nothing to run" in turnlab(ONE)[1]
    write("names.py", "LUCK = 1 - 1")
    turnlab(f"accept {ONE}")
    assert "nothing to run" in (output := turnlab(ONE)[1]) and "25.0" in output


@pytest.mark.slow
def test_accept_takes_the_nearest_version_after_an_edit_was_undone(turnlab):
    assert turnlab(ONE)[0] == 0
    write("names.py", "LUCK = 3")
    assert turnlab(ONE)[0] == 0
    write("names.py", "LUCK = 0")
    edit("game.py", "pass", "self.side = side")
    assert "names.py" not in turnlab(f"accept {ONE}")[1]
    assert "nothing to run" in (output := turnlab(ONE)[1]) and "25.0" in output


@pytest.mark.slow
def test_a_redo_is_agreed_for_one_edit_only(turnlab):
    assert turnlab(ONE)[0] == 0
    took_long("eval")
    edit("game.py", "{seed}.", "{seed / 0}.")
    assert turnlab(f"{ONE} redo=stale")[0] == 1 and turnlab(ONE)[0] == 1  # it goes on, and fails again
    edit("game.py", "{seed / 0}.", "{seed}!")
    status, output = turnlab(ONE)
    assert (status, "took 2.0 h" in output) == (2, True)


def test_a_lone_run_is_accepted_by_its_id(turnlab):
    assert turnlab(EVAL)[0] == 0
    (path,) = Path("results/runs").glob("eval-*/done.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 4000}))
    edit("game.py", "pass", "self.side = side")
    status, output = turnlab(EVAL)
    assert (status, f"`turnlab accept run={path.parent.name}`" in output) == (2, True)
    assert turnlab(f"accept run={path.parent.name}")[0] == 0
    assert "nothing to run" in turnlab(EVAL)[1]


def test_comments_docstrings_layout_and_files_that_were_not_used_are_no_change(turnlab):
    assert turnlab(EVAL)[0] == 0
    edit("game.py", "A game of luck.", "Another description.")
    edit("game.py", "        pass\n", '        """Keep nothing."""\n\n')
    write("names.py", "# A comment.\nLUCK = (\n    0\n)\n")
    write("../elsewhere/engine/unused.py", "LUCK = 9")
    write("notes.txt", "")
    assert "nothing to run" in turnlab(EVAL)[1]


def test_a_docstring_counts_in_code_that_reads_docstrings():
    assert code_version(b'"""Go left."""\nRULES = __doc__') != code_version(b'"""Go right."""\nRULES = __doc__')


def test_a_tools_docstring_is_part_of_the_prompt(turnlab):
    tool = 'def look(at: str):\n    """Look.\n\n    Args:\n        at: What to look at.\n    """\n    return at\n\n'
    edit("game.py", "class Game:\n", f"{tool}class Game:\n    native_tools = [look]\n")
    assert turnlab(EVAL)[0] == 0
    edit("game.py", "A game of luck.", "Another description.")
    assert "nothing to run" in turnlab(EVAL)[1]
    edit("game.py", "What to look at.", "Always the box.")
    assert "ran: the docstring of game:look." in turnlab(EVAL)[1]


SUM = "sum(int(Path(each).read_text()) for each in {})"
WAYS = {  # how a step finds its luck, an edit that changes that, and what the edit is called
    "module elsewhere": ("0", lambda: write("../elsewhere/engine/rules.py", "LUCK = 4"), "rules.py"),
    "module by name": ("0", lambda: write("../elsewhere/bonus.py", "POINTS = 3"), "bonus.py"),
    "other checkout": ("0", lambda: Path("../first").rename("../second/engine"), "rules.py"),
    "thread": ("int(await asyncio.to_thread((HERE / 'table.txt').read_text))", None, "table.txt"),
    "pool": ("int(*ThreadPoolExecutor(1).map(Path.read_text, [HERE / 'table.txt']))", None, "table.txt"),
    "read-write": ("int(open(HERE / 'table.txt', 'r+').read())", None, "table.txt"),
    "deleted": (
        "int(open('table.txt').read()) if Path('table.txt').exists() else 3",
        lambda: Path("table.txt").unlink(),
        "table.txt",
    ),
    "link": (
        "int((HERE / 'link').read_text())",
        lambda: (Path("link").unlink(), Path("link").symlink_to("high")),
        "link",
    ),
    "iterdir": (SUM.format("(HERE / 'levels/a').iterdir()"), lambda: write("levels/a/2.txt", "3"), "levels/a/*.txt"),
    "folders": (
        "sum(int((d / '1.txt').read_text()) for d in Path('levels').iterdir())",
        lambda: write("levels/b/1.txt", "3"),
        "levels/*",
    ),
    "count": ("3 * (len(os.listdir('levels/a')) - 1)", lambda: write("levels/a/2.png", ""), "levels/a/*"),
    "folder gone": (
        "int(open('levels/a/1.txt').read()) if os.path.isdir('levels') else 3",
        lambda: shutil.rmtree("levels"),
        "1.txt",
    ),
    "rglob": (SUM.format("(HERE / 'levels').rglob('*.txt')"), lambda: write("levels/b/1.txt", "3"), "levels/**/*.txt"),
    "glob": (SUM.format("glob.glob('levels/*/*.txt')"), lambda: write("levels/b/1.txt", "3"), "levels/*/*.txt"),
    "walk": ("3 * (len(list(os.walk('levels'))) - 2)", lambda: write("levels/b/1.txt", "3"), "levels/**/*"),
}


def with_luck(luck):
    edit("game.py", 'int((HERE / "table.txt").read_text())', luck)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_each_way_of_depending_on_a_file_is_seen(turnlab, way):
    luck, change, name = WAYS[way]
    with_luck(luck)
    write("high", "3")
    Path("link").symlink_to("table.txt")
    shutil.copytree("../elsewhere/engine", "../first")
    write("../first/rules.py", "LUCK = 4")
    Path("../second").mkdir()
    sys.path.insert(0, str(Path("../second").resolve()))
    assert "Success: 25.0%" in turnlab(f"{EVAL} scratch=..")[1]
    assert "nothing to run" in turnlab(EVAL)[1]
    change() if change else write("table.txt", "3")
    output = turnlab(EVAL)[1]
    assert "Success: 100.0%" in output and name in output, output


def test_a_variable_is_seen_but_not_a_secret_or_one_that_is_only_passed_on(turnlab, monkeypatch):
    with_luck("int(os.getenv('N_PASS', 0)) + 0 * len([dict(os.environ), {**os.environ}, os.getenv('GAME_API_KEY')])")
    monkeypatch.setenv("OTHER", "a")
    assert "Success: 25.0%" in turnlab(EVAL)[1]
    monkeypatch.setenv("OTHER", "b")
    monkeypatch.setenv("GAME_API_KEY", "sk-a-new-key-123")
    assert "nothing to run" in turnlab(EVAL)[1]
    monkeypatch.setenv("N_PASS", "3")
    output = turnlab(EVAL)[1]
    assert "Success: 100.0%" in output and "the environment variable N_PASS" in output


@pytest.mark.slow
def test_the_upgrade_of_a_package_that_the_code_imports_is_seen(tmp_path, monkeypatch):
    def install(version, luck):
        write(tmp_path / "site-packages/levels_pack.py", f"LUCK = {luck}")
        write(tmp_path / "site-packages/pack.dist-info/METADATA", f"Name: pack\nVersion: {version}\n")
        write(tmp_path / "site-packages/pack.dist-info/top_level.txt", "levels_pack\n")
        command = [Path(sys.executable).with_name("turnlab"), *EVAL.split(), "launcher=inline"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    edit("game.py", "import names", "sys.path.append(str(HERE.parent / 'site-packages'))\nimport names, levels_pack")
    with_luck("levels_pack.LUCK")
    assert "Success: 25.0%" in install("1.0", "0")
    assert "Success: 100.0%" in (output := install("1.1", "1 + 2")) and "the version of pack" in output


def test_a_library_that_pip_put_beside_the_users_code_is_imported_once():
    write("big_library/__init__.py", "")
    write("small_library.py", "")
    write("big-1.0.dist-info/RECORD", "../../bin/big,,\nbig_library/__init__.py,sha256=x,0\nsmall_library.py,,\n")
    script = """if 1:
        import sys
        from turnlab.config.registry import fresh_user_code
        with fresh_user_code():
            import big_library, small_library, names
        print(*(name in sys.modules for name in ("big_library", "small_library", "names")))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "True", "False"]


def test_a_copy_of_the_project_that_shares_the_store_is_judged_by_its_own_files(turnlab, tmp_path, monkeypatch):
    line = f"{EVAL} out={tmp_path}/out"
    assert "Success: 25.0%" in turnlab(line)[1]
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy"))
    assert "nothing to run" in turnlab(line)[1]
    write("table.txt", "3")
    assert "Success: 100.0%" in turnlab(line)[1]


def test_what_the_users_code_writes_is_no_input(turnlab):
    written = """
        with sqlite3.connect("log.db") as log:
            log.execute("create table if not exists seen (seed)")
            log.execute("insert into seen values (1)")
        count = Path("count.json").read_text() if Path("count.json").exists() else ""
        Path("count.tmp").write_text(count + "1")
        os.replace("count.tmp", "count.json")
        os.system("echo 1 >> from_a_child"), Path("from_a_child").read_text()
"""
    edit("game.py", "# MORE", written)
    assert turnlab(ONE)[0] == 0
    assert "nothing to run" in turnlab(ONE)[1]


def test_a_cache_that_only_some_stages_write_is_no_input_until_it_is_edited(turnlab):
    write("memo.txt", "")
    edit("game.py", "import names", "import names\nMEMO = Path('memo.txt').read_text()")
    edit("game.py", "# MORE", "MEMO or Path('memo.txt').write_text('full')")
    assert turnlab(ONE)[0] == 0 and "nothing to run" in turnlab(ONE)[1]
    write("memo.txt", "by hand")
    assert "memo.txt" in turnlab(f"plan {ONE}")[1]


@pytest.mark.slow
def test_a_file_that_changes_while_a_study_runs_fails_the_runs_that_saw_it_before(turnlab):
    closing = "def close(self):\n        if self.side and self.seed == 4: os.system('echo 3 > table.txt')"
    edit("game.py", "def actions(", f"{closing}\n    def actions(")
    edit("game.py", "pass", "self.side = side")
    status, output = turnlab("study=s.yaml seeds=1")
    assert status == 1 and "table.txt changed while the study ran" in output
    assert turnlab("study=s.yaml seeds=1")[0] == 0
    assert scores(next(REPORT.parent.iterdir())) == [1, 1]


@pytest.mark.parametrize("launcher", ["inline", slow("local")])
def test_each_stage_starts_with_fresh_modules_and_can_import_what_the_command_could(turnlab, launcher):
    write("../on_the_path/extra.py", "STEPS = []")
    write("beside.py", "")
    sys.path.append(str(Path("../on_the_path").resolve()))
    edit(
        "game.py",
        "# MORE",
        "importlib.import_module('beside')\n        steps = __import__('extra').STEPS\n        steps.append(1)",
    )
    with_luck("3 * (len(steps) > 4)")
    workers = " launcher.workers=1" * (launcher == "local")
    assert turnlab(f"study=s.yaml env.side=0 launcher={launcher}{workers}")[0] == 0
    assert scores(next(REPORT.parent.iterdir())) == [0.25, 0.25]


@pytest.mark.slow
def test_modules_that_a_study_names_and_that_import_each_other_get_a_verdict(turnlab):
    write("other.py", "from game import Game as Base\nclass Game(Base): pass")
    edit("s.yaml", "env.side: [0, 1]", 'env: ["game:Game", "other:Game"]')
    assert turnlab("study=s.yaml launcher=local launcher.workers=1")[0] == 0
    assert read_csv(REPORT / "comparisons.csv")[0]["verdict"] == "undecided"
    assert "nothing to run" in turnlab("study=s.yaml")[1] and turnlab("bundle study=s.yaml")[0] == 0


def test_a_score_is_not_kept_for_a_run_that_was_deleted_and_trained_on_other_code(turnlab):
    write("pay.py", "def pay(episode): return 1.0")
    line = f"{ONE} reward.function=pay:pay train.updates=1 train.batch_size=8"
    assert turnlab(line)[0] == 0
    shutil.rmtree(next(Path("results/runs").glob("rl-*")))
    write("pay.py", "def pay(episode): return 2.0")
    assert "eval stages: 1 to run, 1 cached" in turnlab(f"plan {line}")[1]


def test_a_new_parameter_changes_no_id_and_a_changed_default_is_another_run(turnlab):
    assert turnlab(EVAL)[0] == 0
    (name,) = (each for each in stored() if each.startswith("eval-"))
    edit("game.py", "side: int = 0", "side: int = 0, size: int = 1")
    turnlab(f"accept run={name}")
    assert "nothing to run" in turnlab(EVAL)[1]
    edit("game.py", "side: int = 0", "side: int = 1")
    turnlab(f"accept run={name}")
    assert "running 2" in turnlab(EVAL)[1]
    assert Job(Path("results/runs", f"{name}-2")).spec().config["env"]["side"] == 1


@pytest.mark.slow
def test_a_search_follows_the_same_rule(turnlab):
    edit("s.yaml", "updates: 0, validation_tasks: 0", "updates: 1, validation_tasks: 4, batch_size: 8")
    edit("s.yaml", "seeds: 2", "seeds: 2\nsearch: {at: {env.side: 0}, space: {algo.lr: [1e-5, 1e-4]}, seeds: [100]}")

    def search(more=""):
        status, output = turnlab(f"search study=s.yaml trials=2 {more}")
        return status, [float(row["score"]) for row in read_csv(Path("reports/s/search/trials.csv"))], output

    assert search()[:2] == (0, [0.25, 0.25])
    write("table.txt", "1")
    assert (found := search())[:2] == (0, [0.5, 0.5]) and "table.txt" in found[2]
    write("table.txt", "0")
    before = stored()
    assert (search()[:2], stored()) == ((0, [0.25, 0.25]), before)
    took_long()
    write("table.txt", "00")
    assert search()[0] == 2 and "table.txt" in turnlab("accept study=s.yaml")[1]
    assert (search()[:2], stored()) == ((0, [0.25, 0.25]), before)
    write("table.txt", "3")
    assert search("redo=stale")[:2] == (0, [1, 1])
    edit("game.py", "    def actions(", "    def close(self): os.system('echo 2 > table.txt')\n    def actions(")
    status, _, output = search("redo=stale")
    assert (status, "table.txt changed while the search ran" in output) == (2, True)


@pytest.mark.slow
def test_an_uncommitted_edit_to_turnlab_counts_as_the_users_but_an_upgrade_does_not(tmp_path, monkeypatch):
    clone = shutil.copytree(PACKAGE, tmp_path / "clone/core/turnlab", ignore=shutil.ignore_patterns("__pycache__"))

    def commit():
        git = ["git", "-C", clone.parent.parent, "-c", "user.name=t", "-c", "user.email=t@example.org"]
        for words in (["init"], ["add", "."], ["commit", "-m", "Upgrade"]):
            subprocess.run([*git, *words], check=True, capture_output=True)

    def run():
        command = [Path(sys.executable).with_name("turnlab"), *EVAL.split(), "launcher=inline"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def append(line):
        with (clone / "rollout/rewards.py").open("a") as file:
            file.write(line)

    monkeypatch.setenv("PYTHONPATH", str(clone.parent))
    commit()
    assert "running 2" in run()
    append("UPGRADED = True\n")
    commit()
    append("# A comment.\n")
    assert "nothing to run" in run()
    append("EDITED = True\n")
    assert "turnlab's own rollout/rewards.py" in run()
