"""A capture during which the panel changes. The receiver and the panel may be on different hosts."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.samples import Capture

Windows = NDArray[np.float64]
"""(changes, 2): the earliest and the latest time of each change, in seconds from a capture's first sample."""


@dataclass(frozen=True)
class SwitchedCapture:
    capture: Capture
    changes_s: Windows
    """For each pattern, the elements began to move after the first time, and had settled by the second. Times count
    from the first sample, and may lie past the last."""


@dataclass(frozen=True)
class Switching:
    """The host's record of the patterns that it showed during a capture."""

    requests_s: NDArray[np.float64]
    """(changes, 2): when each pattern was asked for and when it was confirmed, from the return of `start_capture`."""
    starting_s: float
    """How long `start_capture` took."""

    def windows_s(self, capture: Capture) -> Windows:
        after_call_s, after_return_s = capture.began_s
        return self.requests_s + np.array([-after_return_s, self.starting_s - after_call_s])


def switch_during(
    start_capture: Callable[[], object],
    devices: Devices,
    patterns: Iterable[ArrayLike],
    lead_s: float,
    step_s: float = 0.0,
    sure_s: float = -math.inf,
    until_s: float = math.inf,
) -> Switching:
    """Start a capture, wait `lead_s`, and show the patterns in turn, but ask for none after `until_s`.

    Each is asked for at least `step_s` after the one before was, and only once the windows of the two lie
    `sure_s` apart, however long the capture took to start.
    """
    clock, panel = devices.clock, devices.panel
    called_s = clock.now_s()
    start_capture()
    started_s = now_s = clock.now_s()
    requests_s, due_s = [], started_s + lead_s
    for pattern in patterns:
        if max(now_s, due_s) - started_s > until_s:
            break
        if now_s < due_s:
            clock.sleep(due_s - now_s)
            now_s = clock.now_s()
        asked_s = now_s
        panel.set_pattern(pattern)
        now_s = clock.now_s()
        due_s = max(asked_s + step_s, now_s + sure_s + started_s - called_s)
        requests_s.append((asked_s - started_s, now_s - started_s))
    return Switching(np.reshape(requests_s, (-1, 2)), started_s - called_s)


def capture_switching(
    rig: Devices, patterns: Iterable[ArrayLike], samples: int, lead_s: float = 0.0, step_s: float = 0.0
) -> SwitchedCapture:
    """Capture `samples` samples with `rig.rx` while the panel shows `patterns` in turn, and say when each change fell.

    The capture begins with the pattern that is on show. The first of `patterns` is asked for after `lead_s`, and each
    further one as soon as the panel is ready and `step_s` has passed since the last request.
    """
    rig.require("a capture during which patterns change", "rx", "panel")
    for name, value in (("lead_s", lead_s), ("step_s", step_s)):
        if not 0 <= value < math.inf:
            raise InputError(f"{name} = {value} is not valid: give a finite time from 0")
    patterns = list(patterns)
    for pattern in patterns:
        rig.panel.layout.check_pattern(rig.panel.convert_pattern(pattern))
    switching = switch_during(partial(rig.rx.start_capture, samples), rig, patterns, float(lead_s), float(step_s))
    capture = rig.rx.finish_capture()
    return SwitchedCapture(capture, switching.windows_s(capture))
