"""Task files, WebArena's evaluators and the rules on hosts, with no browser. No address in here is ever opened."""

import json
from types import SimpleNamespace

import pytest

from support import configured
from turnlab.envs.web import checks
from turnlab.envs.web.hosts import Hosts, endpoint_of, is_public
from turnlab.envs.web.tasks import is_webarena, placeholders, read_tasks, with_addresses
from turnlab.errors import InputError
from turnlab.runtime.event_loop import wait

SITES = ("GITLAB", "MAP", "REDDIT", "SHOPPING", "SHOPPING_ADMIN")
ANSWERED = {"eval_types": ["string_match"], "reference_answers": {"exact_match": "a"}}


def written(folder, *rows, name="tasks.jsonl"):
    (folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(folder / name)


def test_webarena_lite_loads_whole(outside_data):
    tasks = read_tasks(str(outside_data / "webarena-lite.json"))
    assert len(tasks) == 165
    assert sum(checks.needs_judge(task.data["eval"]) for task in tasks) == 40
    assert set().union(*map(placeholders, tasks)) == set(SITES)
    assert any(len(task.data["start"]) > 1 for task in tasks)


def test_webvoyager_loads_whole(outside_data):
    path = outside_data / "webvoyager.jsonl"
    config = configured(env="web", env__data=str(path), judge="tiny")
    assert config.eval.tasks == len(path.read_text().strip().split("\n")) == 643
    tasks = [config.env.make_task(seed) for seed in config.env.seeds("test", 643)]
    assert len({task.id for task in tasks}) == 643
    assert len({task.tags["site"] for task in tasks}) == 15
    assert config.env.at_once() > 1


def test_all_that_is_missing_is_named_before_anything_starts(outside_data, turnlab, tmp_path, monkeypatch):
    for name in SITES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MAP", "http://map.invalid:3000")
    status, said = turnlab(["eval", "env=web", f"env.data={outside_data / 'webarena-lite.json'}", "policy=random"])
    assert status == 2
    assert "No address for GITLAB, REDDIT, SHOPPING, SHOPPING_ADMIN." in said
    assert "No judge for 40 of the 165 tasks" in said
    assert "./.auth/reddit_state.json" in said
    assert not list(tmp_path.iterdir())

    data = str(outside_data / "webarena-lite.json")
    config = configured(env="web", env__data=data, env__task="map", env__reset="true", judge="tiny")
    assert (config.eval.tasks, config.env.sites, config.env.at_once()) == (26, "MAP=http://map.invalid:3000", 1)


def test_each_format_gives_the_same_kind_of_task(tmp_path):
    mind2web = {"task_id": "m", "confirmed_task": "Find it", "website": "shop.invalid", "level": "easy"}
    deepshop = {"id": "d", "ques": "Buy it", "web": "https://shop.invalid/", "web_name": "S", "difficulty": "hard"}
    plain = {"goal": "Read it", "url": "http://localhost:1/a", "tags": {"size": 3}}
    tasks = read_tasks(written(tmp_path, mind2web, deepshop, plain))
    assert [(task.id, task.goal, task.data["start"], task.tags) for task in tasks] == [
        ("m", "Find it", ["https://shop.invalid"], {"level": "easy"}),
        ("d", "Buy it", ["https://shop.invalid/"], {"difficulty": "hard", "site": "S"}),
        ("3", "Read it", ["http://localhost:1/a"], {"size": "3"}),
    ]


def program(url="last", locator=""):
    target = {"url": url, "locator": locator, "required_contents": {"exact_match": "a"}}
    return {"eval": {"eval_types": ["program_html"], "program_html": [target]}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"goal": None}, 'no "goal"'),
        ({"url": "file:///tmp/page.html"}, "not an http or https address"),
        ({"id": 1}, "is that of an earlier task"),
        ({"hosts": ["http://a.invalid/"]}, "is not a host"),
        ({"eval": {"eval_types": ["page_image_query"]}}, "is not string_match"),
        ({"eval": ANSWERED | {"reference_answers": {"must_inclde": ["a"]}}}, "and nothing else"),
        ({"eval": {"eval_types": ["url_match"], "reference_url": ""}}, "needs an address"),
        (program(url="file:///tmp/page.html"), "is not last"),
        (program(url="func:open('ran', 'w')"), "is not a call"),
        (program(locator="func:reddit_get_post_url(open('ran', 'w'))"), "is not a call"),
        (program(locator="lambda:open('ran', 'w')"), "is not a call"),
    ],
)
def test_a_bad_task_is_named_and_nothing_in_it_runs(tmp_path, monkeypatch, change, cause):
    monkeypatch.chdir(tmp_path)
    good = {"goal": "Go", "url": "http://a.invalid"}
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_tasks(written(tmp_path, good, good | change))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ({"url": "__SHOP__/"}, {"env__sites": "SHOP=http://a.invalid"}),
        ({}, {"env__start": "true"}),
        (program(), {}),
        ({"storage_state": "tasks.jsonl"}, {}),
    ],
)
def test_a_site_that_may_have_state_needs_a_reset_or_the_user_s_word(tmp_path, task, settings):
    data = written(tmp_path, {"goal": "Go", "url": "http://a.invalid", "eval": ANSWERED} | task)
    settings = settings | {"env": "web", "env__data": data}
    with pytest.raises(InputError, match=r"No env\.reset .* env\.stateful=false"):
        configured(**settings)
    assert configured(**settings, env__reset="true").env.at_once() == 1
    assert configured(**settings, env__stateful=False).env.at_once() == 8
    with pytest.raises(InputError, match="in the middle of other episodes"):
        configured(**settings, env__reset="true", env__stateful=False)


