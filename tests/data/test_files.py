import pytest

from turnlab.data.files import json_records
from turnlab.errors import InputError


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("", []),
        ('{"a": 1}', ["task 1"]),
        ('\n{"a": 1}\n\n{"a": 1}\n', ["line 2", "line 4"]),
        ('[{"a": 1},\n {"a": 1}]', ["task 1", "task 2"]),
        ('{\n  "a": 1\n}', ["task 1"]),
        ('{"a": 1\n}', ["task 1"]),
    ],
)
def test_records_come_with_their_places(tmp_path, text, places):
    (path := tmp_path / "tasks").write_text(text)
    assert list(json_records(path, "task")) == [(place, {"a": 1}) for place in places]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"a": 1\n\n{"a": 1}', r"line 1: not JSON .*column 8"),
        ('{"a": 1},\n{"a": 1}', r"line 1: not JSON \(Extra data, column 9"),
        ('[\n{"a": 1}\n]\n]', r"line 4: not JSON \(Extra data, column 1"),
        ('{\n"a": 1,\n"b": ?}', "line 3: not JSON"),
        ('[{"a": 1}, {"a": "\\ud800"}]', "task 2: .*half of a surrogate pair"),
        pytest.param(f"[{'9' * 5000}]", "digits", id="long"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_fault_is_named_where_it_is(tmp_path, text, said):
    (path := tmp_path / "tasks").write_text(text)
    with pytest.raises(InputError, match=said):
        list(json_records(path, "task"))
