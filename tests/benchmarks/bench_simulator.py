"""The simulator's accuracy: the tails of its noise, and its error floor as the modem sees it."""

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


def bench(**tables):
    devices = open_devices(msgspec.convert(tables, SimSettings), PanelLayout(), None, TransmitLimits(), 5.53e9, 4e6)
    devices.tx.set_gain(-20)
    return devices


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
    noise_tails()
    error_floor()
