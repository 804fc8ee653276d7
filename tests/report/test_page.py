"""The report's page, used in Chromium as a reader would use it, on a desktop and on a phone."""

import csv
import gzip
import json
import math
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import turnlab as package
from support import compiled, made_up, offline_page, without_rendering
from turnlab.analysis import manifest
from turnlab.cli import main
from turnlab.log import Warning
from turnlab.report.build import Report, write_report
from turnlab.store.files import read_lines
from turnlab.store.results import StudyResults

pytestmark = pytest.mark.slow

MARKUP = '"></script><img src=x onerror=alert(1)><b>&amp;#'
LABEL, TAG, OUTCOME = f"=label{MARKUP}", f"tag{MARKUP}", f"outcome{MARKUP}"
ENV = f"""
from dataclasses import replace
from turnlab import Observation
from turnlab.envs.corridor import Corridor

class Marked(Corridor):
    def make_task(self, seed):
        return replace(super().make_task(seed), goal=f"Goal {{seed}}" + {MARKUP!r}, tags={{"kind": {TAG!r}}})

    def reset(self, task):
        super().reset(task)
        return Observation(task.id + {MARKUP!r})

def by_length(episode):
    return [len(turn.action.text) / 10 for turn in episode.turns]
"""
STUDY = f"""
question: Does it matter which algorithm is paid for the length of its replies, in a corridor?
base:
  env: {{name: "marked:Marked", length: 1, max_steps: 2}}
  reward.function: "marked:by_length"
  algo: {{group_size: 4, temperature: 1.5}}
  train: {{updates: 3, batch_size: 8, tasks: 8, validation_tasks: 2}}
  eval: {{tasks: 8, temperature: 1}}
factors: {{algo: [grpo, ppo]}}
arms: {{expert: {{policy: expert}}}}
seeds: 2
report: {{by: kind, labels: {{grpo: GRPO, ppo: '{LABEL}'}}}}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A real study, whose stored episodes all have an outcome."""
    out = tmp_path_factory.mktemp("page")
    (out / "marked.py").write_text(ENV)
    (out / "s.yaml").write_text(STUDY)
    with without_rendering():
        assert main([f"study={out}/s.yaml", f"out={out}", "launcher=inline"]) == 0
        for file in [*out.glob("results/runs/eval-*/episodes.jsonl.gz"), *out.glob("results/runs/rl-*/rollouts/*.gz")]:
            lines = [json.dumps(row | {"outcome": OUTCOME}) + "\n" for row in read_lines(file)]
            file.write_bytes(gzip.compress("".join(lines).encode()))
        assert main(["report", f"study={out}/s.yaml", f"out={out}"]) == 0
    return out


def stored(out):
    return StudyResults.load(out / "reports/s/cpu/results.json")


@pytest.fixture(scope="module")
def file(out):
    """The study's page alone in a folder, as when it is mailed, with four warnings about its fourth run."""
    results = stored(out)
    run = results.runs[3]
    results.warnings += [Warning(f"code_{number}", f"look {MARKUP}", run.arm, run.run_id) for number in range(4)]
    write_report(results, out / "warned")
    (out / "mailed").mkdir()
    return Path(shutil.copy(out / "warned/index.html", out / "mailed"))


@pytest.fixture(scope="module")
def playwright(file):  # after the study, which needs the thread's event loop
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module", params=[1280, 390])
def browsing(playwright, file, request):
    with offline_page(playwright, file, request.param) as page:
        yield page


@pytest.fixture
def page(browsing, file):
    browsing.goto("about:blank")
    browsing.goto(file.as_uri())
    return browsing


def choose(page, **choices):
    for menu, choice in choices.items():
        page.select_option(f"#viewer-{menu}", choice)


