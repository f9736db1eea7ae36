"""Checks of each device by itself. None of them transmits."""

from collections.abc import Iterator

import numpy as np

from firmware_interface.panel.opensourceris import OpenSourceRis
from firmware_interface.pluto.receiver import USB_SAMPLES_PER_S
from testbed.doctor.findings import Finding
from testbed.rig import Rig

_PATTERNS = 7
_FTDI_LATENCY_S = 0.016


def check_identities(rig: Rig) -> Iterator[Finding]:
    for check, device in (("tx", rig.tx), ("rx", rig.rx), ("panel", rig.panel)):
        info = device.info()
        yield Finding(check, "ok", f"{device.name}: {info.model}, serial {info.serial or 'unknown'}, {info.backend}")


def check_ranges(rig: Rig) -> Finding:
    """The rig has opened, so its own tuning is within range. What is left is where it may retune to."""
    tx, rx, tuned = rig.tx.ranges(), rig.rx.ranges(), rig.rx.settings()
    low_hz = max(tx.frequency_hz.low, rx.frequency_hz.low)
    high_hz = min(tx.frequency_hz.high, rx.frequency_hz.high)
    seen = (
        f"tuned to {tuned.frequency_hz / 1e6:g} MHz of {low_hz / 1e6:g} to {high_hz / 1e6:g}, "
        f"{tuned.sample_rate_hz / 1e6:g} MS/s; tx gain {tx.gain_db.low:g} to {rig.tx.highest_gain_db():g} dB allowed, "
        f"rx gain {rx.gain_db.low:g} to {rx.gain_db.high:g} dB"
    )
    if tuned.sample_rate_hz > USB_SAMPLES_PER_S:
        return Finding(
            "ranges",
            "warning",
            f"{seen}. That is more than USB carries: each capture is whole, but takes longer than it lasts",
            f"for the fastest runs, set sample_rate_hz to {USB_SAMPLES_PER_S:g} or less",
        )
    return Finding("ranges", "ok", seen)


def check_panel(rig: Rig) -> Iterator[Finding]:
    panel, durations_s = rig.panel, []
    for pattern in np.random.default_rng(0).random((_PATTERNS, *panel.layout.shape)) < 0.5:
        start_s = rig.clock.now_s()
        panel.set_pattern(pattern)
        durations_s.append(rig.clock.now_s() - start_s)
        if wrong := int((panel.read_pattern() != pattern).sum()):
            yield Finding(
                "patterns",
                "failed",
                f"{wrong} of {pattern.size} elements read back differently from what was sent",
                "check the description's payload and read_prefix against the firmware, then try a shorter cable",
            )
            return
    fastest_s = min(durations_s)
    seen = f"{_PATTERNS} patterns accepted, in {fastest_s * 1e3:.1f} ms each"
    if isinstance(panel, OpenSourceRis):
        seen += f"; {panel.supply_v():.1f} V at the barrel jack"
        if fastest_s > _FTDI_LATENCY_S and panel.layout.size <= 256:
            fix = (
                "set the FTDI latency timer to 1 ms: /sys/bus/usb-serial/devices/ttyUSB0/latency_timer on Linux, "
                "or the port's advanced settings in Windows' Device Manager"
            )
            yield Finding("patterns", "warning", f"{seen}. The line needs only 6.4 ms", fix)
            return
    yield Finding("patterns", "ok", seen)
