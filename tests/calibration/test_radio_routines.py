"""Each radio routine against the simulator's hidden truth, on benches from good to very poor."""

from dataclasses import replace

import numpy as np
import pytest

from calibration.clock import measure_clock_drift, measure_clock_offset
from calibration.compression import Amplifier, measure_compression
from calibration.estimates import Estimate
from calibration.gains import advise_gains, measure_gain_errors
from calibration.iq import gain_and_phase, measure_iq
from calibration.level import measure_level
from calibration.noise_floor import measure_noise_floor
from calibration.phase_noise import measure_phase_noise
from sim.truth import hidden_truth
from testbed import InputError, MeasurementError, open_rig
from testbed.rig import load_rig
from tests.benchmarks.calibration_rigs import gain_curve_errors_db, random_rig, true_amplifier, true_iq, true_noise_dbfs

STEADY = {"sim.tx.drift_ppm_per_hour": 0, "sim.rx.drift_ppm_per_hour": 0}


def small_rig(**keys):
    return open_rig(load_rig("sim").with_keys({"panel.rows": 8, "panel.columns": 8} | keys))


def disturb(rig, change):
    """Pass every capture's samples through `change`."""
    capture = rig.rx._capture
    rig.rx._capture = lambda samples: replace(taken := capture(samples), iq=change(taken.iq).astype(np.complex64))


@pytest.mark.parametrize(
    ("offset_ppm", "rate_hz"),
    [(50, 4e6), (-50, 4e6), (0, 4e6), (-50, 521e3), (-22.56, 1e6), (50, 30e6)],
    ids=["fast", "slow", "one crystal", "out of band", "tone at DC", "wide"],
)
def test_clock_offset(offset_ppm, rate_hz):
    clocks = {"sim.tx.clock_ppm": offset_ppm / 2, "sim.rx.clock_ppm": -offset_ppm / 2, "sample_rate_hz": rate_hz}
    with small_rig(**clocks) as rig:
        assert measure_clock_offset(rig).value == pytest.approx(hidden_truth(rig).clock_offset_ppm(), abs=0.003)


def test_a_stronger_spur_is_not_taken_for_the_tone():
    with small_rig(**{"sim.tx.external_gain_db": -15}) as rig:
        disturb(rig, lambda iq: iq + 0.1 * np.exp(2j * np.pi * 0.11 * np.arange(len(iq))))
        assert measure_clock_offset(rig).value == pytest.approx(21, abs=0.01)


def test_a_fast_drift_is_followed():
    ppm_per_hour = -40
    with small_rig(**{"sim.tx.drift_ppm_per_hour": ppm_per_hour}) as rig:
        drift = measure_clock_drift(rig)
        assert rig.clock.now_s() == pytest.approx(600, abs=2)
    assert drift.ppm_per_hour.value == pytest.approx(ppm_per_hour, abs=0.02)
    assert drift.ppm_per_hour.margin < 0.05


def test_iq_faults_and_clocks_of_random_rigs_lie_within_their_margins():
    within = []
    for seed in range(100, 106):
        with open_rig(random_rig(seed, **STEADY)[0]) as rig:
            faults, clock = measure_iq(rig), measure_clock_offset(rig)
            errors = {name: abs(getattr(faults, name).value - true) for name, true in true_iq(rig).items()}
            within += [error <= getattr(faults, name).margin for name, error in errors.items()]
            within += [abs(clock.value - hidden_truth(rig).clock_offset_ppm()) <= clock.margin]
            assert max(errors.values()) < 10 ** (-55 / 20)
            assert clock.margin < 0.01 and max(faults.tx_image.margin, faults.rx_image.margin) < 10 ** (-55 / 20)
    assert np.mean(within) >= 0.85


