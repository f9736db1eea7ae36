"""Everything between the two antenna ports: a room, a cable, a stated channel, or a TR 38.901 link."""

import math
from bisect import bisect_right
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from sim.room import Room
from sim.routes import Routes
from sim.settings import ScenarioChange, SimSettings
from sim.streams import random_stream
from sim.surface import Surface
from sim.tr38901 import DISTANCE_M, draw_taps

SAME_LINK_WITHIN = 0.05
"""A scenario's link keeps its paths over retuning by this fraction of the opening carrier."""


class Scene:
    """`frequency_hz` is the carrier at which the rig opens, and at which stated gains have their stated phase."""

    def __init__(
        self, settings: SimSettings, layout: PanelLayout, bench: BenchGeometry | None, frequency_hz: float
    ) -> None:
        self.settings = settings.without()
        self.layout = layout
        self.surface = Surface(self.settings.panel, layout, settings.seed)
        self._room = Room(self.settings, self.surface, bench)
        self._opening_hz = frequency_hz
        self._point: tuple[int, ...] = ()
        self._cached_routes = lru_cache(maxsize=4)(self._build_routes)

        channel = self.settings.channel
        if channel.element_responses and len(channel.element_responses) != layout.size:
            raise InputError(
                f"sim.channel.element_responses has {len(channel.element_responses)} entries, but the panel has "
                f"{layout.size} elements: give one [real, imaginary] pair for each, row by row"
            )
        first = [ScenarioChange(-math.inf, channel.scenario, channel.distance_m)] if channel.scenario else []
        self._schedule = [*first, *channel.schedule]
        self._changes_s = [change.start_s for change in channel.schedule]
        for change in self._schedule:
            if change.distance_m is not None:
                DISTANCE_M.check(change.distance_m, "sim.channel: distance_m")
        self.routes(frequency_hz)  # a carrier that the channel does not cover is refused now, not at the first capture

    def begin_point(self, point: tuple[int, ...]) -> None:
        if self.settings.channel.redraw:
            self._point = point

    def next_change_s(self, time_s: float) -> float:
        return next((start_s for start_s in self._changes_s if start_s > time_s), math.inf)

    def scenario_at(self, time_s: float) -> str | None:
        return self._schedule[bisect_right(self._changes_s, time_s)].scenario if self._schedule else None

    def routes(self, frequency_hz: float, time_s: float = 0.0) -> Routes:
        return self._cached_routes(frequency_hz, bisect_right(self._changes_s, time_s), self._point)

    def paths(
        self, pattern: ArrayLike, frequency_hz: float, time_s: float = 0.0
    ) -> tuple[NDArray[np.float64], NDArray[np.complex128]]:
        """Delays in seconds and complex gains, each (paths,), once the panel has been sent `pattern`."""
        routes = self.routes(frequency_hz, time_s)
        return routes.delays_s, routes.gains(self.surface.shown(self.layout.check_pattern(pattern)).ravel())

    def _build_routes(self, frequency_hz: float, changes: int, point: tuple[int, ...]) -> Routes:
        channel = self.settings.channel
        if channel.cable_loss_db is not None:
            return Routes.without_panel([0.0], [10 ** (-channel.cable_loss_db / 20)], self.layout.size)
        if channel.is_stated:
            return self._stated_routes(frequency_hz)
        if channel.scenario:
            rng = random_stream("link", self.settings.seed, changes, *point)
            return self._scenario_routes(self._schedule[changes], frequency_hz, rng)
        return self._room.routes(frequency_hz)

    def _stated_routes(self, frequency_hz: float) -> Routes:
        channel = self.settings.channel
        responses = np.array([complex(*pair) for pair in channel.element_responses] or [0j] * self.layout.size)
        delays_s = np.array([0.0, *(echo[0] for echo in channel.echoes)])
        plain = complex(*channel.static_path or ()) - responses.sum()
        gains = np.array([plain, *(complex(*echo[1:]) for echo in channel.echoes)])
        return Routes(delays_s, gains * _retuned(delays_s, frequency_hz - self._opening_hz), 2 * responses[None])

    def _scenario_routes(self, link: ScenarioChange, frequency_hz: float, rng: np.random.Generator) -> Routes:
        nearby = abs(frequency_hz / self._opening_hz - 1) <= SAME_LINK_WITHIN
        drawn_hz = self._opening_hz if nearby else frequency_hz
        delays_s, gains = draw_taps(link.scenario, drawn_hz, link.distance_m, rng)
        antennas = 10 ** ((self.settings.tx.antenna_gain_dbi + self.settings.rx.antenna_gain_dbi) / 20)
        gains = gains * antennas * drawn_hz / frequency_hz * _retuned(delays_s, frequency_hz - drawn_hz)
        return Routes.without_panel(delays_s, gains, self.layout.size)


def _retuned(delays_s: NDArray[np.float64], shift_hz: float) -> NDArray[np.complex128]:
    return np.exp(-2j * np.pi * shift_hz * delays_s)
