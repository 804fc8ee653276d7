import pytest

from turnlab.errors import InputError
from turnlab.plugins.dependencies import Dependency, Present
from turnlab.store.files import read_json, replacing, write_json
from turnlab.store.jobs import CHECKPOINT, Job
from turnlab.store.origin import Origin
from turnlab.store.spec import Spec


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


def test_a_run_that_resumes_on_another_version_of_a_file_is_valid_for_neither(tmp_path):  # L7
    (job := Job(tmp_path / "rl-1")).submit(Spec("rl", {}, {}, {}))
    table, present = Dependency("file", "table.txt"), Present(tmp_path)
    job.begin()
    job.note_origin(Origin.of({table: "as it was"}))
    (job.files / CHECKPOINT).touch()
    job.begin()
    job.note_origin(Origin.of({table: present.version(table)}))
    assert job.origin().changes(present) == [table]
