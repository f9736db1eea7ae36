import numpy as np
import pytest
from scipy.stats import binomtest

from calibration.measure.tone import TONE_AMPLITUDE
from firmware_interface.samples import MAX_WAVEFORM_SAMPLES
from sim.truth import hidden_truth
from testbed import FrameLink, InputError, MeasurementError, Modem, PowerMeter, open_rig
from testbed.measure import FrameCycle, Tally
from testbed.phy.statistics import ErrorCount, clustering, qam_symbol_error_rate, rate_interval
from testbed.rig import load_rig
from testbed.rig.nodes.deploying import MAX_MODELS
from tests.testbed.phy.modem.air import random_model


def open_with(**keys):
    return open_rig(load_rig("sim").with_keys({key.replace("__", "."): value for key, value in keys.items()}))


def repeated(waveform, start, samples):
    return waveform[(start + np.arange(samples)) % len(waveform)]


@pytest.mark.parametrize(
    ("scheme", "bits", "esn0_db"), [("bpsk", 1, 5), ("qpsk", 2, 8), ("16qam", 4, 15), ("64qam", 6, 20)]
)
def test_counted_errors_match_theory_and_esn0_matches_the_truth(scheme, bits, esn0_db):
    with open_rig() as rig, FrameLink(rig, scheme) as link:
        rig.tx.set_gain(-20)
        link.aim_at(esn0_db)
        tally = link.count(min_errors=3000)
        true_db = hidden_truth(rig).esn0_db(link.modem.rms_level**2)
    assert tally.frames_lost == 0
    assert tally.esn0_db == pytest.approx(esn0_db, abs=0.6)
    assert tally.esn0_db == pytest.approx(true_db, abs=0.3)
    assert (
        qam_symbol_error_rate(tally.esn0_db + 0.15, bits) < tally.ser < qam_symbol_error_rate(tally.esn0_db - 0.3, bits)
    )


