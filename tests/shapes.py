"""Rigs of other shapes than one pair and one panel, as changes to the built-in rig "sim"."""

from contextlib import contextmanager

from sim.emulators.bench import EmulatedBench
from testbed import load_rig
from testbed.rig.emulated import bench_spec, with_drivers

NONE = {"device": "none"}
TILES = [{"position_m": [0.1, 0, 0], "rotation_deg": [-10, 0, 0]}, {"position_m": [-0.1, 0, 0]}]

CROWDED = {
    "sim.tx.external_gain_db": 4,  # its panel is small
    "panel": {"device": "sim", "rows": 9, "columns": 7, "states": 4, "tiles": TILES},
    "transmitters.jam": {"position_m": [0.8, 0.1, 1.5], "max_gain_db": -22},
    "receivers.eve": {"position_m": [0.5, 0, 1.8], "gain_db": 45},
    "sim.transmitters.jam.external_gain_db": 8,
    "sim.receivers.eve.antenna_gain_dbi": 15,
    "instruments": {name: {"device": "sim"} for name in ("turntable", "positioner", "analyser")},
}
CONVERTERS = {
    "frequency_hz": 28e9,
    "tx": {"device": "sim", "converter": {"lo_hz": 24e9}},
    "rx": {"device": "sim", "converter": {"lo_hz": 31e9, "sideband": "lower"}},
    "panel": {"device": "sim", "pitch_x_m": 0.005, "pitch_y_m": 0.005, "states": 3},
    "sim.tx.external_gain_db": 30,
}
RADIOS_ALONE = {"panel": NONE, "sim.tx.external_gain_db": 12}
PANEL_AND_ANALYSER = {"tx": NONE, "rx": NONE, "instruments.analyser": {"device": "sim"}}
RTL_SDR_BAND = {"sample_rate_hz": 2e6, "tx_gain_db": -10, "rx": {"device": "sim", "converter": {"lo_hz": 4.5e9}}}


def shaped(keys):
    return load_rig("sim").with_keys(keys)


@contextmanager
def emulated(settings):
    """A bench in this process, and the settings that reach it."""
    with EmulatedBench(bench_spec(settings)) as bench:
        yield bench, with_drivers(settings, bench.addresses)
