"""Calibration, its profile and its twin on rigs that are not two Plutos and one 1-bit panel."""

import numpy as np
import pytest
from msgspec.structs import replace

from calibration.reflections import measured_reflections
from testbed import InputError, PowerMeter, calibrate_rig, hidden_truth, load_rig, make_twin, open_rig
from testbed.apps.calibrate.findings import summary
from testbed.apps.calibrate.plan import CalibrationPlan, schedule
from testbed.apps.calibrate.routines import measure_profile
from testbed.apps.calibrate.twin import twin_settings
from tests.benchmarks.calibration_rigs import r_squared

NONE = {"device": "none"}
NEAR = {"panel.rows": 8, "panel.columns": 8, "bench": {"tx_m": [-0.3, 0.15, 0.4], "rx_m": [0.0, 0.05, 0.5]}}
ANALYSER = NEAR | {"tx": NONE, "rx": NONE, "instruments.vna.model": "analyser"}
CABLE = {"panel": NONE, "sim.channel.cable_loss_db": 45}


def settings_with(keys):
    return load_rig("sim").with_keys(keys)


def profile_of(settings, earlier=None, **plan):
    with open_rig(settings) as rig:
        return measure_profile(rig, CalibrationPlan(**plan), earlier)


def applying(profile, settings, tmp_path):
    (tmp_path / "profile.json").write_bytes(profile.to_json())
    return open_rig(replace(settings, profile=str(tmp_path / "profile.json")))


def powers(settings):
    with open_rig(settings) as rig, PowerMeter(rig) as meter:
        if not rig.has("panel"):
            return meter.read()
        return [meter(pattern) for pattern in rig.panel.layout.random_patterns(np.random.default_rng(5), 60)]


def test_an_analyser_finds_dead_cells_and_swapped_tiles(tmp_path):
    tiles = {"panel.tiles": [{"position_m": [right_m, 0, 0]} for right_m in (-0.08, 0.08)]}
    faults = {"stuck": [[3, 9]], "swapped_tiles": [[0, 1]], "tile_wiring": [[], ["reversed"]]}
    bench = settings_with(ANALYSER | tiles | {"sim.panel": faults})
    done = calibrate_rig(bench, tmp_path / "calibration", skip=["contrast"])
    assert done.profile.wiring.decided == "tile 1 on port 2 straight, tile 2 on port 1 reversed"
    assert summary(done.profile)["dead_elements"] == [[3, 9]]
    assert set(done.left_out) == {"clock", "gains", "iq", "phase_noise"} and "Left out" in done.report.read_text(
        "utf-8"
    )

    twin = make_twin(done.folder, tmp_path / "twin")
    sound = bench.with_keys({"sim.panel": {"stuck": [[3, 9]]}})
    assert r_squared(powers(twin.rig_file), powers(bench)) > 0.999
    assert r_squared(powers(twin.corrected_rig_file), powers(sound)) > 0.999
    assert r_squared(powers(replace(bench, profile=str(done.profile_path))), powers(sound)) > 0.999


@pytest.mark.parametrize(("states", "wiring"), [(3, ["inverted"]), (4, ["transposed"]), (4, ["bits_reversed"])])
def test_each_states_reflection_is_measured(states, wiring, tmp_path):
    errors = [[0, 0], [-2, 20], [1, -10], [0, 0]][:states]
    faults = {"stuck": [[3, 1]], "wiring": wiring, "state_errors": errors}
    bench = settings_with(ANALYSER | {"panel.states": states, "sim.panel": faults})
    profile = profile_of(bench, skip=["contrast"])
    assert summary(profile)["dead_elements"] == [[3, 1]]
    assert r_squared(powers(twin_settings(profile)), powers(bench)) > 0.93
    with applying(profile, bench, tmp_path) as rig:
        layout, surface = rig.panel.layout, hidden_truth(rig).scene.surface
        alone = surface.by_command(surface.reflections(5.53e9))  # as a rig file states them, without the coupling
        added = alone - alone.mean(axis=0)
        rig.panel.set_pattern(pattern := layout.random_pattern(np.random.default_rng(0)))
        assert (rig.panel.read_pattern() == pattern).all()
    pasted = bench.with_keys({"panel.reflections": summary(profile)["reflections"]}).layout.state_reflections()
    true = np.linalg.svd(added, full_matrices=False).U[:, 0]
    assert abs(np.vdot(true, pasted)) / np.linalg.norm(pasted) > 0.998
    assert max(reflection.phase_deg.margin for reflection in measured_reflections(profile.elements, layout)) < 3


def test_converters_in_the_lower_sideband_on_radios_with_other_gains(tmp_path):
    radios = {
        "sim.tx": {"iq_phase_deg": 5, "lo_leakage": [0.02, -0.03], "converter_lo_ppm": 15, "full_scale_dbm": -60},
        "sim.rx": {"iq_phase_deg": -4, "dc_offset": [0.01, 0.02]},
        "sim.tx.gain_range_db": [0, 60, 5],
        "sim.rx.gain_range_db": [0, 49.6, 6.2],
        "tx.converter": {"lo_hz": 32e9, "sideband": "lower"},
        "rx.converter": {"lo_hz": 31e9, "sideband": "lower"},
    }
    bench = settings_with(CABLE | radios | {"frequency_hz": 28e9, "tx_gain_db": 40, "max_tx_gain_db": 52})
    profile = profile_of(bench)
    result, errors, twin = summary(profile), profile.gains.errors, twin_settings(profile)
    assert result["clock_offset_ppm"] == pytest.approx(21, abs=0.05) and result["advised_tx_gain_db"] == 50
    assert np.diff(errors.rx_db.x) == pytest.approx(6.2) and np.abs([*errors.rx_db.y, *errors.tx_db.y]).max() < 0.3
    for settings in (bench, twin):
        with open_rig(settings) as rig:
            assert hidden_truth(rig).carrier_offset_hz() == pytest.approx(result["carrier_offset_hz"], abs=20)
    assert (twin.sim.tx.iq_phase_deg, twin.sim.rx.iq_phase_deg) == pytest.approx((5, -4), abs=0.05)
    assert (*twin.sim.tx.lo_leakage, *twin.sim.rx.dc_offset) == pytest.approx((0.02, -0.03, 0.01, 0.02), abs=5e-4)
    assert powers(twin) == pytest.approx(powers(bench), rel=0.04)
    with applying(profile, bench, tmp_path) as rig:
        for frequency_hz in (28e9, 28.025e9):
            rig.set_frequency(frequency_hz)
            assert abs(hidden_truth(rig).carrier_offset_hz()) < 20
    with pytest.raises(InputError, match="rx with the lower sideband of 31 GHz, not the upper"):
        applying(profile, bench.with_keys({"rx.converter": {"lo_hz": 25e9}}), tmp_path)


