"""Simulated benches for the tests of this folder."""

import msgspec
import numpy as np

from firmware_interface.layout import SPEED_OF_LIGHT_M_S, PanelLayout
from firmware_interface.settings import TransmitLimits
from sim.devices import open_devices
from sim.settings import IMPAIRMENTS, SimSettings

CARRIER_HZ = 5.53e9
WAVELENGTH_M = SPEED_OF_LIGHT_M_S / CARRIER_HZ
RATE_HZ = 4e6
PANEL = PanelLayout()
CABLE = {"cable_loss_db": 30}
"""With it, gains of -20 and 37 dB bring a waveform back at the level it was sent."""


def settings_with(*impairments, **tables):
    """Only `impairments` are on. `tables` are as in a rig file."""
    settings = msgspec.convert(tables, SimSettings)
    return settings.without(*(name for name in IMPAIRMENTS if name not in impairments))


def open_bench(settings, layout=PANEL, bench=None, rate_hz=RATE_HZ, frequency_hz=CARRIER_HZ, rx_gain_db=37):
    devices = open_devices(settings, layout, bench, TransmitLimits(0, (1e8, 6e9)), frequency_hz, rate_hz)
    devices.tx.set_gain(-20)
    devices.rx.set_gain(rx_gain_db)
    return devices


def tone(cycles=256, samples=4096, amplitude=0.5):
    return amplitude * np.exp(2j * np.pi * cycles * np.arange(samples) / samples)


def line(iq, cycles_per_sample):
    """Complex amplitude of one spectral line."""
    return np.mean(iq * np.exp(-2j * np.pi * cycles_per_sample * np.arange(len(iq))))


def power(iq):
    return np.mean(np.abs(iq.astype(complex)) ** 2)


def db(power_ratio):
    return 10 * np.log10(power_ratio)


def amplitude_db(ratio):
    return 20 * np.log10(np.abs(ratio))


def best_pattern(truth):
    static, responses = truth.linear_model()
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    candidates = (responses * np.exp(-1j * angles)[:, None, None]).real > 0
    return candidates[np.abs(static + (np.where(candidates, 1, -1) * responses).sum(axis=(1, 2))).argmax()]
