"""A power reading is of the rig's own tone, at any rate and clock offset and beside other signals, or it raises."""

from contextlib import suppress

import numpy as np
import pytest

from calibration.measure.tone import TONE_AMPLITUDE
from sim.truth import hidden_truth
from testbed import MeasurementError, PowerMeter, load_rig, open_rig, run_experiment, search_rig

DBFS_OVER_DBM = 50  # at the default rx gain
PLAIN_DBFS = -31.5
USUAL_TONE_HZ = 4e6 * 511 / 4096 + 21e-6 * 5.53e9


def settings_with(rate_hz=4e6, ppm=21.0, keys=None, **sources):
    clocks = {"sim.tx.clock_ppm": ppm / 2, "sim.rx.clock_ppm": -ppm / 2, "sample_rate_hz": rate_hz}
    return load_rig("sim").with_keys(clocks | {"sim.interference": sources} | (keys or {}))


def carrier(offset_hz, level_dbfs, **more):
    return {"offset_hz": float(offset_hz), "power_dbm": float(level_dbfs - DBFS_OVER_DBM), **more}


def error_db(rig, meter, rx_gain_db=40):
    """Of one reading. The truth is taken at the tone's own frequency, and referred to the rx gain on entry."""
    power, truth = meter.read(), hidden_truth(rig)
    tilt = abs(truth.channel(offset_hz=meter.meters[0].link.sent_hz) / truth.channel()) ** 2
    true_gains_db = [truth.air.rx_frontend.true_gain_db(db) for db in (rx_gain_db, rig.rx.settings().gain_db)]
    return 10 * np.log10(power / (TONE_AMPLITUDE**2 * truth.power_gain() * tilt)) - np.subtract(*true_gains_db)


@pytest.mark.parametrize(
    ("rate_hz", "ppm"), [(0.6e6, 47), (1e6, -22.6), (2e6, -45.2), (521e3, 50), (521e3, -50), (61.44e6, 50), (4e6, 0)]
)
def test_clocks_that_move_the_tone_out_of_the_band_or_onto_dc(rate_hz, ppm):
    with open_rig(settings_with(rate_hz, ppm)) as rig, PowerMeter(rig) as meter:
        assert abs(error_db(rig, meter)) < 0.15


def test_any_rate_and_clock_offset_beside_a_carrier_30_db_stronger():
    rng = np.random.default_rng(0)
    for _ in range(40):
        rate_hz, ppm = round(521e3 * 118 ** rng.random() ** 2), rng.uniform(-50, 50)
        stranger = carrier(rng.uniform(-0.5, 0.5) * rate_hz, PLAIN_DBFS + 30)
        with open_rig(settings_with(rate_hz, ppm, carriers=[stranger])) as rig, PowerMeter(rig) as meter:
            assert abs(error_db(rig, meter)) < 0.3, (rate_hz, ppm, stranger)


@pytest.mark.parametrize("level_db", [30, 0, -15])
@pytest.mark.parametrize("apart_hz", [0, 700, -2500, 6e3, 125e3])
def test_a_carrier_that_comes_onto_the_tone_midway(apart_hz, level_db):
    stranger = carrier(USUAL_TONE_HZ + apart_hz, PLAIN_DBFS + level_db, start_s=1.0)
    with open_rig(settings_with(carriers=[stranger])) as rig, PowerMeter(rig) as meter:
        assert meter.meters[0].link.tone_hz == pytest.approx(USUAL_TONE_HZ, abs=200)
        rig.clock.sleep(1)
        assert max(abs(error_db(rig, meter)) for _ in range(8)) < 0.3


@pytest.mark.parametrize("samples", [256, 1001, 4096, 200_000])
@pytest.mark.parametrize(("duty", "duration_s"), [(0.3, 300e-6), (0.5, 5e-3), (0.05, 30e-6)])
def test_bursts_30_db_stronger_beside_a_carrier_and_a_spur(duty, duration_s, samples):
    bursts = {"power_dbm": PLAIN_DBFS + 30 - DBFS_OVER_DBM, "duty": duty, "duration_s": duration_s}
    spur = {"offset_hz": USUAL_TONE_HZ, "level_dbfs": -30}
    settings = settings_with(bursts=[bursts], carriers=[carrier(-1e6, -20)], spurs=[spur])
    with open_rig(settings) as rig, PowerMeter(rig, samples=samples) as meter:
        assert max(abs(error_db(rig, meter)) for _ in range(20 if samples < 10_000 else 2)) < 0.3


