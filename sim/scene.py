"""Everything between the antennas' ports: a room, a cable, a stated channel, or TR 38.901 links."""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry, PanelLayout
from firmware_interface.tiles import Position
from sim.antennas import FALLBACK_BENCH, Antenna, check_place
from sim.coupling import TrueCoupling
from sim.equipment import MAIN_PAIR
from sim.motion import Motion, Trajectory, antenna_walk
from sim.named_radios import receiver_truth, transmitter_truth
from sim.outdoors import outdoor_routes
from sim.placement import Placement
from sim.reflection import lossless_reflections
from sim.room import Rays, SimulatedRoom
from sim.routes import PanelWays, Routes
from sim.settings import ScenarioChange, SimSettings
from sim.streams import random_stream
from sim.surface import Surface
from sim.timeline import Timeline
from sim.tr38901 import DISTANCE_M, draw_taps
from sim.tr38901.arrivals import draw_arrivals
from sim.walls import check_inside

SAME_LINK_WITHIN = 0.05
"""A scenario's link keeps its paths over retuning by this fraction of the opening carrier."""

Pair = tuple[str, str]
"""The names of the sending and the receiving antenna."""


class Epoch(NamedTuple):
    """All that fixes the routes over a stretch of time."""

    placement: Placement
    schedule_entry: int
    point: tuple[int, ...]
    moment_s: float
    """The time for which whatever moves is placed."""
    edges_s: tuple[float, float] | None = None
    """While anything moves: the start and the end of the stretch."""

    def frozen_at(self, moment_s: float) -> "Epoch":
        return self._replace(moment_s=moment_s, edges_s=None)


