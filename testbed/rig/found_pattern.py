"""A pattern that was found by measurement, and the conditions under which it holds.

A drawn pattern says what the panel should look like, so a profile's wiring correction makes it right. A found pattern
says which commands worked, so it must be reordered whenever that correction changes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from calibration.wiring_faults import Wiring, rewired
from firmware_interface.errors import InputError
from firmware_interface.layout import FIT_TOLERANCE, PanelLayout, check_same_panel

_watched_wirings: ContextVar[set[Wiring]] = ContextVar("watched_wirings")


class Origin(msgspec.Struct, frozen=True):
    layout: PanelLayout
    frequency_hz: float | None
    """None if it was not recorded."""
    wiring: Wiring | None
    """The correction that was in force: "straight" for none, and None if the rig was not recorded."""

    def check_carriers(self, frequencies_hz: Sequence[float]) -> None:
        """Refuse carriers that all lie to one side of its own. A sweep across it measures the pattern's bandwidth."""
        if self.frequency_hz is None:
            return
        nearest_hz = float(np.clip(self.frequency_hz, min(frequencies_hz), max(frequencies_hz)))
        if abs(nearest_hz / self.frequency_hz - 1) > FIT_TOLERANCE:
            raise InputError(
                f"the search was made at another carrier, {self.frequency_hz / 1e6:g} MHz, not {nearest_hz / 1e6:g} "
                "MHz: search again at this one, or sweep the carrier across the search's own"
            )

    def wiring_change(self, wiring: Wiring | None) -> tuple[Wiring, Wiring] | None:
        """The corrections to convert from and to, or None if nothing changes. Refuses a change that is unknown."""
        if (self.wiring or "straight") == (wiring or "straight"):
            return None
        if self.wiring is None:
            raise InputError(
                f"this rig's profile corrects the panel's wiring ({wiring}), and the search does not record whether "
                "it ran with that correction: search again, with `rig_record=rig.describe()` if `measure` is your "
                "own. If it did run with this profile, np.array(result.pattern) is shown as it stands"
            )
        if wiring is None:
            raise InputError(
                f"the earlier search ran with a correction of the panel's wiring ({self.wiring}), and it is not known "
                "whether `measure` applies one: pass `rig_record=rig.describe()`, or search without `start`"
            )
        return self.wiring, wiring


class FoundPattern(np.ndarray):
    """An array of states (rows, columns) that remembers its `origin`. `np.array(pattern)` gives one that does not."""

    origin: Origin | None
    _states_found: bytes

    @classmethod
    def of(cls, states: ArrayLike, origin: Origin) -> Self:
        pattern = origin.layout.check_pattern(states).view(cls)
        pattern.origin, pattern._states_found = origin, pattern.tobytes()
        return pattern

    def __array_finalize__(self, parent: Any) -> None:
        inherits = isinstance(parent, FoundPattern) and parent.shape == self.shape
        self.origin, self._states_found = (parent.origin, parent._states_found) if inherits else (None, b"")

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """A sum is a plain number, as for any array."""
        return super().__array_wrap__(array, context, return_scalar) if array.ndim else array[()]

    def __reduce__(self) -> Any:
        """Pickling an array leaves out its attributes."""
        rebuild, arguments, array_state = super().__reduce__()  # type: ignore[str-unpack]
        return rebuild, arguments, (array_state, vars(self))

    def __setstate__(self, state: Any) -> None:
        array_state, attributes = state
        super().__setstate__(array_state)
        vars(self).update(attributes)


@contextmanager
def watching_wirings() -> Iterator[set[Wiring]]:
    """Collects the wiring correction of each rig whose panel is given a pattern meanwhile, by this thread."""
    seen: set[Wiring] = set()
    token = _watched_wirings.set(seen)
    try:
        yield seen
    finally:
        _watched_wirings.reset(token)


def origin_of(pattern: object) -> Origin | None:
    """None for a drawn pattern."""
    return pattern.origin if isinstance(pattern, FoundPattern) else None


def for_panel(pattern: ArrayLike, layout: PanelLayout, wiring: Wiring) -> Any:
    """What to show on a panel with this wiring correction: a found pattern converted, and any other as it is."""
    if (seen := _watched_wirings.get(None)) is not None:
        seen.add(wiring)
    if not isinstance(pattern, FoundPattern) or (origin := pattern.origin) is None:
        return pattern
    check_same_panel(origin.layout, layout, "the search")
    if (change := origin.wiring_change(wiring)) is None:
        return pattern
    states = layout.check_pattern(pattern)
    # The change may be the user's own mirroring, which a conversion would undo.
    if states.tobytes() != pattern._states_found:
        raise InputError(
            f"this pattern was changed from that of a search under another wiring correction ({origin.wiring}, and "
            f"now {wiring}): change `result.for_rig(rig).pattern` instead"
        )
    return FoundPattern.of(rewired(states, layout, *change), msgspec.structs.replace(origin, wiring=wiring))


def recorded_wiring(rig_record: Mapping[str, Any] | None) -> Wiring | None:
    """The correction in force on the rig that `Rig.describe` gave this record of. None for any other record."""
    from calibration.wiring import WiringCheck  # it brings in scipy, which a rig opens without

    match rig_record:
        case {"devices": _, "profile": None}:
            return "straight"
        case {"devices": _, "profile": {"content": {"wiring": check}}}:
            return (check and msgspec.convert(check, WiringCheck).decided) or "straight"
    return None
