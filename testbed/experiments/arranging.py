"""Puts an open rig into the state that a point asks for, whatever the point before it left behind."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from firmware_interface.contract import Radio
from firmware_interface.errors import InputError
from testbed.experiments.asking import request_text, wait_for_person
from testbed.experiments.axes import Axis
from testbed.experiments.job import Job, Values
from testbed.rig import Rig
from testbed.store.seeds import derived_seed

_UNSET = object()


class Arranger:
    """Remembers what is set, so that a turntable turns, and a person is asked, only for a change."""

    def __init__(self, job: Job, show: Callable[..., None]) -> None:
        self._job, self._show = job, show
        self._quick = [axis for axis in job.axes if axis.set and not axis.is_slow]
        self._slow = [axis for axis in job.axes if axis.set and axis.is_slow]
        self._asked = [axis for axis in job.axes if axis.question]
        self.opened = job.rig
        """The settings of the rig that is open, which have its gains."""
        self._set: dict[str, Any] = {}
        self._times_silenced = 0
        self._answered: dict[str, Any] = {}
        """A device's fault moves nothing that a person has placed, so this outlasts `forget`."""
        self._ever_removes_panel = any(not job.inputs.rule(label).needs_panel_in_place for label in job.pattern_labels)
        self._panel_is_in_place: bool | None = None
        """A run that was stopped may have left it anywhere."""
        self._tunings_back: dict[Radio, tuple[float, float]] = {}
        self.setter_shows_pattern = False
        """Whether a setter chose the pattern of the present block."""

    def take_over(self, rig: Rig) -> None:
        """A stage in another process outlives a run, which may have been killed while the panel was out."""
        if rig.stage and rig.has("panel") and not (self.opened.is_simulated or self.opened.is_emulated):
            with suppress(InputError):  # the panel may be no part of that stage
                rig.stage.set_panel_present(True)

    def forget(self, rig: Rig) -> None:
        """Before the rig is closed or given back, and after a fault: an instrument may have gone home."""
        self._set.clear()
        if rig.stage:
            was_in_place, self._panel_is_in_place = self._panel_is_in_place, None
            if was_in_place is False:
                rig.stage.set_panel_present(True)

    @contextmanager
    def arranged(self, rig: Rig, values: Values, with_panel: bool = True) -> Iterator[dict[str, float]]:
        """An axis that `values` lacks has the rig file's value. Every transmitter is silent after the block.

        It gives the carrier and the rate, by the names of their axes, if a setter has changed them.
        """
        for axis in self._asked:
            if self._answered.get(axis.name, _UNSET) != values[axis.name]:
                self._answered.pop(axis.name, None)
                self._ask(rig, request_text(str(axis.question), axis.name, values[axis.name]))
                self._answered[axis.name] = values[axis.name]
        if self._ever_removes_panel:
            self._place_panel(rig, with_panel)
        self.set_quick_axes(rig, values)
        has_own_code = bool(self._job.inputs.code)  # ours put back what they change
        if has_own_code:
            self._tunings_back = tunings_of(rig)
        before = _tuning(rig)
        self._set_slow_axes(rig, values)
        yield {name: value for name, value in _tuning(rig).items() if value != before[name] and name in values}
        if has_own_code:
            for transmitter in rig.transmitters.values():
                transmitter.stop()

    def set_quick_axes(self, rig: Rig, values: Values) -> None:
        """Tuning comes first, since it decides which gains there are."""
        tune_back(self._tunings_back)
        self._tunings_back = {}
        tuning = [axis for axis in self._quick if axis.is_condition]
        try:
            _set_each(rig, tuning, values)
        except InputError:  # the step between two tunings may leave the allowed band in one order only
            _set_each(rig, tuning[::-1], values)
        for name, radio in radios_of(rig).items():
            radio.set_gain(radio.ranges().gain_db.nearest(self.opened.gain_db_of(name)))
        _set_each(rig, [axis for axis in self._quick if not axis.is_condition], values)

    def _ask(self, rig: Rig, request: str) -> None:
        rig.silence()
        self._show(prompt=request)
        wait_for_person(request)
        self._show(prompt="")

    def _place_panel(self, rig: Rig, in_place: bool) -> None:
        if in_place == self._panel_is_in_place:
            return
        if rig.stage is None:
            self._panel_is_in_place = None
            self._ask(rig, "Put the panel in its place" if in_place else "Take the panel out of the room")
        else:
            rig.stage.set_panel_present(in_place)
        self._panel_is_in_place = in_place

    def _set_slow_axes(self, rig: Rig, values: Values) -> None:
        """A setter that acts on a radio or on the pattern is called at every point, since each point resets those."""
        self.setter_shows_pattern = False
        times_silenced = sum(instrument.times_silenced for instrument in rig.instruments.values())
        if times_silenced != self._times_silenced:  # a setter may have switched that instrument on
            self._times_silenced = times_silenced
            self._set.clear()
        for axis in self._slow:
            value = values[axis.name]
            if self._set.get(axis.name, _UNSET) == value:
                continue
            self._set.pop(axis.name, None)
            rig.begin_point(derived_seed(self._job.experiment.seed, axis.name, str(value)), 0.0)
            before = _radio_state(rig)
            with counting_patterns(rig) as shown:
                axis.set(rig, copy.deepcopy(value))  # type: ignore[misc]
            if shown.count and self._job.experiment.grid.pattern is not None:
                raise InputError(f"the setter of {axis.name} shows a pattern, and so does grid.pattern: remove one")
            self.setter_shows_pattern |= bool(shown.count)
            if not shown.count and _radio_state(rig) == before:
                self._set[axis.name] = value


@dataclass
class Shown:
    count: int = 0


@contextmanager
def counting_patterns(rig: Rig) -> Iterator[Shown]:
    """Tells a pattern that the user's code showed from one that the panel lost."""
    shown = Shown()
    if not rig.has("panel"):
        yield shown
        return
    convert = rig.panel.convert_pattern

    def count_and_convert(pattern: ArrayLike) -> ArrayLike:
        shown.count += 1
        return convert(pattern)

    rig.panel.convert_pattern = count_and_convert
    try:
        yield shown
    finally:
        rig.panel.convert_pattern = convert


def _set_each(rig: Rig, axes: list[Axis], values: Values) -> None:
    for axis in axes:
        if axis.set and axis.name in values:
            axis.set(rig, values[axis.name])


def radios_of(rig: Rig) -> dict[str, Radio]:
    return {**rig.receivers, **rig.transmitters}


def tunings_of(rig: Rig) -> dict[Radio, tuple[float, float]]:
    settings = {radio: radio.settings() for radio in radios_of(rig).values()}
    return {radio: (each.frequency_hz, each.sample_rate_hz) for radio, each in settings.items()}


def tune_back(tunings: dict[Radio, tuple[float, float]]) -> None:
    for radio, tuning in tunings.items():
        if not radio.closed and tuning != (radio.settings().frequency_hz, radio.settings().sample_rate_hz):
            radio.tune(*tuning)


def _tuning(rig: Rig) -> dict[str, float]:
    settings = rig.settings
    return {"frequency_hz": settings.frequency_hz, "sample_rate_hz": settings.sample_rate_hz}


def _radio_state(rig: Rig) -> list[object]:
    gain_choices = [radio.gain_choices for radio in radios_of(rig).values()]
    return [
        _tuning(rig),
        tunings_of(rig),
        gain_choices,
        [transmitter.is_transmitting() for transmitter in rig.transmitters.values()],
    ]
