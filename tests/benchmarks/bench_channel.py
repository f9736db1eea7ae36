"""The figures of docs/figures.md: `python -m tests.benchmarks.bench_channel accuracy`, or `speed` on an idle host."""

import sys
import time

import testbed
from tests.channels import error_db, rig_with, some_patterns, true_channels

PATTERNS = 98
POWER_PATTERNS = 500
SINGLE_PATTERNS = 100
AS_EMULATED = {f"{name}.device": "emulated" for name in ("tx", "rx", "panel")}
CASES = {
    "The built-in rig": ("sim", 20e6, {}),
    "1 MHz": ("sim", 1e6, {}),
    "40 MHz": ("sim", 40e6, {}),
    "The office": ("office", 20e6, {}),
    "The hall": ("hall", 20e6, {}),
    "tx gain -35 dB": ("sim", 20e6, {"tx_gain_db": -35}),
    "Wi-Fi bursts": ("sim", 20e6, {"sim.interference.bursts": [{"power_dbm": -50, "duty": 0.2}]}),
    "10 times the linewidth": ("sim", 4e6, {"sim.tx.linewidth_hz": 5, "sim.rx.linewidth_hz": 5}),
    "100 times the linewidth": ("sim", 4e6, {"sim.tx.linewidth_hz": 50, "sim.rx.linewidth_hz": 50}),
    "Settling in 1 ms": ("sim", 4e6, {"sim.panel.settling_s": 1e-3}),
    "Rows 0.1 ms apart": ("sim", 4e6, {"sim.panel.row_delay_s": 1e-4}),
    "Rows 1 ms apart": ("sim", 4e6, {"sim.panel.row_delay_s": 1e-3}),
}


def report_channels(name, settings, simulated, bandwidth_hz):
    try:
        with testbed.open_rig(settings) as rig, testbed.ChannelMeter(rig, bandwidth_hz) as meter:
            patterns, started_s = some_patterns(rig, PATTERNS), rig.clock.now_s()
            channels = meter(patterns)
            pattern_ms = 1e3 * (rig.clock.now_s() - started_s) / PATTERNS
    except testbed.MeasurementError as error:
        print(f"{name}: refused: {error}")
        return
    true_db = error_db(channels, true_channels(simulated, patterns, meter.offsets_hz))
    print(f"{name}: error {true_db:.1f} dB, stated {meter.error_db:.1f} dB, {pattern_ms:.0f} ms a pattern", flush=True)


def accuracy():
    for name, (rig, bandwidth_hz, keys) in CASES.items():
        settings = testbed.load_rig(rig).with_keys({"tx_gain_db": -10} | keys)
        report_channels(name, settings, settings, bandwidth_hz)


def speed():
    for bandwidth_hz in (20e6, 2e6):
        report_channels(f"Emulated, {bandwidth_hz / 1e6:g} MHz", rig_with(AS_EMULATED), rig_with(), bandwidth_hz)
    with testbed.open_rig(rig_with(AS_EMULATED)) as rig, testbed.PowerMeter(rig) as meter:
        patterns = some_patterns(rig, POWER_PATTERNS)
        ways = {
            "The panel alone": (SINGLE_PATTERNS, lambda some: [rig.panel.set_pattern(one) for one in some]),
            "Powers one by one": (SINGLE_PATTERNS, lambda some: [meter(one) for one in some]),
            "Powers in a batch": (POWER_PATTERNS, meter),
        }
        for name, (count, run) in ways.items():
            started_s = time.perf_counter()
            run(patterns[:count])
            print(f"{name}: {1e3 * (time.perf_counter() - started_s) / count:.2f} ms a pattern")


if __name__ == "__main__":
    {"accuracy": accuracy, "speed": speed}[sys.argv[1]]()
