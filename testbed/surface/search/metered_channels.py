"""A rig's meters as a search's `measure`. `started` enters their blocks, and is called before each reading."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Complex
from firmware_interface.layout import Pattern
from testbed.measure import PowerMeter
from testbed.measure.channel.meter import ChannelMeter


class MeteredPowers:
    """A `PowerMeter` whose signal starts with its first reading."""

    def __init__(self, meter: PowerMeter, started: Callable[[], object]) -> None:
        self.meters, self._started = (meter,), started

    def __call__(self, pattern: Pattern) -> ArrayLike:
        self._started()
        return self.meters[0](pattern)


class MeteredChannels:
    """One or more `ChannelMeter`s that read patterns in batches. It counts all that the panel shows meanwhile.

    One meter gives its tones. Several take turns, and each gives its receiver's channel at the carrier.
    """

    def __init__(self, *meters: ChannelMeter, started: Callable[[], object] = lambda: None) -> None:
        self.meters, self._started = meters, started
        self.patterns_shown = 0

    def __call__(self, pattern: Pattern) -> Complex:
        return self.batch([pattern])[0]

    def batch(self, patterns: Sequence[Pattern]) -> Sequence[Complex]:
        if not patterns:
            return []
        with self._counting():
            self._started()
            if len(self.meters) == 1:
                return list(self.meters[0](patterns))
            return list(np.transpose([meter(patterns)[:, len(meter.offsets_hz) // 2] for meter in self.meters]))

    @contextmanager
    def _counting(self) -> Iterator[None]:
        """A meter also shows references and repeats of its own, which only the panel sees."""
        panel = self.meters[0].rig.panel
        show = panel.set_pattern

        def count_and_show(pattern: ArrayLike) -> None:
            self.patterns_shown += 1
            show(pattern)

        panel.set_pattern = count_and_show  # type: ignore[method-assign]
        try:
            yield
        finally:
            panel.set_pattern = show  # type: ignore[method-assign]
