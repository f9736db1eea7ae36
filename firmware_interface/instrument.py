"""A device that is neither a radio nor a panel, and whose calls are the user's to choose."""

import inspect
import logging
import threading
from contextlib import ExitStack, nullcontext
from functools import wraps
from typing import Any, cast

from firmware_interface.contract import Device, Method, blames_device
from firmware_interface.errors import DeviceError

LONGEST_CALL_S = 10.0
"""How long `silence` waits for another thread's call, which might switch the output on afterwards."""

_log = logging.getLogger(__name__)


class Instrument(Device):
    """The base class of a device that is neither a radio nor a panel, such as a turntable.

    Its public methods can be called in this process and through a node.

    One with `s21(frequencies_hz)`, which gives a complex gain for each frequency, can read powers for a search.
    One that transmits, such as a signal generator, supplies `_silence`, which switches its output off.
    """

    kind = "instrument"
    key = "instrument"
    transmits = False
    """Whether it has a `_silence`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.times_silenced = 0
        """Counts the calls of `_silence`, so that a sweep notices that what it had set is undone."""
        self._one_call_at_a_time = threading.RLock()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.transmits = cls._silence is not Instrument._silence
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and _is_call(name):
                setattr(cls, name, blames_device(_while_open(method)))

    def silence(self) -> None:
        """Switch its output off, if it transmits. Safe to repeat."""
        if self.closed or not self.transmits:
            return
        with ExitStack() as stack:
            if self._one_call_at_a_time.acquire(timeout=LONGEST_CALL_S):
                stack.callback(self._one_call_at_a_time.release)
            self.times_silenced += 1
            try:
                self._silence()
            except Exception as error:  # a bug too, since whoever silences tries again only after a DeviceError
                _log.warning("%s may still be transmitting", self.name)  # the error is dropped after an earlier one
                cause = f"{type(error).__name__}: {error}"
                raise DeviceError(f"{self.name} could not be switched off: {cause}", self.key) from error

    @blames_device
    def close(self) -> None:
        """Silence and release it. `_close` may still use the instrument's calls, as to turn a table home."""
        if self.closed:
            return
        with ExitStack() as stack:  # each step is taken even if the one before has failed
            stack.callback(setattr, self, "closed", True)
            stack.callback(self._close)
            self.silence()

    def calls(self) -> tuple[str, ...]:
        """The names of its own public methods."""
        return tuple(name for name in dir(type(self)) if _is_call(name) and callable(getattr(type(self), name)))

    def _silence(self) -> None:
        """Switch the output off. An instrument that cannot transmit leaves this out."""


def _is_call(name: str) -> bool:
    return not name.startswith("_") and not hasattr(Instrument, name)


def _while_open(method: Method) -> Method:
    @wraps(method)
    def checked(instrument: Instrument, *positional: Any, **named: Any) -> Any:
        with instrument._one_call_at_a_time if instrument.transmits else nullcontext():
            instrument._require_open()
            return method(instrument, *positional, **named)

    return cast(Method, checked)
