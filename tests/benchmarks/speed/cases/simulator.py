from contextlib import contextmanager

import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, node_rig, peer_rate

CAPTURE_SIZES = (4096, 10 << 20)
RNG = np.random.default_rng(5)


def channel_model_rate():
    return peer_rate("GNU Radio", "gnuradio_channel.py")


def waveform(samples):
    return RNG.uniform(-0.5, 0.5, 2 * samples).astype(np.float32).view(np.complex64)


@contextmanager
def on_air(rig_name="sim", keys=None):
    with testbed.open_rig(testbed.load_rig(rig_name).with_keys(keys or {})) as rig:
        rig.tx.set_gain(-20)
        rig.tx.transmit(waveform(9000))
        rig.rx.capture(4096)
        yield rig


@case("Capture, impairments on", "Python", CAPTURE_SIZES, "samples", "S")
def capture(samples):
    with on_air() as rig:
        yield Job(lambda: rig.rx.capture(samples), samples, channel_model_rate)


@case("Capture, impairments on", "nodes", CAPTURE_SIZES, "samples", "S")
def capture_through_nodes(samples):
    with node_rig() as rig_file, on_air(rig_file) as rig:
        yield Job(lambda: rig.rx.capture(samples), samples)


@case("Capture of an urban NLoS link at 20 MS/s", "Python", CAPTURE_SIZES, "samples", "S")
def capture_urban_link(samples):
    with on_air(keys={"sample_rate_hz": 20e6, "sim.channel.scenario": "uma_nlos"}) as rig:
        yield Job(lambda: rig.rx.capture(samples), samples)


@case("Capture with the radios at different rates", "Python", CAPTURE_SIZES, "samples", "S")
def capture_at_another_rate(samples):
    with on_air() as rig:
        rig.rx.set_sample_rate(5e6)
        yield Job(lambda: rig.rx.capture(samples), samples)


@case("New waveform through a compressing amplifier, and its capture", "Python", (4096, 1 << 22), "samples", "S")
def compress(samples):
    iq = waveform(samples)
    with on_air(keys={"sim.tx.saturation_dbm": -25}) as rig:
        yield Job(lambda: (rig.tx.transmit(iq), rig.rx.capture(samples)), samples)


@case("New pattern, and a capture of 4,096 samples", "Python", (256, 4096, 65_536), "elements")
def change_pattern(elements):
    side = round(elements**0.5)
    pattern = RNG.random((side, side)) < 0.5
    with on_air(keys={"panel.rows": side, "panel.columns": side}) as rig:
        yield Job(lambda: (rig.panel.set_pattern(pattern), rig.rx.capture(4096)))
