"""Locates a rig's receiver, and keeps the readings in a run folder."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from calibration.estimates import Complex, Real, decibels
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.channel.comb import BANDWIDTH_HZ, RATE_PER_BANDWIDTH
from calibration.wiring import WiringCheck
from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.layout import Pattern, check_in_front
from firmware_interface.settings import Range
from firmware_interface.tiles import Position
from testbed.measure.channel.meter import ChannelMeter, ChannelReference
from testbed.measure.power_meter import default_reader
from testbed.rig import Rig
from testbed.rig.live.publishing import publishing, show
from testbed.rig.same_rig import check_same_rig
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.direction import record
from testbed.surface.direction.echoes import map_paths
from testbed.surface.direction.location import Location, location_from
from testbed.surface.direction.probes import take_readings
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.sweep import sweep_beams
from testbed.surface.direction.wavefronts import Wavefronts, angles_deg

LEAST_BUDGET, MOST_BUDGET = 16, 256
TX_ERROR_M = Range(0, 0.25)
WITHIN_DEG = Range(1, 90)
USUAL_BANDWIDTH_HZ, BANDWIDTH_STEP_HZ = 20e6, 1e5
"""Where the rig does not allow the usual bandwidth, the widest multiple of the step is taken."""


def locate_receiver(
    rig: Rig,
    budget: int = 32,
    *,
    receiver: str | None = None,
    tx_error_m: float = 0.01,
    within_deg: float = 90.0,
    bandwidth_hz: float | None = None,
    tx_gain_db: float | None = None,
    sweep: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress = no_progress,
) -> Location:
    """The receiver's direction and range, from the channels of `budget` patterns and the transmitter's position.

    It raises MeasurementError with the cause unless one direction explains them. The panel's pattern is put back.

    Args:
        receiver: another radio than `rx`, or an analyser.
        tx_error_m: the standard deviation of each coordinate of the transmitter's stated position.
        within_deg: how far from the panel's normal the receiver may be.
        bandwidth_hz: by default 20 MHz, or as much as the radios and the rig's band allow.
        sweep: also measure a beam sweep of the same budget, for comparison.
        out: a new folder for the readings and a report, or an unfinished one. Without it nothing is stored.
    """
    rig.require("locate", "panel")
    receiver = default_reader(rig, "locate") if receiver is None else rig.resolve(receiver)
    if bandwidth_hz is None:
        bandwidth_hz = _usual_bandwidth_hz(rig, receiver)
    settings = record.LocateSettings(
        budget=check_whole_number("budget", budget, LEAST_BUDGET, MOST_BUDGET),
        receiver=receiver,
        tx_m=_transmitter_m(rig, rig.tx_name if receiver in rig.receivers else "tx"),
        tx_error_m=TX_ERROR_M.check(tx_error_m, "tx_error_m", "It is in metres."),
        within_deg=WITHIN_DEG.check(within_deg, "within_deg"),
        frequency_hz=rig.settings.frequency_hz,
        bandwidth_hz=BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz"),
        tx_gain_db=None if tx_gain_db is None else float(tx_gain_db),
        sweep=bool(sweep),
        seed=check_whole_number("seed", seed, 0, 2**32 - 1),
    )
    waves = Wavefronts(rig.panel.layout, settings.frequency_hz, settings.tx_m, settings.within_deg)
    with (
        nullcontext() if out is None else RunFolder.open(out, record.COMMAND, settings) as folder,
        publishing(folder, "Locating", progress) as progress,
        threadpool_limits(1),
    ):
        readings, sweep_deg = _measure(rig, settings, waves, folder, progress)
        try:
            found = location_from(readings, waves, settings.tx_error_m)
        except MeasurementError as error:
            if folder:
                folder.finish({"refusal": str(error)})
                error.add_note(f"The readings are kept, with a report: {_write_report(folder)}")
            raise
        found = msgspec.structs.replace(found, sweep_deg=sweep_deg, wiring_checked=_is_wiring_checked(rig))
        if folder is None:
            return found
        paths = map_paths(readings, waves, found.place()).paths
        folder.write_table(record.PATHS_FILE, [asdict(path) for path in paths])
        folder.finish({"location": found})
        _write_report(folder)
        return msgspec.structs.replace(found, folder=str(folder.path))


def _measure(
    rig: Rig, settings: record.LocateSettings, waves: Wavefronts, folder: RunFolder | None, progress: Progress
) -> tuple[ChannelSet, tuple[float, float] | None]:
    """The readings, and the angles of the sweep's strongest beam."""
    layout, description, reference = waves.layout, rig.describe(), None
    if folder:
        check_same_rig(folder, description)
        rows = folder.rows(sync=False)
        reference = msgspec.convert(folder.get("reference"), ChannelReference | None)
    meter = ChannelMeter(
        rig, settings.bandwidth_hz, tx_gain_db=settings.tx_gain_db, reference=reference, receiver=settings.receiver
    )
    readings = (
        record.stored_readings(folder, layout, meter.offsets_hz)
        if folder
        else ChannelSet.empty(layout, meter.offsets_hz)
    )
    done, total = len(readings), settings.budget * (2 if settings.sweep else 1)

    def measure(patterns: Pattern) -> tuple[Complex, Real]:
        nonlocal done
        channels = meter(patterns)
        done += len(patterns)
        progress("patterns", done, total)
        level_db = float(decibels(np.mean(np.abs(channels[-1]) ** 2)))
        show(rig, pattern=patterns[-1], power_dbfs=level_db, level_name="Channel gain")
        return channels, meter.errors

    def measure_and_keep(patterns: Pattern) -> tuple[Complex, Real]:
        channels, errors = measure(patterns)
        if folder:
            if folder.get("rig") is None:
                of_set = {"offsets_hz": meter.offsets_hz.tolist(), "reference": meter.reference}
                folder.save({"rig": description, "layout": layout, **of_set})
            for reading in zip(patterns, channels, errors.tolist(), strict=True):
                rows.append(record.reading_row(layout, *reading))
        return channels, errors

    progress("patterns", done, total)
    with borrowed_panel(rig.panel) as show_pattern:
        show_pattern(layout.plain_reflector())
        with meter:
            readings = take_readings(measure_and_keep, readings, waves, settings.budget, settings.seed)
            if not settings.sweep:
                return readings, None
            places, powers = sweep_beams(measure, waves, settings.budget)
    beams_deg = angles_deg(places).tolist()
    if folder:
        beams = zip(beams_deg, powers.tolist(), strict=True)
        folder.write_table(
            record.SWEEP_FILE,
            [{"azimuth_deg": azimuth, "elevation_deg": up, "power": power} for (azimuth, up), power in beams],
        )
    return readings, tuple(beams_deg[powers.argmax()])


