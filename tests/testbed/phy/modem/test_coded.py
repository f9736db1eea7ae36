"""The modem under a code, and with waveforms and codes of the user's."""

import hashlib
from itertools import permutations

import numpy as np
import pytest

from testbed import Burst, FrameLink, InputError, LdpcCode, Modem, SingleCarrier, Waveform, open_rig
from testbed.phy.modem import packets
from testbed.phy.modem.coding import code_name
from testbed.phy.modem.waveforms import load_waveform, waveform_name
from tests.testbed.phy.modem.air import noise, random_model, send, through_air
from tests.testbed.phy.modem.own_parts import write_own_parts


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mine(tmp_path):
    return write_own_parts(tmp_path)


def intact(modem, iq):
    return [frame.payload for frame in modem.demodulate(iq) if frame.crc_ok]


@pytest.mark.parametrize(
    ("scheme", "code", "esn0_db"),
    [("bpsk", "ldpc-1/2", -1.0), ("qpsk", "ldpc-1/2", 1.9), ("16qam", "ldpc-1/2", 7.3), ("64qam", "ldpc-3/4", 16.2)],
)
def test_packets_arrive_half_a_decibel_above_an_ideal_receivers_threshold(scheme, code, esn0_db, rng):
    found, _ = send(Modem(scheme, code=code), rng, 6, 960, esn0_db)
    assert sum(frame.crc_ok for frame in found) >= 5
    assert np.mean([frame.snr_db for frame in found]) == pytest.approx(esn0_db, abs=0.4)


@pytest.mark.parametrize(("scheme", "esn0_db"), [("bpsk", -3.0), ("qpsk", -1.0)])
def test_frames_are_found_well_below_where_their_code_fails(scheme, esn0_db, rng):
    assert len(send(Modem(scheme, code="ldpc-1/2"), rng, 30, 4, esn0_db)[0]) >= 29


def test_any_model_rate_and_length_comes_back(rng):
    for _ in range(12):
        model, rate = random_model(rng.integers(1, 7), rng.integers(1, 4), rng), rng.choice(["1/2", "2/3", "5/6"])
        modem = Modem(model, 4e6, rng.integers(2, 5), code=f"ldpc-{rate}")
        payloads = [rng.bytes(size) for size in (0, *rng.integers(1, 150, 2))]
        bursts = [modem.modulate(payload) for payload in payloads]
        assert [len(burst) for burst in bursts] == [modem.burst_samples(len(payload)) for payload in payloads]
        assert intact(modem, through_air(modem, np.concatenate(bursts), rng, 40)) == payloads


def test_a_code_outlives_interference_over_a_tenth_of_its_frame(rng):
    modem, payload = Modem("qpsk", code="ldpc-1/2"), rng.bytes(960)
    iq = through_air(modem, modem.modulate(payload), rng, 8)
    iq[8000:9800] += 10 ** (10 / 20) * noise(rng, 1800)
    assert intact(modem, iq) == [payload]


def test_a_burst_of_another_waveform_or_code_is_no_frame(mine, rng):
    codes = (None, "ldpc-1/2", "ldpc-2/3", "ldpc-3/4", "ldpc-5/6", f"{mine}:Repetition")
    modems = [Modem("qpsk", code=code) for code in codes] + [Modem("bpsk", code="ldpc-1/2")]
    modems += [Modem("qpsk", waveform=each, code=code) for each in ("ofdm", f"{mine}:PilotPairs") for code in codes[:2]]
    captures = [through_air(modem, modem.modulate(b"not yours", rng.integers(999)), rng, 25) for modem in modems]
    assert all(intact(modem, iq) == [b"not yours"] for modem, iq in zip(modems, captures, strict=True))
    for sender, receiver in permutations(range(len(modems)), 2):
        assert modems[receiver].demodulate(captures[sender]) == []
    assert len({modem.air_format for modem in modems}) == len(modems)


@pytest.mark.parametrize("scheme", ["bpsk", "qpsk"])
def test_noise_and_cut_bursts_give_no_false_frame(scheme, rng):
    modem, payload = Modem(scheme, code="ldpc-1/2"), rng.bytes(100)
    burst = modem.modulate(payload, 5)
    assert modem.demodulate(noise(rng, 1 << 20)) == []
    for cut in rng.integers(1, len(burst) - 40, 40):
        assert modem.demodulate(burst[:cut]) == [] and modem.demodulate(burst[cut + 40 :]) == []
        for frame in modem.demodulate(np.r_[burst[:cut], 0.25 * noise(rng, len(burst))]):  # the transmitter stopped
            assert frame.sequence == 5 and frame.crc_ok == (frame.payload == payload)


def test_a_header_of_any_bits_is_refused_or_has_no_good_payload(rng):
    modem = Modem("qpsk", code="ldpc-1/2")
    valid = [packets.Header(int(rng.integers(1 << 28)), int(size)) for size in (0, 1, 30, 65_535)]
    headers = [packets.pack_header(header, modem._identity) for header in valid]
    damaged = [header ^ 1 << int(place) for header in headers for place in rng.integers(60, size=15)]
    for header in [*headers, *damaged]:
        link = modem._formats.format_for(header >> 16 & packets.MAX_PAYLOAD_BYTES)
        burst = modem.waveform.modulate(header, noise(rng, 400), link)
        frames = modem.demodulate(np.pad(burst, 100))
        assert not any(frame.crc_ok for frame in frames) and len(frames) == (header in headers[:3])


