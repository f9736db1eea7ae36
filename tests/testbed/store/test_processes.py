"""A worker that starts before the command knows whether it needs one."""

import os
import pkgutil

import loky
import psutil
import pytest

from testbed.store import processes
from testbed.store.processes import worker_processes, worker_started_early


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


def early_pid():
    return processes._started_early[0].submit(os.getpid).result()


def test_an_early_worker_is_taken_over_and_inherits_what_a_users_file_has_changed_since(tmp_path, monkeypatch):
    with worker_started_early("json"):
        pid = early_pid()
        (tmp_path / "lab_helpers.py").write_text("import os\nFOUND = os.environ['LAB'], os.getcwd()")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("LAB", "cellar")
        monkeypatch.chdir(tmp_path)
        with worker_processes(1) as (process,):
            assert process.submit(os.getpid).result() == pid
            assert process.submit(pkgutil.resolve_name, "lab_helpers:FOUND").result() == ("cellar", str(tmp_path))
        assert not psutil.pid_exists(pid)


def test_an_early_worker_is_stopped_as_soon_as_the_run_wants_none():
    with worker_started_early("json"):
        pid = early_pid()
        with worker_processes(0) as none:
            assert none == [] and not psutil.pid_exists(pid)


def test_an_early_worker_ends_with_a_command_that_fails():
    with pytest.raises(ZeroDivisionError), worker_started_early("json"):
        pid = early_pid()
        raise ZeroDivisionError
    assert not psutil.pid_exists(pid)
