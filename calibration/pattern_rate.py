"""How fast patterns can be shown."""

import numpy as np

from calibration.estimates import Estimate
from calibration.measure.borrowed_panel import borrowed_panel
from firmware_interface.devices import Devices

BATCHES, BATCH = 8, 8
LEAST_MARGIN = 0.005
"""A share of the rate. It allows for reading a clock behind a node, which delays every batch alike."""


def measure_pattern_rate(devices: Devices) -> Estimate:
    """Patterns a second, when nothing is done between them. The pattern on show is put back."""
    layout, clock, durations_s = devices.panel.layout, devices.clock, []
    with borrowed_panel(devices.panel) as show:
        show(layout.plain_reflector())  # the first one also reads what is to be put back
        for patterns in np.split(layout.random_patterns(np.random.default_rng(0), BATCHES * BATCH), BATCHES):
            start_s = clock.now_s()
            for pattern in patterns:
                show(pattern)
            durations_s.append(max(clock.now_s() - start_s, 1e-9) / BATCH)
    duration_s = Estimate.mean_of(durations_s)
    return Estimate(1 / duration_s.value, max(duration_s.margin / duration_s.value, LEAST_MARGIN) / duration_s.value)
