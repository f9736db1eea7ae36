"""`track_pattern`, and what it returns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit.aperture import MAX_ELEMENTS
from calibration.estimates import Real
from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, wavelength_m
from testbed.measure.power_meter import PowerMeter
from testbed.measure.units import unit_of
from testbed.surface.search.request import check_bench, check_measure
from testbed.surface.tracking.readings import TrackingFinished, TrackMeter, TrackReading
from testbed.surface.tracking.tracker import Tracker

LEAST_ELEMENTS = 4
LEAST_OPENING, MOST_OPENING = 32, 1024
USUAL_OPENING, USUAL_ELEMENTS = 88, 256
"""The opening's readings, for a panel of up to so many elements. They grow as the root of the elements' count."""
MOST_KEPT_STATES = 1 << 30
"""The most readings times elements that a track keeps, each of which takes a byte."""
MOST_READINGS = 1_000_000


@dataclass(frozen=True, eq=False)
class Track:
    """What `track_pattern` showed and read."""

    readings: tuple[TrackReading, ...] = field(repr=False)
    """Every call of `measure`, in order: its `time_s`, `stage`, `pattern` and linear `power`."""

    @property
    def pattern(self) -> Pattern:
        """The last pattern that was shown."""
        return self.readings[-1].pattern

    @property
    def powers(self) -> Real:
        return np.array([reading.power for reading in self.readings])

    @property
    def losses(self) -> int:
        """How often the receiver was lost."""
        return sum((a.stage, b.stage) == ("following", "sweeping") for a, b in pairwise(self.readings))

    def summary(self) -> str:
        stages = [reading.stage for reading in self.readings]
        opening = stages.count("opening")
        if "following" not in stages:
            return (
                f"No beam was found in {len(stages)} readings, {opening} of which were the opening's. Check that the "
                "panel is on and in the path, and let the receiver stand still at first."
            )
        return (
            f"Followed the receiver for {stages.count('following')} of the {len(stages) - opening} readings after the "
            f"opening's {opening}, and lost it {self.losses} time{'' if self.losses == 1 else 's'}."
        )


def track_pattern(
    measure: Callable[[Pattern], float],
    layout: PanelLayout,
    frequency_hz: float,
    *,
    readings: int = 900,
    seed: int = 0,
    unit: str = "power",
    check_unit: bool = True,
    clock: Callable[[], float] | None = None,
    bench: BenchGeometry | None = None,
    opening_readings: int | None = None,
    on_reading: Callable[[TrackReading], object] | None = None,
    until: Callable[[], bool] | None = None,
) -> Track:
    """Keep a panel's beam on a receiver that moves, from power readings alone.

    It opens with a search, for which the receiver should stand still. Every later pattern is a beam on the receiver,
    aimed slightly to one side, so a link can run through them all. A receiver that is lost is swept for.

    Args:
        measure: shows a pattern, (rows, columns), and returns one level in `unit`, or NaN for a reading that failed.
        layout: the panel, with any states and tiles.
        frequency_hz: the carrier.
        readings: how often `measure` is called, the opening included.
        unit: "power" (linear, at any scale), "amplitude", "db", "dbm" or "loss-db".
        check_unit: refuse readings that another unit explains far better, once the opening is over.
        clock: gives the time of the reading just taken, in seconds, as `time.monotonic` does. By default it is a
            `PowerMeter`'s own, and otherwise readings are taken to be 9 ms apart.
        bench: roughly where the antennas are at first.
        opening_readings: by default 88, and more for a panel of over 256 elements.
        on_reading: is called with each reading as it is taken.
        until: is asked before each reading, and ends the tracking early by returning True.
    """
    check_measure(measure)
    check_bench(bench)
    named, opening_readings = unit_of(measure, unit), checked_opening(layout, opening_readings)
    wavelength_m(frequency_hz)
    readings = check_whole_number("readings", readings, 1, most_readings(layout))
    if readings <= opening_readings:
        raise InputError(
            f"readings = {readings} leaves none after the opening's {opening_readings}: raise it, or lower "
            "opening_readings"
        )
    if clock is None and isinstance(measure, PowerMeter):
        clock = measure.rig.clock.now_s
    meter = TrackMeter(measure, named, readings, clock, on_reading or (lambda reading: None), until or (lambda: False))
    check_unit = check_unit and not isinstance(measure, PowerMeter)
    seed = check_whole_number("seed", seed, 0, 2**64 - 1)
    with threadpool_limits(1), suppress(TrackingFinished):
        Tracker(meter, layout, frequency_hz, bench, opening_readings, seed, check_unit).run()
    return Track(tuple(meter.readings))


def most_readings(layout: PanelLayout) -> int:
    return min(MOST_READINGS, MOST_KEPT_STATES // layout.size)


def checked_opening(layout: PanelLayout, opening_readings: int | None) -> int:
    """The opening's readings. It refuses a layout that cannot be tracked with."""
    if not isinstance(layout, PanelLayout):
        raise InputError(f"layout must be a PanelLayout, such as rig.panel.layout, not {layout!r:.60}")
    if not LEAST_ELEMENTS <= layout.size <= MAX_ELEMENTS:
        raise InputError(
            f"tracking works with {LEAST_ELEMENTS} to {MAX_ELEMENTS} elements, and this panel has {layout.size}"
        )
    if opening_readings is None:
        return round(USUAL_OPENING * max(layout.size / USUAL_ELEMENTS, 1) ** 0.5)
    return check_whole_number("opening_readings", opening_readings, LEAST_OPENING, MOST_OPENING)
