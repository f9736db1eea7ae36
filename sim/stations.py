"""A radio's place on the air: its antenna, its converter, and the history of what it was told."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.radio_keys import Converter
from firmware_interface.samples import IQ
from sim.downconversion import Oscillator
from sim.radios import RadioState, TransmitFrontend
from sim.settings import SimRadio, SimTransmitter
from sim.timeline import Timeline

CONVERTER_JITTER_CORNER_HZ = 100e3


@dataclass(frozen=True)
class Tuned:
    state: RadioState
    """In the radio's own frequencies."""
    lo_turns: float


@dataclass(frozen=True, eq=False)
class SentWaveform:
    """One period as it leaves the mixer. Compared by identity, to serve as a cache key."""

    iq: IQ


class Station:
    """What senders and listeners have in common. `Air` holds the lock."""

    def __init__(
        self, name: str, truth: SimRadio, antenna: str, converter: Converter | None, state: RadioState
    ) -> None:
        self.name = name
        self.antenna = antenna
        self.converter = converter
        self.lo_hz = converter.lo_hz if converter else 0.0
        self.lo_error = 1e-6 * truth.converter_lo_ppm
        self.sideband = -1 if converter and converter.mirrors else 1
        """The radio's frequency f is `lo_hz + sideband * f` on the air."""
        self.oscillators = [Oscillator(truth.phase_noise_deg, truth.phase_noise_bandwidth_hz, truth.linewidth_hz)]
        if converter:
            jitter_deg, linewidth_hz = truth.converter_lo_phase_noise_deg, truth.converter_lo_linewidth_hz
            self.oscillators.append(Oscillator(jitter_deg, CONVERTER_JITTER_CORNER_HZ, linewidth_hz))
        self.tunings = Timeline(0.0, Tuned(state, 0.0))
        self._random_phase = truth.random_phase

    @property
    def state(self) -> RadioState:
        """As last set."""
        return self.tunings.latest.state

    def on_air_hz(self, state: RadioState) -> float:
        return self.lo_hz + self.sideband * state.frequency_hz

    def restart(self, start_s: float, lo_rng: np.random.Generator) -> None:
        """Forget the past, and lock the LO afresh."""
        self._lo_rng = lo_rng
        self.tunings = Timeline(start_s, Tuned(self.state, self._lock_phase()))

    def change(self, time_s: float, relock: bool, changes: dict[str, Any]) -> None:
        old = self.tunings.at(time_s)[0]
        state = replace(old.state, **changes)
        relock |= replace(state, gain_db=old.state.gain_db) != old.state
        self.tunings.set(time_s, Tuned(state, self._lock_phase() if relock else old.lo_turns))

    def _lock_phase(self) -> float:
        turns = self._lo_rng.random()  # drawn either way, since radios may share the stream
        return turns if self._random_phase else 0.0


class Sender(Station):
    def __init__(
        self, name: str, truth: SimTransmitter, antenna: str, converter: Converter | None, state: RadioState, seed: int
    ) -> None:
        super().__init__(name, truth, antenna, converter, state)
        self.frontend = TransmitFrontend(truth, seed, name)
        self._idle = SentWaveform(self.frontend.modulate(np.zeros(64, np.complex64)))
        self.waveforms = Timeline(0.0, self._idle)
        self.emission = lru_cache(maxsize=1)(self._emission)

    def restart(self, start_s: float, lo_rng: np.random.Generator) -> None:
        super().restart(start_s, lo_rng)
        self.waveforms = Timeline(start_s, self.waveforms.latest)

    def modulate(self, iq: ArrayLike | None) -> SentWaveform:
        return (
            self._idle if iq is None else SentWaveform(self.frontend.modulate(np.ascontiguousarray(iq, np.complex64)))
        )

    def _emission(self, waveform: SentWaveform, gain_db: float) -> IQ:
        """One period as it is on the air, after the amplifier and the converter."""
        compressed = self.frontend.compress(waveform.iq, gain_db)
        return compressed if self.sideband > 0 else compressed.conj()
