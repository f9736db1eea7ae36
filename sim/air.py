"""Two radios and a panel in one scene. Changes are stamped with a time, and any stretch of time can be rendered.

Time is in seconds from the rig's start, as the receiver's crystal counts them: only the ratio of the two clocks can
be observed. So a block of n samples lasts exactly n over the receiver's nominal rate.
"""

import math
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface import pluto_ranges
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.samples import IQ, phasors
from sim.downconversion import Downconverter
from sim.interference import Interference
from sim.radios import RadioState, ReceiveFrontend, TransmitFrontend
from sim.resampling import PathFilter, design_filter
from sim.routes import Routes
from sim.scene import Scene
from sim.settings import SimInterference, SimRadio, SimSettings
from sim.streams import random_stream
from sim.timeline import Timeline

CHUNK = 1 << 15  # samples over which drift is taken as constant
SETTLING_STEPS = 4
OPENING_RX_GAIN_DB = 40.0


@dataclass(frozen=True, eq=False)
class _Waveform:
    """One period as it leaves the mixer. Compared by identity, like the others here, to serve as a cache key."""

    iq: IQ


@dataclass(frozen=True, eq=False)
class _Elements:
    """The elements' true states, (elements,), `progress` of the way from `before` to `after`."""

    before: Pattern
    after: Pattern
    progress: float

    def on(self) -> NDArray[np.float64]:
        return self.progress * self.after + (1 - self.progress) * self.before


@dataclass(frozen=True)
class _Tuned:
    state: RadioState
    lo_turns: float


