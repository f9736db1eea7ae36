"""What a Pluto sends when it has no buffer: two tone generators on I and two on Q."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firmware_interface.samples import IQ

PERIOD = 1 << 16  # samples; frequencies are rounded to whole cycles in this, so the waveform repeats without a seam


class GeneratorTone(NamedTuple):
    frequency_hz: float
    scale: float
    phase_deg: float = 0.0


def tone_generator_waveform(
    in_phase: Iterable[GeneratorTone], quadrature: Iterable[GeneratorTone], sample_rate_hz: float
) -> IQ:
    """Sums of sines. The same tone at 90 degrees on I and at 0 on Q is one complex tone above the carrier."""
    parts = np.zeros((PERIOD, 2), np.float32)
    for part, tones in zip(parts.T, (in_phase, quadrature), strict=True):
        for tone in tones:
            cycles = round(tone.frequency_hz / sample_rate_hz * PERIOD)
            part += tone.scale * np.sin(2 * np.pi * cycles * np.arange(PERIOD) / PERIOD + np.radians(tone.phase_deg))
    return parts.clip(-1, 1).view(np.complex64).ravel()
