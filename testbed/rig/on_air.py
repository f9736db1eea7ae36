"""A transmitter that drops out for a moment would pass for a weak link, so what was captured then is never used."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from firmware_interface.contract import Receiver, Transmitter
from firmware_interface.errors import DeviceError, MeasurementError
from firmware_interface.forwarding import ForwardingRadio
from firmware_interface.samples import Capture

ATTEMPTS = 3

T = TypeVar("T")


class OnAirWatch:
    """Asks transmitters, in this process or behind nodes, whether they stayed on the air."""

    def __init__(self, transmitters: Sequence[Transmitter]) -> None:
        self._interruptions = {tx: tx.interruptions() for tx in transmitters}

    def vouch_for(self, measure: Callable[[], T], repeatable: bool = True) -> T:
        """The result of a call of `measure` during which no transmitter dropped out."""
        if not repeatable:
            self._ask()  # an earlier drop-out must not spoil the only attempt
        for _ in range(ATTEMPTS if repeatable else 1):
            before = dict(self._interruptions)
            try:
                result = measure()
            except MeasurementError:  # "too weak" is just what a drop-out looks like
                if (tx := self._interrupted_since(before)) is None:
                    raise
            else:
                if (tx := self._interrupted_since(before)) is None:
                    return result
        assert tx is not None
        raise DeviceError(
            f"{tx.name} lost its connection during the measurement, and fell silent: repeat it. "
            "If that recurs, check the radio's cable and power.",
            tx.key,
        )

    def watch_from_now(self) -> Callable[[], bool]:
        """Gives a function that says whether a transmitter has dropped out since."""
        self._ask()
        before = dict(self._interruptions)
        return lambda: self._interrupted_since(before) is not None

    def _ask(self) -> None:
        self._interruptions.update({tx: tx.interruptions() for tx in self._interruptions if not tx.closed})

    def _interrupted_since(self, before: dict[Transmitter, int]) -> Transmitter | None:
        self._ask()
        return next((tx for tx, count in before.items() if self._interruptions[tx] != count), None)


class WatchedReceiver(ForwardingRadio, Receiver):
    """`rx`, but for taking a capture again if a transmitter dropped out during it."""

    _radio: Receiver

    def __init__(self, rx: Receiver, watch: OnAirWatch) -> None:
        super().__init__(rx.name)
        self._radio, self._watch = rx, watch

    def _check_frequency(self, frequency_hz: float) -> float:
        return frequency_hz  # the receiver's own refusal says more, such as how to unlock it

    def _capture(self, samples: int) -> Capture:
        return self._watch.vouch_for(lambda: self._radio.capture(samples))

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        """Only the caller can repeat what went on during this one, so a drop-out counts as lost samples."""
        has_dropped_out = self._watch.watch_from_now()
        self._radio.start_capture(samples)

        def finish() -> Capture:
            capture = self._radio.finish_capture()
            return replace(capture, overflowed=True) if has_dropped_out() else capture

        return finish
