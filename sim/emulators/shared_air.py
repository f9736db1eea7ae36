"""One scene on the wall clock, for any number of radios that can each both send and receive."""

import time
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
from msgspec.structs import replace

from firmware_interface.layout import Pattern
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.samples import IQ
from firmware_interface.tiles import Position, Rotation
from sim.air import Air
from sim.emulators.process import BenchSpec
from sim.named_radios import receiver_truth, transmitter_truth
from sim.radios import RadioState
from sim.settings import SimRadio
from sim.stage import AirStage

DONGLE = "RTL-SDR"
"""A listener beside rx, on its antenna and behind its converter. No rig file can give a radio this name."""
DONGLE_NOISE_DBFS = -42.0  # about one code of 8 bits


class SharedAir:
    """Radios go by their names in the rig file. Times are monotonic.

    The direction that the rig does not use is on the main antenna of its kind: a receiver sends from tx's, and a
    transmitter listens at rx's. So one Pluto can be both ends, and two can swap their roles.
    """

    def __init__(self, spec: BenchSpec) -> None:
        self._air = _build_air(spec)
        self.lock = self._air.lock
        """Guards the state of every emulator on this air."""
        self.watchers: list[Callable[[], None]] = []
        """Called after each change that a receiver could hear."""
        _compile(_build_air(spec))
        self._started_s = time.monotonic()
        self.stage = _AnnouncingStage(self._air, lambda: time.monotonic() - self._started_s, self.announce)

    def tx_state(self, radio: str) -> RadioState:
        with self.lock:
            return self._air.senders[radio].state

    def set_tx(self, radio: str, time_s: float, state: RadioState) -> None:
        self._air.set_tx(time_s - self._started_s, name=radio, **asdict(state))

    def set_rx(self, radio: str, time_s: float, state: RadioState) -> None:
        self._air.set_rx(time_s - self._started_s, name=radio, **asdict(state))

    def set_waveform(self, radio: str, time_s: float, iq: IQ | None) -> None:
        self._air.set_waveform(time_s - self._started_s, iq, radio)

    def set_tile_pattern(self, tile: int, pattern: Pattern) -> None:
        with self.lock:
            self._air.set_tile_pattern(time.monotonic() - self._started_s, tile, pattern)
            self.announce()

    def announce(self) -> None:
        with self.lock:
            for watcher in self.watchers:
                watcher()

    def hear(self, radio: str, start_s: float, samples: int) -> IQ:
        """The noise, and every transmitter that is powered and in the radio's band, its own included."""
        return self._air.render(start_s - self._started_s, samples, radio)[0]


class _AnnouncingStage(AirStage):
    def __init__(self, air: Air, now_s: Callable[[], float], announce: Callable[[], None]) -> None:
        super().__init__(air, now_s)
        self._announce = announce

    def turn_panel(self, rotation_deg: Rotation) -> None:
        super().turn_panel(rotation_deg)
        self._announce()

    def move_antenna(self, name: str, position_m: Position) -> None:
        super().move_antenna(name, position_m)
        self._announce()

    def set_panel_present(self, present: bool) -> None:
        super().set_panel_present(present)
        self._announce()


def _build_air(spec: BenchSpec) -> Air:
    air = Air(
        spec.sim, spec.layout, spec.bench, spec.frequency_hz, spec.sample_rate_hz, spec.transmitters, spec.receivers
    )
    sim = air.settings
    tx_keys, rx_keys = spec.transmitters.get("tx", RadioKeys()), spec.receivers.get("rx", RadioKeys())
    for name in spec.receivers:
        air.add_transmitter(name, replace(sim.tx, **_crystal(receiver_truth(spec.sim, name))), "tx", tx_keys)
    for name in spec.transmitters:
        air.add_receiver(name, replace(sim.rx, **_crystal(transmitter_truth(spec.sim, name))), "rx", rx_keys)
    air.add_receiver(DONGLE, replace(sim.rx, converter_noise_dbfs=DONGLE_NOISE_DBFS), "rx", rx_keys)
    return air


def _crystal(radio: SimRadio) -> dict[str, float]:
    return {"clock_ppm": radio.clock_ppm, "drift_ppm_per_hour": radio.drift_ppm_per_hour}


def _compile(air: Air) -> None:
    """Loading the compiled loops takes longer than a client will wait for its first block."""
    for name in air.senders:
        air.set_tx(0.0, name=name, lo_on=True, gain_db=0.0)
        air.set_waveform(0.0, np.ones(64, np.complex64), name)
    for name in air.listeners:
        air.render(0.0, 64, name)