def test_the_two_radios_imbalances_are_told_apart_even_on_one_crystal():
    keys = {"sim.tx.iq_gain_db": 1.0, "sim.tx.iq_phase_deg": -8, "sim.rx.iq_gain_db": -0.5, "sim.rx.iq_phase_deg": 3}
    with small_rig(**keys, **{"sim.switched_off": ["clock_offset"], "sim.channel.cable_loss_db": 40}) as rig:
        faults = measure_iq(rig)
    assert gain_and_phase(faults.tx_image.value, transmitter=True) == pytest.approx((1.0, -8), abs=0.03)
    assert gain_and_phase(faults.rx_image.value, transmitter=False) == pytest.approx((-0.5, 3), abs=0.03)
    assert faults.before.tx_image_dbc == pytest.approx(20 * np.log10(abs(faults.tx_image.value)), abs=0.2)
    assert max(faults.after.tx_image_dbc, faults.after.rx_image_dbc, faults.after.leakage_dbc) < -65


@pytest.mark.parametrize("seed", [100, 101])
def test_phase_noise_beside_images_and_a_compressing_amplifier(seed):
    with open_rig(random_rig(seed, **{"sim.tx.saturation_dbm": -18})[0]) as rig:
        rig.panel.set_pattern(hidden_truth(rig).best_pattern())  # as in a calibration: all OFF may be a null
        noise, tx, rx = measure_phase_noise(rig), rig.settings.sim.tx, rig.settings.sim.rx
    true_deg = np.hypot(tx.phase_noise_deg, rx.phase_noise_deg)
    assert abs(noise.jitter_deg.value - true_deg) < 2 * noise.jitter_deg.margin < 0.25 * true_deg
    assert abs(noise.linewidth_hz.value - tx.linewidth_hz - rx.linewidth_hz) < 2 * noise.linewidth_hz.margin


def test_receiver_noise_is_not_taken_for_phase_noise():
    with small_rig(**{"sim.switched_off": ["phase_noise"], "sim.tx.external_gain_db": -10}) as rig:
        noise = measure_phase_noise(rig)
    assert noise.jitter_deg.if_clear == noise.linewidth_hz.if_clear == 0


@pytest.mark.parametrize(("seed", "saturation_dbm"), [(100, -17), (101, -12)])
def test_noise_gain_steps_compression_and_advice(seed, saturation_dbm):
    with open_rig(random_rig(seed, **{"sim.tx.saturation_dbm": saturation_dbm, "sim.tx.full_scale_dbm": 3})[0]) as rig:
        noise, compression, truth = measure_noise_floor(rig), measure_compression(rig), hidden_truth(rig)
        errors = measure_gain_errors(rig, noise, compression)
        advice, amplifier = advise_gains(noise, compression, errors, rig.tx.ranges().gain_db), true_amplifier(rig, -10)
        misses = [(noise.y - true_noise_dbfs(rig, noise.x), noise)]
        for frontend, curve in ((truth.air.tx_frontend, errors.tx_db), (truth.air.rx_frontend, errors.rx_db)):
            misses.append((gain_curve_errors_db(frontend, curve), curve))
        rig.tx.set_gain(advice.tx_gain_db)
        rig.rx.set_gain(advice.rx_gain_db)
        level_dbfs = 10 * np.log10(truth.power_gain()) - 12
    for errors_db, curve in misses:
        assert len(curve.x) >= 20 and np.abs(errors_db).max() < 0.4
    assert np.concatenate([np.abs(errors_db) <= curve.margins for errors_db, curve in misses]).mean() > 0.88
    assert compression.one_db_drive_db.value == pytest.approx(amplifier.one_db_input_db, abs=0.3)
    assert advice.level_dbfs == pytest.approx(level_dbfs, abs=0.2) and level_dbfs < -14
    assert amplifier.loss_db(advice.tx_gain_db - 6) < 0.6
    assert advice.tx_gain_db == -10 or amplifier.loss_db(advice.tx_gain_db - 5) > 0.45


