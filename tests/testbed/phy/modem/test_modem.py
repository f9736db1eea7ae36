"""The modem's contract: what goes in comes out, at a stated level, and bad input is refused."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.samples import MAX_WAVEFORM_SAMPLES, check_waveform
from testbed.phy.modem import MAX_PAYLOAD_BYTES, MAX_SEQUENCE, Modem
from tests.testbed.phy.modem.air import model_with, noise, random_model, through_air

QPSK = Modem("qpsk")
SCHEMES = ("bpsk", "qpsk", "16qam", "64qam", "256qam")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_received(frames, payloads):
    assert [(frame.payload, frame.crc_ok) for frame in frames] == [(payload, True) for payload in payloads]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("payload_bytes", [0, 1, 27, 1024])
def test_a_burst_alone_comes_back(scheme, payload_bytes, rng):
    modem, payload = Modem(scheme), rng.bytes(payload_bytes)
    burst = modem.modulate(payload, MAX_SEQUENCE)
    assert burst.dtype == np.complex64
    assert len(burst) == modem.burst_samples(payload_bytes)
    (frame,) = modem.demodulate(burst)
    assert (frame.payload, frame.crc_ok, frame.sequence, frame.start_sample) == (payload, True, MAX_SEQUENCE, 0)
    assert np.array_equal(frame.messages, modem.messages(payload, MAX_SEQUENCE))
    assert frame.symbols.dtype == np.complex64
    np.testing.assert_allclose(frame.symbols, modem.model.encode(frame.messages), atol=0.04)
    assert frame.snr_db > 42


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("uses", [1, 2, 3, 8])
def test_any_constellation_is_carried(bits, uses, rng):
    modem, payload = Modem(random_model(bits, uses, rng)), rng.bytes(rng.integers(1, 200))
    (frame,) = modem.demodulate(through_air(modem, modem.modulate(payload, 5), rng, 30))
    sent = modem.model.encode(modem.messages(payload, 5))
    assert frame.symbols.shape == sent.shape
    assert np.mean(abs(frame.symbols - sent) ** 2) < 2e-3
    assert frame.crc_ok == (frame.payload == payload)
    assert frame.crc_ok or uses == 1  # random points in one plane can lie closer than the noise


def test_a_model_folder_is_a_scheme(tmp_path, rng):
    model = random_model(4, 2, rng)
    assert Modem(model.save(tmp_path / "model")).model.digest == model.digest


def test_the_longest_payload_survives_the_largest_clock_error(rng):
    modem, payload = Modem("16qam"), rng.bytes(MAX_PAYLOAD_BYTES)
    assert_received(
        modem.demodulate(through_air(modem, modem.modulate(payload), rng, 22, ppm=-190, cfo_hz=0)), [payload]
    )


def test_the_longest_burst_fits_a_transmitter(rng):
    modem = Modem(random_model(1, 8, rng))
    assert MAX_WAVEFORM_SAMPLES - 256 < modem.burst_samples(modem.max_payload_bytes) <= MAX_WAVEFORM_SAMPLES
    with pytest.raises(InputError, match=f"{modem.max_payload_bytes:,}"):
        modem.modulate(bytes(modem.max_payload_bytes + 1))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("payload", [bytes(4000), b"\xff" * 4000], ids=["zeros", "ones"])
def test_level_does_not_depend_on_scheme_or_payload(scheme, payload):
    modem = Modem(scheme)
    assert modem.rms_level == 0.25
    assert np.std(check_waveform(modem.modulate(payload))) == pytest.approx(0.25, rel=0.015)


def test_a_peaky_model_is_sent_lower_and_says_so(rng):
    modem = Modem(model_with(np.eye(8)))
    burst = check_waveform(modem.modulate(rng.bytes(500)))
    assert 0.2 < modem.rms_level < 0.25
    assert np.std(burst) == pytest.approx(modem.rms_level, rel=0.01)


def test_an_off_centre_constellation_puts_no_carrier_on_the_air(rng):
    modem, payload = Modem(model_with([[0], [1]])), rng.bytes(500)
    burst = modem.modulate(payload)
    assert abs(burst.mean()) < 0.05 * modem.rms_level
    assert_received(modem.demodulate(through_air(modem, burst, rng, 18)), [payload])


def test_the_spectrum_stays_in_its_band(rng):
    burst = Modem("16qam").modulate(rng.bytes(4000))
    power = abs(np.fft.fft(burst)) ** 2
    assert power[abs(np.fft.fftfreq(len(burst), 0.5)) > 0.72].sum() < 1e-5 * power.sum()


def test_overhead_of_a_kilobyte_of_qpsk():
    assert QPSK.burst_samples(1024) / 2 <= 1.15 * 4096


def test_the_format_on_the_air_is_fixed():
    """A change here needs a new FORMAT_VERSION."""
    assert QPSK.messages(b"ris", 9)[:12].tolist() == [2, 0, 2, 1, 0, 1, 2, 2, 1, 3, 0, 1]
    burst = QPSK.modulate(b"ris", 9)
    assert np.sum(burst * np.exp(1j * np.arange(len(burst)))) == pytest.approx(4.8932 + 2.9179j, abs=1e-3)


def test_a_perturbation_arrives_on_the_symbols(rng):
    modem, payload = Modem(random_model(4, 2, rng)), rng.bytes(600)
    clean = modem.model.encode(modem.messages(payload, 3))
    perturbation = 0.15 * noise(rng, clean.size).reshape(clean.shape)
    (frame,) = modem.demodulate(through_air(modem, modem.modulate(payload, 3, perturbation), rng, 30))
    assert np.mean(abs(frame.symbols - clean - perturbation) ** 2) < 1.5e-3
    assert frame.snr_db == pytest.approx(30, abs=1)
    check_waveform(modem.modulate(payload, 3, 50 * perturbation))


def test_damage_fails_the_crc_and_keeps_the_frame(rng):
    burst = QPSK.modulate(payload := rng.bytes(200), 4)
    burst[1200:1210] *= -1
    (frame,) = QPSK.demodulate(burst)
    assert (frame.crc_ok, frame.sequence, len(frame.payload)) == (False, 4, len(payload))


def test_a_frame_of_another_model_size_is_not_misread():
    assert QPSK.demodulate(Modem("16qam").modulate(b"other")) == []


@pytest.mark.parametrize("gap", [0, 1, 37])
def test_back_to_back_bursts_60_db_apart(gap, rng):
    payloads = [rng.bytes(size) for size in (0, 300, 1, 50, 1000, 2)]
    bursts = [
        np.pad(QPSK.modulate(payload, index), (0, gap)) * 1e-3 ** (index % 2) for index, payload in enumerate(payloads)
    ]
    frames = QPSK.demodulate(through_air(QPSK, np.concatenate(bursts), rng, 80, lead=100, ppm=20))
    assert_received(frames, payloads)
    starts = 100 + np.cumsum([0, *map(len, bursts[:-1])])
    np.testing.assert_allclose([frame.start_sample for frame in frames], starts, atol=1)


def test_a_burst_is_found_once_wherever_it_starts(rng):
    burst = QPSK.modulate(b"x")
    for lead in (*range(490, 502), *range(4074, 4086), *rng.integers(0, 9000, 20)):
        assert [frame.start_sample for frame in QPSK.demodulate(np.pad(burst, (lead, 0)))] == [lead]


def test_a_burst_cut_anywhere_is_whole_or_absent(rng):
    iq = through_air(QPSK, QPSK.modulate(payload := rng.bytes(100)), rng, 20, lead=0)[: QPSK.burst_samples(100)]
    for cut in (*range(1, 30), *range(30, len(iq), 23)):
        for frames in (QPSK.demodulate(iq[cut:]), QPSK.demodulate(iq[:-cut])):
            assert_received(frames, [payload] * len(frames))
            assert len(frames) == (cut < 16) or 14 < cut < 20  # a tail is 16 samples


def test_an_interrupted_burst_does_not_hide_the_next(rng):
    iq = np.concatenate([QPSK.modulate(bytes(1000))[:3000], QPSK.modulate(b"next", 1), np.zeros(9000)])
    assert [(frame.sequence, frame.crc_ok) for frame in QPSK.demodulate(iq)] == [(0, False), (1, True)]


@pytest.mark.parametrize("seed", range(4))
def test_mangled_captures_give_no_wrong_frame(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        modem = Modem(random_model(rng.integers(1, 6), rng.integers(1, 3), rng), 4e6, rng.integers(2, 5))
        burst = modem.modulate(payload := rng.bytes(rng.integers(0, 100)))
        iq = np.tile(through_air(modem, burst, rng, rng.uniform(0, 60), ppm=rng.normal(0, 300), cfo_hz=1e5), 2)
        for _ in range(rng.integers(1, 4)):
            part = iq[rng.integers(len(iq)) :][: rng.integers(1, 3000)]
            gain = np.float32(10 ** rng.uniform(-7, 7))
            part[:] = (0, gain, part * gain, part[::-1].copy(), gain * noise(rng, len(part)))[rng.integers(5)]
        for frame in modem.demodulate(iq[rng.integers(100) : len(iq) - rng.integers(300)]):
            assert (frame.sequence, len(frame.payload)) == (0, len(payload))
            assert frame.payload == payload or not frame.crc_ok
            assert np.isfinite([frame.snr_db, frame.cfo_hz]).all()


def test_no_frame_without_a_burst(rng):
    count = 200_000
    tone = np.exp(0.3j * np.arange(count))
    for iq in (
        noise(rng, 10 * count),
        tone,
        tone + 0.1 * noise(rng, count),
        tone * (np.arange(count) % 1000 < 300),
        np.round(0.5 * noise(rng, count)),
        np.ones(count, complex),
        np.zeros(count),
        np.eye(1, count, 5000)[0],
        np.tile(QPSK.modulate(b"")[:530], 100),
        noise(rng, 1),
    ):
        assert QPSK.demodulate(iq) == []


@pytest.mark.parametrize("scale", [1e-20, 1e-4, 2048, 1e20])
def test_any_scale_layout_or_precision_is_taken(scale):
    burst = QPSK.modulate(b"scale") * np.float32(scale)
    frozen = np.frombuffer(burst.tobytes(), np.complex64)
    for iq in (frozen, burst.astype(complex), burst.repeat(2)[::2], burst.tolist()):
        assert_received(QPSK.demodulate(iq), [b"scale"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QPSK.demodulate([0, complex(0, np.nan)]), "NaN.*sample 1"),
        (lambda: QPSK.demodulate([0, -np.inf]), "infinity"),
        (lambda: QPSK.demodulate([]), "empty"),
        (lambda: QPSK.demodulate(np.zeros((100, 2))), "1-D"),
        (lambda: QPSK.demodulate(np.zeros(100, np.int16)), "complex"),
        (lambda: QPSK.modulate("text"), "bytes"),
        (lambda: QPSK.modulate(100), "bytes"),
        (lambda: QPSK.modulate(bytes(MAX_PAYLOAD_BYTES + 1)), "65,535"),
        (lambda: QPSK.modulate(b"", -1), "sequence"),
        (lambda: QPSK.modulate(b"", MAX_SEQUENCE + 1), "sequence"),
        (lambda: QPSK.modulate(b"", 0, np.zeros(16)), r"\(16, 1\)"),
        (lambda: QPSK.modulate(b"", 0, np.full((16, 1), np.nan)), "NaN"),
        (lambda: QPSK.burst_samples(1.5), "whole number"),
        (lambda: Modem("8psk"), "qpsk"),
        (lambda: Modem("qpsk", sample_rate_hz=np.nan), "sample_rate_hz"),
        (lambda: Modem("qpsk", samples_per_symbol=1), "samples_per_symbol"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("parts", [{}, {"code": "ldpc-2/3"}, {"waveform": "ofdm"}], ids=str)
@pytest.mark.parametrize("payload_bytes", [0, 1, 100])
def test_several_payloads_at_once_give_what_each_gives_alone(parts, payload_bytes, rng):
    modem, payloads = Modem("64qam", **parts), [rng.bytes(payload_bytes) for _ in range(3)]
    at_once = zip(payloads, modem.messages_of_each(payloads, 7), modem.modulate_each(payloads, 7), strict=True)
    for sequence, (payload, messages, burst) in enumerate(at_once, 7):
        assert np.array_equal(messages, modem.messages(payload, sequence))
        assert np.array_equal(burst, modem.modulate(payload, sequence))


@pytest.mark.parametrize(
    ("payloads", "first_sequence", "cause"),
    [([], 0, "one or more"), ([b"a", b"bc"], 0, "same length"), ([b"a", b"b"], MAX_SEQUENCE, "sequence")],
)
def test_payloads_that_cannot_go_together_are_refused(payloads, first_sequence, cause):
    with pytest.raises(InputError, match=cause):
        list(QPSK.modulate_each(payloads, first_sequence))
