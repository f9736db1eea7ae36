"""What a simulated rig really is, for tests and for labelling training data. Algorithms must measure instead."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.contract import Clock
from firmware_interface.devices import Devices, require_devices
from firmware_interface.errors import InputError
from sim.air import Air
from sim.devices import VirtualClock
from sim.equipment import MAIN_PAIR
from sim.listener import Listener
from sim.radios import CODES
from sim.routes import Elements, Routes
from sim.scene import Pair
from sim.stations import Sender


class Truth:
    """Answers for one pair of radios, with the air's latest settings, at the clock's time.

    A `pattern` of None is the one last sent. Frequencies are those on the air. The channel needs only the antennas.
    """

    def __init__(self, air: Air, clock: Clock, pair: Pair = MAIN_PAIR) -> None:
        self.air = air
        self.scene = air.scene
        self.pair = pair
        self._clock = clock

    @property
    def sender(self) -> Sender:
        require_devices(self._radios(), "this part of the hidden truth", self.pair[0])
        return self.air.senders[self.pair[0]]

    @property
    def listener(self) -> Listener:
        require_devices(self._radios(), "this part of the hidden truth", self.pair[1])
        return self.air.listeners[self.pair[1]]

    def _radios(self) -> list[str]:
        return [*self.air.senders, *self.air.listeners]

    def carrier_hz(self) -> float:
        """The transmitter's as it is tuned, or else the receiver's, or else the rig file's."""
        station = self.air.senders.get(self.pair[0]) or self.air.listeners.get(self.pair[1])
        return station.on_air_hz(station.state) if station else self.scene.opening_hz

    def _routes(self) -> Routes:
        return self.scene.routes(self.carrier_hz(), self._clock.now_s(), self.pair)

    def paths(self, pattern: ArrayLike | None = None) -> tuple[NDArray[np.float64], NDArray[np.complex128]]:
        """Delays in seconds and amplitude gains between the antennas' ports, each (paths,)."""
        shown = self.air.shown(self.air.pattern if pattern is None else self.scene.layout.check_pattern(pattern))
        routes = self._routes()
        return routes.delays_s, routes.gains(Elements(shown, shown))

    def channel(self, pattern: ArrayLike | None = None, offset_hz: float = 0.0) -> complex:
        """Amplitude gain between the antennas' ports, for a tone `offset_hz` from the carrier."""
        delays_s, gains = self.paths(pattern)
        return complex(np.sum(gains * np.exp(-2j * np.pi * offset_hz * delays_s)))

    def state_model(self) -> tuple[complex, NDArray[np.complex128]]:
        """(h0, c) such that `channel(pattern)` is h0 plus `c[pattern[row, column], row, column]` of every element.

        `c` is (states, rows, columns) in the order of commands, so it includes any wiring fault. Its mean over the
        states is 0, and so is all of it at stuck cells.
        """
        layout, commands = self.scene.layout, self.scene.surface.commands.ravel()
        routes = self._routes()
        by_state = routes.added_by_state(layout.states)
        added = np.zeros((layout.states, layout.size), complex)
        for state in range(layout.states):
            shown = self.air.shown(np.full(layout.shape, state, layout.dtype))
            added[state, commands] = Elements(shown, shown).pick(by_state)
        plain = routes.all_off.sum() + added[0].sum()
        added -= added[0].copy()
        means = added.mean(axis=0)
        return complex(plain + means.sum()), (added - means).reshape(layout.states, *layout.shape)

    def linear_model(self) -> tuple[complex, NDArray[np.complex128]]:
        """(h0, c) such that `channel(pattern)` is `h0 + sum(c * s)`, with s = +1 where `pattern` is ON, else -1.

        `c` is (rows, columns) in the order of commands, so it includes any wiring fault, and is 0 at stuck cells.
        """
        if (states := self.scene.layout.states) > 2:
            raise InputError(f"linear_model is for two states, and this panel has {states}: use state_model")
        static, responses = self.state_model()
        return static, responses[1]

    def power_gain(self, pattern: ArrayLike | None = None) -> float:
        """Captured over transmitted power, each relative to full scale, without compression."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        radios = tx.frontend.amplitude(tx.state.gain_db, now_s) * rx.frontend.amplitude(rx.state.gain_db, now_s)
        return abs(radios * self.channel(pattern)) ** 2

    def noise_power(self) -> float:
        """Mean |noise|**2 of a captured sample, rounding included and DC not."""
        frontend = self.listener.frontend
        rounding = frontend.settings.quantize / (6 * CODES**2)
        return frontend.noise_power(self.listener.state, self._clock.now_s()) + rounding

    def esn0_db(self, waveform_power: float, samples_per_symbol: float = 2, pattern: ArrayLike | None = None) -> float:
        """For a burst whose samples have mean |x|**2 = `waveform_power`, against white noise alone."""
        return 10 * math.log10(waveform_power * samples_per_symbol * self.power_gain(pattern) / self.noise_power())

    def level_reference_db(self) -> float:
        """Captured dBFS = sent dBFS + tx gain + rx gain + this - path loss. Antennas count unless a cable is used."""
        tx, rx, channel = self.sender.frontend.settings, self.listener.frontend.settings, self.air.settings.channel
        over_the_air = channel.cable_loss_db is None and not channel.is_stated
        antennas_db = (tx.antenna_gain_dbi + rx.antenna_gain_dbi) * over_the_air
        return tx.full_scale_dbm - rx.full_scale_dbm + tx.external_gain_db + rx.external_gain_db + antennas_db

    def clock_offset_ppm(self) -> float:
        """Of the radios' own crystals, which also time their samples: transmitter minus receiver."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        return 1e6 * rx.links[tx.name].clock_offset(tx.state, rx.state, now_s, now_s)

    def carrier_offset_hz(self) -> float:
        """Where the transmitter's carrier appears in an unmirrored capture, with the converters' errors counted."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        return rx.links[tx.name].carrier_offset_hz(tx.state, rx.state, now_s, now_s)

    def scenario(self) -> str | None:
        return self.scene.scenario_at(self._clock.now_s())


def hidden_truth(rig: Devices) -> Truth:
    """The truth behind a rig that is simulated in this process, for tests and for labelling training data.

    It is that of the pair `rig.tx` and `rig.rx`, so `hidden_truth(rig.using(rx="eve"))` gives another pair's.
    """
    if not isinstance(rig.clock, VirtualClock):
        raise InputError("only a rig that is simulated in this process has a hidden truth")
    return Truth(rig.clock.air, rig.clock, (rig.tx_name, rig.rx_name))