def test_an_eight_bit_receiver_with_a_table_of_gains_and_noise_below_its_last_bit():
    table_db = np.array([0.0, 3.7, 7.7, 12.5, 15.7, 19.7, 22.9, 25.4, 29.7, 32.8, 36.4, 40.2, 43.4, 48.0, 49.6])
    with open_rig(settings_with(CABLE | {"sim.rx.gain_range_db": [0, 49.6, 0], "sim.rx.dc_offset": [0, 0]})) as rig:
        capture, set_gain = rig.rx._capture, rig.rx._set_gain

        def eight_bits(samples):
            taken = capture(samples)
            taken.iq[:] = np.round(taken.iq * 128) / 128
            return taken

        rig.rx._capture = eight_bits
        rig.rx._set_gain = lambda gain_db: set_gain(table_db[abs(table_db - gain_db).argmin()])
        gains = measure_profile(rig, CalibrationPlan(only=["gains"])).gains
    assert gains.errors.rounding_dbfs == -49.9 and gains.noise_dbfs.x[0] > 20
    assert {*gains.errors.rx_db.x, gains.advice.rx_gain_db} <= set(table_db)
    assert np.abs([*gains.errors.rx_db.y, *gains.errors.tx_db.y]).max() < 0.3


def test_each_named_radio_gets_its_own_corrections_and_no_others(tmp_path):
    more = {"receivers.eve": {}, "transmitters.jam": {}, "sim.receivers.eve": {"clock_ppm": 30, "dc_offset": [0.05, 0]}}
    bench = settings_with(CABLE | more | {"sim.rx.dc_offset": [0, 0.04]})

    def faults(profile):
        with applying(profile, bench, tmp_path) as rig:
            offsets_hz = [hidden_truth(rig.using(rx=name)).carrier_offset_hz() for name in rig.receivers]
            return offsets_hz, [abs(rx.capture(8192).iq.mean()) for rx in rig.receivers.values()]

    main = profile_of(bench, only=["clock", "iq"])
    offsets_hz, dc = faults(main)
    assert offsets_hz == pytest.approx([0, -18 * 5530], abs=20) and dc == pytest.approx([0, 0.05], abs=1e-3)
    both = profile_of(bench, profile_of(bench, main, only=["clock", "iq"], rx="eve"), only=["clock"], tx="jam")
    offsets_hz, dc = faults(profile_of(bench, both, only=["clock"]))
    assert offsets_hz == pytest.approx([0, 0], abs=20) and dc == pytest.approx([0, 0], abs=1e-3)
    assert both.iq == main.iq and set(both.named) == {"eve", "jam"}
    with pytest.raises(InputError, match=r"another eve.*--rx eve"):
        applying(both, bench.with_keys({"sim.receivers.eve.clock_ppm": 3}), tmp_path)


@pytest.mark.parametrize(
    ("keys", "routines", "left_out"),
    [
        ({"panel": NONE}, "clock gains iq phase_noise", "speed elements wiring contrast"),
        ({"tx": NONE, "rx": NONE}, "speed", "elements wiring contrast clock gains iq phase_noise"),
        ({"panel.rows": 65}, "speed clock gains iq phase_noise", "elements wiring contrast"),
        ({"receivers.eve.position_m": [0, 0, 1]}, "speed elements wiring contrast clock gains iq phase_noise", "eve"),
    ],
)
def test_the_default_plan_says_what_it_leaves_out(keys, routines, left_out):
    with open_rig(settings_with(keys)) as rig:
        work = schedule(rig, CalibrationPlan())
    assert work.routines == routines.split() and [name.split()[-1] for name in work.left_out] == left_out.split()


@pytest.mark.parametrize(
    ("keys", "choices", "words"),
    [
        (CABLE, {"only": ["clock", "contrast"]}, "`contrast` cannot run here: it needs a panel"),
        (ANALYSER, {"only": ["radios"]}, "`clock` cannot run here: it needs a transmitter"),
        (ANALYSER, {"drift_s": 60}, "`drift` cannot run"),
        (ANALYSER, {"compare": True}, "sends frames"),
        ({"bench": None}, {"only": ["wiring"]}, r"\[bench\]"),
        ({}, {"rx": "eve"}, "`--rx eve` names nothing"),
        ({}, {"tx": "jam"}, "no transmitter `jam`"),
        (CABLE | {"rx": NONE}, {}, "nothing to calibrate"),
    ],
)
def test_the_impossible_is_refused_before_anything_is_measured(keys, choices, words, tmp_path):
    with pytest.raises(InputError, match=words):
        calibrate_rig(settings_with(keys), tmp_path / "new", progress=pytest.fail, **choices)
    assert not (tmp_path / "new").exists()
