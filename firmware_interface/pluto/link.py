"""A Pluto that stays usable: calls run under a watchdog, and any error leads to a new connection."""

import errno
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from firmware_interface.call_thread import CallThread
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.pluto.library import load_libiio
from firmware_interface.pluto.session import PlutoSession
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import DeviceInfo

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_WAIT_S = 0.2
_CHECK_CONNECTION = "Check its cable and power, and that `iio_info -s` lists it under this uri"
_REMEDIES = {
    errno.EACCES: "Install the udev rule 53-adi-plutosdr-usb.rules, or use an ip: uri",
    errno.EBUSY: "Another program is using it: stop that program, then run `ris-testbed silence`",
    errno.EINVAL: "Reboot the radio, and if that does not help, send the log of `ris-testbed doctor --trace`",
    errno.EIO: "This often means weak USB power: feed the radio's second socket, or use a powered hub",
    errno.ENODEV: "It was unplugged, and a usb: uri changes each time: `iio_info -s` lists the new one",
    errno.ENOMEM: "It has no memory for so many samples: use fewer",
    errno.ENOTTY: "Check the uri",
    errno.EPROTO: "Check that no other program is using it",
}


class PlutoConnection:
    """The way to one radio, which a transmitter and a receiver may share. Connecting changes nothing on it."""

    def __init__(self, device: str, settings: PlutoSettings) -> None:
        load_libiio()  # a slow import must not count against the radio
        self.name = f"{device} ({settings.uri})"
        self.device = device
        """The name that its errors carry."""
        self.lock = threading.RLock()
        self.restorers: list[Callable[[PlutoSession], None]] = []
        """Each user's way to bring a newly connected radio to the state it should be in."""
        self.connections = 0
        self._settings = settings
        self._serial = settings.serial
        self._session: PlutoSession | None = None
        self._worker = CallThread(self.name)
        self._closed = False
        self.info: DeviceInfo
        self.firmware: str
        try:
            self.run(lambda _: None)
        except BaseException:
            self.close()
            raise

    @property
    def connected(self) -> bool:
        return self._session is not None

    def run(self, operation: Callable[[PlutoSession], T], duration_s: float = 0.0) -> T:
        """Run `operation`, which must be safe to repeat and needs `duration_s` on top of the usual time-outs."""
        with self.lock:
            try:
                session = self._session or self._connect()
                try:
                    return self._watch(session, operation, duration_s)
                except OSError as error:
                    log.warning("%s: %s; reconnecting", self.name, _cause(error))
                    return self._watch(self._connect(), operation, duration_s)
            except OSError as error:
                remedy = _REMEDIES.get(error.errno or 0, _CHECK_CONNECTION)
                raise DeviceError(f"{self.name}: {_cause(error)}. {remedy}.", self.device) from error
            except KeyError as error:
                raise DeviceError(f"{self.name} has no setting {error}: update its firmware.", self.device) from error

    def tidy(self, chore: Callable[[PlutoSession], None]) -> None:
        """Start `chore` without waiting for it. If the radio fails meanwhile, the next call meets that too."""
        with self.lock:
            if session := self._session:
                self._worker.submit(partial(chore, session))

    def make_way(self) -> None:
        """End a capture in flight, so that closing, and with it silence, does not wait for its samples."""
        if session := self._session:
            session.interrupt_read()

    def require_serial(self, serial: str | None) -> None:
        if serial is not None and self.info.serial.lower() != serial.strip().lower():
            raise InputError(
                f'{self.name} has serial number "{self.info.serial}", not "{serial}": another radio is at this uri. '
                "Correct uri or serial in the rig file; `iio_info -s` lists both."
            )

    def release(self, restore: Callable[[PlutoSession], None]) -> None:
        """Take one user off the link. The last one closes it."""
        with self.lock:
            self.restorers = [other for other in self.restorers if other != restore]
            if not self.restorers:
                self.close()

    def close(self) -> None:
        with self.lock:
            if self._closed:
                return
            self._closed = True
            if session := self._session:
                self._session = None
                # Waiting frees a usb: interface for whoever opens it next.
                freed = threading.Event()
                self._worker.submit(session.close).add_done_callback(lambda _: freed.set())
                freed.wait(self._settings.timeout_s)
            self._worker.retire()

    def _connect(self) -> PlutoSession:
        if self._closed:
            raise DeviceError(f"{self.name} is closed: use it inside the `with open_rig(...)` block", self.device)
        session = PlutoSession(self.name, self.device, self._settings.timeout_s)
        try:
            self.info = self._watch(session, partial(PlutoSession.connect, uri=self._settings.uri), 0.0)
            self.firmware = session.firmware
            self.require_serial(self._serial)
            self._serial = self.info.serial  # a swapped cable must not hand the run to another radio
            for restore in self.restorers:
                self._watch(session, restore, 0.0)
        except BaseException:
            self._worker.submit(session.close)
            raise
        self._session = session
        self.connections += 1
        return session

    def _watch(self, session: PlutoSession, operation: Callable[[PlutoSession], T], duration_s: float) -> T:
        """After any failure the session is dropped: libiio would hand a late reply to the next request."""
        limit_s = 2 * self._settings.timeout_s + duration_s
        waited_s, calibrated_s = 0.0, session.calibration_s
        outcome = self._worker.submit(partial(operation, session))
        try:
            # On Windows, Ctrl-C is noticed only between waits.
            while not outcome.done() and waited_s < limit_s + max(session.calibration_s - calibrated_s, 0):
                with suppress(TimeoutError):
                    outcome.exception(_LONGEST_WAIT_S)
                waited_s += _LONGEST_WAIT_S
            return outcome.result(0)
        except (KeyboardInterrupt, SystemExit):
            session.interrupt_read()  # nobody wants those samples now, and silence must not queue behind them
            raise
        except OSError:
            self._session = None
            session.cancel()
            self._worker.submit(session.close)
            if outcome.done():
                raise
            self._worker.retire()
            self._worker = CallThread(self.name)
            raise OSError(errno.ETIMEDOUT, f"no answer within {waited_s:.3g} s") from None


def _cause(error: OSError) -> str:
    # libiio reports both a time-out and a closed socket as a broken pipe. On Windows its bindings may lose the cause.
    return "the radio does not answer" if error.errno in (errno.EPIPE, 0) else error.strerror or str(error)
