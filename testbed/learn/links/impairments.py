"""A differentiable model of what a rig does to symbols, as seen after the modem's receiver.

Clock offset, DC, leakage, IQ images and echoes are absent, because the modem removes them. It cannot remove
compression, or phase noise that is faster than its tracking.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number
from sim.radios import Frontend
from testbed.learn.links.networks import as_coordinates, as_symbols, seeded
from testbed.phy.modem import RMS_LEVEL
from testbed.phy.modem.pulse import root_raised_cosine
from testbed.rig.settings import RigSettings, load_rig

_OVERSAMPLING = 4
_SHORTEST_STREAM = 512
_QUARTER_TURNS = torch.tensor([1, 1j, -1, -1j])


@dataclass(frozen=True)
class Impairments:
    """An amplifier's compression and phase noise, in differentiable form, to pass as `channel` to `train_model`.

    It maps a stream of messages, (n, 2 * uses) with the I and Q of each use in turn, to the same shape.
    """

    backoff_db: float = 60.0
    """How far the burst's mean power, before compression, lies below the amplifier's saturation."""
    smoothness: float = 2.0
    """Rapp's p."""
    phase_noise_deg: float = 0.0
    """RMS, independent from symbol to symbol."""

    def __post_init__(self) -> None:
        for name, low, high in (("backoff_db", -10, 400), ("smoothness", 0.5, 20), ("phase_noise_deg", 0, 90)):
            object.__setattr__(self, name, plain_number(getattr(self, name)))
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {getattr(self, name)!r}")

    @classmethod
    def of_rig(cls, rig: str | Path | RigSettings, tx_gain_db: float | None = None) -> "Impairments":
        """From the figures in a simulated rig or twin, at `tx_gain_db` or else the rig's working gain."""
        settings = load_rig(rig)
        if not (settings.is_simulated or settings.is_emulated):
            raise InputError(
                "a real rig's file does not state its impairments: train on its twin from `ris-testbed twin`, "
                "give --backoff-db and --phase-noise-deg, or learn on the link itself with `ris-testbed finetune`"
            )
        settings.require("training through a rig's impairments", "tx", "rx")
        if tx_gain_db is not None:
            settings = settings.with_keys({"tx_gain_db": tx_gain_db})
        sim = settings.sim.without()
        gain_db = Frontend(sim.tx, "tx", sim.seed).true_gain_db(settings.tx_gain_db)
        burst_dbm = sim.tx.full_scale_dbm + gain_db + 20 * math.log10(RMS_LEVEL)
        phase_noise_deg = math.hypot(sim.tx.phase_noise_deg, sim.rx.phase_noise_deg)
        return cls(round(sim.tx.saturation_dbm - burst_dbm, 2), sim.tx.smoothness, round(phase_noise_deg, 3))

    def __call__(self, coordinates: Tensor) -> Tensor:
        symbols = torch.view_as_complex(coordinates.reshape(-1, 2).contiguous())
        # As in the modem, a random quarter turn scrambles each symbol. Pilots fill a stream too short for the pulse.
        stream = torch.cat([symbols, symbols.new_ones(max(_SHORTEST_STREAM - len(symbols), 0))])
        scrambling = _QUARTER_TURNS.to(coordinates.device)[torch.randint(4, stream.shape, device=coordinates.device)]
        received = (self._amplified(stream * scrambling) * scrambling.conj())[: len(symbols)] / self._pilot_gain
        jitter = torch.randn(received.shape, device=coordinates.device) * math.radians(self.phase_noise_deg)
        return torch.view_as_real(received * torch.complex(jitter.cos(), jitter.sin())).reshape(coordinates.shape)

    def distort(self, symbols: NDArray[np.complex64], rng: np.random.Generator) -> NDArray[np.complex64]:
        """The same on numpy symbols (n, uses), for `symbol_error_rate`."""
        with seeded(int(rng.integers(2**63)), torch.device("cpu")):
            return as_symbols(self(as_coordinates(symbols)))

    @cached_property
    def _pilot_gain(self) -> float:
        """What the modem's known symbols come out with, which it takes for the channel's gain."""
        pilots = _QUARTER_TURNS[np.random.default_rng(0).integers(4, size=2**14)]
        return (self._amplified(pilots) * pilots.conj()).real.mean().item()

    def _amplified(self, symbols: Tensor) -> Tensor:
        """Pulse shaping, Rapp's amplifier and the matched filter, on a stream that wraps around."""
        pulse = _pulse_spectrum(len(symbols)).to(symbols.device)
        waveform = torch.fft.ifft(torch.fft.fft(symbols).repeat(_OVERSAMPLING) * pulse)
        power = waveform.real.square() + waveform.imag.square() + 1e-12
        log_input_level = power.log() - self.backoff_db * math.log(10) / 10
        excess = (self.smoothness * log_input_level).clamp_min(-30)
        waveform = waveform * (torch.nn.functional.softplus(excess) / (-2 * self.smoothness)).exp()
        folded = (torch.fft.fft(waveform) * pulse).reshape(_OVERSAMPLING, -1).mean(0)
        return torch.fft.ifft(folded) / _OVERSAMPLING


def stated_impairments(rig: str | Path | None, tx_gain_db: float | None, **figures: float | None) -> Impairments | None:
    """The rig's impairments, with the `figures` that are not None in place of its own. None if there is neither."""
    stated = {name: figure for name, figure in figures.items() if figure is not None}
    if rig is not None:
        return replace(Impairments.of_rig(rig, tx_gain_db), **stated)
    if tx_gain_db is not None:
        raise InputError("--tx-gain-db sets the back-off of the rig's amplifier, so it needs --rig")
    return Impairments(**stated) if stated else None


@lru_cache(maxsize=4)
def _pulse_spectrum(symbols: int) -> Tensor:
    times = np.fft.fftfreq(symbols * _OVERSAMPLING) * symbols
    return torch.tensor(np.fft.fft(root_raised_cosine(times)).real, dtype=torch.float32)
