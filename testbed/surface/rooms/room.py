"""One simulated room: a panel with unequal and dead cells, a noisy power meter, and the true optimum."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit import strongest_states
from calibration.channel_fit.states import Factors, state_factors
from calibration.estimates import Complex, Real, decibels
from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, Pattern
from firmware_interface.settings import Range
from testbed.surface.rooms.coupled_optimum import strongest_coupled_states
from testbed.surface.rooms.families import RoomFamily, room_family
from testbed.surface.rooms.propagation import draw_hop

CELL_SPREAD, CELL_SPREAD_RAD = 0.1, 0.15
"""The standard deviations of the logarithm of a cell's amplitude, and of its phase."""
AMPLITUDE_DECADES = (-7.5, 3)
"""Each room draws its scale from these powers of ten, so that no method can rely on one."""
MEAN_REFLECTION = 0.15
"""What the states have in common, over half their difference."""
GLITCH_POWER = 100
"""The mean of a burst of interference, over the power that a random pattern reflects."""
DRIFT_READINGS = 64
"""A family states its drift over this many readings."""
TURN_DEG = Range(-180, 180)
STATIC_CYCLES_PER_DEG = 0.37
"""A moved receiver meets the static path at another phase. Any number will do that is far from a whole one."""
# Each purpose has a stream of its own, so that a seed's room keeps its shape when the family changes.
_PLACES, _READINGS, _ERRORS = 17, 18, 19


