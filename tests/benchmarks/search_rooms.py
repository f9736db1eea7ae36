"""Rooms with a known optimum, for testing and measuring the pattern search.

Each antenna reaches the panel directly, by its images in the floor, ceiling and side walls, and by furniture anywhere
in front of the panel. Antennas are aimed at the panel and have a beam. The panel has unequal, scattered and dead cells.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibration.channel_fit import strongest_signs
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, PanelLayout


@dataclass(frozen=True)
class Kind:
    layout: PanelLayout = PanelLayout()  # noqa: RUF009
    frequency_hz: float = 5.53e9
    distance_m: tuple = (1.0, 5.0)
    echo_db: float = -10.0  # everything else over the direct ray, on each hop
    static_db: tuple = (-10.0, 15.0)  # over a random pattern's reflection
    snr_db: float = 25.0  # of a random pattern's reflection
    jitter_db: float = 0.05
    drift_db: float = 0.0  # over every 64 readings
    glitch_chance: float = 0.0  # of a burst of interference in a reading
    dead_share: float = 0.03
    coupling: float = 0.0  # what two unlike neighbours in a column add, over one element's swing
    compression_db: float = 0.0  # that the meter loses at the best pattern's power
    floor_db: float = -np.inf  # that the meter adds to every reading, over a random pattern's reflection
    wiring: str = "right"  # or "transposed", "serpentine", "shuffled"


class Room:
    """Call it with a pattern for a noisy reading. `turn_deg` moves the receiver round the panel in the same room."""

    def __init__(self, kind=None, seed=0, turn_deg=0.0, **changes):
        self.kind = kind = replace(kind or Kind(), **changes)
        self.layout, self.frequency_hz = kind.layout, kind.frequency_hz
        rng, size = np.random.default_rng([seed, 17]), kind.layout.size
        cells = rng.lognormal(0, 0.1, size) * np.exp(0.15j * rng.standard_normal(size))
        self.dead = rng.random(size) < kind.dead_share
        through = self._hop(rng, 0.0) * self._hop(rng, turn_deg) * cells
        through *= 10 ** rng.uniform(-7.5, 3) / np.linalg.norm(through)  # powers from 1e-15 to 1e6
        self.weights = np.where(self.dead, 0, through)
        self._typical = np.linalg.norm(through)
        turn = rng.random() + 0.37 * turn_deg
        self.static = self._typical * 10 ** (rng.uniform(*kind.static_db) / 20) * np.exp(2j * np.pi * turn)
        self.static += 0.15 * through.sum() - through[self.dead].sum()
        order = np.arange(size).reshape(kind.layout.shape)
        if kind.wiring == "serpentine":
            order[1::2] = order[1::2, ::-1].copy()
        order = {"transposed": order.T, "shuffled": rng.permutation(size)}.get(kind.wiring, order).ravel()
        self.weights, self.dead = self.weights[order], self.dead[order]
        self.noise_power = self._typical**2 * 10 ** (-kind.snr_db / 10)
        self.calls, self._rng = 0, np.random.default_rng([seed, 18, int(abs(turn_deg))])
        grid = self.weights.reshape(kind.layout.shape)
        self._edges = kind.coupling * np.exp(2j * np.pi * rng.random()) * (grid[1:] + grid[:-1])
        self.best_power = abs(self.static + self.weights @ strongest_signs(self.static, self.weights)) ** 2

    def _hop(self, rng, turn_deg):
        elements_m = self.layout.element_positions_m()
        azimuth, elevation = np.radians([rng.uniform(-55, 55) + turn_deg, rng.uniform(-25, 25)])
        antenna_m = rng.uniform(*self.kind.distance_m) * _direction(azimuth, elevation)

        def ray(source_m, before_m=0.0):
            lengths_m = np.linalg.norm(elements_m - source_m, axis=1)
            return np.exp(-2j * np.pi * (lengths_m + before_m) * self.frequency_hz / SPEED_OF_LIGHT_M_S) / lengths_m

        aim = elements_m - antenna_m
        direct = ray(antenna_m) * (aim @ -antenna_m / np.linalg.norm(aim, axis=1) / np.linalg.norm(antenna_m)) ** 6
        reach_m = self.kind.distance_m[1]
        echoes = 0
        for axis, wall_m in ((0, 1.0), (0, -1.0), (1, 0.5), (1, -0.45)):
            image_m = antenna_m.copy()
            image_m[axis] = 2 * wall_m * reach_m * rng.uniform(1, 1.3) - image_m[axis]
            echoes = echoes + rng.uniform(0.3, 1) * ray(image_m)
        for _ in range(6):
            thing_m = reach_m * rng.uniform(0.4, 1.5) * _direction(*np.radians(rng.uniform([-80, -35], [80, 35])))
            echoes = echoes + rng.rayleigh(0.25) * ray(thing_m, np.linalg.norm(thing_m - antenna_m))
        return direct / np.linalg.norm(direct) + 10 ** (self.kind.echo_db / 20) * echoes / np.linalg.norm(echoes)

    def field(self, pattern):
        field = self.static + self.weights @ (2.0 * np.ravel(pattern) - 1)
        if not self.kind.coupling:
            return field
        states = np.reshape(pattern, self.layout.shape)
        return field + self._edges[states[1:] != states[:-1]].sum()

    def __call__(self, pattern):
        self.calls += 1
        kind, rng = self.kind, self._rng
        gain_db = kind.jitter_db * rng.standard_normal() + kind.drift_db * self.calls / 64
        noise = np.sqrt(self.noise_power / 2) * complex(*rng.standard_normal(2))
        burst = 100 * self._typical**2 * rng.exponential() * (rng.random() < kind.glitch_chance)
        power = abs(self.field(pattern) + noise) ** 2 * 10 ** (gain_db / 10) + burst
        power += self._typical**2 * 10 ** (kind.floor_db / 10)
        return power / (1 + (10 ** (kind.compression_db / 10) - 1) * power / self.best_power)

    def gain_db(self, pattern):
        """The true mean power, noise included, over the plain reflector's."""
        found, plain = (abs(self.field(p)) ** 2 + self.noise_power for p in (pattern, self.layout.plain_reflector()))
        return 10 * np.log10(found / plain)

    def loss_db(self, pattern):
        """How far `pattern` is below the true optimum."""
        best = strongest_signs(self.static, self.weights) > 0
        return 20 * np.log10(abs(self.field(best) / self.field(pattern)))


def in_unit(room, unit):
    """A meter for `room` whose numbers lie where those of any unit might, which is the hardest case to tell apart."""
    convert = {
        "power": lambda share: 80 * share,
        "amplitude": lambda share: 80 * share**0.5,
        "db": lambda share: 80 + 10 * np.log10(share),
        "loss-db": lambda share: 50 - 10 * np.log10(share),
    }[unit]
    return lambda pattern: convert(room(pattern) / room.best_power)


def _direction(azimuth, elevation):
    return np.array([np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)])