def test_margins_allow_for_gains_that_wander_between_captures():
    rng = np.random.default_rng(0)
    with small_rig(**{"sim.channel.cable_loss_db": 50}) as rig:
        noise, compression = measure_noise_floor(rig), measure_compression(rig)
        disturb(rig, lambda iq: iq * 10 ** (0.08 * rng.standard_normal() / 20))
        curve = measure_gain_errors(rig, noise, compression).rx_db
        errors_db = gain_curve_errors_db(hidden_truth(rig).air.rx_frontend, curve)
    assert len(curve.x) == 73 and np.mean(np.abs(errors_db) <= curve.margins) > 0.85


@pytest.mark.parametrize("saturation_dbm", [10, -4.5])
def test_a_compression_point_above_the_ceiling_is_only_bounded(saturation_dbm):
    with small_rig(**{"sim.tx.saturation_dbm": saturation_dbm}) as rig:
        compression = measure_compression(rig)
    assert (compression.one_db_drive_db, compression.highest_drive_db) == (None, -10)
    assert (compression.amplifier() is None) == (saturation_dbm == 10)


def test_rapp_curve():
    amplifier = Amplifier(one_db_input_db=-20, smoothness=2)
    assert amplifier.loss_db([-20, amplifier.saturation_db]) == pytest.approx([1, 5 * np.log10(2)])
    assert amplifier.loss_db(amplifier.input_db(0.3)) == pytest.approx(0.3)


def test_packets_of_others_do_not_raise_the_noise_floor():
    with small_rig() as rig:
        disturb(rig, lambda iq: iq * np.where(np.arange(len(iq)) < len(iq) // 3, 3, 1))
        noise = measure_noise_floor(rig)
        assert np.abs(noise.y - true_noise_dbfs(rig, noise.x)).max() < 0.3


@pytest.mark.parametrize("keys", [{}, {"sim.tx.saturation_dbm": -30}, {"sim.tx.external_gain_db": 40}])
def test_absolute_level(keys):
    with small_rig(**keys, **{"sim.channel.cable_loss_db": 40}) as rig:
        level = measure_level(rig, 40, tx_gain_db=-20, antenna_gains_dbi=20)
        assert level.reference_db == pytest.approx(hidden_truth(rig).level_reference_db() + 20, abs=0.25)


def test_a_level_through_the_air_is_refused():
    with small_rig() as rig:
        with pytest.raises(MeasurementError, match="through the air: take both antennas off"):
            measure_level(rig, 40, -20)
        with pytest.raises(InputError, match="positive loss"):
            measure_level(rig, -40, -20)


@pytest.mark.parametrize("routine", [measure_clock_offset, measure_iq, measure_phase_noise, measure_compression])
@pytest.mark.parametrize(
    ("gain_db", "diagnosis"),
    [(-150, "no signal.*Check the antennas"), (-50, "too weak.*raise max_tx_gain_db"), (190, "clips.*attenuator")],
)
def test_a_bad_signal_is_diagnosed_and_leaves_the_rig_as_found(routine, gain_db, diagnosis):
    with small_rig(**{"sim.tx.external_gain_db": gain_db}) as rig:
        rig.tx.set_gain(-33)
        rig.panel.set_pattern(np.eye(8))
        found = rig.tx.settings(), rig.rx.settings()
        with pytest.raises(MeasurementError, match=diagnosis):
            routine(rig)
        assert (rig.tx.settings(), rig.rx.settings()) == found and not hidden_truth(rig).air.tx.lo_on
        assert (rig.panel.read_pattern() == np.eye(8)).all()


def test_clipping_that_starts_midway_gives_no_number():
    with small_rig() as rig:
        capture = rig.rx._capture
        rig.rx._capture = lambda samples: replace(capture(samples), clipped=rig.clock.now_s() > 0.2)
        with pytest.raises(MeasurementError, match=r"clipped.*switch the other source off"):
            measure_clock_offset(rig)


def test_estimates_show_the_digits_that_their_margin_supports():
    assert str(Estimate(21.001194, 0.00058)) == "21.00119 ± 0.00058"
    assert str(Estimate(98280.5, 2239)) == "98280 ± 2239"
    assert Estimate.mean_of([1, 3]).margin == pytest.approx(12.706, abs=1e-3)