class Air:
    """Opens with the transmitter's LO off and every element told OFF. Safe to call from several threads.

    Each of `set_tx`, `set_rx`, `set_waveform` and `set_pattern` has its own history. A change may be stamped in the
    future; one stamped earlier cancels it. No method checks ranges: that is the devices' job.
    """

    def __init__(
        self,
        settings: SimSettings,
        layout: PanelLayout,
        bench: BenchGeometry | None,
        frequency_hz: float,
        sample_rate_hz: float,
    ) -> None:
        self.scene = Scene(settings, layout, bench, frequency_hz)
        self.settings = self.scene.settings
        self.tx_frontend = TransmitFrontend(self.settings.tx, settings.seed)
        self.rx_frontend = ReceiveFrontend(self.settings.rx, settings.seed)
        self.lock = threading.RLock()
        self._opening_hz = frequency_hz
        self.pattern = layout.plain_reflector()
        self._idle = _Waveform(self.tx_frontend.modulate(np.zeros(64, np.complex64)))
        self._emission = lru_cache(maxsize=1)(self._compress)
        self._filter = lru_cache(maxsize=1)(_path_filter)
        tx = RadioState(frequency_hz, sample_rate_hz, pluto_ranges.TX_GAIN_DB.low, lo_on=False)
        self._restart((), 0.0, tx, RadioState(frequency_hz, sample_rate_hz, OPENING_RX_GAIN_DB), self._idle)

    @property
    def tx(self) -> RadioState:
        """The transmitter's state as last set; likewise `rx` and `pattern`."""
        with self.lock:
            return self._tx.latest.state

    @property
    def rx(self) -> RadioState:
        with self.lock:
            return self._rx.latest.state

    def begin_point(self, seed: int, start_s: float) -> None:
        """Forget the past. The latest settings, waveform and pattern carry on, with fresh noise and phases."""
        with self.lock:
            # The time is part of the entropy, so that points which share a seed still do not share their noise.
            point = (seed, int(np.float64(start_s).view(np.uint64)))
            self._restart(point, start_s, self.tx, self.rx, self._waveforms.latest)

    def _restart(
        self, point: tuple[int, ...], start_s: float, tx: RadioState, rx: RadioState, waveform: _Waveform
    ) -> None:
        self.scene.begin_point(point)
        self.point = (self.settings.seed, *point)
        self._origin_s = start_s
        self._lo_rng = random_stream("LO phases", *self.point)
        self._downconverter = Downconverter(self.settings.tx, self.rx_frontend, self.point, start_s)
        self._interference = None
        if self.settings.interference != SimInterference():
            self._interference = Interference(self.settings.interference, self._opening_hz, self.point)
        self._tx = Timeline(start_s, _Tuned(tx, self._lock_phase(self.settings.tx)))
        self._rx = Timeline(start_s, _Tuned(rx, self._lock_phase(self.settings.rx)))
        self._waveforms: Timeline[_Waveform] = Timeline(start_s, waveform)
        shown = self.scene.surface.shown(self.pattern).ravel()
        self._elements = Timeline(start_s, _Elements(shown, shown, 1.0))

    def _lock_phase(self, radio: SimRadio) -> float:
        return self._lo_rng.random() * radio.random_phase

    def set_tx(self, time_s: float, relock: bool = False, **changes: Any) -> None:
        """Change fields of the transmitter's `RadioState`.

        Its LO takes a new phase if anything but the gain differs, or if `relock` is set.
        """
        with self.lock:
            self._change(self._tx, self.settings.tx, time_s, relock, changes)

    def set_rx(self, time_s: float, relock: bool = False, **changes: Any) -> None:
        with self.lock:
            self._change(self._rx, self.settings.rx, time_s, relock, changes)

    def _change(
        self, history: Timeline[_Tuned], radio: SimRadio, time_s: float, relock: bool, changes: dict[str, Any]
    ) -> None:
        old = history.at(time_s)[0]
        state = replace(old.state, **changes)
        relock |= replace(state, gain_db=old.state.gain_db) != old.state
        history.set(time_s, _Tuned(state, self._lock_phase(radio) if relock else old.lo_turns))

    def set_waveform(self, time_s: float, iq: ArrayLike | None) -> None:
        """Repeat `iq` from `time_s` on. With None, a powered LO still leaks."""
        waveform = self._idle
        if iq is not None:
            waveform = _Waveform(self.tx_frontend.modulate(np.ascontiguousarray(iq, np.complex64)))
        with self.lock:
            self._waveforms.set(time_s, waveform, waveform.iq.nbytes)

    def set_pattern(self, time_s: float, pattern: ArrayLike) -> None:
        """Latch `pattern` at `time_s`. The elements take `panel.settling_s` to follow."""
        checked = self.scene.layout.check_pattern(pattern)
        after = self.scene.surface.shown(checked).ravel()
        with self.lock:
            self.pattern = checked
            before = self._elements.at(time_s)[0].after
            for step in range(SETTLING_STEPS + 1):
                elements = _Elements(before, after, min((step + 0.5) / SETTLING_STEPS, 1.0))
                self._elements.set(
                    time_s + self.settings.panel.settling_s * step / SETTLING_STEPS, elements, after.size
                )

    def forget_before(self, time_s: float) -> None:
        """Free the history that no later `render` will need. It is bounded without this."""
        with self.lock:
            for history in (self._tx, self._rx, self._waveforms, self._elements):
                history.forget_before(time_s)

    def clock_offset(self, tx: RadioState, rx: RadioState, start_s: float, end_s: float) -> float:
        """The fraction by which the transmitter's clock outruns the receiver's, averaged over the interval."""
        rx_error = self.rx_frontend.clock_error(rx)
        drift = self.tx_frontend.clock_drift(start_s, end_s) - self.rx_frontend.clock_drift(start_s, end_s)
        return (self.tx_frontend.clock_error(tx) - rx_error + drift) / (1 + rx_error)

    def render(self, start_s: float, samples: int) -> tuple[IQ, bool]:
        """What the receiver's converter gives from `start_s` on, and whether it clipped.

        A block that starts where the last one ended continues it without a seam. Noise is never repeated.
        """
        iq = np.empty(samples, np.complex64)
        clipped, done = False, 0
        with self.lock:
            rate_hz = self._rx.at(start_s)[0].state.sample_rate_hz
            self._downconverter.skip_to(start_s)
            while done < samples:
                count, chunk_clipped = self._render_steady(start_s + done / rate_hz, rate_hz, iq[done : done + CHUNK])
                clipped |= chunk_clipped
                done += count
        return iq, clipped

    def _render_steady(self, start_s: float, rate_hz: float, out: IQ) -> tuple[int, bool]:
        """Fill `out` up to the next change of state. Returns the number of samples, and whether they clipped."""
        tuned_tx, _, tx_until_s = self._tx.at(start_s)
        tuned_rx, _, rx_until_s = self._rx.at(start_s)
        waveform, sent_s, waveform_until_s = self._waveforms.at(start_s)
        elements, _, elements_until_s = self._elements.at(start_s)
        until_s = min(tx_until_s, rx_until_s, waveform_until_s, elements_until_s, self.scene.next_change_s(start_s))
        out = out[: max(math.ceil(min((until_s - start_s) * rate_hz, out.size)), 1)]
        tx, rx = tuned_tx.state, tuned_rx.state

        fast = self.clock_offset(tx, rx, start_s, start_s + out.size / rate_hz)
        offset_hz = tx.frequency_hz - rx.frequency_hz + tx.frequency_hz * fast
        band = _shared_band(tx.sample_rate_hz, rate_hz, offset_hz)
        if tx.lo_on and rx.lo_on and band:
            routes = self.scene.routes(tx.frequency_hz, start_s)
            path_filter = self._filter(routes, elements, band, tx.sample_rate_hz, rate_hz)
            position = (start_s - sent_s) * tx.sample_rate_hz * (1 + self.clock_offset(tx, rx, sent_s, start_s))
            step = tx.sample_rate_hz * (1 + fast) / rate_hz
            path_filter.read(self._emission(waveform, tx.gain_db), position, step, out)
        else:
            out[:] = 0

        fast_so_far = self.clock_offset(tx, rx, self._origin_s, start_s)
        turns = (tx.frequency_hz - rx.frequency_hz + tx.frequency_hz * fast_so_far) * (start_s - self._origin_s)
        turns += tuned_tx.lo_turns - tuned_rx.lo_turns
        rx_amplitude = self.rx_frontend.amplitude(rx.gain_db, start_s)
        amplitude = self.tx_frontend.amplitude(tx.gain_db, start_s) * rx_amplitude
        if self._interference and rx.lo_on:
            # The downconverter scales and turns all of `out` as the rig's own signal, so that is undone beforehand.
            own_carrier = phasors(2 * np.pi * ((turns + offset_hz / rate_hz * np.arange(out.size)) % 1))
            out += self._interference.render(start_s, out.size, rx, rx_amplitude) / (amplitude * own_carrier)
        noise_power = self.rx_frontend.noise_power(rx, start_s)
        return out.size, self._downconverter.convert(out, rate_hz, turns, offset_hz, amplitude, noise_power)

    def _compress(self, waveform: _Waveform, gain_db: float) -> IQ:
        return self.tx_frontend.compress(waveform.iq, gain_db)


def _shared_band(tx_rate_hz: float, rx_rate_hz: float, offset_hz: float) -> tuple[float, float] | None:
    """The part of the transmitter's band that the receiver passes, in cycles a transmitted sample."""
    # Rounding to a ten-thousandth of the band spares a new filter for every hertz of drift.
    offset_hz = round(offset_hz / rx_rate_hz, 4) * rx_rate_hz
    low = max(-0.5, (-rx_rate_hz / 2 - offset_hz) / tx_rate_hz)
    high = min(0.5, (rx_rate_hz / 2 - offset_hz) / tx_rate_hz)
    return (low, high) if low < high else None


def _path_filter(
    routes: Routes, elements: _Elements, band: tuple[float, float], tx_rate_hz: float, rx_rate_hz: float
) -> PathFilter:
    return design_filter(routes.delays_s * tx_rate_hz, routes.gains(elements.on()), band, tx_rate_hz / rx_rate_hz)
