import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from firmware_interface.errors import DeviceError
from testbed.apps.monitor.view import View

PATIENCE_S = 90


@pytest.fixture
def view():
    return View()


@pytest.fixture
def watching(view):
    """Runs a follower or an aimer in a thread. Gives `until(condition)`, which returns the moment that meets it."""

    @contextmanager
    def watch(source):
        stop = threading.Event()

        def until(condition):
            give_up_s = time.monotonic() + PATIENCE_S
            while not condition(moment := view.now()):
                assert not running.done(), running.result()
                assert time.monotonic() < give_up_s, moment.status
                time.sleep(0.005)
            return moment

        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(source.run, view, stop)
            try:
                yield until
            finally:
                stop.set()
            running.result()

    return watch


@pytest.fixture
def unplugged(monkeypatch):
    def fail(*_):
        raise DeviceError("rx is not plugged in", "rx")

    monkeypatch.setattr("testbed.rig.rig.open_devices", fail)