class Scene:
    """`frequency_hz` is the carrier at which the rig opens, and at which stated gains have their stated phase.

    Every frequency here is one on the air.
    """

    def __init__(
        self,
        settings: SimSettings,
        layout: PanelLayout | None,
        bench: BenchGeometry | None,
        frequency_hz: float,
        named_antennas: Mapping[str, Antenna] | None = None,
        senders: Collection[str] = (),
    ) -> None:
        self.settings = settings = settings.without()
        self.opening_hz = frequency_hz
        self.has_panel = layout is not None
        self._senders = {"tx", *senders}
        self._surface = None if layout is None else Surface(settings.panel, layout, settings.seed, frequency_hz)
        self._elements = 0 if layout is None else layout.size
        bench = bench or FALLBACK_BENCH
        self.antennas = {
            "tx": Antenna(settings.tx.position_m or bench.tx_m, settings.tx.antenna_gain_dbi),
            "rx": Antenna(settings.rx.position_m or bench.rx_m, settings.rx.antenna_gain_dbi),
            **(named_antennas or {}),
        }
        for name, antenna in self.antennas.items():
            if antenna.position_m is not None:
                self.check_place(name, antenna.position_m)
        self.placements = Timeline(0.0, Placement(self.has_panel and settings.panel.present))
        self._room = SimulatedRoom(settings, self._surface, self.antennas)
        self.walks = self._antenna_walks() if settings.channel.is_room else {}
        """The trajectories of the antennas that are carried about, by name."""
        moving = [*self.walks.values(), *(walk for _, walk in self._room.walks)]
        self._motion = Motion(moving, SPEED_OF_LIGHT_M_S / frequency_hz)
        self._point: tuple[int, ...] = ()
        most_pairs = len(self.antennas) ** 2 // 4
        kept_rays = most_pairs if self._room.walks else 1
        self._rays = lru_cache(maxsize=kept_rays)(lambda pair, placement: Rays(self._room, pair, placement))
        self.routes_in = lru_cache(maxsize=most_pairs + 3)(self.build_routes)
        """`build_routes`, with the last few kept."""

        channel = settings.channel
        stated = {f"element_echoes[{n}].responses": echo.responses for n, echo in enumerate(channel.element_echoes)}
        for key, responses in ({"element_responses": channel.element_responses} | stated).items():
            if channel.element_responses and len(responses) != self._elements:
                raise InputError(
                    f"sim.channel.{key} has {len(responses)} entries, but the panel has "
                    f"{self._elements} elements: give one [real, imaginary] pair for each, row by row"
                )
        if not settings.panel.present:
            self.check_panel_can_leave()
        first = [ScenarioChange(-math.inf, channel.scenario, channel.distance_m)] if channel.scenario else []
        self._schedule = [*first, *channel.schedule]
        self._changes_s = [*(change.start_s for change in channel.schedule), math.inf]
        for change in self._schedule:
            if change.distance_m is not None:
                DISTANCE_M.check(change.distance_m, "sim.channel: distance_m")
        self.routes(frequency_hz)  # a carrier that the channel does not cover is refused now, not at the first capture

    def _antenna_walks(self) -> dict[str, Trajectory]:
        settings = self.settings
        radios = {
            **{name: transmitter_truth(settings, name) for name in ("tx", *settings.transmitters)},
            **{name: receiver_truth(settings, name) for name in ("rx", *settings.receivers)},
        }
        walks = {}
        for name, radio in radios.items():
            if radio.waypoints_m and (first_m := self.antennas[name].position_m):
                for waypoint_m in radio.waypoints_m:
                    self.check_place(name, waypoint_m)
                walks[name] = antenna_walk(name, first_m, radio)
        return walks

    @property
    def surface(self) -> Surface:
        if self._surface is None:
            raise InputError("this rig has no panel: add one to the rig file (see docs/rigs.md)")
        return self._surface

    @property
    def layout(self) -> PanelLayout:
        return self.surface.layout

    def check_place(self, name: str, position_m: Position) -> None:
        check_place(name, position_m)
        if self.settings.channel.is_room:
            check_inside(self.settings.room, name, position_m)

    def is_on_mast(self, antenna: str) -> bool:
        """Where links arrive at the panel, every transmitter has a mast, and the other antennas are feeds."""
        return antenna in self._senders

    def check_panel_can_leave(self) -> None:
        if self.settings.channel.element_responses:
            raise InputError(
                "the panel cannot be taken out of a stated channel, such as a twin's, since its static_path includes "
                "what the panel reflects in every state: use a simulated room"
            )

    def begin_point(self, point: tuple[int, ...], start_s: float) -> None:
        self.placements = Timeline(start_s, self.placements.latest)
        if self.settings.channel.redraw:
            self._point = point

    def epoch_at(self, time_s: float) -> tuple[Epoch, float]:
        """The epoch that holds at `time_s`, and the time at which it ends."""
        placement, _, until_s = self.placements.at(time_s)
        entry = bisect_right(self._changes_s, time_s)
        step = self._motion.step_at(time_s)
        epoch = Epoch(placement, entry, self._point, step.moment_s, step.edges_s)
        return epoch, min(until_s, self._changes_s[entry], step.until_s)

    def scenario_at(self, time_s: float) -> str | None:
        return self._schedule[bisect_right(self._changes_s, time_s)].scenario if self._schedule else None

    def routes(self, frequency_hz: float, time_s: float = 0.0, pair: Pair = MAIN_PAIR) -> Routes:
        return self.routes_in(self.epoch_at(time_s)[0], pair, frequency_hz)

    def build_routes(self, epoch: Epoch, pair: Pair, frequency_hz: float) -> Routes:
        channel = self.settings.channel
        if channel.cable_loss_db is not None:
            return Routes.without_panel([0.0], [10 ** (-channel.cable_loss_db / 20)])
        if channel.is_stated:
            return self._stated_routes(frequency_hz)
        if channel.at_panel:
            return self._routes_from_mast(epoch, pair, frequency_hz)
        if channel.scenario:
            return self._scenario_routes(epoch, pair, frequency_hz)
        placement = epoch.placement
        # An antenna that the stage has moved stays where it was put.
        if walking := [name for name in pair if name in self.walks and name not in placement.moved_m]:
            places_m = {name: tuple(self.walks[name].at(max(epoch.moment_s, 0))) for name in walking}
            placement = replace(placement, moved_m={**placement.moved_m, **places_m})
        return self._rays(pair, placement).routes(frequency_hz, epoch.moment_s)

    def _stated_routes(self, frequency_hz: float) -> Routes:
        channel = self.settings.channel
        delays_s = np.array([0.0, *(echo[0] for echo in channel.echoes)])
        gains = np.array([complex(*channel.static_path or ()), *(complex(*echo[1:]) for echo in channel.echoes)])
        gains *= _retuned(delays_s, frequency_hz - self.opening_hz)
        if not channel.element_responses:
            return Routes.without_panel(delays_s, gains)
        return Routes(delays_s, gains, self._stated_ways(frequency_hz))

    def _stated_ways(self, frequency_hz: float) -> PanelWays:
        channel, elements = self.settings.channel, self._elements
        delays_s = np.array([0.0, *(echo.delay_s for echo in channel.element_echoes)])[:, None]
        parts = np.array([channel.element_responses, *(echo.responses for echo in channel.element_echoes)], float)
        gains = parts.view(complex)[..., 0] * _retuned(delays_s, frequency_hz - self.opening_hz)
        reflections = np.repeat(self._stated_states()[:, None], elements, axis=1)
        coupling = TrueCoupling.if_any(self.layout, channel.coupling_in_column, channel.coupling_in_row)
        return PanelWays(gains, delays_s, np.zeros(elements, np.int64), lambda offset_hz: reflections, coupling)

    def _stated_states(self) -> NDArray[np.complex128]:
        factors = self.settings.channel.state_factors
        if factors and len(factors) != self.layout.states:
            raise InputError(
                f"sim.channel.state_factors needs a [real, imaginary] pair for each of the {self.layout.states} states"
            )
        return np.array([complex(*pair) for pair in factors]) if factors else lossless_reflections(self.layout)

    def _scenario_routes(self, epoch: Epoch, pair: Pair, frequency_hz: float) -> Routes:
        link = self._schedule[epoch.schedule_entry]
        # A link is the same in both directions.
        purpose = "link" if set(pair) == set(MAIN_PAIR) else f"link of {sorted(pair)}"
        rng = random_stream(purpose, self.settings.seed, epoch.schedule_entry, *epoch.point)
        drawn_hz = self._drawn_hz(frequency_hz)
        delays_s, gains = draw_taps(link.scenario, drawn_hz, link.distance_m, rng)
        antennas = 10 ** (sum(self.antennas[name].gain_dbi for name in pair) / 20)
        gains = gains * antennas * drawn_hz / frequency_hz * _retuned(delays_s, frequency_hz - drawn_hz)
        return Routes.without_panel(delays_s, gains)

    def _routes_from_mast(self, epoch: Epoch, pair: Pair, frequency_hz: float) -> Routes:
        """All feeds see the same rays of a mast."""
        feed, mast = sorted(pair, key=self.is_on_mast)
        if self.is_on_mast(feed) or not self.is_on_mast(mast):
            raise InputError(
                f"there is no TR 38.901 link between {feed} and {mast}: with sim.channel.at_panel, take one "
                "transmitter's antenna and one receiver's"
            )
        link, drawn_hz = self._schedule[epoch.schedule_entry], self._drawn_hz(frequency_hz)
        rng = random_stream(f"rays of {mast}", self.settings.seed, epoch.schedule_entry, *epoch.point)
        [rays] = draw_arrivals(link.scenario, drawn_hz, 1, rng, link.distance_m, self.settings.channel.mast_azimuth_deg)
        amplitude = 10 ** (self.antennas[mast].gain_dbi / 20) * drawn_hz / frequency_hz
        gains = amplitude * rays.gains * _retuned(rays.delays_s, frequency_hz - drawn_hz)[rays.tap_of]
        return outdoor_routes(replace(rays, gains=gains), self._room, feed, epoch.placement, frequency_hz)

    def _drawn_hz(self, frequency_hz: float) -> float:
        return self.opening_hz if abs(frequency_hz / self.opening_hz - 1) <= SAME_LINK_WITHIN else frequency_hz


def _retuned(delays_s: NDArray[np.float64], shift_hz: float) -> NDArray[np.complex128]:
    return np.exp(-2j * np.pi * shift_hz * delays_s)