def test_every_frame_is_counted_once_wherever_the_capture_starts():
    modem, cycle = Modem("qpsk"), FrameCycle(seed=5, frames=3, payload_bytes=40)
    waveform, slot = cycle.waveform(modem), cycle.slot_samples(modem)
    for start in [*range(-80, 81, 8), *range(0, len(waveform), slot // 7)]:
        frames = cycle.collect(modem, modem.demodulate(repeated(waveform, start, cycle.capture_samples(modem))))
        assert [frame.payload for frame in frames] == cycle.payloads()


def test_a_frame_lost_in_its_pass_is_lost_even_if_its_repeat_is_heard():
    modem, cycle = Modem("qpsk"), FrameCycle(seed=5, frames=3, payload_bytes=40)
    slot = cycle.slot_samples(modem)
    iq = repeated(cycle.waveform(modem), -100, cycle.capture_samples(modem))
    iq[:slot] = 0
    found = modem.demodulate(iq)
    assert len(found) == 3
    tally = cycle.tally(modem, cycle.collect(modem, found))
    assert (tally.frames_lost, tally.symbol_errors * 3, tally.bit_errors * 3) == (1, tally.symbols, tally.bits)


def test_another_cycles_frames_do_not_count():
    modem, stale, cycle = Modem("qpsk"), FrameCycle(1, 2, 40), FrameCycle(2, 2, 40)
    assert cycle.collect(modem, modem.demodulate(stale.waveform(modem))) == [None, None]


def test_a_dead_link_loses_every_frame_and_says_so():
    with open_with(sim__channel__cable_loss_db=200) as rig, FrameLink(rig, "qpsk") as link:
        tally = link.count(min_errors=10, max_symbols=40_000)
        assert (tally.frames_lost, tally.ser) == (tally.frames_sent, 1) and np.isnan(tally.esn0_db)
        assert tally.ser_interval[0] < 0.8
        with pytest.raises(MeasurementError, match="no steady Es/N0"):
            link.aim_at(10)
        with pytest.raises(MeasurementError, match="hears no tone"), PowerMeter(rig):
            pass


@pytest.mark.parametrize("lost_share", [0, 0.03])
def test_intervals_cover_the_true_rate_when_errors_come_in_lost_frames(lost_share):
    rng, frames, size, rate = np.random.default_rng(0), 200, 4000, 1e-3
    true_rate, covered = lost_share + (1 - lost_share) * rate, 0
    for _ in range(400):
        errors = np.where(rng.random(frames) < lost_share, size, rng.binomial(size, rate, frames))
        tally = Tally(frames, symbols=frames * size, symbol_errors=errors.sum(), squared_symbol_errors=errors @ errors)
        covered += tally.ser_interval[0] <= true_rate <= tally.ser_interval[1]
    assert 0.93 <= covered / 400 <= 0.995


def test_the_interval_is_clopper_pearsons():
    for errors, trials in [(0, 50), (7, 1000), (50, 50)]:
        assert ErrorCount(errors, trials).interval == pytest.approx(tuple(binomtest(errors, trials).proportion_ci()))
    assert rate_interval(0, 10**6)[1] == pytest.approx(3.689e-6, rel=1e-3)
    assert clustering(errors=4000, squared_errors=4000**2, frames=100, trials=400_000) == 4000


@pytest.mark.parametrize("tx_gain_db", [-45, -20, -10])
def test_power_readings_follow_the_true_channel_at_any_level(tx_gain_db):
    """At the strongest, the receiver clips on entry, and again on the best pattern."""
    rng = np.random.default_rng(0)
    keys = {"sim__tx__clock_ppm": 25, "sim__rx__clock_ppm": -25, "rx_gain_db": 62, "sim__rx__gain_step_error_db": 1}
    with open_with(**keys) as rig:
        truth = hidden_truth(rig)
        static, weights = truth.linear_model()
        patterns = [(weights / static).real.reshape(16, 16) > 0, *(rng.random((6, 16, 16)) < 0.5)]
        with PowerMeter(rig, tx_gain_db) as meter:
            powers = np.array([meter(pattern) for pattern in patterns])
            noise = meter.noise_power
        assert rig.rx.settings().gain_db == 62
        rig.tx.set_gain(tx_gain_db)
        expected = np.array([TONE_AMPLITUDE**2 * truth.power_gain(pattern) for pattern in patterns])
    assert np.all(abs(powers - expected) < 0.05 * expected + 5 * np.sqrt(expected * noise) + 3 * noise)


def test_a_meter_that_opens_on_a_null_reads_that_null():
    with open_rig(load_rig("sim").with_keys({"sim.switched_off": ["coupling"]})) as rig:
        static, weights = hidden_truth(rig).linear_model()
        static, null = static - weights.sum(), np.zeros((16, 16), bool)
        for cell in np.random.default_rng(0).integers(256, size=2000):
            step = weights.flat[cell] * (-2 if null.flat[cell] else 2)
            if abs(static + step) < abs(static):
                static, null.flat[cell] = static + step, not null.flat[cell]
        rig.panel.set_pattern(null)
        with PowerMeter(rig, -45) as meter:
            assert np.array_equal(rig.panel.read_pattern(), null)
            assert meter.read() < 10 * meter.noise_power < meter(rig.panel.layout.plain_reflector())


def test_a_meter_follows_its_tone_to_another_sample_rate():
    with open_rig() as rig, PowerMeter(rig) as meter:
        before = meter.read()
        rig.set_sample_rate(8e6)
        assert meter.read() == pytest.approx(before, rel=0.1)


def test_a_link_outlives_its_model_on_the_nodes():
    rng = np.random.default_rng(0)
    with open_rig() as rig, FrameLink(rig, "qpsk", 16) as link:
        rig.tx.set_gain(-20)
        link.count(max_symbols=1)
        for _ in range(MAX_MODELS):
            FrameLink(rig, random_model(2, 2, rng), 1).count(max_symbols=1)
        assert link.count(max_symbols=1).frames_found == 1


def test_the_longest_payload_fits_a_cycle():
    modem = Modem(random_model(1, 8, np.random.default_rng(0)))
    assert FrameCycle(0, 1, modem.max_payload_bytes).slot_samples(modem) == MAX_WAVEFORM_SAMPLES


@pytest.mark.parametrize("bad", [{"payload_bytes": 0}, {"payload_bytes": 1 << 16}, {"seed": -1}])
def test_bad_arguments_are_named(bad):
    with open_rig() as rig, pytest.raises(InputError, match=next(iter(bad))):
        FrameLink(rig, "qpsk", **bad)


@pytest.mark.parametrize(("loss_db", "cycles"), [(66.0, 2), (30.0, 4)])
def test_radios_repeat_a_cycle_only_while_its_errors_come_from_noise(loss_db, cycles):
    """The amplifier compresses, and the shorter cable lets that outweigh the noise."""
    keys = {f"{device}.device": "emulated" for device in ("tx", "rx", "panel")}
    keys |= {"sim.tx.saturation_dbm": -19.0, "sim.tx.smoothness": 2.0, "sim.channel.cable_loss_db": loss_db}
    with open_rig(load_rig("sim").with_keys(keys)) as rig, FrameLink(rig, "qpsk", tx_gain_db=-14) as link:
        link.avoid_clipping()
        symbols = FrameCycle.longest(link.modem, 0).messages(link.modem).size
        counted = []
        for cycle, reception in link.receptions(1000, 4 * symbols):
            counted.append((cycle.seed, reception.tally.frames_lost))
            if len(counted) == 3:
                link.carry([b"this takes the cycle off the air"])
    assert len(counted) == 4
    assert len({seed for seed, _ in counted}) == cycles
    assert not any(lost for _, lost in counted)
