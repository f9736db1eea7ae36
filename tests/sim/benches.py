"""Simulated benches for the tests of this folder."""

import msgspec
import numpy as np

from firmware_interface.layout import SPEED_OF_LIGHT_M_S, PanelLayout
from firmware_interface.radio_keys import RadioKeys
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


def open_named(settings, transmitters, receivers, layout=PANEL, frequency_hz=CARRIER_HZ):
    """The radios are given by name, each with the keys of its table in a rig file."""
    tables = (msgspec.convert(radios, dict[str, RadioKeys]) for radios in (transmitters, receivers))
    devices = open_devices(settings, layout, None, TransmitLimits(0, (1e8, 1e11)), frequency_hz, RATE_HZ, *tables)
    for transmitter in devices.transmitters.values():
        transmitter.set_gain(-20)
    for receiver in devices.receivers.values():
        receiver.set_gain(37)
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


def best_states(truth):
    """The best pattern for any number of states: at the optimum, each element comes nearest to the sum's phase."""
    static, responses = truth.state_model()
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    candidates = (responses * np.exp(-1j * angles)[:, None, None, None]).real.argmax(axis=1)
    sums = [np.take_along_axis(responses, states[None], axis=0).sum() for states in candidates]
    return candidates[np.abs(static + np.array(sums)).argmax()]


def line_hz(iq):
    """A single line's frequency, from the slope of its phase."""
    return np.polyfit(np.arange(len(iq)), np.unwrap(np.angle(iq.astype(complex))), 1)[0] * RATE_HZ / (2 * np.pi)
