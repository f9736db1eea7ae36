"""Rates count symbol periods of air, and the peer is GNU Radio's symbol sync, Costas loop and slicer on QPSK."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

import testbed
from tests.benchmarks.speed.codes import saved_model
from tests.benchmarks.speed.harness import Job, case, node_rig, peer_rate
from tests.testbed.phy.modem.air import noise, through_air

CAPTURE_SIZES = (1 << 16, 10 << 18)
PAYLOAD_SIZES = (16, 65_535)
CODE_ESN0_DB = {"6 bits in 1 use": 22.5, "4 bits in 4 uses": 4.5, "8 bits in 4 uses": 8}
GAP_SAMPLES = 400
DISTINCT_BYTES = 8000  # then the frames repeat, in fresh noise, since the test channel is slow
FIRST_FRAME = "import testbed; modem = testbed.Modem('qpsk'); assert modem.demodulate(modem.modulate(b''))"


def gnuradio_rate():
    modem, rng = testbed.Modem("qpsk"), np.random.default_rng(7)
    # An offset that the Costas loop can follow without an FLL, which would halve its speed.
    through_air(modem, modem.modulate(rng.bytes(12_000)), rng, 16, cfo_hz=2e3, dc=0).tofile("capture")
    return peer_rate("GNU Radio", "gnuradio_receiver.py", "capture")


def receiving(scheme, payload_bytes, esn0_db, samples, quiet_share=0.0):
    modem, rng = testbed.Modem(scheme), np.random.default_rng(7)
    frames = max(1, int(samples * (1 - quiet_share)) // (modem.burst_samples(payload_bytes) + GAP_SAMPLES))
    distinct = min(frames, max(1, DISTINCT_BYTES // (payload_bytes + 100)))
    bursts = [np.pad(modem.modulate(rng.bytes(payload_bytes), n), (0, GAP_SAMPLES)) for n in range(distinct)]
    busy = np.tile(through_air(modem, np.concatenate(bursts), rng, dc=0), frames // distinct)
    iq = np.pad(busy, (0, int(samples * quiet_share)))
    iq += noise(rng, len(iq)) * np.float32((modem.samples_per_symbol / 10 ** (esn0_db / 10)) ** 0.5) + np.float32(0.1)
    del busy
    assert len(modem.demodulate(iq)) == frames // distinct * distinct
    yield Job(partial(modem.demodulate, iq), len(iq) / modem.samples_per_symbol, gnuradio_rate)


@case("Receive QPSK, 1 kB frames", "Python", CAPTURE_SIZES, "samples", "symbol")
def receive(samples):
    yield from receiving("qpsk", 1024, 10, samples)


@case("Receive QPSK, about 2.6 million samples, by frame length", "Python", PAYLOAD_SIZES, "bytes", "symbol")
def receive_by_length(payload_bytes):
    yield from receiving("qpsk", payload_bytes, 10, CAPTURE_SIZES[1])


@case("Receive a learned code near 1% errors, 1 kB frames", "Python", CODE_ESN0_DB, "", "symbol")
def receive_learned(code):
    yield from receiving(saved_model(code), 1024, CODE_ESN0_DB[code], CAPTURE_SIZES[1])


@case("Receive QPSK under LDPC at rate 1/2, 1 dB above its threshold", "Python", (20, 200), "frames", "bit")
def receive_coded(frames):
    modem, rng = testbed.Modem("qpsk", code="ldpc-1/2"), np.random.default_rng(7)
    bursts = np.concatenate([modem.modulate(rng.bytes(960), sequence) for sequence in range(5)])
    iq = np.tile(through_air(modem, bursts, rng), frames // 5)
    iq += noise(rng, len(iq)) * np.float32((2 / 10 ** (2.4 / 10)) ** 0.5)
    yield Job(partial(modem.demodulate, iq), 8 * 960 * frames)


@case("Receive a capture that is 99% noise", "Python", (1 << 20, 1 << 24), "samples", "symbol")
def receive_noise(samples):
    yield from receiving("qpsk", 1024, 10, samples, quiet_share=0.99)


@case("Modulate QPSK", "Python", (16, 1024, 65_535), "bytes", "symbol")
def modulate(payload_bytes):
    modem, payload = testbed.Modem("qpsk"), np.random.default_rng(7).bytes(payload_bytes)
    yield Job(partial(modem.modulate, payload), len(modem.modulate(payload)) / modem.samples_per_symbol)


@case("Start Python, send and receive one frame", "CLI", ("first run, which compiles", "later runs"), "")
def start_up(run):
    def first_frame(cache):
        subprocess.run([sys.executable, "-c", FIRST_FRAME], env=os.environ | cache, check=True)

    if run == "later runs":
        first_frame({})
        yield Job(lambda: first_frame({}))
    else:
        yield Job(lambda: first_frame({"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=".")}))


def counting(rig_name, symbols):
    with testbed.open_rig(rig_name) as rig, testbed.FrameLink(rig, "16qam", seed=7) as link:
        rig.tx.set_gain(-20)
        link.aim_at(15)
        count = partial(link.count, min_errors=symbols, max_symbols=symbols)
        yield Job(count, count().symbols)


@case("`FrameLink.count` of 16-QAM, simulated", "Python", (10_000, 10**7), "symbols", "symbol")
def count(symbols):
    yield from counting("sim", symbols)


@case("`FrameLink.count` of 16-QAM, simulated", "nodes", (10_000, 10**7), "symbols", "symbol")
def count_through_nodes(symbols):
    with node_rig() as rig_file:
        yield from counting(rig_file, symbols)


def carrying(rig_name, frames):
    payloads = [bytes([number % 256]) * 1024 for number in range(frames)]
    with testbed.open_rig(rig_name) as rig, testbed.FrameLink(rig, "16qam", code="ldpc-3/4") as link:
        link.aim_at(15)
        yield Job(partial(link.carry, payloads), 8 * 1024 * frames)


@case("`FrameLink.carry` of 1 kB frames, 16-QAM under LDPC, simulated", "Python", (40, 400), "frames", "bit")
def carry(frames):
    yield from carrying("sim", frames)


@case("`FrameLink.carry` of 1 kB frames, 16-QAM under LDPC, simulated", "nodes", (40, 400), "frames", "bit")
def carry_through_nodes(frames):
    with node_rig() as rig_file:
        yield from carrying(rig_file, frames)


def metering(rig_name, samples):
    with testbed.open_rig(rig_name) as rig, testbed.PowerMeter(rig, samples=samples) as meter:
        patterns = np.random.default_rng(7).random((20, *rig.panel.layout.shape)) < 0.5
        yield Job(lambda: [meter(pattern) for pattern in patterns], len(patterns))


@case("`PowerMeter`, 20 patterns, simulated", "Python", (4096, 40_960), "samples", "reading")
def meter(samples):
    yield from metering("sim", samples)


@case("`PowerMeter`, 20 patterns, simulated", "nodes", (4096, 40_960), "samples", "reading")
def meter_through_nodes(samples):
    with node_rig() as rig_file:
        yield from metering(rig_file, samples)
