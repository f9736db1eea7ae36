"""A capture that runs in a thread, while the caller changes other devices."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from firmware_interface.samples import Capture

STAMP_ERROR_S = 2e-3
"""How far a receiver's `time_s` is taken to be from its first sample: about two requests over USB."""


class BackgroundCapture:
    """Runs one capture in a daemon thread, since a radio's library can block for good."""

    def __init__(self, name: str, capture: Callable[[], Capture], on_end: Callable[[], None] = lambda: None) -> None:
        self._outcome: Future[Capture] = Future()
        self.asked_s = self._ended_s = time.perf_counter()
        threading.Thread(target=self._run, args=(capture, on_end), name=f"capture of {name}", daemon=True).start()

    def result(self) -> Capture:
        return self._outcome.result()

    def start_bounds_s(self, capture: Capture) -> tuple[float, float]:
        """The earliest and latest time of its first sample. A `time_s` that cannot be true is not used."""
        latest_s = max(self._ended_s - len(capture.iq) / capture.settings.sample_rate_hz, self.asked_s)
        error_s = STAMP_ERROR_S + capture.time_error_s
        if not self.asked_s <= capture.time_s <= latest_s + error_s:
            return self.asked_s, latest_s
        return max(capture.time_s - error_s, self.asked_s), min(capture.time_s + error_s, latest_s)

    def _run(self, capture: Callable[[], Capture], on_end: Callable[[], None]) -> None:
        try:
            result = capture()
            self._ended_s = time.perf_counter()
            self._outcome.set_result(result)
        except BaseException as error:
            self._outcome.set_exception(error)
        finally:
            on_end()
