"""Received power for a panel pattern: the `measure` function of selectors, searches and beam patterns."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calibration.measure.analyser import s21_power
from firmware_interface.errors import InputError
from testbed.measure.pattern_batches import checked_batch, is_batch
from testbed.measure.power_batches import PowerBatches
from testbed.measure.tone_meter import ToneMeter
from testbed.rig import Rig


class AnalyserMeter:
    """The power gain between an analyser's ports, at the rig's carrier."""

    noise_power = band_noise_power = 0.0
    """An analyser does not say."""

    def __init__(self, rig: Rig, name: str) -> None:
        self._rig, self._name = rig, name

    def read(self) -> float:
        return s21_power(self._rig.instruments[self._name], self._rig.settings.frequency_hz)


def power_readers(rig: Rig) -> list[str]:
    """The names that `PowerMeter` takes as `receivers` on this rig."""
    receivers = list(rig.receivers) if rig.has("tx") else []
    return [*receivers, *(name for name, instrument in rig.instruments.items() if "s21" in instrument.calls())]


def default_reader(rig: Rig, feature: str = "a PowerMeter") -> str:
    """The receiver in use, or else the rig's only other way to read a power."""
    readers = power_readers(rig)
    if rig.rx_name in readers:
        return rig.rx_name
    if len(readers) > 1:
        raise InputError(f"{feature} can read {' or '.join(readers)} on this rig: say which")
    if not readers:
        raise InputError(
            f"{feature} needs a transmitter `tx` and a receiver, or an instrument with `s21` such as an analyser, and "
            f"this rig has {', '.join(rig.devices)}: add what is missing to the rig file (see docs/rigs.md)"
        )
    return readers[0]


class PowerMeter:
    """Measures the power that a rig receives under each pattern of its panel.

    It sends a tone while its `with` block lasts. Call it with a pattern, (rows, columns), for the power received.

    It transmits at `tx_gain_db`, else at the gain last set, else at the rig file's, and puts back every gain that it
    changed. Powers are linear, relative to full scale at the receiver's gain on entry: a reading at another gain, after
    clipping or `rig.rx.set_gain`, is referred back by the measured step. A reading is of the rig's own tone, clear of
    other signals, or it raises MeasurementError.

    With a list of names as `receivers`, a call gives an array with a power for each, from one showing of the pattern.
    A name may be that of an analyser, whose power is |S21|² at the carrier.

    A batch of patterns, (n, rows, columns), gives (n,) or (n, receivers), nearly as fast as the panel can show them.
    """

    def __init__(
        self,
        rig: Rig,
        tx_gain_db: float | None = None,
        samples: int = 4096,
        receivers: str | Sequence[str] | None = None,
    ) -> None:
        self.rig = rig
        self._gives_array = not (receivers is None or isinstance(receivers, str))
        stated = default_reader(rig) if receivers is None else receivers
        self.receivers = [rig.resolve(name) for name in ([stated] if isinstance(stated, str) else stated)]
        """The names that it reads, in the order of its powers."""
        self._check_receivers()
        self.meters: list[ToneMeter | AnalyserMeter] = [
            ToneMeter(rig.using(rx=name), tx_gain_db, samples) if name in rig.receivers else AnalyserMeter(rig, name)
            for name in self.receivers
        ]
        self._blocks: list[ExitStack] = []
        tone_meters = [meter for meter in self.meters if isinstance(meter, ToneMeter)]
        self._batches = PowerBatches(rig, tone_meters) if len(tone_meters) == len(self.meters) else None

    def __enter__(self) -> Self:
        tone_meters = [meter for meter in self.meters if isinstance(meter, ToneMeter)]
        with ExitStack() as stack:
            for meter in tone_meters:
                meter.leader = None if meter is tone_meters[0] else tone_meters[0]
                stack.enter_context(meter)
            self._blocks.append(stack.pop_all())
        return self

    def __exit__(self, kind: Any = None, error: Any = None, traceback: Any = None) -> None:
        self._blocks.pop().__exit__(kind, error, traceback)

    def __call__(self, pattern: ArrayLike) -> Any:
        if not is_batch(pattern):
            return self._as_asked(self._show_and_read(pattern))
        patterns, _ = checked_batch(pattern, self.rig.panel)
        if self._batches and self._blocks:
            powers = self._batches.read(patterns, self._show_and_read)
        else:
            powers = np.reshape([self._show_and_read(one) for one in patterns], (len(patterns), len(self.meters)))
        return powers if self._gives_array else powers[:, 0]

    def _show_and_read(self, pattern: ArrayLike) -> list[float]:
        if isinstance(first := self.meters[0], ToneMeter):
            first.hold.claim()  # a meter that has lost its tone must not change the panel
        self.rig.panel.set_pattern(pattern)
        return [meter.read() for meter in self.meters]

    def read(self) -> Any:
        """The power with the panel as it is: a float, or an array if `receivers` was a list."""
        return self._as_asked([meter.read() for meter in self.meters])

    @property
    def noise_power(self) -> Any:
        """What the last reading would have been without the tone. It is 0 for an analyser."""
        return self._as_asked([meter.noise_power for meter in self.meters])

    @property
    def band_noise_power(self) -> Any:
        """The noise across the sample rate, measured on entry with the transmitter silent. It is 0 for an analyser."""
        return self._as_asked([meter.band_noise_power for meter in self.meters])

    def _as_asked(self, powers: list[float]) -> Any:
        return np.array(powers) if self._gives_array else powers[0]

    def _check_receivers(self) -> None:
        if not self.receivers or len(set(self.receivers)) < len(self.receivers):
            raise InputError(f"receivers = {self.receivers} is not valid: name one or more, each once")
        if set(self.receivers) & set(self.rig.receivers):
            self.rig.require("a PowerMeter", "tx")
        readers = power_readers(self.rig)
        if unknown := [name for name in self.receivers if name not in readers]:
            raise InputError(
                f"this rig has no receiver or analyser `{unknown[0]}`: use {' or '.join(readers) or 'another rig'}, "
                "or add it to the rig file (see docs/rigs.md)"
            )
