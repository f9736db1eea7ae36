import pytest

from firmware_interface.errors import InputError
from testbed.store.folders import open_atomically, output_folder


def test_a_job_that_saved_nothing_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "models" / "out", "model"):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_what_a_failed_job_saved_stays_and_is_never_overwritten(tmp_path):
    with pytest.raises(ZeroDivisionError), output_folder(tmp_path / "out", "model") as folder:
        (folder / "results.csv").write_text("1")
        raise ZeroDivisionError
    with pytest.raises(InputError, match="never overwritten"), output_folder(folder, "model"):
        pass
    assert (folder / "results.csv").read_text() == "1"


def test_jobs_started_in_one_second_get_a_folder_each(tmp_path):
    with output_folder(None, "run", tmp_path) as first, output_folder(None, "run", tmp_path) as second:
        assert first != second


def test_an_interrupted_write_keeps_the_old_content(tmp_path):
    (path := tmp_path / "run.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"ne")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("run.json", "old")]


def test_a_place_that_cannot_hold_a_folder_is_refused_before_the_job(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another --out"), output_folder(tmp_path / "file" / "out", "run"):
        pytest.fail("the job ran")


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with output_folder("~/model", "model") as folder:
        assert folder == tmp_path / "model" and folder.is_dir()
