"""Devices with other faults have other serial numbers, and their surroundings rename nothing."""

import msgspec
import pytest

from sim.serials import DEVICES, emulated_named_serial, emulated_serial, simulated_serial, unmarked
from sim.settings import SimReceiver, SimSettings
from tests.sim.test_idle_keys import OTHER_VALUES

SURROUNDINGS = {
    "position_m",
    "waypoints_m",
    "speed_m_per_s",
    "walk_start_s",
    "walk_repeats",
    "turn_s",
    "antenna_gain_dbi",
    "external_gain_db",
    "rotation_deg",
    "far_field",
    "wideband",
    "present",
    "tile_offsets_m",
}
CONVERTER = {"converter_lo_ppm", "converter_lo_phase_noise_deg", "converter_lo_linewidth_hz"}
NOISE = {"noise", "noise_figure_db", "converter_noise_dbfs", "noise_errors_db"}
DEFAULT = ["sim-tx-1", "sim-rx-1", "sim-panel-1", "emulated-0001", "emulated-0002"]


def serials(table):
    settings = table if isinstance(table, SimSettings) else msgspec.convert(table, SimSettings)
    return [
        *(simulated_serial(settings, device) for device in DEVICES),
        *(emulated_serial(settings, n) for n in (0, 1)),
    ]


@pytest.mark.parametrize("table", OTHER_VALUES)
def test_each_fault_renames_its_own_device_and_nothing_else_does(table):
    seen = []
    for key, value in OTHER_VALUES[table].items():
        found = serials({table: {key: value}})
        if table == "room" or key in SURROUNDINGS | CONVERTER | NOISE:
            assert found == DEFAULT
        else:
            renamed = [now != before for now, before in zip(found, DEFAULT, strict=True)]
            assert renamed == [*(device == table for device in DEVICES), True, True]
            assert list(map(unmarked, found)) == DEFAULT and found not in seen
            seen.append(found)


def test_the_same_faults_have_one_name_however_they_are_stated():
    assert serials({"channel": {"cable_loss_db": 30}, "switched_off": ["direct_path", "stuck_cells"]}) == DEFAULT
    ideal = {"clock_ppm": -0.0}
    assert serials({"switched_off": ["clock_offset"]}) == serials({"tx": ideal, "rx": ideal}) != DEFAULT
    assert serials({"panel": {"stuck": [[0, 1], [2, 3]]}}) == serials({"panel": {"stuck": [[2, 3], [0, 1]]}})
    assert serials(SimSettings(rx=SimReceiver(clock_ppm=3))) == serials({"rx": {"clock_ppm": 3.0}})


def test_another_seed_is_other_devices_and_a_real_serial_number_has_no_mark():
    assert not set(serials({"seed": 12345678})) & set(DEFAULT)
    assert [unmarked(serial) for serial in ("sim-tx-12345678", "bench-0123abcd")] == [
        "sim-tx-12345678",
        "bench-0123abcd",
    ]


def test_a_named_radio_has_its_own_number_and_renames_no_other_device():
    def eve(table):
        settings = msgspec.convert(table, SimSettings)
        return [serial(settings, "eve", "receiver") for serial in (simulated_serial, emulated_named_serial)]

    sound = ["sim-eve-1", "emulated-eve-1"]
    assert eve({}) == eve({"receivers": {"eve": {"position_m": [0, 0, 1]}}, "rx": {"clock_ppm": 1}}) == sound
    assert eve({"switched_off": ["lo_leakage"]}) == sound
    faulty = {"receivers": {"eve": {"clock_ppm": 0}}}
    assert eve(faulty) == eve({"switched_off": ["clock_offset"]}) and not set(eve(faulty)) & set(sound)
    assert serials(faulty) == DEFAULT


def test_the_names_that_profiles_have_stored_never_change():
    faults = {"seed": 3, "tx": {"clock_ppm": 24}, "rx": {"dc_offset": [0.02, 0]}, "panel": {"wiring": ["reversed"]}}
    assert serials(faults) == [
        "sim-tx-3-f733a741",
        "sim-rx-3-578b8ac9",
        "sim-panel-3-1ad49ad9",
        "emulated-0001-dc140d5a",
        "emulated-0002-dc140d5a",
    ]
