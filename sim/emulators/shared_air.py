"""One scene on the wall clock, for two radios that can each both send and receive."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import product

import numpy as np
from msgspec.structs import replace

from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.samples import IQ
from sim.air import Air
from sim.radios import RadioState
from sim.settings import SimSettings

RADIOS = (0, 1)
"""The rig's transmitter and receiver. Either one sends from tx's antenna and listens at rx's."""


class SharedAir:
    """Holds an `Air` for each pair of sender and listener, which differ in their crystals. Times are monotonic."""

    def __init__(
        self, sim: SimSettings, layout: PanelLayout, bench: BenchGeometry | None, frequency_hz: float, rate_hz: float
    ) -> None:
        self.lock = threading.RLock()
        """Guards the state of every emulator on this air."""
        self.watchers: list[Callable[[], None]] = []
        """Called after each change that a receiver could hear."""
        self.links = {
            pair: Air(_between(sim.without(), *pair), layout, bench, frequency_hz, rate_hz)
            for pair in product(RADIOS, RADIOS)
        }
        _compile(Air(sim, layout, bench, frequency_hz, rate_hz))
        self._started_s = time.monotonic()

    def set_tx(self, radio: int, time_s: float, state: RadioState) -> None:
        for listener in RADIOS:
            self.links[radio, listener].set_tx(time_s - self._started_s, **asdict(state))

    def set_rx(self, radio: int, time_s: float, state: RadioState) -> None:
        for sender in RADIOS:
            self.links[sender, radio].set_rx(time_s - self._started_s, **asdict(state))

    def set_waveform(self, radio: int, time_s: float, iq: IQ | None) -> None:
        for listener in RADIOS:
            self.links[radio, listener].set_waveform(time_s - self._started_s, iq)

    def set_pattern(self, pattern: Pattern) -> None:
        with self.lock:
            time_s = time.monotonic() - self._started_s
            for link in self.links.values():
                link.set_pattern(time_s, pattern)
            self.announce()

    def announce(self) -> None:
        for watcher in self.watchers:
            watcher()

    def hear(self, radio: int, start_s: float, samples: int) -> IQ:
        """The other radio and the noise, and a radio's own transmitter while that is powered and in its band."""
        iq, _ = self.links[1 - radio, radio].render(start_s - self._started_s, samples)
        own = self.links[radio, radio]
        tx, rx = own.tx, own.rx
        if tx.lo_on and abs(tx.frequency_hz - rx.frequency_hz) < (tx.sample_rate_hz + rx.sample_rate_hz) / 2:
            iq += own.render(start_s - self._started_s, samples)[0]
        return iq


def _between(sim: SimSettings, sender: int, listener: int) -> SimSettings:
    crystals = [{"clock_ppm": end.clock_ppm, "drift_ppm_per_hour": end.drift_ppm_per_hour} for end in (sim.tx, sim.rx)]
    tx, rx = replace(sim.tx, **crystals[sender]), replace(sim.rx, **crystals[listener])
    if sender == listener:  # the receiver's own faults are already in what it hears of the other radio
        rx = replace(rx, noise=False, dc_offset=(0.0, 0.0), quantize=False)
        sim = sim.without("interference")
    return replace(sim, tx=tx, rx=rx)


def _compile(air: Air) -> None:
    """Loading the compiled loops takes longer than a client will wait for its first block."""
    air.set_tx(0.0, lo_on=True, gain_db=0.0)
    air.set_waveform(0.0, np.ones(64, np.complex64))
    air.render(0.0, 64)
