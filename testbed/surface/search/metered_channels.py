"""A `ChannelMeter` as a search's `measure`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from numpy.typing import ArrayLike

from calibration.estimates import Complex
from firmware_interface.layout import Pattern
from testbed.measure.channel.meter import ChannelMeter


class MeteredChannels:
    """It takes batches, and counts all that the panel shows meanwhile. `started` enters the meter's block."""

    def __init__(self, meter: ChannelMeter, started: Callable[[], object] = lambda: None) -> None:
        self.meter, self._started = meter, started
        self.patterns_shown = 0

    def __call__(self, pattern: Pattern) -> Complex:
        return self.batch([pattern])[0]

    def batch(self, patterns: Sequence[Pattern]) -> Sequence[Complex]:
        if not patterns:
            return []
        with self._counting():
            self._started()
            return list(self.meter(patterns))

    @contextmanager
    def _counting(self) -> Iterator[None]:
        panel = self.meter.rig.panel
        show = panel.set_pattern

        def count_and_show(pattern: ArrayLike) -> None:
            self.patterns_shown += 1
            show(pattern)

        panel.set_pattern = count_and_show  # type: ignore[method-assign]
        try:
            yield
        finally:
            panel.set_pattern = show  # type: ignore[method-assign]
