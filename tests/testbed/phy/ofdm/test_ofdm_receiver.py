"""The OFDM receiver against theory, over a channel that shares no code with it, and across rigs."""

import numpy as np
import pytest

import testbed
from testbed.phy.modem import Modem
from testbed.phy.ofdm import Ofdm
from tests.testbed.phy.modem.air import excess_error_db, noise, send, through_air

QAM = Modem("16qam", waveform="ofdm")
CODED = Modem("qpsk", waveform="ofdm", code="ldpc-1/2")


def loss_db(modem, esn0_db, frames=12, payload_bytes=1000, **channel):
    """Every frame must be found."""
    found, sent = send(modem, np.random.default_rng(0), frames, payload_bytes, esn0_db, **channel)
    assert len(found) == frames
    return excess_error_db(modem, found, sent, esn0_db)


@pytest.mark.parametrize(
    ("esn0_db", "channel", "most_db"),
    [
        (4, {}, 0.2),
        (25, {}, 0.4),
        (20, {"ppm": 50}, 0.3),
        (20, {"ppm": -200, "cfo_hz": 0}, 0.4),
        (14, {"linewidth_hz": 100}, 0.45),
        (20, {"dc": 3, "leakage": 0.1, "tx_image": 0.05, "rx_image": 0.05}, 0.45),
        (20, {"dc": 3, "leakage": 0.1, "tx_image": 0.05, "rx_image": 0.05, "ppm": 0}, 0.45),
    ],
)
def test_the_receiver_adds_little_to_the_noise(esn0_db, channel, most_db):
    assert -0.1 < loss_db(QAM, esn0_db, **channel) < most_db


def test_a_shared_clock_does_not_make_the_two_images_cancel_each_other():
    assert loss_db(QAM, 50, frames=60, payload_bytes=200, ppm=0, linewidth_hz=0) < 7


def test_a_long_frame_outlasts_a_drift_of_several_prefixes():
    assert loss_db(Modem("bpsk", waveform="ofdm"), 3, frames=1, payload_bytes=30_000, ppm=100, cfo_hz=2e5) < 0.15


def test_the_clock_does_not_mix_2048_subcarriers():
    """Uncorrected, 50 ppm leave them 27 dB above their neighbours' leakage."""
    modem = Modem("16qam", waveform=Ofdm(2048))
    assert loss_db(modem, 30, frames=2, payload_bytes=6000, ppm=50, linewidth_hz=0) < 0.5


@pytest.mark.parametrize(("waveform", "delay"), [(Ofdm(), 3), (Ofdm(), 13), (Ofdm(), -13), (Ofdm(512), 110)])
def test_a_frame_gives_the_channel_and_snr_of_each_subcarrier(waveform, delay):
    rng, modem = np.random.default_rng(1), Modem("qpsk", 20e6, waveform=waveform)
    burst = np.pad(modem.modulate(bytes(40 * waveform.subcarriers)), 500)
    iq = 0.01 * (burst + 0.6j * np.roll(burst, delay)) * np.exp(0.05j * np.arange(len(burst)))
    noise_power = (0.01 * modem.rms_level) ** 2 * modem.samples_per_symbol / 10**2.5
    (frame,) = modem.demodulate(iq + noise(rng, len(iq)) * noise_power**0.5)

    truth = 0.01 * (1 + 0.6j * np.exp(-2j * np.pi * frame.subcarrier_offsets_hz / 20e6 * delay))
    assert frame.crc_ok and frame.start_sample == 500
    assert frame.cfo_hz == pytest.approx(0.05 / (2 * np.pi) * 20e6, abs=20)
    assert np.allclose(abs(frame.channel), abs(truth), atol=5e-4)
    assert abs(np.vdot(truth, frame.channel)) > 0.995 * np.vdot(truth, truth).real
    assert np.allclose(frame.subcarrier_snr_db, 25 + 20 * np.log10(abs(truth) / 0.01), atol=2)
    assert frame.snr_db == pytest.approx(25 + 10 * np.log10(np.mean(abs(truth / 0.01) ** 2)), abs=0.5)
    errors = abs(frame.symbols - modem.model.encode(frame.messages)) ** 2
    assert np.mean(errors / frame.noise) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("esn0_db", [2, 12, 24])
def test_snr_is_unbiased(esn0_db):
    found, _ = send(QAM, np.random.default_rng(2), 40, 300, esn0_db)
    assert np.mean([frame.snr_db for frame in found]) == pytest.approx(esn0_db, abs=0.15)


@pytest.mark.parametrize(("scheme", "shannon_db"), [("bpsk", -3.8), ("qpsk", 0), ("16qam", 4.8)])
def test_coded_frames_are_found_at_shannons_limit(scheme, shannon_db):
    found, _ = send(Modem(scheme, waveform="ofdm", code="ldpc-1/2"), np.random.default_rng(3), 40, 10, shannon_db)
    assert len(found) == 40


def test_loss_risk_bounds_the_frames_lost():
    found, _ = send(QAM, np.random.default_rng(4), 200, 10, -1.5)
    lost = 1 - len(found) / 200
    assert 0.02 < lost < np.mean([frame.loss_risk for frame in found]) < 8 * lost


def test_a_code_does_without_the_subcarriers_under_a_tone():
    rng = np.random.default_rng(5)
    for subcarrier in (-20, -7.5, 13.3):
        iq = through_air(CODED, CODED.modulate(bytes(500)), rng, 10, ppm=0)
        (frame,) = CODED.demodulate(iq + 0.7 * np.exp(2j * np.pi * subcarrier / 64 * np.arange(len(iq))))
        assert frame.crc_ok
        assert abs(frame.subcarrier_offsets_hz[frame.subcarrier_snr_db.argmin()] / 62_500 - subcarrier) < 1


@pytest.mark.parametrize("level", [1, 30])
def test_a_code_does_without_the_symbols_under_a_burst(level):
    rng = np.random.default_rng(6)
    iq = through_air(CODED, CODED.modulate(bytes(500)), rng, 12)
    iq[4000:5500] += level * noise(rng, 1500)
    (frame,) = CODED.demodulate(iq)
    assert frame.crc_ok
    errors = abs(frame.symbols - CODED.model.encode(CODED.messages(bytes(500)))) ** 2
    assert np.mean(errors / frame.noise) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("room", ["office", "hall"])
def test_coded_frames_cross_a_room_at_20_msps(room):
    with testbed.open_rig(room) as rig:
        rig.set_sample_rate(20e6)
        with testbed.FrameLink(rig, "16qam", waveform="ofdm", code="ldpc-1/2") as link:
            link.aim_at(14)
            tally = link.count(min_errors=10**6, max_symbols=40_000)
    assert tally.frames_sent >= 9 and tally.frames_lost == tally.frames_bad_crc == tally.frames_struck == 0
    assert tally.esn0_db == pytest.approx(14, abs=0.7)
