"""What a simulated rig really is, for tests and for labelling training data. Algorithms must measure instead."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.contract import Clock
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from sim.air import Air
from sim.devices import VirtualClock
from sim.radios import CODES


class Truth:
    """Answers for the air's latest settings, at the clock's time. A `pattern` of None is the one last sent."""

    def __init__(self, air: Air, clock: Clock) -> None:
        self.air = air
        self.scene = air.scene
        self._clock = clock

    def paths(self, pattern: ArrayLike | None = None) -> tuple[NDArray[np.float64], NDArray[np.complex128]]:
        """Delays in seconds and amplitude gains between the antennas' ports, each (paths,)."""
        pattern = self.air.pattern if pattern is None else pattern
        return self.scene.paths(pattern, self.air.tx.frequency_hz, self._clock.now_s())

    def channel(self, pattern: ArrayLike | None = None, offset_hz: float = 0.0) -> complex:
        """Amplitude gain between the antennas' ports, for a tone `offset_hz` from the carrier."""
        delays_s, gains = self.paths(pattern)
        return complex(np.sum(gains * np.exp(-2j * np.pi * offset_hz * delays_s)))

    def linear_model(self) -> tuple[complex, NDArray[np.complex128]]:
        """(h0, c) such that `channel(pattern)` is `h0 + sum(c * s)`, with s = +1 where `pattern` is ON, else -1.

        `c` is (rows, columns) in the order of commands, so it includes any wiring fault, and is 0 at stuck cells.
        """
        layout, surface = self.scene.layout, self.scene.surface
        routes = self.scene.routes(self.air.tx.frequency_hz, self._clock.now_s())
        plain = layout.plain_reflector()
        swing = surface.shown(~plain).astype(int) - surface.shown(plain)
        responses = np.zeros(layout.size, complex)
        responses[surface.commands.ravel()] = routes.switching.sum(axis=0) * swing.ravel() / 2
        return self.channel(plain) + responses.sum(), responses.reshape(layout.shape)

    def power_gain(self, pattern: ArrayLike | None = None) -> float:
        """Captured over transmitted power, each relative to full scale, without compression."""
        air, now_s = self.air, self._clock.now_s()
        radios = air.tx_frontend.amplitude(air.tx.gain_db, now_s) * air.rx_frontend.amplitude(air.rx.gain_db, now_s)
        return abs(radios * self.channel(pattern)) ** 2

    def noise_power(self) -> float:
        """Mean |noise|**2 of a captured sample, rounding included and DC not."""
        rounding = self.air.settings.rx.quantize / (6 * CODES**2)
        return self.air.rx_frontend.noise_power(self.air.rx, self._clock.now_s()) + rounding

    def esn0_db(self, waveform_power: float, samples_per_symbol: float = 2, pattern: ArrayLike | None = None) -> float:
        """For a burst whose samples have mean |x|**2 = `waveform_power`, against white noise alone."""
        return 10 * math.log10(waveform_power * samples_per_symbol * self.power_gain(pattern) / self.noise_power())

    def level_reference_db(self) -> float:
        """Captured dBFS = sent dBFS + tx gain + rx gain + this - path loss. Antennas count unless a cable is used."""
        tx, rx, channel = self.air.settings.tx, self.air.settings.rx, self.air.settings.channel
        over_the_air = channel.cable_loss_db is None and not channel.is_stated
        antennas_db = (tx.antenna_gain_dbi + rx.antenna_gain_dbi) * over_the_air
        return tx.full_scale_dbm - rx.full_scale_dbm + tx.external_gain_db + rx.external_gain_db + antennas_db

    def clock_offset_ppm(self) -> float:
        """Transmitter minus receiver."""
        now_s = self._clock.now_s()
        return 1e6 * self.air.clock_offset(self.air.tx, self.air.rx, now_s, now_s)

    def scenario(self) -> str | None:
        return self.scene.scenario_at(self._clock.now_s())


def hidden_truth(devices: Devices) -> Truth:
    """The truth behind `open_devices(...)`, or behind a rig whose devices are simulated in this process."""
    if not isinstance(devices.clock, VirtualClock):
        raise InputError("only a rig that is simulated in this process has a hidden truth")
    return Truth(devices.clock.air, devices.clock)