def test_training_tasks_are_apart_from_test_tasks(tmp_path):
    rows = [{"goal": f"Go {number}", "url": "http://a.invalid", "eval": ANSWERED} for number in range(23)]
    files = {"env__data": written(tmp_path, *rows[:3]), "env__train_data": written(tmp_path, *rows[3:], name="t.jsonl")}
    config = configured(env="web", **files)
    assert (config.eval.tasks, config.train.tasks, config.train.validation_tasks) == (3, 18, 2)
    goals = [config.env.make_task(seed).goal for split in config.env.splits().values() for seed in split]
    assert goals == [row["goal"] for row in rows]
    with pytest.raises(InputError, match="holds a test task: 'Go 2'"):
        configured(env="web", **files | {"env__train_data": written(tmp_path, *rows[2:], name="u.jsonl")})
    with pytest.raises(InputError, match="test tasks only"):
        configured(env="web", env__data=files["env__data"]).env.seeds("train", 1)
    with pytest.raises(InputError, match="No judge for the writer's"):
        configured(env="web", **files, algo="webrl", writer="tiny")
    with pytest.raises(InputError, match="would share a site that has state"):
        configured(env="web", **files, env__stateful=True, train__processes=2)


@pytest.mark.parametrize(
    ("rules", "right", "wrong"),
    [
        ({"exact_match": ["Sprite"]}, [' "sprite" '], ["It is Sprite"]),
        ({"must_include": ["2"]}, ["2", "There are 2.", "1, 2"], ["12", "2.5", "2,000", "-2", ""]),
        ({"must_include": ["red", "a cap |OR| hats"]}, ["Red hats", "a cape, red"], ["a cap", "tired hats"]),
        ({"must_include": ["$5"], "must_exclude": ["blue"]}, ["$5, blueberry"], ["$5, Blue"]),
    ],
)
def test_texts_match_as_in_webarena(rules, right, wrong):
    for answer in (*right, *wrong):
        (score := checks.Score()).match(answer, rules)
        assert score.passed == (answer in right), answer


