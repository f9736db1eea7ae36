"""Rates count samples, so 20 M is real time at 20 MS/s. The peer is GNU Radio's stock receiver, at its best run."""

from functools import partial

import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, peer_rate
from tests.testbed.phy.modem.air import noise, through_air

CAPTURE_SAMPLES = 1 << 20
GAP_SAMPLES = 160
PEER_BYTES = 236  # 20 symbols. GNU Radio's receiver hangs on packets of 1 kB
DISTINCT_SAMPLES = 1 << 16  # then the frames repeat, in fresh noise, since the test channel is slow


def receiving(modem, payload_bytes, esn0_db, peer=None):
    rng, slot = np.random.default_rng(7), modem.burst_samples(payload_bytes) + GAP_SAMPLES
    distinct = max(DISTINCT_SAMPLES // slot, 1)
    repeats = max(CAPTURE_SAMPLES // (distinct * slot), 1)
    bursts = [np.pad(modem.modulate(rng.bytes(payload_bytes), n), (0, GAP_SAMPLES)) for n in range(distinct)]
    iq = np.tile(through_air(modem, np.concatenate(bursts), rng), repeats)
    iq += noise(rng, len(iq)) * np.float32((modem.samples_per_symbol / 10 ** (esn0_db / 10)) ** 0.5)
    assert sum(frame.crc_ok for frame in modem.demodulate(iq)) == distinct * repeats
    yield Job(partial(modem.demodulate, iq), len(iq), peer)


@case("Receive OFDM with QPSK, by frame length", "Python", (PEER_BYTES, 2360), "bytes", "sample")
def receive(payload_bytes):
    peer = partial(peer_rate, "GNU Radio", "gnuradio_ofdm.py", payload_bytes, GAP_SAMPLES)
    modem = testbed.Modem("qpsk", 20e6, waveform="ofdm")
    yield from receiving(modem, payload_bytes, 30, peer if payload_bytes == PEER_BYTES else None)


@case("Receive OFDM with QPSK, 10 kB frames", "Python", (64, 2048), "subcarriers", "sample")
def receive_by_size(subcarriers):
    yield from receiving(testbed.Modem("qpsk", 20e6, waveform=testbed.Ofdm(subcarriers)), 10_240, 20)


@case("Receive OFDM with 16-QAM at rate 1/2, 1 dB above threshold", "Python", (1024, 10_240), "bytes", "sample")
def receive_coded(payload_bytes):
    yield from receiving(testbed.Modem("16qam", 20e6, waveform="ofdm", code="ldpc-1/2"), payload_bytes, 7.85)


@case("Modulate OFDM with QPSK", "Python", (1024, 65_535), "bytes", "sample")
def modulate(payload_bytes):
    modem, payload = testbed.Modem("qpsk", waveform="ofdm"), np.random.default_rng(7).bytes(payload_bytes)
    yield Job(partial(modem.modulate, payload), modem.burst_samples(payload_bytes))
