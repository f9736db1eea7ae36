"""Whether patterns change the received power at all, and how fast they can be shown."""

from dataclasses import dataclass

import numpy as np

from calibration.estimates import Estimate, Real
from calibration.probe import PERIOD, Probe
from firmware_interface.contract import Devices
from firmware_interface.layout import Pattern

PATTERNS = 24
CLEAR_RATIO = 5.0
"""Without a panel, the two variances differ by this much about once in ten thousand tries."""
BATCHES, BATCH = 8, 8
LEAST_MARGIN = 0.005
"""For the time that reading a clock behind a node takes, which every batch has alike."""


@dataclass(frozen=True)
class PanelEffect:
    """Variances of the tone's amplitude."""

    between_patterns: float
    between_repeats: float

    @property
    def ratio(self) -> float:
        return self.between_patterns / (self.between_repeats + 1e-30)

    @property
    def is_clear(self) -> bool:
        return self.ratio > CLEAR_RATIO


def read_amplitudes(probe: Probe, patterns: Pattern, samples: int = PERIOD) -> Real:
    """The root of the tone's power for each of `patterns`, (n, rows, columns)."""
    powers = []
    for pattern in patterns:
        probe.show(pattern)
        powers.append(probe.powers(samples, PERIOD).mean())
    return np.sqrt(np.maximum(powers, 0))


def leave_room_for_beams(probe: Probe, rng: np.random.Generator) -> None:
    """Set gains at which no pattern clips. A beam of N elements is at most N times as strong as random patterns."""
    layout = probe.panel.layout
    for tried in range(8):
        probe.show(rng.random(layout.shape) < 0.5)
        probe.level(-6 - 10 * np.log10(layout.size + 4), only_down=tried > 0)


def measure_panel_effect(probe: Probe, rng: np.random.Generator, samples: int = PERIOD) -> PanelEffect:
    """Read random patterns twice over, so that drift counts against the panel and not for it."""
    patterns = rng.random((PATTERNS, *probe.panel.layout.shape)) < 0.5
    first = read_amplitudes(probe, patterns, samples)
    second = read_amplitudes(probe, patterns[::-1], samples)[::-1]
    return PanelEffect(float(np.var(first + second, ddof=1) / 2), float(np.mean((first - second) ** 2) / 2))


def measure_pattern_rate(devices: Devices) -> Estimate:
    """Patterns a second, when nothing is done between them. The pattern on show is put back."""
    panel, clock = devices.panel, devices.clock
    found, durations_s = panel.read_pattern(), []
    try:
        for patterns in np.random.default_rng(0).random((BATCHES, BATCH, *panel.layout.shape)) < 0.5:
            start_s = clock.now_s()
            for pattern in patterns:
                panel.set_pattern(pattern)
            durations_s.append(max(clock.now_s() - start_s, 1e-9) / BATCH)
    finally:
        panel.set_pattern(found)
    duration_s = Estimate.mean_of(durations_s)
    return Estimate(1 / duration_s.value, max(duration_s.margin / duration_s.value, LEAST_MARGIN) / duration_s.value)
