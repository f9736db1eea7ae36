"""Waiting for a moment on the monotonic clock, to the tenth of a millisecond that the devices' timings need."""

import time

WAKING_S = 1.5e-4
"""How late the system wakes a sleeper. A real device is not late, so this last part is spent awake."""


def wait_until(time_s: float) -> None:
    if (wait_s := time_s - time.monotonic() - WAKING_S) > 0:
        time.sleep(wait_s)
    while time.monotonic() < time_s:
        pass
