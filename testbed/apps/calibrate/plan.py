"""Which routines a calibration is asked for, between which devices, and which of them a rig allows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from calibration.clock import check_drift_duration
from calibration.element_maps import MAX_ELEMENTS
from calibration.level import check_cable
from calibration.measure.channel.comb import BANDWIDTH_HZ
from calibration.panel_readers import AnalyserAtCarrier
from firmware_interface.errors import InputError, check_whole_number
from testbed.measure import ChannelMeter
from testbed.measure.power_meter import power_readers
from testbed.rig import Rig

# The panel comes first, since its best pattern gives the radios' routines the most signal. A Pluto recalibrates its
# mixers after a wide retuning, so `iq` has to follow `contrast`.
TASKS = {
    "speed": "Patterns a second",
    "elements": "Each element's response",
    "wiring": "Panel wiring",
    "contrast": "Panel contrast across carriers",
    "clock": "Clock offset",
    "gains": "Noise, compression and gain steps",
    "iq": "DC, leakage and IQ imbalance",
    "phase_noise": "Phase noise",
    "level": "Absolute level",
    "drift": "Clock drift",
}
GROUPS = {"panel": ("speed", "elements", "wiring", "contrast"), "radios": ("clock", "gains", "iq", "phase_noise")}
NEED_ELEMENTS = ("wiring", "contrast")


@dataclass(frozen=True)
class CalibrationPlan:
    """What to measure. `only` and `skip` take the names in `TASKS` and `GROUPS`."""

    only: Collection[str] = ()
    skip: Collection[str] = ()
    drift_s: float | None = None
    """For how long to follow the clocks. Giving it adds the routine `drift`."""
    cable_loss_db: float | None = None
    """The radios are joined by this loss. `level` is then measured, and nothing else unless `only` says so."""
    antenna_gains_dbi: float = 0.0
    seed: int = 0
    tx: str | None = None
    """A named transmitter to measure, with rx."""
    rx: str | None = None
    """A named receiver to measure, with tx, or an analyser to read the panel with."""
    bandwidth_hz: float | None = None
    """The band over which the elements are mapped. By default 20 MHz, or as much of that as the rig allows."""

    def routines(self) -> list[str]:
        """The routines to run, in order. Raises InputError for a plan that cannot be carried out."""
        check_whole_number("seed", self.seed, 0, 2**63 - 1)
        if self.bandwidth_hz is not None:
            BANDWIDTH_HZ.check(self.bandwidth_hz, "bandwidth_hz")
        on_cable = self.cable_loss_db is not None
        chosen, skipped = _expand(self.only or (() if on_cable else GROUPS)), _expand(self.skip)
        if self.drift_s is not None:
            check_drift_duration(self.drift_s)
            chosen.add("drift")
        if self.cable_loss_db is not None:
            check_cable(self.cable_loss_db, self.antenna_gains_dbi)
            chosen.add("level")
        elif "level" in chosen or self.antenna_gains_dbi:
            raise InputError("the level needs a cable between the radios: give its loss with --cable-loss-db")
        chosen -= skipped | set(NEED_ELEMENTS if "elements" in skipped else ())
        if chosen & set(NEED_ELEMENTS):
            chosen.add("elements")
        if "elements" in chosen:
            if on_cable:
                raise InputError("a cable bypasses the panel: measure the level and the panel in two calibrations")
            chosen |= {"wiring"} - skipped  # it takes no readings, and an old verdict may not hold for new elements
        if not chosen:
            raise InputError("--only and --skip leave nothing to measure")
        return [name for name in TASKS if name in chosen]

    def required(self) -> list[str]:
        """Those that were asked for, and so may not be left out. The group "panel" does without `wiring`."""
        asked = _expand(self.only) - {"wiring"} | _tidied(self.only) | {"drift", "level"}
        return [name for name in self.routines() if name in asked]

    def as_settings(self) -> dict[str, Any]:
        """What must be the same for a calibration to resume."""
        return {key: value for key, value in vars(self).items() if key not in ("only", "skip")} | {
            "routines": self.routines()
        }


def _tidied(names: Collection[str]) -> set[str]:
    return {name.lower().replace("-", "_") for name in ([names] if isinstance(names, str) else names)}


def _expand(names: Collection[str]) -> set[str]:
    tidy = sorted(_tidied(names))
    if unknown := [name for name in tidy if name not in TASKS | GROUPS]:
        raise InputError(f"there is no routine {unknown[0]!r}: choose from {', '.join(GROUPS | TASKS)}")
    return {routine for name in tidy for routine in GROUPS.get(name, (name,))}


@dataclass(frozen=True)
class Schedule:
    """A plan on one rig."""

    rig: Rig
    """The rig, with the radios that are measured in the roles of `tx` and `rx`."""
    analyser: AnalyserAtCarrier | None
    radio: str | None
    """The name under which the profile holds the results. None for the rig's main devices."""
    routines: list[str]
    left_out: dict[str, str]
    """Why, for each routine that the rig does not allow and each radio that needs a calibration of its own."""


