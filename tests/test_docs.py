import re
import runpy
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import documented
from turnlab.cli.arguments import VERBS
from turnlab.cli.list import Key, catalogue
from turnlab.config.keys import build
from turnlab.envs.custom import user_env_config
from turnlab.errors import InputError
from turnlab.settings import meaning_of, setting
from turnlab.study.definition.loading import HOME

PAGES = [HOME / "README.md", HOME / "CHANGELOG.md", *sorted((HOME / "docs").glob("*.md"))]
MAKE_KEYS = runpy.run_path(str(HOME / "docs" / "make_keys.py"))


def test_the_table_of_keys_is_that_of_the_code_and_each_is_explained():
    page = MAKE_KEYS["page"]()
    assert (HOME / "docs" / "keys.md").read_text() == page, "run `make keys`"
    assert [line for line in page.splitlines() if line.endswith("|  |") and line.count(" | ") > 1] == []


def test_every_key_and_entry_says_what_it_does():
    meanings = {f"report.{name}": meaning for name, meaning in MAKE_KEYS["REPORT_ENTRIES"].items()}
    for name, key in catalogue().items():
        meanings |= {f"{name} {owner}": meaning_of(kind, key.name) for owner, kind in key.kinds.items()}
    for verb in VERBS:
        meanings |= {f"{verb} {name}": meaning for name, meaning in VERBS[verb].keys.items()}
    assert [name for name, meaning in meanings.items() if not meaning.endswith(".")] == []


@dataclass
class Maze:
    size: int = setting(3, "The maze's width.", min=2)
    make_task = reset = step = print


@dataclass
class LargeMaze(Maze):
    size: int = 9


@dataclass
class Deck(Maze):
    size: int = setting(52, "The cards in the deck.")


def test_an_environment_s_fields_keep_their_meanings_and_limits_and_differences_are_named():
    kinds = {kind.__name__: user_env_config(kind.__name__, kind) for kind in (Maze, LargeMaze, Deck)}
    assert Key("size", 3, kinds).meaning() == "The maze's width. For Deck: The cards in the deck."
    assert Key("size", 4, kinds).meaning().startswith("For Maze, LargeMaze: The maze's width. For Deck:")
    assert Key("size", 3, kinds).default() == "`3`; `9` for LargeMaze; `52` for Deck"
    with pytest.raises(InputError, match=r"env\.size must be at least 2"):
        build({"env": kinds["Maze"]}, {"env.size": 1})


def test_the_readme_s_study_of_one_s_own_trainer_is_short_and_plans(turnlab):
    files, commands = documented("../README.md", "A study of your own trainer")
    assert len(files["kl.yaml"].splitlines()) + 1 <= 10  # with its command
    Path("kl.yaml").write_text(files["kl.yaml"])
    Path("train.py").write_text(documented("own-trainer.md")[0]["train.py"])
    status, output = turnlab(f"plan {commands[0]}")
    assert (status, "python train.py --beta 0 --seed" in output) == (0, True), output


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor and file.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not file.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
