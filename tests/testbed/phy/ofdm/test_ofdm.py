"""The burst on the air, the settings, and what must never be taken for a frame."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.phy.modem import LinkFormat, Modem
from testbed.phy.modem.waveforms import load_waveform, waveform_name
from testbed.phy.ofdm import Ofdm
from tests.testbed.phy.modem.air import model_with, noise, random_model, through_air

QPSK = Modem("qpsk", waveform="ofdm")


def test_a_burst_has_a_cyclic_prefix_and_52_subcarriers_of_equal_power():
    symbols = QPSK.modulate(bytes(500)).reshape(-1, 80)
    assert np.array_equal(symbols[:, :16], symbols[:, 64:])
    powers = abs(np.fft.fft(symbols[:, 16:], norm="forward")) ** 2
    used = np.r_[1:27, -26:0]
    assert np.allclose(powers[:, used], 0.25**2 / 52, rtol=1e-4)
    assert np.delete(powers, used, axis=1).max() < 1e-12


def test_the_format_on_the_air_is_version_1():
    """Recordings hold these bursts. A change needs a new FORMAT_VERSION, and the old one must still be read."""
    cells = np.fft.fft(QPSK.modulate(b"through the panel", 7).reshape(-1, 80)[:, 16:])
    assert hashlib.sha256(np.rint(cells.view(np.float32)).astype(np.int8)).hexdigest()[:16] == "0299b9bd3118606e"


def test_any_settings_carry_any_model_between_free_running_radios():
    rng = np.random.default_rng(0)
    for _ in range(25):
        size = min(int(2 ** rng.uniform(5, 11.5)), 2048)
        used = 2 * int(rng.integers(max(12, size // 8 + 1), size * 0.42))
        waveform = Ofdm(size, used, int(rng.integers(size // 8, size // 2 + 1)))
        model = random_model(int(rng.integers(1, 4)), int(rng.integers(2, 9)), rng)
        modem, payload = Modem(model, 20e6, waveform=waveform), rng.bytes(int(rng.integers(200)))
        burst = modem.modulate(payload, 5)
        assert len(burst) == modem.burst_samples(len(payload))
        (frame,) = modem.demodulate(through_air(modem, burst, rng, 25, lead=150))
        assert (frame.payload, frame.crc_ok, frame.sequence) == (payload, True, 5), waveform
        assert abs(frame.start_sample - 150) <= 1


@pytest.mark.parametrize("waveform", [Ofdm(), Ofdm(32, 30, 0), Ofdm(2048, 2046, 1024), Ofdm(75, prefix=1)])
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_bursts_without_gaps_fill_a_capture_on_any_scale(waveform, scale):
    modem, payloads = Modem("64qam", waveform=waveform), [b"", b"a", bytes(700), b""]
    bursts = [modem.modulate(payload) for payload in payloads]
    frames = modem.demodulate(np.concatenate(bursts) * np.float32(scale))
    assert [(frame.payload, frame.crc_ok) for frame in frames] == [(payload, True) for payload in payloads]
    assert [frame.start_sample for frame in frames] == np.cumsum([0, *map(len, bursts[:-1])]).tolist()


def test_neighbours_may_differ_by_60_db():
    rng = np.random.default_rng(1)
    bursts = [np.pad(QPSK.modulate(bytes(30), n), (0, rng.integers(80))) / 1000 ** (n % 2) for n in range(60)]
    iq = np.concatenate(bursts) * np.exp(0.3j * np.arange(sum(map(len, bursts))))
    assert [frame.sequence for frame in QPSK.demodulate(iq) if frame.crc_ok] == list(range(60))


def test_peaks_stay_inside_full_scale_without_lowering_the_level():
    for model in ("bpsk", "256qam", model_with(np.eye(8, dtype=complex))):
        burst = Modem(model, waveform="ofdm").modulate(bytes(2000))
        assert abs(burst.view(np.float32)).max() < 1
        assert np.std(burst) == pytest.approx(0.25, rel=0.02)
    # A perturbation can line every subcarrier of a symbol up.
    symbols = QPSK.model.encode(QPSK.messages(bytes(100)))
    probes = [QPSK.modulate(bytes(100), 0, np.eye(len(symbols), 1, -n) * 0.1 + 0j) for n in range(48)]
    pulls = (np.array(probes) - QPSK.modulate(bytes(100)))[:, 9 * 80 + 40]
    push = np.zeros_like(symbols)
    push[:48, 0] = pulls.conj() / abs(pulls) - symbols[:48, 0]
    burst = QPSK.modulate(bytes(100), 0, push)
    assert 0.99 < abs(burst.view(np.float32)).max() < 1
    assert np.array_equal(burst[:400], QPSK.modulate(bytes(100))[:400])


def test_equal_settings_have_one_name_that_reads_back():
    assert waveform_name(Ofdm(np.int64(64), 52, 16)) == "ofdm"
    assert Ofdm(256) == Ofdm(256, 208, 64)
    for waveform in (Ofdm(256, prefix=16), Ofdm(256, used=64), Ofdm(prefix=0)):
        assert load_waveform(waveform_name(waveform)) == waveform


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("subcarriers=4096", "32 to 2,?048"),
        ("subcarriers=64.5", "subcarriers"),
        ("used=64", "with 64 subcarriers"),
        ("used=51", "even"),
        ("prefix=33", "0 to 32"),
        ("prefix='long'", "prefix"),
    ],
)
def test_wrong_settings_are_refused(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        Modem("qpsk", waveform=f"ofdm({settings})")


def test_noise_tones_and_clicks_give_no_frame():
    rng, index = np.random.default_rng(2), np.arange(300_000)
    clicks = noise(rng, len(index)) * (rng.random(len(index)) < 0.01)
    narrow = np.convolve(noise(rng, len(index)), np.ones(20), "same")
    for iq in (noise(rng, 2_000_000), np.exp(0.3j * index), np.ones(5000), clicks, narrow, noise(rng, 79)):
        assert QPSK.demodulate(iq) == []


def test_bursts_of_another_waveform_model_or_code_give_no_frame():
    rng = np.random.default_rng(3)
    modems = [
        QPSK,
        Modem("qpsk"),
        Modem("16qam", waveform="ofdm"),
        *(Modem("qpsk", waveform="ofdm", code=code) for code in ("ldpc-1/2", "ldpc-3/4", "ldpc-5/6")),
        *(Modem("qpsk", waveform=waveform) for waveform in (Ofdm(used=48), Ofdm(prefix=15), Ofdm(128))),
    ]
    iq = np.concatenate([modem.modulate(rng.bytes(100), n) for n, modem in enumerate(modems) for _ in range(10)])
    iq += 0.02 * noise(rng, len(iq))
    for n, modem in enumerate(modems):
        assert [frame.sequence for frame in modem.demodulate(iq)] == [n] * 10


def test_a_burst_that_the_capture_cuts_gives_no_frame():
    burst = QPSK.modulate(bytes(40))
    for cut in range(20, len(burst), 7):
        assert QPSK.demodulate(burst[cut:]) == QPSK.demodulate(burst[:-cut]) == []


def test_a_burst_that_stops_early_is_damaged_and_hides_no_other():
    first, second = QPSK.modulate(bytes(100), 1), QPSK.modulate(bytes(100), 2)
    for kept in range(400, len(first) - 80, 13):
        frames = QPSK.demodulate(np.concatenate([first[:kept], second, np.zeros(2000)]))
        assert [(frame.sequence, frame.crc_ok) for frame in frames] in ([(2, True)], [(1, False), (2, True)])


def test_random_headers_and_damaged_samples_give_no_false_frame():
    rng = np.random.default_rng(4)
    link = LinkFormat(QPSK.model, False, 4e6, 0.25, lambda header: 0)
    headers = rng.integers(1 << 60, size=300).tolist()
    assert QPSK.demodulate(np.concatenate([Ofdm().modulate(bits, noise(rng, 99), link) for bits in headers])) == []
    for _ in range(300):
        iq = np.pad(QPSK.modulate(b"intact", 9), 100)
        first, count = rng.integers(100, 900), rng.integers(1, 400)
        iq[first : first + count] = (noise(rng, count) * 10 ** rng.uniform(-9, 9))[: len(iq) - first]
        for frame in QPSK.demodulate(iq):
            assert frame.sequence == 9 and len(frame.payload) == 6
            assert frame.payload == b"intact" or not frame.crc_ok
            assert np.isfinite([frame.snr_db, frame.cfo_hz, *frame.channel, *frame.subcarrier_snr_db]).all()


def test_a_header_that_is_not_there_is_not_offered_to_the_crc():
    """Its 16 bits would pass one in 65,536."""
    rng, offered = np.random.default_rng(5), []
    link = LinkFormat(QPSK.model, False, 4e6, 0.25, offered.append)
    bursts = np.tile(QPSK.modulate(b""), (200, 1))
    bursts[:, 400:] = QPSK.modulate(bytes(15_000))[800 : 800 + 200 * 400].reshape(200, -1)  # payload in its place
    assert list(Ofdm().demodulate(bursts.ravel() + 0.05 * noise(rng, bursts.size), link)) == []
    assert len(offered) <= 2


def test_threads_share_a_modem():
    def carry(size):
        return QPSK.demodulate(QPSK.modulate(bytes(size)))[0].payload

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(carry, range(0, 4000, 100))) == [bytes(size) for size in range(0, 4000, 100)]
