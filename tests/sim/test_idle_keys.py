"""What `why_idle` says of each key, against what the simulated air does when the key changes."""

import msgspec
import numpy as np
import pytest

from firmware_interface.layout import PanelLayout
from sim.air import Air
from sim.idle_keys import why_idle, why_nothing_to_switch_off
from sim.settings import IMPAIRMENTS, SimSettings

LAYOUT = PanelLayout(rows=2, columns=3)
PATTERN = np.array([[1, 0, 0], [1, 1, 0]], bool)
RADIO = {
    "position_m": [0.5, 0.1, 1.0],
    "antenna_gain_dbi": 15,
    "external_gain_db": 3,
    "clock_ppm": 1,
    "drift_ppm_per_hour": 500,
    "phase_noise_deg": 5,
    "phase_noise_bandwidth_hz": 1e3,
    "linewidth_hz": 1000,
    "random_phase": False,
    "iq_gain_db": 1,
    "iq_phase_deg": 5,
    "gain_step_error_db": 2,
    "gain_errors_db": [[0, 2]],
    "gain_drift_db": 3,
    "gain_drift_period_s": 7,
    "quantize": False,
    "full_scale_dbm": -5,
}
OTHER_VALUES = {
    "tx": RADIO | {"lo_leakage": [0.1, 0], "saturation_dbm": -20, "smoothness": 0.5},
    "rx": RADIO
    | {"dc_offset": [0.1, 0], "noise": False, "noise_figure_db": 30, "converter_noise_dbfs": -30}
    | {"noise_errors_db": [[0, 10]]},
    "panel": {
        "reflection": "ideal",
        "insertion_loss_db": 6,
        "resonance_shift_hz": 2e8,
        "static_reflection": [0.5, 0],
        "element_scatter_db": 4,
        "element_scatter_deg": 60,
        "stuck": [[0, 0]],
        "stuck_on": [[0, 1]],
        "dead_columns": [0],
        "wiring": ["reversed"],
        "rotation_deg": [20, 0, 0],
        "far_field": True,
        "settling_s": 0,
    },
    "room": {
        "obstruction_db": 3,
        "scatterers": 2,
        "scatterer_positions_m": [[0, 1, 1]],
        "scatterer_cross_section_m2": 5,
        "size_m": 3,
    },
}
RESPONSES = [[1e-4 * (element + 1), 1e-4] for element in range(LAYOUT.size)]
BENCHES = {
    "room": {},
    "cable": {"channel": {"cable_loss_db": 60}},
    "twin": {"channel": {"static_path": [1e-3, 0], "element_responses": RESPONSES}, "tx": {"gain_drift_db": 0}},
    "twin without a panel": {"channel": {"static_path": [1e-3, 0]}},
    "scenario": {"channel": {"scenario": "uma_los", "distance_m": 40}, "tx": {"external_gain_db": 20}},
    "ideal": {"switched_off": list(IMPAIRMENTS)},
    "placed": {"room": {"scatterer_positions_m": [[1, 0, 1]]}, "panel": {"reflection": "ideal"}},
}


def heard(settings):
    air = Air(settings, LAYOUT, None, 5.53e9, 4e6)
    air.set_tx(0.0, lo_on=True, gain_db=0.0)
    air.set_waveform(0.0, 0.7 * np.exp(2j * np.pi * np.arange(64) / 9) * np.hanning(64))
    air.set_pattern(2.0, PATTERN)
    return air.render(2.0, 2048)[0]


@pytest.mark.parametrize("bench", BENCHES.values(), ids=BENCHES)
def test_a_key_is_called_idle_exactly_if_it_changes_no_sample(bench):
    # A step of settling within the capture would split it, and so change its noise whatever the channel.
    bench = bench | {"panel": bench.get("panel", {}) | {"settling_s": 1}}
    settings = msgspec.convert(bench, SimSettings)
    before, wrong = heard(settings), []
    for table, values in OTHER_VALUES.items():
        for key, value in values.items():
            if bench.get(table, {}).get(key) != value:
                changed = msgspec.convert(bench | {table: bench.get(table, {}) | {key: value}}, SimSettings)
                if np.array_equal(heard(changed), before) != bool(why_idle(settings, f"{table}.{key}")):
                    wrong.append(f"{table}.{key}")
    for impairment in IMPAIRMENTS:
        is_unchanged = np.array_equal(heard(settings.without(impairment)), before)
        if is_unchanged != bool(why_nothing_to_switch_off(settings, impairment)):
            wrong.append(impairment)
    assert not wrong


def test_every_key_of_the_devices_and_the_room_is_tried():
    """A new key needs a value above, and then a rule wherever it cannot act. `update_s` acts on the clock."""
    for table, values in OTHER_VALUES.items():
        assert set(getattr(SimSettings(), table).__struct_fields__) - set(values) <= {"update_s"}
