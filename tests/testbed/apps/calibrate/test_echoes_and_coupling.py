"""The routine `elements` and the twin on coupled panels, in rooms with echoes, and where the meter refuses."""

import numpy as np
import pytest
from msgspec.structs import replace

from calibration.elements import measure_elements
from calibration.panel_readers import AnalyserAtCarrier
from calibration.profile import decode_profile
from testbed import ChannelMeter, InputError, hidden_truth, load_rig, open_rig
from testbed.apps.calibrate.findings import findings
from testbed.apps.calibrate.plan import CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.apps.calibrate.twin import twin_settings
from tests.benchmarks.calibration_rigs import r_squared, twin_error_db, wideband_error_db

NONE = {"device": "none"}
ANALYSER = {"tx": NONE, "rx": NONE, "instruments.vna.model": "analyser"}
NEAR = {"panel.rows": 6, "panel.columns": 6, "bench": {"tx_m": [-0.3, 0.15, 0.4], "rx_m": [0.0, 0.05, 0.5]}}
TILES = {"panel.tiles": [{"position_m": [right_m, 0, 0]} for right_m in (-0.1, 0.1)]}
AROUND_LIVE_CELLS = {"sim.panel.stuck": [[2, 1], [4, 1]], "sim.panel.stuck_on": [[1, 3], [3, 3]]}


def dead_cells(rig):
    return (hidden_truth(rig).state_model()[1] == 0).all(axis=0)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"panel.columns": 10, "sim.panel.wiring": ["transposed"]},
        TILES | {"panel.rows": 8, "panel.columns": 8, "sim.panel.tile_wiring": [["transposed"], []]},
    ],
    ids=["square", "oblong and transposed", "one tile transposed"],
)
def test_both_kinds_of_reading_find_the_dead_cells_the_neighbours_and_the_coupling(keys):
    with open_rig(load_rig("sim").with_keys(ANALYSER | NEAR | AROUND_LIVE_CELLS | keys)) as bench:
        mapped = measure_profile(bench, CalibrationPlan(only=["elements"]))
        by_power = replace(
            mapped, elements=measure_elements(bench, analyser=AnalyserAtCarrier("vna", 5.53e9, (5e9, 6e9)))
        )
        assert mapped.elements.echoes and not mapped.elements.readings and not by_power.elements.echoes
        patterns = bench.panel.layout.random_patterns(np.random.default_rng(3), 100)
        for profile in (mapped, by_power):
            assert (profile.elements.dead() == dead_cells(bench)).all()
            found = {row.quantity: row.estimate for row in findings(profile)}
            assert found["Coupling in a column"].value == pytest.approx(0.27, abs=0.03)
            assert found["Coupling in a row"].value < 0.05
            with open_rig(twin_settings(profile)) as twin:
                powers = [np.abs(hidden_truth(rig).channels(patterns)) ** 2 for rig in (twin, bench)]
            assert r_squared(*powers) > 0.995


def test_the_twin_of_the_office_has_its_wideband_channel():
    with open_rig(load_rig("office").with_keys(ANALYSER | {"panel.rows": 8, "panel.columns": 8})) as bench:
        profile = measure_profile(bench, CalibrationPlan(only=["elements"]))
        assert decode_profile(profile.to_json(), "a test").digest == profile.digest
        flat = replace(profile, elements=replace(profile.elements, echoes=None))
        with open_rig(twin_settings(profile)) as twin, open_rig(twin_settings(flat)) as flat_twin:
            assert twin_error_db(bench, twin, 20e6) < -32 and twin_error_db(bench, flat_twin, 20e6) > -15


def test_a_channel_meter_reads_the_same_on_the_twin_as_on_its_bench(poor, profile):
    patterns, channels = np.random.default_rng(4).random((6, 8, 8)) < 0.5, []
    for settings in (twin_settings(profile), poor):
        with open_rig(settings) as rig, ChannelMeter(rig, tx_gain_db=-25, max_error_db=-20) as meter:
            channels.append(meter(patterns))
    assert wideband_error_db(*channels) < -20
    assert np.linalg.norm(channels[0]) == pytest.approx(np.linalg.norm(channels[1]), rel=0.04)


def test_powers_refine_the_maps_under_a_strong_direct_path():
    keys = {"sim.panel.dead_columns": [1], "sim.room.obstruction_db": 0, "sim.tx.antenna_gain_dbi": 2}
    with open_rig(load_rig("sim").with_keys(keys | {"panel.rows": 6, "panel.columns": 6})) as rig:
        elements = measure_profile(rig, CalibrationPlan(only=["elements"], bandwidth_hz=2e6)).elements
        true = hidden_truth(rig).linear_model()[1]
    assert elements.readings and elements.echoes and (elements.dead() == (true == 0)).all()
    assert abs(np.vdot(true, elements.weights)) > 0.99 * np.linalg.norm(true) * np.linalg.norm(elements.weights)


def test_powers_serve_where_the_radios_keep_no_phase(caplog):
    with open_rig(load_rig("sim").with_keys(NEAR | AROUND_LIVE_CELLS | {"sim.tx.linewidth_hz": 500})) as rig:
        elements = measure_profile(rig, CalibrationPlan(only=["elements"], bandwidth_hz=2e6)).elements
        assert elements.echoes is None and (elements.dead() == dead_cells(rig)).all()
    assert "by power alone" in caplog.text and "coherence is lost" in caplog.text


def test_the_band_is_as_wide_as_the_rig_allows_and_a_wider_one_is_refused():
    with open_rig(load_rig("sim").with_keys(NEAR | {"allowed_band_hz": [5.527e9, 5.54e9]})) as rig:
        with pytest.raises(InputError, match="lower bandwidth_hz"):
            measure_profile(rig, CalibrationPlan(bandwidth_hz=20e6), progress=pytest.fail)
        assert measure_profile(rig, CalibrationPlan(only=["elements"])).elements.echoes.bandwidth_hz == pytest.approx(
            4e6
        )
