"""The receiver against theory, under each fault of two free-running radios."""

from functools import partial

import numpy as np
import pytest

from testbed.phy.modem import Modem
from tests.testbed.phy.modem.air import compress, loss_db, random_model, send, symbol_error_rate, through_air


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def symbol_snr_db(modem, found, sent):
    errors = [frame.symbols - modem.model.encode(messages) for frame, messages in zip(found, sent, strict=True)]
    return -10 * np.log10(np.mean(np.abs(errors) ** 2))


@pytest.mark.parametrize(
    ("scheme", "esn0_db", "most_db", "channel"),
    [
        ("qpsk", 3, 0.2, {}),
        ("qpsk", 8, 0.2, {}),
        ("16qam", 14, 0.2, {}),
        ("64qam", 20, 0.2, {}),
        ("16qam", 14, 0.8, {"echoes": ((0.6, -12), (1.5, -18))}),
        ("16qam", 14, 0.55, {"linewidth_hz": 100}),
    ],
)
def test_error_rate_is_close_to_theory(scheme, esn0_db, most_db, channel, rng):
    modem = Modem(scheme)
    found, sent = send(modem, rng, 40, 512 * modem.model.bits, esn0_db, **channel)
    assert len(found) == 40
    assert -0.1 < loss_db(modem, found, sent, esn0_db) < most_db


@pytest.mark.parametrize("esn0_db", [3, 12, 25])
@pytest.mark.parametrize("scheme", ["bpsk", "64qam", "block"])
def test_snr_is_unbiased(scheme, esn0_db, rng):
    modem = Modem(random_model(4, 2, rng) if scheme == "block" else scheme)
    found, _ = send(modem, rng, 100, 60, esn0_db)
    assert len(found) == 100
    assert np.mean([frame.snr_db for frame in found]) == pytest.approx(esn0_db, abs=0.12)


def test_symbols_are_unbiased_at_low_snr(rng):
    modem = Modem("16qam")
    found, sent = send(modem, rng, 60, 500, 6)
    received, clean = np.array([frame.symbols for frame in found]), modem.model.encode(sent)
    assert np.vdot(clean, received) / np.vdot(clean, clean) == pytest.approx(1, abs=0.02)


def test_frames_are_lost_gradually_below_3_db(rng):
    found = [len(send(Modem("qpsk"), rng, 50, 10, esn0_db)[0]) for esn0_db in (0, -2, -8)]
    assert found[0] >= 46
    assert found[1] >= 20
    assert found[2] == 0


def test_no_header_is_lost_to_phase_noise(rng):
    assert len(send(Modem("qpsk"), rng, 100, 0, 30, linewidth_hz=800)[0]) == 100


@pytest.mark.parametrize(("sample_rate_hz", "sps"), [(4e6, 2), (2.1e6, 2), (20e6, 2), (4e6, 3), (1e6, 4), (4e6, 16)])
@pytest.mark.parametrize("ppm", [-50, 50])
def test_the_full_clock_and_carrier_offset(sample_rate_hz, sps, ppm, rng):
    modem = Modem("16qam", sample_rate_hz, sps)
    found, sent = send(modem, rng, 3, 1000, 20, ppm=ppm)
    assert [frame.cfo_hz for frame in found] == pytest.approx([ppm * 5500] * 3, abs=100)
    assert symbol_snr_db(modem, found, sent) > 19.7


@pytest.mark.parametrize(
    "fault",
    [
        *({"dc": 10, "leakage": 0.1, "cfo_hz": cfo_hz} for cfo_hz in (0, 150, 2e3, -275e3)),
        {"tx_image": 0.03},
        {"rx_image": 0.03, "cfo_hz": 50e3},
        {"tx_image": 0.02, "rx_image": 0.02, "cfo_hz": 0},
        {"echoes": ((0.3, -20),)},
    ],
    ids=str,
)
def test_front_end_faults_are_removed(fault, rng):
    modem = Modem("64qam")
    found, sent = send(modem, rng, 10, 1500, 25, **fault)
    assert len(found) == 10
    assert symbol_snr_db(modem, found, sent) > 24.7


def test_a_strong_echo_is_equalised_and_shows_in_the_snr(rng):
    modem = Modem("qpsk")
    found, sent = send(modem, rng, 20, 500, 20, echoes=((1, -3),))
    assert len(found) == 20
    assert np.mean([frame.snr_db for frame in found]) == pytest.approx(symbol_snr_db(modem, found, sent), abs=0.3)
    assert symbol_error_rate(found, sent) == 0


def test_a_signal_of_two_converter_codes(rng):
    modem, payload = Modem("qpsk"), rng.bytes(500)
    (frame,) = modem.demodulate(np.round(2 * through_air(modem, modem.modulate(payload), rng, 25, dc=3)) / 2048)
    assert frame.payload == payload


def test_a_compressed_cloud_stays_in_place_from_frame_to_frame(rng):
    modem = Modem("64qam")
    amplifier = partial(compress, saturation=modem.rms_level * 10 ** (4.5 / 20))
    found, sent = send(modem, rng, 30, 3000, 25, amplifier)
    assert 0.005 < symbol_error_rate(found, sent) < 0.03
    clean = modem.model.encode(sent)
    gains = [np.vdot(x, frame.symbols) / np.vdot(x, x) for x, frame in zip(clean, found, strict=True)]
    assert np.std(gains) < 0.005
    assert np.mean(gains) == pytest.approx(1, abs=0.04)


def test_an_echo_that_pulls_the_clock_onto_the_next_symbol_loses_no_frame(rng):
    modem = Modem("qpsk")
    bursts = np.concatenate([np.pad(modem.modulate(b"x", sequence), (0, 64)) for sequence in range(20)])
    captures = (through_air(modem, bursts, rng, 14, echoes=((1.1, -3),)) for _ in range(40))
    assert sum(len(modem.demodulate(iq)) for iq in captures) == 800
