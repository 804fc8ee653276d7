"""The changelog's upgrade step for the removed scales, as a user would follow it."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_restored_study_file_points_to_the_changelog_and_plans_once_it_is_followed(turnlab, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(ROOT / ".git"))
    script = re.search(r"```sh\n(mkdir old.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.S)[1]
    restore, edit, plan = script.splitlines()
    if subprocess.run(["bash", "-o", "pipefail", "-c", restore], capture_output=True, check=False).returncode:
        pytest.skip("needs a clone with its history")
    status, output = turnlab(plan.removeprefix("turnlab "))
    assert (status, "'formerly'" in output, "CHANGELOG.md" in output) == (2, True, True), output
    subprocess.run(["bash", "-c", edit], check=True)
    status, output = turnlab(plan.removeprefix("turnlab "))
    assert (status, "reports/reward_sparsity/quests" in output) == (0, True), output
