"""docs/tutorial.md, in a shell, as a user would follow it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from support import documented, offline_page
from turnlab.study.definition.loading import HOME


def shell(script, first_on_path=None):
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if first_on_path:
        variables = {"PATH": f"{first_on_path}/bin:{variables['PATH']}", "PYTHONPATH": str(first_on_path)}
    done = subprocess.run(["sh", "-ec", script], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_tutorial_finds_the_gamed_reward_and_its_bundle_repeats_in_a_fresh_install(tmp_path):
    for name, text in documented("tutorial.md")[0].items():
        Path(name).write_text(text)
    *ours, theirs = re.findall(r"```sh\n(.*?)```", (HOME / "docs/tutorial.md").read_text(), re.DOTALL)
    output = shell("".join(ours))
    for said in (
        "0 fault(s) in 10 tasks",
        "[got_worse",
        "Success (%) on training tasks",
        "--- prompt of turn 1",
        "2 to run, 3 cached",
    ):
        assert said in output
    assert re.search(r"=== base, seed 0; update 30, group 0, episode 0: ", output)
    assert "Yes: 'win only' beats 'each good move'" in output

    report = Path("reports/shaping/cpu/index.html")
    with sync_playwright() as playwright, offline_page(playwright, report, 1200) as page:
        page.click("nav >> text=Episodes")
        page.select_option("#viewer-arm", "each good move")  # two more clicks
        assert page.locator(".group h3").first.evaluate("each => each.getBoundingClientRect().top") < 800
        headings = page.locator(".group h3").all_inner_texts()
        gamed = [each for each in headings if each.startswith("out of steps") and float(each.split()[-1]) >= 4]
        assert len(gamed) > len(headings) / 2  # no win pays more than 4, unless it too wanders

    # A wheel of its own, in another place, with none of the first project's files. The libraries are shared.
    installed = tmp_path / "installed"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", installed, HOME], check=True)
    output = shell(f"rm -r *.py *.yaml results reports\n{theirs}python -c 'import turnlab; print(turnlab)'", installed)
    assert "The same: 3 of 3 runs have the same weights and scores as there." in output
    assert re.search(r"^0 of \d+ stages are cached", output, re.MULTILINE) and str(installed) in output
