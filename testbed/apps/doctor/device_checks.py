"""Checks of each device by itself. None of them transmits."""

from collections.abc import Iterator

import numpy as np

from firmware_interface.contract import Device, Radio
from firmware_interface.instrument import Instrument
from firmware_interface.pluto.firmware import WANTED_VERSION, parse_version
from firmware_interface.pluto.receiver import USB_SAMPLES_PER_S
from testbed.apps.doctor.findings import Diagnosis
from testbed.rig import Rig

_PATTERNS = 7
_FTDI_LATENCY_S = 0.016


def check_identities(rig: Rig) -> Iterator[Diagnosis]:
    for name, device in rig.devices.items():
        yield check_identity(name, device)


def check_identity(check: str, device: Device) -> Diagnosis:
    info = device.info()
    seen = f"{device.name}: {info.model}, serial {info.serial or 'unknown'}, {info.backend}"
    if isinstance(device, Instrument):
        return Diagnosis(check, "ok", f"{seen}. Its calls: {', '.join(device.calls()) or 'none'}")
    if not _is_pluto(device) or (firmware := device.status().get("firmware")) is None:
        return Diagnosis(check, "ok", seen)
    wanted = "v{}.{} or later".format(*WANTED_VERSION)
    version = parse_version(str(firmware))
    if version and version >= WANTED_VERSION:
        return Diagnosis(check, "ok", f"{seen}. It has the firmware that is wanted, {wanted}")
    doubt = "has faults that the driver must work around" if version else "is not numbered like Analog Devices' own"
    return Diagnosis(
        check,
        "warning",
        f"{seen}. Firmware {firmware} {doubt}",
        f"install plutosdr-fw {wanted}, or a build that is based on it (see docs/bench.md)",
    )


def check_ranges(rig: Rig) -> Iterator[Diagnosis]:
    """The rig has opened, so its own tuning is within range. What is left is where it may retune to."""
    if rig.transmitters or rig.receivers:
        yield _check_ranges(rig, {**rig.transmitters, **rig.receivers})


def _is_pluto(device: Device) -> bool:
    return "pluto" in device.info().model.lower()


def _check_ranges(rig: Rig, radios: dict[str, Radio]) -> Diagnosis:
    ranges, tuned = {name: radio.ranges() for name, radio in radios.items()}, rig.settings
    low_hz = max(own.frequency_hz.low for own in ranges.values())
    high_hz = min(own.frequency_hz.high for own in ranges.values())
    gains = [
        f"{name} gain {ranges[name].gain_db.low:g} to {tx.highest_gain_db():g} dB allowed"
        for name, tx in rig.transmitters.items()
    ]
    gains += [f"{name} gain {ranges[name].gain_db.low:g} to {ranges[name].gain_db.high:g} dB" for name in rig.receivers]
    seen = (
        f"tuned to {tuned.frequency_hz / 1e6:g} MHz of {low_hz / 1e6:g} to {high_hz / 1e6:g}, "
        f"{tuned.sample_rate_hz / 1e6:g} MS/s; {', '.join(gains)}"
    )
    if tuned.sample_rate_hz > USB_SAMPLES_PER_S and any(map(_is_pluto, rig.receivers.values())):
        return Diagnosis(
            "ranges",
            "warning",
            f"{seen}. That is more than USB carries: each capture is whole, but takes longer than it lasts",
            f"for the fastest runs, set sample_rate_hz to {USB_SAMPLES_PER_S:g} or less",
        )
    return Diagnosis("ranges", "ok", seen)


def check_panel(rig: Rig) -> Iterator[Diagnosis]:
    panel, durations_s = rig.panel, []
    for pattern in panel.layout.random_patterns(np.random.default_rng(0), _PATTERNS):
        start_s = rig.clock.now_s()
        panel.set_pattern(pattern)
        durations_s.append(rig.clock.now_s() - start_s)
        if wrong := int((panel.read_pattern() != pattern).sum()):
            yield Diagnosis(
                "patterns",
                "failed",
                f"{wrong} of {pattern.size} elements read back differently from what was sent",
                "check the description's payload and read_prefix against the firmware, then try a shorter cable",
            )
            return
    seen = f"{_PATTERNS} patterns accepted, in {min(durations_s) * 1e3:.1f} ms each"
    status = panel.status()
    if "supply_v" in status:
        seen += f"; {status['supply_v']:.1f} V at the barrel jack"
    if "fastest_pattern_s" in status:
        # The driver's own timing leaves out the network between here and a node.
        line_s = float(status["pattern_line_s"])
        if float(status["fastest_pattern_s"]) > max(_FTDI_LATENCY_S, 2 * line_s):
            fix = (
                "set the FTDI latency timer to 1 ms: /sys/bus/usb-serial/devices/ttyUSB0/latency_timer on Linux, "
                "or the port's advanced settings in Windows' Device Manager"
            )
            yield Diagnosis("patterns", "warning", f"{seen}. The line needs only {line_s * 1e3:.1f} ms", fix)
            return
    yield Diagnosis("patterns", "ok", seen)
