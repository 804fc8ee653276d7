"""The report of a real study, in Chromium and in LaTeX."""

import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from playwright.sync_api import sync_playwright

from support import compiled, made_up, offline_page, read_csv, without_rendering
from turnlab.cli import main
from turnlab.report.build import write_report
from turnlab.store.files import read_lines

NASTY = r"=<img src=x onerror=alert(1)> $\bad{ 50% a_b #1 & γ é 日本 [x]"
STUDY = """
question: Is <b>this</b> text?
base: {train: {updates: 1, batch_size: 8, tasks: 1, validation_tasks: 2}, eval: {tasks: 8, attempts: 2}}
factors: {algo: [grpo, reinforce_pp]}
seeds: 2
"""
REPORT = f"""
report:
  metric: steps
  better: lower
  by: last_verb
  labels: {{grpo: '{NASTY}'}}
  order: [reinforce_pp]
  widths: [3, 7]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Run without its `report` entry and redrawn with it, which must find every run."""
    out = tmp_path_factory.mktemp("report")
    (study := out / "s.yaml").write_text(STUDY)
    with without_rendering():
        assert main([f"study={study}", f"out={out}", "launcher=inline"]) == 0
    study.write_text(STUDY + REPORT, encoding="utf-8")
    assert main(["report", f"study={study}", f"out={out}"]) == 0
    return out / "reports" / "s" / "cpu"


def check_scores(report):
    runs, tasks = read_csv(report / "runs.csv"), read_csv(report / "tasks.csv")
    assert ([run["status"] for run in runs], len(tasks)) == (["done"] * 4, 4 * 8)
    stages = [
        path.parent
        for path in report.parents[2].glob("results/runs/eval-*/job.json")
        if runs[0]["run_id"] in path.read_text()
    ]
    played = read_lines(stages[0] / "episodes.jsonl.gz")
    assert len(played) == 16 and len({str(episode["messages"]) for episode in played}) > 8
    assert float(runs[0]["steps"]) == fmean(episode["steps"] for episode in played)
    assert float(runs[0]["pass@2"]) == len({episode["task"] for episode in played if episode["success"]}) / 8
    assert float(read_csv(report / "summary.csv")[0]["mean"]) == fmean(float(run["steps"]) for run in runs[:2])
    first = read_csv(report / "tag_summary.csv")[0]
    own = [row for row in tasks if (row["arm"], row["tag/last_verb"]) == (first["arm"], first["tag"])]
    assert 0 < len(own) < 16
    assert float(first["mean"]) == pytest.approx(fmean(float(row["steps"]) for row in own))


def check_page(page_file):
    with sync_playwright() as playwright, offline_page(playwright, page_file, 420) as page:
        assert page.inner_text("h1") == "Is <b>this</b> text?"
        assert page.inner_text("#answer").endswith(f"'{NASTY}' in steps.")
        assert page.locator("table").nth(1).locator("tr td:first-child").all_inner_texts() == ["reinforce_pp", NASTY]
        assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)") == [7 * 144] * 11
        assert all(
            "over seeds" in text or "of their mean" in text for text in page.locator("figcaption").all_inner_texts()
        )
        page.select_option("#viewer-split", "test set: test")
        assert page.locator("article samp").first.inner_text().startswith("In the ")
        assert page.evaluate("document.documentElement.scrollWidth") <= 420


@pytest.mark.slow
def test_a_real_study_s_report_as_scores_as_a_page_and_in_a_paper(report, tmp_path):
    check_scores(report)
    check_page(Path(shutil.copy(report / "index.html", tmp_path)))  # alone, as when it is mailed
    assert "Overfull" not in compiled(report, "table", "figures", "hyperparameters")
    assert "Overfull" not in compiled(report, "headline", "figures", inches=2.5)
    assert r"\label{tab:s:1}" in (report / "headline.tex").read_text()
    assert re.search(r"hardware & .*thread.*hours & .*summed", (report / "hyperparameters.tex").read_text(), re.DOTALL)
    for name, points in (("curves.pdf", 7 * 72), ("curves-column.pdf", 3 * 72)):
        content = (report / name).read_bytes()
        assert f"/MediaBox [ 0 0 {points} ".encode() in content
        assert b"/Type3" not in content and b"/Subtype /Image" not in content


def test_long_tables_are_split_to_fit_their_pages(tmp_path):
    write_report(made_up({f"arm {number}": [0.1, 0.2 + number / 500] for number in range(200)}), tmp_path)
    assert "too large" not in compiled(tmp_path, "table", "hyperparameters")
