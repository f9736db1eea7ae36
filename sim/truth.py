"""What a simulated rig really is, for tests and for labelling training data. Algorithms must measure instead."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.contract import Clock
from firmware_interface.devices import Devices, require_devices
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from sim.air import Air
from sim.devices import VirtualClock
from sim.equipment import MAIN_PAIR
from sim.listener import Listener
from sim.optimum import strongest_states
from sim.pattern_model import PatternModel
from sim.radios import ROUNDING_NOISE
from sim.routes import Routes
from sim.scene import Pair
from sim.settling import Elements
from sim.stations import Sender

TERMS_AT_ONCE = 1 << 21  # 32 MB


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

    def _elements(self, pattern: ArrayLike | None) -> Elements:
        checked = self.air.pattern if pattern is None else self.scene.layout.check_pattern(pattern)
        return Elements(self.air.shown(checked))

    def _model(self, offsets_hz: ArrayLike) -> PatternModel:
        return PatternModel(self._routes(), self.scene.surface, _checked_offsets_hz(offsets_hz).ravel())

    def paths(self, pattern: ArrayLike | None = None) -> tuple[NDArray[np.float64], NDArray[np.complex128]]:
        """Delays in seconds and amplitude gains between the antennas' ports at the carrier, each (paths,).

        A path by a tile is the sum over its elements, at the delay of its centre. `channel` has each one's own delay.
        """
        return self._routes().taps(self._elements(pattern))

    def channel(self, pattern: ArrayLike | None = None, offset_hz: float = 0.0) -> complex:
        """Amplitude gain between the antennas' ports, for a tone `offset_hz` from the carrier."""
        routes, elements = self._routes(), self._elements(pattern)
        tone = routes.tone(offset_hz)
        if routes.panel is None:
            return tone.past_panel
        reflections = elements.pick(tone.reflections)
        if routes.panel.coupling:
            reflections = routes.panel.coupling.applied(reflections)
        return tone.past_panel + complex(np.sum(tone.incident * reflections))

    def channels(self, patterns: ArrayLike, offsets_hz: ArrayLike = 0.0) -> NDArray[np.complex128]:
        """`channel` for patterns (..., rows, columns) and any array of offsets. The offsets' axes come last."""
        layout, stacked, offsets = self.scene.layout, np.asarray(patterns), _checked_offsets_hz(offsets_hz)
        if stacked.shape[-2:] != layout.shape:
            raise InputError(f"patterns has the shape {stacked.shape}: give (..., {layout.rows}, {layout.columns})")
        checked = [layout.check_pattern(pattern) for pattern in stacked.reshape(-1, *layout.shape)]
        commands = np.array(checked, layout.dtype).reshape(-1, layout.size)[:, self.scene.surface.commands]
        gains = np.empty((len(commands), offsets.size), complex)
        tones = max(TERMS_AT_ONCE // (layout.size * layout.states**2), 1)
        count = max(TERMS_AT_ONCE // layout.size, 1)
        for tone in range(0, offsets.size, tones):
            model = self._model(offsets.ravel()[tone : tone + tones])
            for first in range(0, len(commands), count):
                gains[first : first + count, tone : tone + tones] = model.gains(commands[first : first + count])
        return gains.reshape(stacked.shape[:-2] + offsets.shape)

    def best_pattern(self, offset_hz: float = 0.0) -> Pattern:
        """The pattern with the strongest `channel` for one tone, under coupling too. `sim.optimum` says how."""
        return self._in_command_order(strongest_states(self._model(offset_hz))).astype(self.scene.layout.dtype)

    def _in_command_order(self, by_element: NDArray[Any]) -> NDArray[Any]:
        """Both are (..., rows, columns)."""
        elements = np.argsort(self.scene.surface.commands.ravel())
        return by_element.reshape(*by_element.shape[:-2], -1)[..., elements].reshape(by_element.shape)

    def state_model(self, offset_hz: float = 0.0) -> tuple[complex, NDArray[np.complex128]]:
        """(h0, c) such that `channel(pattern)` is h0 plus `c[pattern[row, column], row, column]` of every element.

        That is exact only without coupling. With it, this is the least-squares fit over all patterns, which is what
        endless readings of random patterns would give. `c` is (states, rows, columns) in the order of commands, so it
        includes any wiring fault. Its mean over the states is 0, and so is all of it at stuck cells.
        """
        static, responses = self._model(offset_hz).linear_fit()
        return complex(static[0]), self._in_command_order(responses[0])

    def linear_model(self, offset_hz: float = 0.0) -> tuple[complex, NDArray[np.complex128]]:
        """(h0, c) such that `channel(pattern)` is `h0 + sum(c * s)`, with s = +1 where `pattern` is ON, else -1.

        Under coupling it is the best such fit, as `state_model` is. `c` is (rows, columns) in the order of commands,
        so it includes any wiring fault, and is 0 at stuck cells.
        """
        if (states := self.scene.layout.states) > 2:
            raise InputError(f"linear_model is for two states, and this panel has {states}: use state_model")
        static, responses = self.state_model(offset_hz)
        return static, responses[1]

    def power_gain(self, pattern: ArrayLike | None = None) -> float:
        """Captured over transmitted power, each relative to full scale, without compression."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        radios = tx.frontend.amplitude(tx.state.gain_db, now_s) * rx.frontend.amplitude(rx.state.gain_db, now_s)
        return abs(radios * self.channel(pattern)) ** 2

    def noise_power(self) -> float:
        """Mean |noise|**2 of a captured sample, rounding included and DC not."""
        frontend = self.listener.frontend
        rounding = ROUNDING_NOISE if frontend.settings.quantize else 0.0
        return frontend.noise_power(self.listener.state, self._clock.now_s()) + rounding

    def esn0_db(self, waveform_power: float, samples_per_symbol: float = 2, pattern: ArrayLike | None = None) -> float:
        """For a burst whose samples have mean |x|**2 = `waveform_power`, against white noise alone."""
        return 10 * math.log10(waveform_power * samples_per_symbol * self.power_gain(pattern) / self.noise_power())

    def level_reference_db(self) -> float:
        """Captured dBFS = sent dBFS + tx gain + rx gain + this - path loss. Antennas count unless a cable is used."""
        tx, rx, channel = self.sender.frontend.settings, self.listener.frontend.settings, self.air.settings.channel
        over_the_air = channel.cable_loss_db is None and not channel.is_stated
        antennas_db = tx.antenna_gain_dbi + rx.antenna_gain_dbi if over_the_air else 0.0
        return tx.full_scale_dbm - rx.full_scale_dbm + tx.external_gain_db + rx.external_gain_db + antennas_db

    def clock_offset_ppm(self) -> float:
        """The transmitter's crystal error minus the receiver's. The crystals also time the samples."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        return 1e6 * rx.links[tx.name].clock_offset(tx.state, rx.state, now_s, now_s)

    def carrier_offset_hz(self) -> float:
        """Where the transmitter's carrier appears in an unmirrored capture, with the converters' errors counted."""
        tx, rx, now_s = self.sender, self.listener, self._clock.now_s()
        return rx.links[tx.name].carrier_offset_hz(tx.state, rx.state, now_s, now_s)

    def scenario(self) -> str | None:
        return self.scene.scenario_at(self._clock.now_s())


def _checked_offsets_hz(offsets_hz: ArrayLike) -> NDArray[np.float64]:
    offsets = np.asarray(offsets_hz)
    if offsets.dtype.kind not in "iuf" or not np.isfinite(offsets).all():
        raise InputError(f"the offsets {str(offsets_hz)[:60]} are not valid: give finite hertz from the carrier")
    return offsets.astype(float)


def hidden_truth(rig: Devices) -> Truth:
    """The truth behind a rig that is simulated in this process, for tests and for labelling training data.

    It is that of the pair `rig.tx` and `rig.rx`, so `hidden_truth(rig.using(rx="eve"))` gives another pair's.
    """
    if not isinstance(rig.clock, VirtualClock):
        raise InputError("only a rig that is simulated in this process has a hidden truth")
    return Truth(rig.clock.air, rig.clock, (rig.tx_name, rig.rx_name))
