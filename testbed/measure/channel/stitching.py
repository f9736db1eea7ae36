"""Magnitudes over a band that takes several carriers."""

import math
from dataclasses import dataclass

import numpy as np

from calibration.measure.channel.comb import Floats
from firmware_interface.errors import InputError
from firmware_interface.layout import wavelength_m

OVERLAP_SHARE = 1 / 4
"""The share of the tones that two neighbouring carriers both measure."""
MOST_CARRIERS = 1000


@dataclass(frozen=True)
class StitchedChannels:
    """Radios take a new phase at each carrier, so only magnitudes join up."""

    frequencies_hz: Floats
    """(frequencies,), on the air, evenly spaced."""
    magnitudes: Floats
    """(patterns, frequencies), in the units of the meter's channels."""
    carriers_hz: Floats
    steps_db: Floats
    """(carriers,): what was added to each carrier's levels to make the overlaps agree. Their mean is 0."""


def carriers_for(low_hz: float, high_hz: float, offsets_hz: Floats) -> Floats:
    """The fewest whose tones reach from `low_hz` to `high_hz`. They lie a whole number of tones apart."""
    if not 0 < low_hz < high_hz < math.inf:
        raise InputError(
            f"the band from {low_hz:g} to {high_hz:g} Hz is not valid: give two frequencies, the lower first"
        )
    wavelength_m(low_hz)  # which refuses gigahertz for hertz
    tones, spacing_hz = len(offsets_hz), offsets_hz[1] - offsets_hz[0]
    beyond_one = max(math.ceil((high_hz - low_hz) / spacing_hz - 1e-6) + 1 - tones, 0)
    count = math.ceil(beyond_one / (tones - round(OVERLAP_SHARE * tones))) + 1
    if count > MOST_CARRIERS:
        raise InputError(
            f"that band takes {count} carriers, and {MOST_CARRIERS} is the most: narrow it, or raise bandwidth_hz"
        )
    first_hz = (low_hz + high_hz - beyond_one * spacing_hz - offsets_hz[0] - offsets_hz[-1]) / 2
    return round(first_hz) + spacing_hz * np.rint(np.linspace(0, beyond_one, count))


def stitch(carriers_hz: Floats, offsets_hz: Floats, magnitudes: list[Floats]) -> StitchedChannels:
    """`magnitudes` has (patterns, tones) for each carrier."""
    tones, spacing_hz = len(offsets_hz), offsets_hz[1] - offsets_hz[0]
    firsts = np.rint((carriers_hz - carriers_hz[0]) / spacing_hz).astype(int)
    steps_db = np.zeros(len(firsts))
    for number, shift in enumerate(np.diff(firsts)):
        lower, upper = magnitudes[number][:, shift:], magnitudes[number + 1][:, :-shift]
        steps_db[number + 1] = steps_db[number] + 10 * np.log10(np.sum(lower**2) / np.sum(upper**2))
    steps_db -= steps_db.mean()
    # A radio's filters are truest in the middle of its band.
    taper = np.minimum(np.arange(1, tones + 1), np.arange(tones, 0, -1))
    total, weights = np.zeros((len(magnitudes[0]), firsts[-1] + tones)), np.zeros(firsts[-1] + tones)
    for first, step_db, part in zip(firsts, steps_db, magnitudes, strict=True):
        total[:, first : first + tones] += 10 ** (step_db / 20) * taper * part
        weights[first : first + tones] += taper
    frequencies_hz = carriers_hz[0] + offsets_hz[0] + spacing_hz * np.arange(len(weights))
    return StitchedChannels(frequencies_hz, total / weights, carriers_hz, steps_db)
