"""The instruments of simulated and emulated rigs. Like a user's, each knows only its `DeviceSetup` and keys."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.contract import Clock, DeviceSetup
from firmware_interface.errors import InputError
from firmware_interface.instrument import Instrument
from firmware_interface.settings import DeviceInfo, Range
from firmware_interface.tiles import Position

DURATION_S = Range(0, 600)
SPEED = Range(1e-3, math.inf)


class _OnStage(Instrument):
    def __init__(self, setup: DeviceSetup) -> None:
        if setup.stage is None:
            raise InputError(
                f"{setup.name} is a simulated instrument, so it needs a simulated or emulated rig: on a real one, "
                'give it a class of your own, as device = "file.py:Class"'
            )
        self._on_wall_clock = type(setup.clock) is Clock
        super().__init__(f"{setup.name} ({'emulated' if self._on_wall_clock else 'simulated'})")
        self._setup = setup
        self._stage = setup.stage

    def info(self) -> DeviceInfo:
        model = type(self).__name__.lower()
        if self._on_wall_clock:
            return DeviceInfo(model, f"emulated-{self._setup.name}", "emulated")
        return DeviceInfo(model, f"sim-{self._setup.name}", "simulated")

    def _number(self, key: str, value: float, valid: Range) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise InputError(f"{self.name}: {key} = {value!r} is not a number")
        return valid.check(float(value), f"{self.name}: {key}")

    def _range(self, key: str, ends: tuple[float, float]) -> Range:
        if np.shape(ends) != (2,):
            raise InputError(f"{self.name}: {key} = {ends!r} is not a range: give [lowest, highest]")
        low = self._number(f"{key}[0]", ends[0], Range(-1e12, 1e12))
        return Range(low, self._number(f"{key}[1]", ends[1], Range(low, 1e12)))


class Turntable(_OnStage):
    """Turns the panel about its up axis. A positive angle turns its face to the right. It opens at 0.

    A move takes `move_s` however far it goes, so that no point of a sweep depends on the one before. A finite speed
    adds the time of the travel.
    """

    def __init__(
        self,
        setup: DeviceSetup,
        range_deg: tuple[float, float] = (-360.0, 360.0),
        move_s: float = 0.05,
        speed_deg_per_s: float = math.inf,
    ) -> None:
        super().__init__(setup)
        self._range_deg = self._range("range_deg", range_deg)
        self._move_s = self._number("move_s", move_s, DURATION_S)
        self._speed_deg_per_s = self._number("speed_deg_per_s", speed_deg_per_s, SPEED)
        self._angle_deg = 0.0
        self._stage.turn_panel((0.0, 0.0, 0.0))  # a bench that cannot turn is refused on opening

    def turn(self, angle_deg: float) -> None:
        """Returns once the table stands still at `angle_deg`."""
        angle_deg = self._number("angle_deg", angle_deg, self._range_deg)
        self._setup.clock.sleep(self._move_s + abs(angle_deg - self._angle_deg) / self._speed_deg_per_s)
        self._stage.turn_panel((angle_deg, 0.0, 0.0))
        self._angle_deg = angle_deg

    def angle_deg(self) -> float:
        return self._angle_deg


class Positioner(_OnStage):
    """Carries the antenna of one radio, and keeps it aimed at the panel's centre. It opens at `home_m`, if given.

    Otherwise it leaves the antenna alone, and has no position to report until its first move. It reaches `reach_m`
    on each axis. A move takes `move_s`, and a finite speed adds the time of the travel.
    """

    def __init__(
        self,
        setup: DeviceSetup,
        antenna: str = "rx",
        home_m: Position | None = None,
        reach_m: float = 100.0,
        move_s: float = 0.05,
        speed_m_per_s: float = math.inf,
    ) -> None:
        super().__init__(setup)
        self._antenna = antenna
        reach_m = self._number("reach_m", reach_m, Range(0.01, 9999))
        self._travel_m = Range(-reach_m, reach_m)
        self._move_s = self._number("move_s", move_s, DURATION_S)
        self._speed_m_per_s = self._number("speed_m_per_s", speed_m_per_s, SPEED)
        self._position_m: Position | None = None
        if home_m is not None:
            self._arrive(self._place("home_m", home_m))

    def move(self, position_m: Position) -> None:
        """Returns once the antenna stands still at (right, up, out) from the panel's centre."""
        target_m = self._place("position_m", position_m)
        self._setup.clock.sleep(self._move_s + math.dist(target_m, self._position_m or target_m) / self._speed_m_per_s)
        self._arrive(target_m)

    def position_m(self) -> Position:
        if self._position_m is None:
            raise InputError(f"{self.name} has no position yet: call `move` first, or give it `home_m` in the rig file")
        return self._position_m

    def _place(self, key: str, position_m: Position) -> Position:
        if np.shape(position_m) != (3,):
            raise InputError(f"{self.name}: {key} = {position_m!r} is no place: give [right, up, out] in metres")
        right_m, up_m, out_m = (self._number(key, value, self._travel_m) for value in position_m)
        return right_m, up_m, out_m

    def _arrive(self, position_m: Position) -> None:
        self._stage.move_antenna(self._antenna, position_m)
        self._position_m = position_m


class Analyser(_OnStage):
    """A network analyser between the ports of two antennas. It needs no radio, and disturbs none.

    It measures within `range_hz` and the rig's `allowed_band_hz`. A sweep takes `sweep_s`, and `point_s` more for
    each frequency.
    """

    def __init__(
        self,
        setup: DeviceSetup,
        source: str = "tx",
        sink: str = "rx",
        range_hz: tuple[float, float] = (10e6, 110e9),
        sweep_s: float = 2e-3,
        point_s: float = 1e-4,
    ) -> None:
        super().__init__(setup)
        self._source, self._sink = source, sink
        self._range_hz = self._range("range_hz", range_hz)
        self._sweep_s = self._number("sweep_s", sweep_s, DURATION_S)
        self._point_s = self._number("point_s", point_s, DURATION_S)
        self._stage.s21([setup.frequency_hz], source, sink)  # an antenna that is not there is refused on opening

    def s21(self, frequencies_hz: ArrayLike) -> NDArray[np.complex128]:
        """The complex gain at each of these frequencies on the air."""
        gains = self._stage.s21(frequencies_hz, self._source, self._sink)
        asked_hz = np.asarray(frequencies_hz, float)
        for extreme_hz in (asked_hz.min(), asked_hz.max()):
            self._range_hz.check(extreme_hz, f"{self.name}: frequencies_hz")
            self._setup.limits.check_band(extreme_hz, 0)  # a real one transmits, and would refuse
        self._setup.clock.sleep(self._sweep_s + self._point_s * gains.size)
        return gains


MODELS: dict[str, type[Instrument]] = {"turntable": Turntable, "positioner": Positioner, "analyser": Analyser}
