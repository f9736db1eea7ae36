"""The simulator's speed in CPU time on one core, and its accuracy as the modem sees it."""

import statistics
import time

import msgspec
import numpy as np
from scipy import stats

import testbed
from firmware_interface.layout import PanelLayout
from firmware_interface.settings import TransmitLimits
from sim.devices import open_devices
from sim.noise import complex_noise
from sim.settings import IMPAIRMENTS, SimSettings
from sim.truth import hidden_truth

RNG = np.random.default_rng(0)
QPSK = testbed.Modem("qpsk").modulate(bytes(1000))


def seconds(work, repeats=7):
    work()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def bench(side=16, rate_hz=4e6, **tables):
    settings = msgspec.convert(tables, SimSettings)
    devices = open_devices(settings, PanelLayout(side, side), None, TransmitLimits(), 5.53e9, rate_hz)
    devices.tx.set_gain(-20)
    devices.tx.transmit(QPSK)
    return devices


def capture_rate(name, devices, samples=1 << 20):
    print(f"{name}: {samples / seconds(lambda: devices.rx.capture(samples)) / 1e6:.1f} MS/s")


def speed():
    with testbed.open_rig("sim") as rig:
        rig.tx.transmit(QPSK)
        for samples in (1 << 12, 1 << 20, 1 << 24):
            capture_rate(f"capture of {samples} samples on the default rig", rig, samples)
    capture_rate("urban link at 20 MS/s", bench(rate_hz=20e6, channel={"scenario": "uma_nlos"}))
    unequal = bench()
    unequal.rx.set_sample_rate(5e6)
    capture_rate("radios at different rates", unequal)

    driven, waveform = bench(tx={"saturation_dbm": -25}), np.resize(QPSK, 1 << 20)
    took_s = seconds(lambda: (driven.tx.transmit(waveform), driven.rx.capture(waveform.size)))
    print(f"new waveform through a compressing amplifier, and its capture: {waveform.size / took_s / 1e6:.1f} MS/s")

    # A reading is a change of pattern and a capture of 4096 samples.
    for side in (16, 64, 256):
        devices, pattern = bench(side), RNG.random((side, side)) < 0.5
        reading_s = seconds(lambda: (devices.panel.set_pattern(pattern), devices.rx.capture(4096)), 51)  # noqa: B023
        opening_s = seconds(lambda: bench(side), 3)  # noqa: B023
        print(f"{side} x {side} panel: opens in {opening_s * 1e3:.1f} ms; one reading {reading_s * 1e3:.2f} ms")
    print(f"noise: {(1 << 16) / seconds(lambda: complex_noise(RNG, 1 << 16), 101) / 1e6:.0f} M complex samples/s")


def noise_tails(blocks=1000, samples=1 << 21):
    sigmas, counts = np.array([4.75, 5.2, 5.6]), np.zeros(3, int)
    for _ in range(blocks):
        parts = np.abs(complex_noise(RNG, samples, 2).view(np.float32))
        counts += (parts[parts > sigmas[0], None] > sigmas).sum(axis=0)
    for sigma, count, share in zip(sigmas, counts, 2 * stats.norm.sf(sigmas), strict=True):
        print(f"beyond {sigma} sigma: {count} values, theory {share * blocks * samples * 2:.0f}")


def error_floor():
    """What the modem measures on 64-QAM against the truth, with the clocks apart and then with every fault."""
    modem = testbed.Modem("64qam")
    train = np.concatenate([modem.modulate(RNG.bytes(1500), sequence) for sequence in range(50)])
    others = [name for name in IMPAIRMENTS if name not in ("clock_offset", "noise", "random_phase")]
    for name, switched_off in (("clock offset and noise", others), ("every impairment", [])):
        devices = bench(switched_off=switched_off, channel={"cable_loss_db": 50})
        devices.tx.transmit(train)
        for esn0_db in (10, 20, 30):
            truth = hidden_truth(devices)
            devices.tx.set_gain(devices.tx.settings().gain_db + esn0_db - truth.esn0_db(modem.rms_level**2))
            frames = modem.demodulate(devices.rx.capture(4 * train.size).iq)
            measured_db = np.mean([frame.snr_db for frame in frames])
            print(f"{name}: true Es/N0 {truth.esn0_db(modem.rms_level**2):.2f} dB, measured {measured_db:.2f} dB")


if __name__ == "__main__":
    speed()
    noise_tails()
    error_floor()