class Room:
    """A quick simulated room without radios, whose optimum is known, for trying search methods.

    It is drawn from `family`, with any `changes` to its fields. Call it with a pattern for a noisy reading.

    `loss_db(pattern)` is how far a pattern lies below the true optimum, `best_pattern`. `turn_deg` moves the receiver
    round the panel in the same room, as long as it stays in front. The powers of different rooms differ by up to
    210 dB, as instruments' units do.
    """

    def __init__(
        self, family: str | RoomFamily = "ordinary", seed: int = 0, turn_deg: float = 0.0, **changes: Any
    ) -> None:
        self.family = family = room_family(family, **changes)
        self.layout, self.frequency_hz = family.layout, family.frequency_hz
        self.bench: BenchGeometry | None = None
        """The positions that a method may be told."""
        self.calls = 0
        seed, turn_deg = check_whole_number("seed", seed, 0, 2**64 - 1), TURN_DEG.check(turn_deg, "turn_deg")
        rng, errors = np.random.default_rng([seed, _PLACES]), np.random.default_rng([seed, _ERRORS])
        self._rng = np.random.default_rng([seed, _READINGS, int(abs(turn_deg))])

        size = self.layout.size
        cells = rng.lognormal(0, CELL_SPREAD, size) * np.exp(1j * CELL_SPREAD_RAD * rng.standard_normal(size))
        dead = rng.random(size) < family.dead_share
        through = self._draw_gains(rng, errors, turn_deg) * cells
        through *= 10 ** rng.uniform(*AMPLITUDE_DECADES) / np.linalg.norm(through)
        self._typical = float(np.linalg.norm(through))
        self.factors = self._draw_factors(errors)
        turns = rng.random() + STATIC_CYCLES_PER_DEG * turn_deg
        bypass = self._typical * 10 ** (rng.uniform(*family.static_db) / 20) * np.exp(2j * np.pi * turns)
        self.static = bypass + MEAN_REFLECTION * through.sum() + self.factors[0] * through[dead].sum()
        order = self._draw_wiring(rng)
        self.weights, self.dead = np.where(dead, 0, through)[order], dead[order]
        self.noise_power = self._typical**2 * 10 ** (-family.snr_db / 10)

        grid = self.weights.reshape(self.layout.shape)
        self._edges = family.coupling * np.exp(2j * np.pi * rng.random()) * (grid[1:] + grid[:-1])
        tile_rows = self.layout.tile_shape[0]
        self._edges[tile_rows - 1 :: tile_rows] = 0

    def __call__(self, pattern: ArrayLike) -> Any:
        """A power, or a complex number of that power if the family's `readings` are complex."""
        self.calls += 1
        family, rng = self.family, self._rng
        gain_db = family.jitter_db * rng.standard_normal() + family.drift_db * self.calls / DRIFT_READINGS
        noise = np.sqrt(self.noise_power / 2) * complex(*rng.standard_normal(2))
        burst = GLITCH_POWER * self._typical**2 * rng.exponential()
        field = self.field(pattern) + noise
        power = abs(field) ** 2 * 10 ** (gain_db / 10)
        if rng.random() < family.glitch_chance:
            power += burst
        if family.floor_db is not None:
            power += self._typical**2 * 10 ** (family.floor_db / 10)
        if family.compression_db:
            power /= 1 + (10 ** (family.compression_db / 10) - 1) * power / self.best_power
        if family.readings == "power":
            return float(power)
        phase_rad = np.angle(field) + np.radians(family.phase_jitter_deg) * rng.standard_normal()
        return complex(np.sqrt(power) * np.exp(1j * phase_rad))

    def field(self, pattern: ArrayLike) -> complex:
        """The true complex field at the receiver, without noise."""
        states = np.asarray(pattern, np.intp).reshape(self.layout.shape)
        field = self.static + self.weights @ self.factors[states.ravel()]
        return field + self._edges[states[1:] != states[:-1]].sum() if self.family.coupling else field

    @cached_property
    def best_pattern(self) -> Pattern:
        if self.family.coupling:
            weights = self.weights.reshape(self.layout.shape)
            states = strongest_coupled_states(self.static, weights, self.factors, self._edges)
        else:
            states = strongest_states(self.static, self.weights, self.factors)
        return states.reshape(self.layout.shape).astype(self.layout.dtype)

    @cached_property
    def best_power(self) -> float:
        return abs(self.field(self.best_pattern)) ** 2

    def gain_db(self, pattern: ArrayLike) -> float:
        """The true mean power, noise included, over the plain reflector's."""
        found, plain = (abs(self.field(p)) ** 2 + self.noise_power for p in (pattern, self.layout.plain_reflector()))
        return float(decibels(found / plain))

    def loss_db(self, pattern: ArrayLike) -> float:
        """How far `pattern` is below the true optimum."""
        return max(0.0, -float(decibels(abs(self.field(pattern)) ** 2 / self.best_power)))

    def _draw_gains(self, rng: np.random.Generator, errors: np.random.Generator, turn_deg: float) -> Complex:
        """The complex gain of the path through each element, (elements,)."""
        family = self.family
        if family.channel:
            return self._checked_gains(family.channel(self.layout, self.frequency_hz, rng))
        elements_m = self._draw_true_positions_m(errors)
        (tx_m, inward), (rx_m, outward) = (draw_hop(family, elements_m, rng, turn) for turn in (0.0, turn_deg))
        if family.bench_error_m is not None:
            told_m = errors.normal([tx_m, rx_m], family.bench_error_m)
            told_m[:, 2] = np.abs(told_m[:, 2])
            self.bench = BenchGeometry(*told_m)
        if not (gains := inward * outward).any():
            raise InputError("no tile of this layout faces both antennas, which stand in front: turn the tiles to out")
        return gains

    def _checked_gains(self, returned: ArrayLike) -> Complex:
        gains = np.asarray(returned)
        has_shape = gains.shape in (self.layout.shape, (self.layout.size,))
        if not (has_shape and gains.dtype.kind in "iufc" and np.isfinite(gains).all() and gains.any()):
            raise InputError(
                f"the family's channel must return finite complex gains of shape {self.layout.shape}, not all zero, "
                f"and returned {gains.dtype} of shape {gains.shape}"
            )
        return gains.ravel().astype(complex)

    def _draw_true_positions_m(self, errors: np.random.Generator) -> Real:
        positions_m = self.layout.element_positions_m().reshape(*self.layout.shape, 3)
        if self.layout.tiles:
            for block in self.layout.tile_blocks():
                positions_m[block] += errors.normal(0, self.family.tile_error_m, 3)
        return positions_m.reshape(-1, 3)

    def _draw_factors(self, errors: np.random.Generator) -> Factors:
        stated, family = state_factors(self.layout), self.family
        if len(stated) == 2:
            return stated
        levels_db, phases_deg = errors.normal(0, [[family.state_error_db], [family.state_error_deg]], (2, len(stated)))
        return stated * 10 ** (levels_db / 20) * np.exp(1j * np.radians(phases_deg))

    def _draw_wiring(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """The element that each place of a pattern reaches."""
        right = np.arange(self.layout.size).reshape(self.layout.shape)
        serpentine = right.copy()
        serpentine[1::2] = right[1::2, ::-1]
        orders = {
            "right": right,
            "transposed": right.T,
            "serpentine": serpentine,
            "shuffled": rng.permutation(right.size),
        }
        return orders[self.family.wiring].ravel()