def _is_wiring_checked(rig: Rig) -> bool:
    profile = rig.describe()["profile"]
    check = profile["content"].get("wiring") if profile else None
    return check is not None and msgspec.convert(check, WiringCheck).decided is not None


def _transmitter_m(rig: Rig, name: str) -> Position:
    """The stated position of the transmitter `name`. An analyser sends from the antenna of `tx`."""
    if name == "tx":
        # Not `rig.settings`, which has no bench when it is that of a named receiver whose place is unknown.
        bench = rig.describe()["settings"].get("bench")
        position_m = bench and tuple(bench["tx_m"])
        remedy = "add [bench] to the rig file, with tx_m = [right, up, out] in metres, and any guess for rx_m"
    else:
        position_m = rig.settings.position_of(name)
        remedy = f"give position_m = [right, up, out] in metres under [transmitters.{name}]"
    if not position_m:
        raise InputError(f"locate needs to know where the transmitter is, from the panel's centre: {remedy}")
    check_in_front("the transmitter's position", position_m)
    return position_m


def _usual_bandwidth_hz(rig: Rig, receiver: str) -> float:
    if receiver not in rig.receivers or not rig.has(rig.tx_name):
        return USUAL_BANDWIDTH_HZ
    low_hz, high_hz = rig.tx.limits.allowed_band_hz
    carrier_hz = rig.settings.frequency_hz
    rates_hz = [radio.ranges().sample_rate_hz.high for radio in (rig.tx, rig.receivers[receiver])]
    widest_hz = min(*rates_hz, 2 * (carrier_hz - low_hz), 2 * (high_hz - carrier_hz)) / RATE_PER_BANDWIDTH
    return BANDWIDTH_HZ.nearest(min(USUAL_BANDWIDTH_HZ, widest_hz // BANDWIDTH_STEP_HZ * BANDWIDTH_STEP_HZ))


def _write_report(folder: RunFolder) -> Path:
    from testbed.surface.direction.report import write_location_report  # it brings in matplotlib

    return write_location_report(folder.path)
