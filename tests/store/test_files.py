import pytest

from turnlab.settings import InputError
from turnlab.store.files import read_json, replacing, write_json
from turnlab.store.jobs import CHECKPOINT, Job


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tmp_path):
    write_json(path := tmp_path / "done.json", {"success": 0.5})
    with pytest.raises(OSError, match="disk full"), replacing(path) as scratch:
        scratch.write_text("{")
        raise OSError("disk full")
    assert read_json(path) == {"success": 0.5}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("text", "message"), [('{"format": 99}', "Upgrade turnlab"), ('{"form', "is damaged")])
def test_a_newer_or_damaged_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "done.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_json(path)


def test_a_run_that_resumes_on_other_code_counts_as_the_code_that_began_it(tmp_path):  # L7
    job = Job(tmp_path / "rl-1")
    job.begin({"source": "old", "hardware": "a"})
    (job.files / CHECKPOINT).touch()
    job.begin({"source": "new", "hardware": "b"})
    assert job.provenance() == {"source": "old"}
    job.finish({"provenance": {"source": "new", "hardware": "b"}})
    assert job.provenance() == {"source": "old", "hardware": "b"}
