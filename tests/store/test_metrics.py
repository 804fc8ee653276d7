import itertools

import pytest

from turnlab.store.metrics import on_task, passes


def episodes(*ends):
    return [
        {"end": end, "success": end == "won", "steps": n, "metrics": {"x": n} if n else {}}
        for n, end in enumerate(ends)
    ]


def test_pass_at_k_is_the_share_of_subsets_with_a_win():
    played = episodes("won", "lost", "lost", "won", "out_of_steps", "lost")
    for k in range(1, 7):
        subsets = [any(each["success"] for each in subset) for subset in itertools.combinations(played, k)]
        assert on_task(f"pass@{k}", played) == pytest.approx(sum(subsets) / len(subsets))
    assert (passes(1), passes(6)) == ([], ["pass@2", "pass@4", "pass@6"])


def test_a_fault_is_not_won():
    played = episodes("won", "lost", "env_fault")
    names = ("success", "pass@2", "pass@3", "pass@4", "end_lost", "end_env_fault", "env/y")
    assert [on_task(name, played) for name in names] == pytest.approx([1 / 3, 2 / 3, 1, None, 1 / 3, 1 / 3, None])
