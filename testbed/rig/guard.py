"""Stands in front of every transmitter that reaches real air, and knows whether it is silent."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from firmware_interface.contract import Transmitter, blames_device
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.forwarding import ForwardingTransmitter
from firmware_interface.samples import IQ
from testbed.rig.choices import OwnRadio
from testbed.rig.left_on import Whereabouts
from testbed.rig.nodes.client import NodeRejoinedError
from testbed.rig.nodes.remote_devices import NodeOutOfReachError

LONGEST_TRANSMIT_S = 10.0
"""How long closing waits for a user's class to start its waveform, before it stops that class anyway."""

_log = logging.getLogger(__name__)


class GuardedTransmitter(ForwardingTransmitter):
    """`tx`, which must be silent now. It is on record until it has closed silent, and can be paused by any thread."""

    def __init__(self, tx: Transmitter, whereabouts: Whereabouts | None) -> None:
        """An emulator that ends with this process has no `whereabouts`."""
        super().__init__(tx, tx.limits)
        self._whereabouts = whereabouts
        self.lock = threading.RLock()
        """Whoever holds it keeps other threads from starting, stopping or vouching for the signal."""
        self._pauses = 0
        self._paused = False
        if whereabouts:
            whereabouts.note_silent()
            whereabouts.remember()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Silent while the block lasts. A capture that overlaps it counts as interrupted."""
        with self.lock:
            self._pauses += 1
            self._paused = True
            with suppress(RisTestbedError):  # noted, for the caller to print
                self._silence(self._radio.pause)
            try:
                yield
            finally:
                try:
                    self._resume_if_paused()
                except RisTestbedError as error:
                    _log.warning("the signal is not back on the air: %s", error)

    @blames_device
    def interruptions(self) -> int:
        with self.lock:
            self._resume_if_paused()  # or, after a failure to resume, noise would pass for a reading
            return self._radio.interruptions() + self._pauses

    @blames_device
    def pause(self) -> None:
        with self.lock:
            self._paused = False  # it now lasts until `resume`, and not only until the end of `paused`
            if not self.closed:
                self._silence(self._radio.pause)

    @blames_device
    def resume(self) -> None:
        with self.lock:
            if not self.closed and self._radio.is_transmitting():
                self._paused = True
                self._resume_if_paused()

    def note_restart(self) -> None:
        """Its node has begun anew, so whoever owned the signal has lost it."""
        self.owner = None

    def close(self) -> None:
        if self.closed:
            return
        self.closed, self.owner = True, None
        with self._turn_to_close(), suppress(NodeOutOfReachError):  # that failure has been raised once already
            self._silence(self._radio.close)
            if self._whereabouts:
                self._whereabouts.forget()

    @contextmanager
    def _turn_to_close(self) -> Iterator[None]:
        """Our drivers' `close` cuts short another thread's `transmit`. A user's class would go on the air after it."""
        is_own_class = self._whereabouts is not None and isinstance(self._whereabouts.device, OwnRadio)
        with ExitStack() as stack:
            if is_own_class and self.lock.acquire(timeout=LONGEST_TRANSMIT_S):
                stack.callback(self.lock.release)
            yield

    def _resume_if_paused(self) -> None:
        if self._paused and not self.closed:
            if self._whereabouts:
                self._whereabouts.remember()  # `ris-testbed silence` may have struck it off meanwhile
            self._radio.resume()
        self._paused = False

    def _silence(self, switch_off: Callable[[], None]) -> None:
        if self._whereabouts is None:
            return switch_off()
        try:
            switch_off()
        except NodeRejoinedError:  # joining silences it
            self._whereabouts.note_silent()
            raise
        except RisTestbedError as error:
            self._whereabouts.note_unconfirmed()
            if isinstance(error, DeviceError):
                error.device = self.key
            raise
        except Exception as error:  # from a user's class. Whoever silences warns of a DeviceError, and tries again
            self._whereabouts.note_unconfirmed()
            cause = f"{type(error).__name__}: {error}"
            raise DeviceError(f"{self.name} could not be switched off: {cause}", self.key) from error
        return self._whereabouts.note_silent()

    def _transmit(self, iq: IQ) -> None:
        with self.lock:
            self._paused = False
            if self._whereabouts:
                self._whereabouts.remember()  # another program may have closed this radio since it was opened here
            self._radio.transmit(iq)

    def _stop(self) -> None:
        with self.lock:
            self._paused = False
            self._silence(self._radio.stop)

    def _check_frequency(self, frequency_hz: float) -> float:
        return frequency_hz  # the radio's own refusal says more, such as how to unlock it

    def _check_sample_rate(self, sample_rate_hz: float) -> float:
        return sample_rate_hz