def test_a_band_that_fills_is_named():
    jammer = {"power_dbm": PLAIN_DBFS + 25 - DBFS_OVER_DBM, "duty": 1, "start_s": 1}
    with open_rig(settings_with(bursts=[jammer])) as rig, PowerMeter(rig) as meter:
        rig.clock.sleep(1)
        with pytest.raises(MeasurementError, match="another signal drowned the tone"):
            meter.read()


def test_a_foreign_carrier_is_never_taken_for_a_tone_that_does_not_arrive():
    settings = settings_with(keys={"sim.channel.cable_loss_db": 300}, carriers=[carrier(USUAL_TONE_HZ, -28)])
    message = r"hears no tone.*a carrier of -28 dBFS at \+615 kHz"
    with open_rig(settings) as rig, pytest.raises(MeasurementError, match=message), PowerMeter(rig):
        pass


def test_clocks_too_far_apart_for_the_rate_are_named():
    with open_rig(settings_with(521e3, 68)) as rig, pytest.raises(MeasurementError, match=r"\+68 ppm.*sample_rate_hz"):
        PowerMeter(rig).__enter__()


def test_a_tone_that_drifts_or_is_retuned_is_followed():
    with open_rig(settings_with(keys={"sim.tx.drift_ppm_per_hour": 40})) as rig, PowerMeter(rig) as meter:
        for change in (
            lambda: rig.clock.sleep(600),
            lambda: rig.clock.sleep(15),
            lambda: rig.tx.set_frequency(5.5303e9),
            lambda: rig.set_frequency(5.6e9),
        ):
            change()
            assert abs(error_db(rig, meter)) < 0.15


def test_a_very_long_reading_loses_nothing_to_phase_noise():
    settings = settings_with(521e3, keys={"sim.tx.linewidth_hz": 2})
    with open_rig(settings) as rig, PowerMeter(rig, samples=1 << 20) as meter:
        assert abs(error_db(rig, meter)) < 0.15


def test_a_sweep_and_a_search_beside_a_carrier_give_what_they_do_without(tmp_path):
    rigs = settings_with(), settings_with(carriers=[carrier(USUAL_TONE_HZ, -28)])
    sweep = {"measure": "power", "grid": {"tx_gain_db": [-20, -35, -47]}}
    quiet, disturbed = (
        run_experiment(sweep, tmp_path / str(index), rig=rig, workers=1, report=False).results.power_dbfs
        for index, rig in enumerate(rigs)
    )
    assert list(disturbed) == pytest.approx(list(quiet), abs=0.3) and np.ptp(quiet) > 26
    with open_rig(rigs[1]) as rig:
        assert search_rig(rig).gain_db > 12.4


@pytest.mark.parametrize(("rate_hz", "samples", "duty"), [(1e6, 4096, 0.3), (7.68e6, 50_000, 0.6), (1e6, 50_000, 0.3)])
def test_bursts_that_leave_only_scraps_of_a_capture_give_a_right_reading_or_an_error(rate_hz, samples, duty):
    bursts = {"power_dbm": PLAIN_DBFS + 25 - DBFS_OVER_DBM, "duty": duty, "duration_s": 50e-6}
    errors_db = []
    with open_rig(settings_with(rate_hz, bursts=[bursts])) as rig:
        for _ in range(10):
            with suppress(MeasurementError), PowerMeter(rig, samples=samples) as meter:
                errors_db += [error_db(rig, meter), error_db(rig, meter)]
    assert len(errors_db) >= 4 and np.abs(errors_db).max() < 0.3


def test_a_burst_that_clips_from_elsewhere_in_the_band_does_not_squeeze_the_tone():
    bursts = {"power_dbm": -45.0, "duty": 0.3, "offset_hz": -15e6}
    with open_rig(settings_with(50e6, bursts=[bursts])) as rig:
        for _ in range(6):
            with PowerMeter(rig, samples=65536) as meter:
                assert max(abs(error_db(rig, meter)) for _ in range(4)) < 0.3


def test_a_burst_whose_band_ends_at_the_tone_spoils_no_step_of_the_gain():
    bursts = {"power_dbm": PLAIN_DBFS + 25 - DBFS_OVER_DBM, "duty": 0.25, "duration_s": 600e-6}
    with open_rig(settings_with(61e6, bursts=[bursts])) as rig, PowerMeter(rig) as meter:
        for gain_db in range(39, 29, -1):
            rig.rx.set_gain(gain_db)
            assert abs(error_db(rig, meter)) < 0.3
