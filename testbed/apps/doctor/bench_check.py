"""Whether the antennas stand where the rig file's `[bench]` says, which codebooks and selectors rely on."""

import math
from collections.abc import Iterator

import numpy as np

from firmware_interface.errors import MeasurementError
from firmware_interface.layout import BenchGeometry
from testbed.apps.doctor.findings import Diagnosis
from testbed.measure import PowerMeter
from testbed.rig import Rig
from testbed.surface.codebooks import near_field_codebook
from testbed.surface.search import search_pattern

CHECKED_ELEMENTS = range(32, 1025)
"""A smaller panel's beam is too wide to miss, and a larger one needs a longer search."""
_RANDOM_PATTERNS = 8
_LEAST_SHARE = 0.5
_FURTHEST_M = 80.0  # an indoor bench in centimetres is further


def check_bench(rig: Rig, receiver: str) -> Iterator[Diagnosis]:
    """Nothing where the rig file states no positions, or the panel's size rules the check out."""
    if rig.settings.bench and rig.panel.layout.size in CHECKED_ELEMENTS:
        yield _check_beam(rig, receiver, rig.settings.bench)


def _check_beam(rig: Rig, receiver: str, bench: BenchGeometry) -> Diagnosis:
    """A beam aimed by the tape measure should add nearly as much field as the best pattern does."""
    layout, frequency_hz, rng = rig.panel.layout, rig.settings.frequency_hz, np.random.default_rng(2)
    try:
        with PowerMeter(rig, receivers=receiver) as measure:
            best = measure(search_pattern(measure, layout, frequency_hz).pattern) ** 0.5
            random = np.mean([measure(layout.random_pattern(rng)) ** 0.5 for _ in range(_RANDOM_PATTERNS)])
            aimed = max(map(measure, near_field_codebook(layout, frequency_hz, bench, reach=(0, 0)).patterns)) ** 0.5
    except MeasurementError as error:
        return Diagnosis("bench", "warning", f"not checked: {error}")
    tx_m, rx_m = math.hypot(*bench.tx_m), math.hypot(*bench.rx_m)
    seen = (
        f"a beam for antennas {tx_m:.3g} and {rx_m:.3g} m away reads {20 * math.log10(aimed / best):+z.1f} dB "
        "against the best pattern found"
    )
    if aimed - random < _LEAST_SHARE * (best - random):
        place = "[bench]" if (rig.tx_name, rig.rx_name) == ("tx", "rx") else "the positions"
        fix = (
            f"measure {place} again: right, up and out from the panel's centre, as you face it. If it is right, "
            "`ris-testbed calibrate --only panel` checks the wiring"
        )
        return Diagnosis("bench", "warning", seen, fix)
    if min(tx_m, rx_m) > _FURTHEST_M:
        return Diagnosis("bench", "warning", seen, "unless both are that far, give [bench] in metres")
    return Diagnosis("bench", "ok", seen)
