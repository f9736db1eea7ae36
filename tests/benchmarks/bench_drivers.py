"""Measures the drivers against the emulators. Run it on a quiet machine: all of it is wall-clock time.

python -m tests.benchmarks.bench_drivers [stale] [cost] [gaps] [faults] [demo]
"""

import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from sim.emulators.bench import EmulatedBench
from testbed import RisTestbedError, open_rig
from testbed.measure import PowerMeter
from testbed.rig import load_rig
from testbed.rig.emulated import bench_spec, start_emulators, with_drivers
from tests.tones import read_tone, tone

SERIAL_S = (68 + 4) * 10 / 115_200 + 1e-4  # command, acknowledgement and latch
SETTINGS = load_rig("emulated")
PATTERNS = np.random.default_rng(0).random((200, 16, 16)) < 0.5


def power_db(iq):
    return 10 * np.log10(np.mean(np.abs(iq) ** 2))


def send_tone(rig):
    rig.tx.set_gain(-10)
    rig.rx.set_gain(30)
    rig.tx.transmit(tone())


def count_stale(setters, choices, capture, settled, changes=1000):
    """Each change moves the level by over 3 dB. A capture is stale if its first 256 samples miss by over 1.5 dB."""
    levels_db = {}
    for state in np.ndindex(2, 2, 2):
        for setter, options, index in zip(setters, choices, state, strict=True):
            setter(options[index])
        levels_db[state] = power_db(settled())
    state, rng, stale = [1, 1, 1], np.random.default_rng(1), 0
    for which in rng.choice(3, changes, p=[0.5, 0.25, 0.25]):
        before_db = levels_db[tuple(state)]
        state[which] ^= 1
        assert abs(levels_db[tuple(state)] - before_db) > 3
        setters[which](choices[which][state[which]])
        stale += abs(power_db(capture()[:256]) - levels_db[tuple(state)]) > 1.5
    return f"{stale} stale captures in {changes} pattern and gain changes"


def stale():
    import adi
    import serial

    with start_emulators(SETTINGS) as (settings, _):
        with open_rig(settings) as rig:
            send_tone(rig)
            stripes = [
                np.tile((np.arange(16) + shift) % period < period / 2, (16, 1))
                for period in range(2, 17)
                for shift in range(period)
            ]
            levels_db = [rig.panel.set_pattern(pattern) or power_db(rig.rx.capture(4096).iq) for pattern in stripes]
            weak = np.argmin(np.abs(np.subtract(levels_db, max(levels_db) - 8)))
            choices = [(stripes[weak], stripes[np.argmax(levels_db)]), (-16, -10), (24, 30)]
            setters = [rig.panel.set_pattern, rig.tx.set_gain, rig.rx.set_gain]
            print("driver:     ", count_stale(setters, choices, *[lambda: rig.rx.capture(4096).iq] * 2))

        tx, rx = adi.Pluto(settings.tx.uri), adi.Pluto(settings.rx.uri)
        tx._set_iio_attr("altvoltage1", "powerdown", True, 0)
        tx.tx_cyclic_buffer, rx.rx_buffer_size = True, 4096
        tx.tx(tone() * 2**15)
        with serial.Serial(settings.panel.port, 115_200, timeout=5) as line:
            setters = [
                lambda pattern: (
                    line.write(b"!0x%b\n" % np.packbits(pattern).tobytes().hex().encode()),
                    line.readline(),
                ),
                lambda gain_db: setattr(tx, "tx_hardwaregain_chan0", gain_db),
                lambda gain_db: setattr(rx, "rx_hardwaregain_chan0", gain_db),
            ]
            print("plain pyadi:", count_stale(setters, choices, rx.rx, lambda: [rx.rx() for _ in range(6)][-1]))
        tx.tx_destroy_buffer()
        rx.rx_destroy_buffer()


def cost():
    def report(route, samples, measure):
        durations_s = []
        for pattern in PATTERNS[: 200 if samples < 100_000 else 30]:
            start_s = time.perf_counter()
            measure(pattern)
            durations_s.append(time.perf_counter() - start_s)
        floor_s = SERIAL_S + samples / 4e6
        print(
            f"pattern and reading of {samples:6} samples, {route:10}: median {np.median(durations_s) * 1e3:6.2f} ms, "
            f"{np.median(durations_s) / floor_s:.2f} x serial and sample time "
            f"(mean {np.mean(durations_s) / floor_s:.2f} x, fastest {np.min(durations_s) / floor_s:.2f} x)"
        )

    with open_rig(SETTINGS) as rig:
        for samples in (1024, 4096, 8192, 16_384, 65_536, 262_144):
            send_tone(rig)
            report("devices", samples, lambda p, n=samples: (rig.panel.set_pattern(p), read_tone(rig.rx.capture(n))))
            with PowerMeter(rig, samples=samples) as meter:
                report("PowerMeter", samples, meter)