def test_a_fuzzy_match_is_left_to_a_judge_unless_it_is_exact_or_empty():
    scores = {answer: checks.Score() for answer in ("It cannot be done", "n/a", " ")}
    for answer, score in scores.items():
        score.match(answer, {"fuzzy_match": ["N/A"]})
    assert [score.passed for score in scores.values()] == [True, True, False]
    assert (scores["It cannot be done"].claims, scores["n/a"].claims) == ([("N/A", "It cannot be done")], [])


def test_urls_match_exactly_or_by_inclusion():
    assert checks.url_matches("http://127.0.0.1:1/a/", ["http://x.invalid", "http://localhost:1/a"], exact=True)
    assert not checks.url_matches("http://127.0.0.1:1/a?b", ["http://127.0.0.1:1/a"], exact=True)
    assert checks.url_matches("http://127.0.0.1:1/a?b", ["http://127.0.0.1:1/a"], exact=False)


def test_hosts_are_allowed_by_name_and_port():
    hosts = Hosts(["*.cdn.invalid", "other.invalid:81"], ["https://www.shop.invalid/", "http://localhost:8000/a"])
    allowed = ("http://SHOP.invalid/x", "https://a.b.cdn.invalid", "http://other.invalid:81", "http://localhost:8000")
    refused = ("http://shop.invalid:22", "https://badcdn.invalid", "http://other.invalid", "http://localhost:8001")
    refused += ("http://shop.invalid@evil.invalid", "http://evil.invalid\\@shop.invalid", "ftp://shop.invalid")
    assert [url for url in (*allowed, *refused) if hosts.allows(endpoint_of(url))] == list(allowed)
    assert not any(map(is_public, ("127.0.0.1", "10.1.2.3", "::1", "::ffff:127.0.0.1", "fe80::1")))


def test_webarena_s_own_file_is_graded_by_its_own_rules(outside_data):
    def wins(number, url="", answer=""):
        task = with_addresses(tasks[str(number)], {"GITLAB": "http://g.invalid", "SHOPPING": "http://s.invalid"})
        return wait(checks.score(task, answer, SimpleNamespace(last_url=url)))

    path = str(outside_data / "webarena.json")
    assert is_webarena(path) and not is_webarena(str(outside_data / "webarena-lite.json"))
    tasks = {task.id: task.data["eval"] for task in read_tasks(path, webarena=True)}
    shoes = "http://s.invalid/clothing-shoes-jewelry/men/shoes.html?"
    assert [wins(270, shoes + query).passed for query in ("p=2&price=0-30", "price=0-300")] == [True, False]
    assert wins(103, "http://g.invalid/kkroening/ffmpeg-python/-/issues/?sort=a&label_name[]=question").passed
    assert wins(177, "http://g.invalid/a11yproject/a11yproject.com/-/issues/719#note_1", "Closed").passed
    ((reference, _),) = wins(22, answer="Nobody mentions it").claims
    assert reference.endswith("There is no review about under water photo") and not wins(22, answer="N/A").claims


@pytest.mark.parametrize(
    ("references", "is_answer", "right", "wrong"),
    [
        (["182.4"], True, "$182.40", "182"),
        (["0"], True, "It is 0.", "10"),
        (["0", "1"], True, "10", "1"),
        (["a.jpg |OR| b.jpg"], False, "/images/ab.jpg", "c.jpg"),
    ],
)
def test_webarena_takes_a_reference_anywhere_unless_it_is_a_lone_character(references, is_answer, right, wrong):
    for text in (right, wrong):
        (score := checks.Score(webarena=True)).match(text, {"must_include": references}, is_answer)
        assert score.passed == (text == right)


def test_the_rules_go_by_the_file_unless_they_are_named(tmp_path):
    path = written(tmp_path, {"intent": "Go", "intent_template": "Go", "url": "http://a.invalid", "eval": ANSWERED})
    for rules, is_marked in ((None, True), ("lite", False)):
        assert (
            "webarena" in configured(env="web", env__data=path, env__rules=rules).env.make_task(1).data["eval"]
        ) == is_marked
