"""The simulated bench as instruments and hands reach it, on whichever clock the air runs."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import InputError
from firmware_interface.stage import Stage
from firmware_interface.tiles import Position, Rotation
from sim.air import Air
from sim.coupling import Gains, TrueCoupling
from sim.scene import Epoch, Pair

MAX_FREQUENCIES = 100_001
LOWEST_HZ, HIGHEST_HZ = 1e7, 1e12
FARTHEST_M = 1e4
KEPT_GAINS = 1 << 21  # 32 MB


class AirStage(Stage):
    """Each change is stamped with `now_s()`, the air's time, and takes none: instruments do their own waiting."""

    def __init__(self, air: Air, now_s: Callable[[], float]) -> None:
        self._air = air
        self._now_s = now_s
        self._kept_responses = lru_cache(maxsize=2)(self._responses)

    def turn_panel(self, rotation_deg: Rotation) -> None:
        rotation_deg = _three_numbers("rotation_deg", rotation_deg, np.inf, "degrees about the up, right and out axes")
        self._require_panel("turned")
        self._require_geometry("the panel cannot be turned")
        self._place(rotation_deg=rotation_deg)

    def move_antenna(self, name: str, position_m: Position) -> None:
        position_m = _three_numbers(
            "position_m", position_m, FARTHEST_M, f"[right, up, out] in metres, each within {FARTHEST_M:g}"
        )
        self._require_antenna(name)
        self._require_geometry(f"the {name} antenna cannot be moved")
        if self._air.settings.channel.at_panel and self._air.scene.is_on_mast(name):
            raise InputError(
                f"the {name} antenna is on the mast of a TR 38.901 link: set sim.channel.distance_m and "
                "mast_azimuth_deg to place it"
            )
        self._air.scene.check_place(name, position_m)
        with self._air.lock:
            self._place(moved_m={**self._air.scene.placements.latest.moved_m, name: position_m})

    def set_panel_present(self, present: bool) -> None:
        if present:
            self._require_panel("put back")
        else:
            self._air.scene.check_panel_can_leave()
        self._place(panel_present=bool(present))

    def s21(self, frequencies_hz: ArrayLike, source: str = "tx", sink: str = "rx") -> NDArray[np.complex128]:
        asked_hz = _frequencies_hz(frequencies_hz)
        self._require_antenna(source)
        self._require_antenna(sink)
        if source == sink:
            raise InputError(f"s21 needs two antennas, but source and sink are both {source}")
        air = self._air
        with air.lock:
            now_s = self._now_s()
            epoch, elements = air.scene.epoch_at(now_s)[0], air.elements.at(now_s)[0]
            noise = air.stream("analyser noise").standard_normal((asked_hz.size, 2)).view(complex).ravel()
        # A search asks for the same frequencies with each pattern, so their responses are kept, in pieces that fit.
        piece = max(KEPT_GAINS // max((self._states() + 1) * elements.after.size, 1), 1)
        read = np.empty(asked_hz.size, complex)
        for first in range(0, asked_hz.size, piece):
            some_hz = tuple(asked_hz.ravel()[first : first + piece].tolist())
            past_panel, incident, by_state, coupling = self._kept_responses(epoch, (source, sink), some_hz)
            read[first : first + piece] = past_panel
            if incident.size:
                reflections = coupling.applied(elements.pick(by_state)) if coupling else elements.pick(by_state)
                read[first : first + piece] += (incident * reflections).sum(axis=1)
        if air.settings.analyser.noise:
            read += noise * np.sqrt(10 ** (air.settings.analyser.noise_floor_db / 10) / 2)
        return read.reshape(asked_hz.shape)

    def _place(self, **changes: Any) -> None:
        with self._air.lock:  # a change stamped before another thread's, but made after it, would cancel that one
            self._air.place(self._now_s(), **changes)

    def _responses(
        self, epoch: Epoch, pair: Pair, frequencies_hz: tuple[float, ...]
    ) -> tuple[Gains, Gains, Gains, TrueCoupling | None]:
        """The parts of a `Tone`, each with the frequencies as its first axis, and the panel's coupling."""
        tones = []
        for frequency_hz in frequencies_hz:
            routes = self._air.scene.build_routes(epoch, pair, frequency_hz)
            tones.append(routes.tone())
        past_panel, incident, reflections = (np.array(part) for part in zip(*tones, strict=True))
        return past_panel, incident, reflections, routes.panel.coupling if routes.panel else None

    def _states(self) -> int:
        return self._air.scene.layout.states if self._air.scene.has_panel else 1

    def _require_panel(self, done: str) -> None:
        if not self._air.scene.has_panel:
            raise InputError(f"this rig has no panel that could be {done}: add one to the rig file (see docs/rigs.md)")

    def _require_antenna(self, name: str) -> None:
        if name not in self._air.scene.antennas:
            raise InputError(f"this bench has no antenna {name!r}: use {', '.join(self._air.scene.antennas)}")

    def _require_geometry(self, what_fails: str) -> None:
        if not self._air.settings.channel.has_geometry:
            raise InputError(
                f"{what_fails}: [sim.channel] replaces the room by a cable, a stated channel or a TR 38.901 link, "
                "which have no geometry. Use a simulated room."
            )


def _real_numbers(values: ArrayLike) -> NDArray[np.float64]:
    """NaN for what is not an array of real numbers."""
    try:
        return np.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        return np.array(np.nan)


def _three_numbers(key: str, values: ArrayLike, within: float, meaning: str) -> tuple[float, float, float]:
    numbers = _real_numbers(values)
    if numbers.shape != (3,) or not (np.abs(numbers) < within).all():
        raise InputError(f"{key} = {values!r} is not valid: give three finite numbers, {meaning}")
    first, second, third = numbers.tolist()
    return first, second, third


def _frequencies_hz(values: ArrayLike) -> NDArray[np.float64]:
    numbers = np.atleast_1d(_real_numbers(values))
    if not (1 <= numbers.size <= MAX_FREQUENCIES and ((numbers >= LOWEST_HZ) & (numbers <= HIGHEST_HZ)).all()):
        raise InputError(
            f"s21 cannot read frequencies_hz = {str(values)[:60]}: give 1 to {MAX_FREQUENCIES} frequencies on the air, "
            f"in hertz from {LOWEST_HZ:g} to {HIGHEST_HZ:g}"
        )
    return numbers