def check_viewer(page, out, run, update):
    """The menus, the episodes' names and their actions must all be those of this run and update."""
    results = package.load(out / "reports/s/cpu")
    arm, seed = ["GRPO", LABEL][run // 2], run % 2
    expect(page.locator("article > a")).to_have_text([f"{arm}, seed {seed}, update {update}"] * 8)
    assert [page.input_value(f"#viewer-{menu}") for menu in ("arm", "seed", "update")] == [arm, str(seed), str(update)]
    turns = results.turns(results.runs.run_id[run]).query(f"split == 'train' and update == {update}")
    assert page.locator("article kbd").all_text_contents() == list(turns.action)


def test_the_first_screen_has_the_question_the_answer_the_arms_the_task_and_the_whole_main_figure(page):
    arms, task = page.locator("dd").all_inner_texts()
    assert arms == f"algo (GRPO, {LABEL}); and expert, with 2 seeds."
    assert "8 test tasks of marked:Marked" in task and "For example: “Goal " in task
    for part in ("h1", "#answer", "dl", "header figure img"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.get_attribute("header figure img", "alt") == f"Learning curves. The arms are {arms}"


def test_a_warning_leads_to_its_run_s_episodes_in_one_click(page, out):
    for _ in range(2):  # the second time, the address is already that of the link
        page.locator("#warnings li", has_text="[code_3]").get_by_role("link").click()
        check_viewer(page, out, run=3, update=3)
        expect(page.locator("article h3").first).to_be_in_viewport()
        expect(page.locator("nav")).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(("choices", "number"), [({"update": "2"}, 6), ({"split": "test set: test"}, 2)])
def test_a_copied_address_opens_the_same_episode(page, choices, number):
    choose(page, arm=LABEL, seed="1", **choices)
    page.locator("article > a").nth(number).click()
    expect(page.locator("[aria-current]")).to_have_count(1)
    address, text = page.url, page.locator("article").nth(number).inner_text()
    page.goto("about:blank")
    page.goto(address)
    assert page.inner_text("[aria-current]") == text
    expect(page.locator("[aria-current] h3")).to_be_in_viewport(ratio=0.99)

    page.goto(address.replace("seed=1", "seed=7"))
    expect(page.locator("#viewer")).to_contain_text("This page lacks the episodes that the address names")


def test_back_and_reload_keep_menus_and_episodes_in_step(page, out):
    choose(page, arm=LABEL)
    choose(page, update="1")
    page.reload()
    check_viewer(page, out, run=2, update=1)
    page.goto("about:blank")  # as a link to a PDF leaves the page
    page.go_back()
    check_viewer(page, out, run=2, update=1)
    page.go_back()
    check_viewer(page, out, run=2, update=3)
    page.go_back()
    check_viewer(page, out, run=0, update=3)
    page.go_forward()
    page.click("nav >> text=Tables")
    page.click("nav >> text=Episodes")
    check_viewer(page, out, run=2, update=3)


def test_two_arms_stand_side_by_side_on_one_test_task(page, out):
    choose(page, seed="1", split="test set: test")
    page.select_option("#viewer-task", index=3)
    names = ["GRPO, seed 1, after RL", f"{LABEL}, seed 1, after RL", "expert, seed 1"]
    assert page.locator("article > a").all_inner_texts() == names
    assert page.locator("article", has_text="At the first attempt, ").count() == 3
    choose(page, beside=LABEL)
    results, task = package.load(out / "reports/s/cpu"), page.input_value("#viewer-task")
    for column, run in zip(page.locator("article").all(), (1, 3), strict=True):
        turns = results.turns(results.runs.run_id[run]).query(f"split == 'test' and update == 3 and task == '{task}'")
        assert column.locator("kbd").all_text_contents() == list(turns.action)
    left, right = (column.bounding_box() for column in page.locator("article").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert right["x"] + right["width"] <= page.viewport_size["width"]
    choose(page, beside="itself before RL")
    assert page.locator("article > a").all_inner_texts() == [names[0], "GRPO, seed 1, before RL"]


def download(page, table, kind, folder):
    with page.expect_download() as started:
        table.get_by_role("link", name=kind).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_a_table_s_csv_and_latex_can_be_had_from_the_page_alone(page, tmp_path):
    table = page.locator("table", has_text="Success (%) by kind")
    with download(page, table, "CSV", tmp_path).open(encoding="utf-8-sig", newline="") as sheet:
        header, *rows = csv.reader(sheet)
    assert header == table.locator("th").all_text_contents()
    assert [row[:2] for row in rows] == [[TAG, "GRPO"], [TAG, f"'{LABEL}"], [TAG, "expert"]]  # no formula is run
    assert [row[-1] for row in rows] == table.locator("td:last-child").all_text_contents()
    source = download(page, table, "LaTeX", tmp_path).read_text()
    assert r"\caption{Success (\%) by kind" in source and r"\textless{}b\textgreater{}\&amp;\#" in source
    assert "% Warning: " in source and source.count(r"\begin{table*}") == 1


@pytest.mark.slow
def test_the_downloaded_tables_compile_together(page, tmp_path):
    files = [download(page, table, "LaTeX", tmp_path) for table in page.locator("table:visible").all()]
    compiled(tmp_path, *(each.stem for each in files), inches=6)  # only a second pass finds labels that repeat
    assert "multiply" not in compiled(tmp_path, *(each.stem for each in files), inches=6)


def test_markup_in_an_outcome_a_tag_or_a_label_stays_text(page):
    for split in ("training", "test set: test"):
        choose(page, arm=LABEL, split=split)
        assert page.locator("b, img:not(figure img)").count() == 0
        assert page.locator("article samp").first.text_content().endswith(MARKUP)
        assert all(f" ({OUTCOME})" in heading for heading in page.locator("article h3").all_inner_texts())
    assert page.locator("article h3").last.inner_text() == f"won ({OUTCOME})"
    assert {TAG, LABEL} <= set(page.locator("td").all_text_contents())
    assert f"{LABEL}, seed 1: look {MARKUP}" in page.inner_text("#warnings")


def test_only_exploratory_tables_are_folded_away_and_no_warning_or_score_is_cut_off(page):
    hidden = page.locator("caption:not(:visible)").all_text_contents()
    assert hidden and hidden == page.locator("caption", has_text="Exploratory").all_text_contents()
    page.click("summary")
    assert page.locator("caption:not(:visible)").count() == 0
    overflows = "each => each.scrollWidth > each.clientWidth || (each.id && each.scrollHeight > each.clientHeight)"
    assert not page.eval_on_selector_all("html, nav, #warnings, .table", f"all => all.filter({overflows}).length")


@pytest.mark.slow
def test_the_page_follows_a_dark_theme(page):
    def lightness(name):
        return int(page.evaluate(f"getComputedStyle(document.body).{name}")[4:].partition(",")[0])

    page.emulate_media(color_scheme="dark")
    assert lightness("backgroundColor") < 50 and lightness("color") > 200
    page.emulate_media(color_scheme="light")
    assert lightness("backgroundColor") > 200 and lightness("color") < 50


@pytest.mark.slow
def test_a_run_s_advantages_share_one_scale_which_has_a_key(playwright, out, tmp_path):
    results = stored(out)
    for run, advantages in zip(results.runs, ([2e-7, -2, 1], [2e-7, math.nan, 2e-7]), strict=False):
        for excerpt, advantage in zip(run.rollouts, advantages, strict=True):
            for turn in (turn for episode in excerpt["episodes"] for turn in episode["turns"]):
                turn[4] = advantage
    with without_rendering():
        write_report(results, tmp_path)
    with offline_page(playwright, tmp_path / "index.html", 1280) as page:

        def colours(selector="article li", **choices):
            choose(page, **choices)
            return list(dict.fromkeys(page.eval_on_selector_all(selector, "all => all.map(e => e.style.background)")))

        assert page.locator("#key span").all_inner_texts() == ["-2", "-1", "0", "+1", "+2"]
        key = colours("#key span")
        assert (colours(update="2"), colours(update="3")) == ([key[0]], [key[3]])
        assert key[0] == "rgba(213, 94, 0, 0.5)" and key[3] == "rgba(1, 115, 178, 0.25)"
        assert colours(update="1") == colours(seed="1") == ["rgba(1, 115, 178, 0)"]


def test_the_release_s_results_open_with_their_episodes(playwright, tmp_path):
    results = StudyResults.load(Path(__file__).parents[1] / "promises/format_1/reports/study/cpu/results.json")
    with without_rendering():
        write_report(results, tmp_path)
    sample = results.runs[0].samples["test"][0]
    with offline_page(playwright, tmp_path / "index.html", 390) as page:
        actions = [turn[1] for when in ("after", "before") for turn in sample[when]["turns"]]
        assert page.locator("article kbd").all_text_contents() == actions


@pytest.mark.slow
def test_a_report_without_episodes_has_no_viewer_and_its_warnings_no_links(playwright, tmp_path):
    with without_rendering():
        write_report(made_up({"a": [0.1, 0.9], "b": [0.4, 0.6]}), tmp_path)
    with offline_page(playwright, tmp_path / "index.html", 390) as page:
        assert "1 of 2 seeds improved" in page.inner_text("#warnings")
        assert page.locator("#episodes, a[href^='#episodes']").count() == 0


@pytest.mark.slow
def test_a_large_study_shows_less_of_each_run_but_keeps_the_runs_that_have_warnings(out, tmp_path, monkeypatch):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True, symlinks=True)
    monkeypatch.setattr(manifest, "MAX_DRAWN", 3)
    monkeypatch.setattr(manifest, "PAGE_BYTES", 100)
    whole = stored(out)
    (done := tmp_path / "results/runs" / whole.runs[3].run_id / "done.json").write_text(
        json.dumps(json.loads(done.read_text()) | {"diverged": True})
    )
    with without_rendering():
        main(["report", f"study={tmp_path}/s.yaml", f"out={tmp_path}"])
    runs = stored(tmp_path).runs
    assert [len(run.samples["test"]) for run in whole.runs] == [6] * 6
    assert [len(run.samples["test"]) for run in runs] == [2, 0] * 3
    assert [len(run.rollouts) for run in runs[:4]] == [1, 0, 1, 1]


def test_the_viewer_knows_arms_by_their_labels_alone_even_if_two_are_alike(out):
    results = stored(out)
    results.report.labels = {"grpo": "same", "ppo": "same"}
    episodes = Report(results).page().episodes
    assert [arm["name"] for arm in episodes] == ["same", "same (arm 2)", "expert"]
    assert "grpo" not in json.dumps(episodes)