def schedule(rig: Rig, plan: CalibrationPlan) -> Schedule:
    """Raises InputError if the plan asks by name for what this rig does not allow."""
    tx, reader = _ends(rig, plan)
    analyser = None
    if reader in rig.instruments:
        analyser = AnalyserAtCarrier(reader, rig.settings.frequency_hz, rig.settings.limits.allowed_band_hz)
    else:
        rig = rig.using(tx=plan.tx and tx, rx=reader if reader in rig.receivers else None)
    left_out = {name: why for name in plan.routines() if (why := _why_impossible(name, rig, analyser))}
    for name in plan.required():
        if name in left_out:
            raise InputError(f"the routine `{name}` cannot run here: {left_out[name]}")
    if not (routines := [name for name in plan.routines() if name not in left_out]):
        raise InputError(f"there is nothing to calibrate on this rig: {'; '.join(dict.fromkeys(left_out.values()))}")
    if plan.bandwidth_hz and "elements" in routines:
        ChannelMeter(rig, plan.bandwidth_hz, receiver=reader)  # refuses a band that the rig does not allow
    is_main_analyser = analyser and not {"tx", "rx"} <= rig.devices.keys()
    radio = None if reader == "rx" or is_main_analyser else reader
    if tx != "tx":
        radio = tx
    if radio is None and not (plan.only or analyser):
        for option, radios in (("tx", rig.transmitters), ("rx", rig.receivers)):
            left_out |= {
                f"the radio {name}": f"calibrate it with `--{option} {name}`" for name in radios if name != option
            }
    return Schedule(rig, analyser, radio, routines, left_out)


def _ends(rig: Rig, plan: CalibrationPlan) -> tuple[str, str]:
    """The transmitter, and the receiver or analyser. Those of the default, tx and rx, may be absent."""
    tx, reader, readers = plan.tx or "tx", plan.rx or "rx", power_readers(rig)
    if tx != "tx":
        if reader != "rx":
            raise InputError(f"each named radio is measured against tx or rx: calibrate {tx} and {reader} one by one")
        rig.require(f"calibrating {rig.transmitters[tx].key}", "rx")
    elif plan.rx is not None and reader not in readers:
        choices = " or ".join(readers) or "none, since a receiver needs a transmitter `tx`"
        raise InputError(f"`--rx {reader}` names nothing that reads a power on this rig, which has {choices}")
    elif reader not in readers and readers:
        if len(readers) > 1:
            raise InputError(f"calibration can read {' or '.join(readers)} on this rig: say which with `--rx`")
        reader = readers[0]
    return tx, reader


def _why_impossible(routine: str, rig: Rig, analyser: AnalyserAtCarrier | None) -> str | None:
    has_radios, present = rig.has("tx") and rig.has("rx"), ", ".join(rig.devices)
    if routine not in GROUPS["panel"]:
        if not has_radios:
            return f"it needs a transmitter and a receiver, and this rig has {present}"
        return f"it measures radios, and {analyser.name} is an analyser" if analyser else None
    if not rig.has("panel"):
        return f"it needs a panel, and this rig has {present}"
    if routine == "speed":
        return None
    if not (has_radios or analyser):
        return f"it needs a transmitter and a receiver, or an analyser, and this rig has {present}"
    if rig.panel.layout.size > MAX_ELEMENTS:
        return (
            f"elements are measured one by one on panels of up to {MAX_ELEMENTS}, and this has "
            f"{rig.panel.layout.size}. Calibrate some of its tiles at a time, in a rig file of their own"
        )
    if routine == "wiring" and rig.settings.bench is None:
        return "it needs both antennas' positions, from `[bench]` and a named radio's `position_m`"
    return None
