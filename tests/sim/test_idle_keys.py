"""What `why_idle` says of each key, against what the simulated air does when the key changes."""

import msgspec
import numpy as np
import pytest

from firmware_interface.layout import PanelLayout
from firmware_interface.radio_keys import Converter, RadioKeys
from firmware_interface.tiles import TilePlace
from sim.air import Air
from sim.equipment import Equipment
from sim.idle_keys import why_idle, why_nothing_to_switch_off
from sim.settings import IMPAIRMENTS, SimSettings

LAYOUT = PanelLayout(rows=2, columns=3).tiled([TilePlace((-0.03, 0, 0)), TilePlace((0.03, 0, 0))])
PATTERN = np.array([[1, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1]], int)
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
    "converter_lo_ppm": 3,
    "converter_lo_phase_noise_deg": 10,
    "converter_lo_linewidth_hz": 1000,
    "waypoints_m": [[0, 0.1, 1.5]],
    "speed_m_per_s": 0.3,
    "walk_start_s": 1.2,
    "walk_repeats": True,
    "turn_s": 0.1,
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
        "present": False,
        "state_errors": [[0, 0], [-3, 40]],
        "stuck_at": [[1, 2, 1]],
        "tile_wiring": [[], ["flipped_left_right"]],
        "swapped_tiles": [[0, 1]],
        "tile_offsets_m": [[0, 0, 0], [0, 0, 0.01]],
        "coupling_in_column": [0.1, 0.2],
        "coupling_in_row": [0.2, 0.1],
        "wideband": not SimSettings().panel.wideband,
        "settling_shape": "exponential",
        "row_delay_s": 0.5,
    },
    "room": {
        "obstruction_db": 3,
        "scatterers": 2,
        "scatterer_positions_m": [[0, 1, 1]],
        "scatterer_cross_section_m2": 5,
        "size_m": 3,
        "walls_m": [[-4, 4], [-1.3, 2], [-1, 7]],
        "wall_loss_db": 2,
        "floor_loss_db": 2,
        "bounces": 1,
        "people": [{"at_s": 2}],
    },
}
RESPONSES = [[1e-4 * (element + 1), 1e-4] for element in range(LAYOUT.size)]
BENCHES = {
    "room": {},
    "walking": {"rx": {"waypoints_m": [[0.5, 0, 2]], "walk_start_s": 1.5}},
    "cable": {"channel": {"cable_loss_db": 60}},
    "twin": {"channel": {"static_path": [1e-3, 0], "element_responses": RESPONSES}, "tx": {"gain_drift_db": 0}},
    "twin without a panel": {"channel": {"static_path": [1e-3, 0]}},
    "scenario": {"channel": {"scenario": "uma_los", "distance_m": 40}, "tx": {"external_gain_db": 20}},
    "scenario at the panel": {
        "channel": {"scenario": "uma_los", "distance_m": 40, "at_panel": True},
        "tx": {"external_gain_db": 40},
    },
    "ideal": {"switched_off": list(IMPAIRMENTS)},
    "walls": {"room": {"walls_m": [[-3, 5], [-1.5, 2], [-2, 8]]}},
    "placed": {"room": {"scatterer_positions_m": [[1, 0, 1]]}, "panel": {"reflection": "ideal"}},
}
PAIR = Equipment(LAYOUT)
CONVERTED = RadioKeys(converter=Converter(24e9))
NAMED = {
    "transmitters": {"jammer": RadioKeys(position_m=(1, 0, 1))},
    "receivers": {"eve": RadioKeys(position_m=(0, 0, 2))},
}
CASES = {name: (bench, PAIR) for name, bench in BENCHES.items()} | {
    "no panel": ({}, Equipment(None)),
    "panel carried out": ({"panel": {"present": False}}, PAIR),
    "stated reflections": ({}, Equipment(msgspec.structs.replace(LAYOUT, reflections=((-1, 0), (-2, 170))))),
    "converters": ({}, Equipment(LAYOUT, {"tx": CONVERTED}, {"rx": CONVERTED}, 28e9)),
    "named radios": ({}, Equipment(LAYOUT, **NAMED)),
    "named radios on a cable": (BENCHES["cable"], Equipment(LAYOUT, **NAMED)),
    "ideal named radios": (BENCHES["ideal"], Equipment(LAYOUT, **NAMED)),
}


def heard(settings, equipment):
    [sender], [listener] = equipment.transmitters, equipment.receivers
    air = Air(
        settings, equipment.layout, None, equipment.frequency_hz, 4e6, equipment.transmitters, equipment.receivers
    )
    air.set_tx(0.0, name=sender, lo_on=True, gain_db=0.0)
    air.set_waveform(0.0, 0.7 * np.exp(2j * np.pi * np.arange(64) / 9) * np.hanning(64), sender)
    if equipment.layout:
        air.set_pattern(2.0, PATTERN)
    return air.render(2.0, 2048, listener)[0]


def with_key(bench, key, value):
    first, _, rest = key.partition(".")
    return bench | {first: with_key(bench.get(first, {}), rest, value) if rest else value}


@pytest.mark.parametrize(("bench", "equipment"), CASES.values(), ids=CASES)
def test_a_key_is_called_idle_exactly_if_it_changes_no_sample(bench, equipment):
    # A step of settling within the capture would split it, and so change its noise whatever the channel.
    bench = with_key(bench, "panel.settling_s", 1)
    settings = msgspec.convert(bench, SimSettings)
    tables = dict(OTHER_VALUES)
    if "eve" in equipment.receivers:
        tables |= {"transmitters.jammer": OTHER_VALUES["tx"], "receivers.eve": OTHER_VALUES["rx"]}
    before, wrong = heard(settings, equipment), []
    for table, values in tables.items():
        for name, value in values.items():
            key = f"{table}.{name}"
            changed = with_key(bench, key, value)
            is_refused = key == "panel.present" and settings.channel.element_responses
            if changed != bench and not is_refused:
                is_unchanged = np.array_equal(heard(msgspec.convert(changed, SimSettings), equipment), before)
                if is_unchanged != bool(why_idle(settings, key, equipment)):
                    wrong.append(key)
    for impairment in IMPAIRMENTS:
        is_unchanged = np.array_equal(heard(settings.without(impairment), equipment), before)
        if is_unchanged != bool(why_nothing_to_switch_off(settings, impairment, equipment)):
            wrong.append(impairment)
    assert not wrong


def test_an_analyser_uses_the_antennas_of_absent_radios_and_has_noise_of_its_own():
    analyser_alone = Equipment(LAYOUT, {}, {}, has_instruments=True)
    for key in ("rx.position_m", "tx.antenna_gain_dbi", "analyser.noise_floor_db"):
        assert why_idle(SimSettings(), key, analyser_alone) is None
    assert why_idle(SimSettings(), "rx.clock_ppm", analyser_alone) == "this rig has no radio rx"
    assert why_nothing_to_switch_off(SimSettings(), "noise", analyser_alone) is None
    assert why_nothing_to_switch_off(SimSettings(), "clock_offset", analyser_alone)


def test_every_key_of_the_devices_and_the_room_is_tried():
    """A new key needs a value above, and then a rule wherever it cannot act. Two act on the devices, not the air."""
    for table, values in OTHER_VALUES.items():
        assert set(getattr(SimSettings(), table).__struct_fields__) - set(values) <= {"update_s", "gain_range_db"}