def test_the_coded_format_on_the_air_stays_as_it_is():
    messages = Modem("16qam", code="ldpc-3/4").messages(b"through the panel", 7)
    assert hashlib.sha256(messages.astype(np.uint8).tobytes()).hexdigest()[:12] == "f514876e2c88"


def test_a_subclass_with_another_receiver_hears_the_originals_bursts():
    class Doubting(SingleCarrier):
        def demodulate(self, iq, link):
            for burst in super().demodulate(iq, link):
                yield Burst(burst.header, burst.symbols, np.full(len(burst.symbols), 0.1), burst.start_sample)

    sent = Modem("qpsk", code="ldpc-1/2").modulate(b"the same air")
    (frame,) = Modem("qpsk", waveform=Doubting, code=LdpcCode("1/2", iterations=5)).demodulate(sent)
    assert frame.crc_ok and frame.snr_db == pytest.approx(10) and frame.noise.shape == frame.symbols.shape


def test_a_name_loads_what_it_names(mine):
    for name in ("single-carrier", "single-carrier(samples_per_symbol=4)", "ofdm"):
        assert waveform_name(load_waveform(name)) == name
    for name in ("none", "ldpc-3/4", "ldpc-1/2(iterations=20)"):
        assert code_name(Modem("qpsk", code=name).code) == name
    modem = Modem("qpsk", waveform=f"{mine}:PilotPairs( width = 6 )", code=f"{mine}:Repetition(times=3)")
    assert (waveform_name(modem.waveform), code_name(modem.code)) == ("PilotPairs(width=6)", "Repetition")


class Loud(Waveform):
    def modulate(self, header, symbols, link):
        return np.r_[header >> np.arange(60) & 1, 3 * symbols]

    def demodulate(self, iq, link):
        yield Burst(int((iq[:60].real > 0) @ (1 << np.arange(60))), iq[61:], 0.1, 0)


def test_a_users_burst_is_kept_within_full_scale_and_its_mistakes_are_named():
    modem = Modem("qpsk", waveform=Loud)
    burst = modem.modulate(b"loud")
    assert 0.99 < np.abs(burst.view(np.float32)).max() <= 1
    with pytest.raises(InputError, match=r"Loud.demodulate gave symbols of shape \(31,\).*all 32"):
        modem.demodulate(burst)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"waveform": "chirp"}, "no waveform 'chirp': give one of single-carrier"),
        ({"waveform": 3}, "no waveform '3'"),
        ({"waveform": Waveform}, "lacks demodulate and modulate"),
        ({"waveform": "single-carrier(sps=4)"}, "Its settings are: samples_per_symbol"),
        ({"waveform": "single-carrier(samples_per_symbol=print())"}, "no readable settings"),
        ({"waveform": "ofdm", "samples_per_symbol": 4}, "a setting of the single carrier"),
        ({"code": "turbo(rate=2)"}, "no code 'turbo"),
        ({"code": "ldpc-1/2(iterations=0)"}, "iterations"),
    ],
)
def test_a_wrong_waveform_or_code_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Modem("qpsk", **keys)


@pytest.mark.parametrize("waveform", ["single-carrier", "ofdm"])
@pytest.mark.parametrize(("code", "esn0_db"), [("ldpc-1/2", -5.0), ("ldpc-3/4", -2.5)])
def test_the_header_outlasts_an_empty_payload(waveform, code, esn0_db, rng):
    """An ideal receiver loses about a twentieth of these."""
    found, _ = send(Modem("qpsk", waveform=waveform, code=code), rng, 20, 0, esn0_db)
    assert len(found) >= 19
    assert sum(frame.crc_ok for frame in found) >= 14


@pytest.mark.parametrize("waveform", ["single-carrier", "ofdm"])
@pytest.mark.parametrize("scheme", ["qpsk", "64qam"])
def test_short_and_long_payloads_without_gaps_come_back_once_and_in_order(waveform, scheme, rng):
    modem = Modem(scheme, waveform=waveform, code="ldpc-1/2")
    payloads = [rng.bytes(size) for size in (0, 15, 16, 0, 3000, 0, 16, 200, 15)]
    bursts = [modem.modulate(payload) for payload in payloads]
    frames = modem.demodulate(through_air(modem, np.concatenate(bursts), rng, 30))
    assert [frame.payload for frame in frames] == payloads
    assert np.diff([frame.start_sample for frame in frames]) == pytest.approx(list(map(len, bursts[:-1])), abs=4)


def test_a_link_carries_a_short_payload_whose_burst_is_the_longest():
    payloads = [b"", bytes(20), b"ok"]
    with open_rig("sim") as rig, FrameLink(rig, "qpsk", code="ldpc-1/2") as link:
        link.aim_at(10)
        assert link.carry(payloads).payloads == payloads
