"""One transmitter as one receiver hears it: their clocks and converters, their shared band, and the paths between."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from firmware_interface.samples import IQ
from sim.radios import RadioState, ReceiveFrontend
from sim.resampling import PathFilter, design_filter
from sim.routes import Routes
from sim.scene import Epoch, Scene
from sim.settling import Elements
from sim.stations import Sender, Station, Tuned


class Carrier(NamedTuple):
    """The phase, offset and amplitude of a stretch of a link's signal, as on the air, before any mirroring."""

    start_turns: float
    offset_hz: float
    amplitude: float
    """In root milliwatts at the sending antenna's port, for a full-scale tone."""


class AirLink:
    """Times are as this receiver's crystal counts them, since only the ratio of two clocks can be observed."""

    def __init__(self, sender: Sender, listener: Station, frontend: ReceiveFrontend, scene: Scene) -> None:
        self.sender = sender
        self.pair = (sender.antenna, listener.antenna)
        self._listener = listener
        self._frontend = frontend
        self._scene = scene
        self._has_converter = bool(sender.converter or listener.converter)
        self._filter = lru_cache(maxsize=1)(_path_filter)

    def clock_offset(self, tx: RadioState, rx: RadioState, start_s: float, end_s: float) -> float:
        """The fraction by which the transmitter's clock outruns the receiver's, averaged over the interval."""
        tx_frontend, rx_frontend = self.sender.frontend, self._frontend
        rx_error = rx_frontend.clock_error(rx)
        drift = tx_frontend.clock_drift(start_s, end_s) - rx_frontend.clock_drift(start_s, end_s)
        return (tx_frontend.clock_error(tx) - rx_error + drift) / (1 + rx_error)

    def carrier_offset_hz(self, tx: RadioState, rx: RadioState, start_s: float, end_s: float) -> float:
        """How far the transmitter's carrier lies above the receiver's on the air, averaged over the interval."""
        return self._carrier_offset_hz(tx, rx, start_s, end_s, self.clock_offset(tx, rx, start_s, end_s))

    def _carrier_offset_hz(self, tx: RadioState, rx: RadioState, start_s: float, end_s: float, skew: float) -> float:
        if not self._has_converter:
            return tx.frequency_hz - rx.frequency_hz + tx.frequency_hz * skew
        sender, listener = self.sender, self._listener
        rx_error = self._frontend.clock_error(rx) + self._frontend.clock_drift(start_s, end_s)
        converters_hz = sender.lo_hz * (sender.lo_error - rx_error) - listener.lo_hz * (listener.lo_error - rx_error)
        tuning_hz = sender.on_air_hz(tx) - listener.on_air_hz(rx)
        return tuning_hz + sender.sideband * tx.frequency_hz * skew + converters_hz / (1 + rx_error)

    def is_heard(self, time_s: float, rx: RadioState) -> bool:
        """Whether both radios are powered and share some band."""
        tx = self.sender.tunings.at(time_s)[0].state
        if not (tx.lo_on and rx.lo_on):
            return False
        offset_hz = self.carrier_offset_hz(tx, rx, time_s, time_s)
        return _shared_band(tx.sample_rate_hz, rx.sample_rate_hz, offset_hz) is not None

    def steady_until_s(self, time_s: float) -> float:
        return min(self.sender.tunings.at(time_s)[2], self.sender.waveforms.at(time_s)[2])

    def read(
        self, start_s: float, origin_s: float, tuned_rx: Tuned, rate_hz: float, epoch: Epoch, shown: Elements, out: IQ
    ) -> Carrier:
        """Fill `out` with the envelope that arrives from `start_s` on. Phases count from `origin_s`."""
        sender = self.sender
        tuned_tx = sender.tunings.at(start_s)[0]
        tx, rx = tuned_tx.state, tuned_rx.state
        end_s = start_s + out.size / rate_hz
        skew = self.clock_offset(tx, rx, start_s, end_s)
        offset_hz = self._carrier_offset_hz(tx, rx, start_s, end_s, skew)
        band = _shared_band(tx.sample_rate_hz, rate_hz, offset_hz)
        if tx.lo_on and rx.lo_on and band:
            waveform, sent_s, _ = sender.waveforms.at(start_s)
            position = (start_s - sent_s) * tx.sample_rate_hz * (1 + self.clock_offset(tx, rx, sent_s, start_s))
            step = tx.sample_rate_hz * (1 + skew) / rate_hz

            def read_in(scene_then: Epoch, into: IQ) -> None:
                routes = self._scene.routes_in(scene_then, self.pair, sender.on_air_hz(tx))
                path_filter = self._filter(routes, shown, band, tx.sample_rate_hz, rate_hz)
                path_filter.read(sender.emission(waveform, tx.gain_db), position, step, into)

            if epoch.edges_s is None:
                read_in(epoch, out)
            else:
                # Fading from the step's start to its end turns each path smoothly, at its own Doppler shift.
                first_s, last_s = epoch.edges_s
                at_end = np.empty_like(out)
                read_in(epoch.frozen_at(first_s), out)
                read_in(epoch.frozen_at(last_s), at_end)
                shares = (start_s - first_s + np.arange(out.size) / rate_hz) / (last_s - first_s)
                out += (at_end - out) * shares.astype(np.float32)
        else:
            out[:] = 0
        turns = self.carrier_offset_hz(tx, rx, origin_s, start_s) * (start_s - origin_s)
        turns += tuned_tx.lo_turns - tuned_rx.lo_turns
        return Carrier(turns, offset_hz, sender.frontend.amplitude(tx.gain_db, start_s))


def _shared_band(tx_rate_hz: float, rx_rate_hz: float, offset_hz: float) -> tuple[float, float] | None:
    """The part of the transmitter's band that the receiver passes, in cycles a transmitted sample."""
    # Rounding to a ten-thousandth of the band spares a new filter for every hertz of drift.
    offset_hz = round(offset_hz / rx_rate_hz, 4) * rx_rate_hz
    low = max(-0.5, (-rx_rate_hz / 2 - offset_hz) / tx_rate_hz)
    high = min(0.5, (rx_rate_hz / 2 - offset_hz) / tx_rate_hz)
    return (low, high) if low < high else None


def _path_filter(
    routes: Routes, elements: Elements, band: tuple[float, float], tx_rate_hz: float, rx_rate_hz: float
) -> PathFilter:
    delays_s, gains = routes.taps(elements, tx_rate_hz)
    return design_filter(delays_s * tx_rate_hz, gains, band, tx_rate_hz / rx_rate_hz)