def largest_phase_jump(iq):
    """Of a tone, in radians, between stretches of 64 samples. A gap shows as a jump."""
    step = np.angle(np.vdot(iq[:100_000], iq[1:100_001]))
    stretches = iq[: iq.size // 64 * 64].reshape(-1, 64) @ np.exp(-1j * step * np.arange(64)).astype(np.complex64)
    return np.abs(np.angle(stretches[2:] / stretches[:-2] * np.exp(-128j * step))).max()


def gaps():
    with open_rig(SETTINGS) as rig:
        send_tone(rig)
        for rate_hz, samples in [(4e6, 1 << 20), *[(4e6, 1 << 24)] * 3, (10e6, 1 << 22), (61.44e6, 1 << 24)]:
            rig.set_sample_rate(rate_hz)
            capture = rig.rx.capture(samples)
            print(
                f"{samples:8} samples at {rate_hz / 1e6:5g} MS/s: overflowed {capture.overflowed}, "
                f"largest phase jump {largest_phase_jump(capture.iq):.2f} rad"
            )


def faults():
    def inject(device, *fault, **keys):
        return lambda bench: getattr(bench, device).faults.inject(*fault, **keys)

    cases = {
        "rx connection dropped": inject("rx", "dropped_connection", "READBUF"),
        "tx connection dropped": lambda bench: bench.tx.drop_connections(),
        "late samples": inject("rx", "late_reply", "READBUF", delay_s=30),
        "late attribute reply": inject("rx", "late_reply", "hardwaregain", delay_s=2),
        "short read": inject("rx", "short_read"),
        "rx reboot": lambda bench: bench.rx.reboot(),
        "tx reboot": lambda bench: bench.tx.reboot(),
        "rx silent for good": inject("rx", "lost_reply", times=1000),
        "tx silent for good": inject("tx", "lost_reply", times=1000),
        "rx unplugged": lambda bench: bench.rx.close(),
        "acknowledgement lost": inject("panel", "lost_reply", "!0x"),
        "acknowledgement late": inject("panel", "late_reply", "!0x", delay_s=0.7),
        "panel reboot": lambda bench: bench.panel.reboot(),
        "panel silent for good": inject("panel", "lost_reply", times=1000),
    }

    def reading(rig, pattern):
        rig.panel.set_pattern(pattern)
        rig.rx.set_gain(30)
        return power_db(rig.rx.capture(4096).iq)

    logging.disable(logging.WARNING)
    for name, commit in cases.items():
        with EmulatedBench(bench_spec(SETTINGS)) as bench, open_rig(with_drivers(SETTINGS, bench.addresses)) as rig:
            send_tone(rig)
            right_db, _ = reading(rig, PATTERNS[0]), reading(rig, PATTERNS[1])
            commit(bench)
            start_s = time.perf_counter()
            try:
                outcome = f"recovered, reading off by {reading(rig, PATTERNS[0]) - right_db:+.2f} dB"
            except RisTestbedError as error:
                outcome = f"raised: {str(error)[:75]}"
            print(f"{name:22} {time.perf_counter() - start_s:5.2f} s  {outcome}")
            bench.tx.faults.pending.clear()


def demo():
    with tempfile.TemporaryDirectory() as folder:
        tables = {}
        for rig in ("sim", "emulated"):
            command = [sys.executable, "-m", "testbed", "demo", "--rig", rig, "--out", f"{folder}/{rig}"]
            subprocess.run(command, check=True, capture_output=True)
            tables[rig] = pd.read_csv(Path(folder, rig, "results.csv"))
    compare_curves(tables["sim"], tables["emulated"])


def compare_curves(simulated, emulated):
    """The horizontal distance between the curves, at the emulated points that have at least 100 errors."""
    for axis in ("esn0_db", "tx_gain_db"):
        gaps_db = []
        for scheme in simulated.scheme.unique():
            curves = [table[(table.scheme == scheme) & (table.bit_errors >= 100)] for table in (simulated, emulated)]
            # On this scale of error rate a curve is a line of slope 1, which interpolates without bias.
            heights_db = [20 * np.log10(norm.isf(curve.ber)) for curve in curves]
            offsets_db = [curve[axis].to_numpy() - height for curve, height in zip(curves, heights_db, strict=True)]
            gaps_db += list(offsets_db[1] - np.interp(heights_db[1], heights_db[0], offsets_db[0]))
        print(f"error rate against {axis}: {len(gaps_db)} points, largest gap {np.abs(gaps_db).max():.2f} dB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stale, cost, gaps, faults, demo)}
    for part in sys.argv[1:] or parts:
        parts[part]()
