"""A panel that takes one frame per pattern over a serial line."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from firmware_interface.contract import Panel
from firmware_interface.errors import DeviceError
from firmware_interface.layout import Pattern
from firmware_interface.panel.controller import Controller, PatternLostError
from firmware_interface.panel.line import Line
from firmware_interface.panel.payload import PayloadFormat
from firmware_interface.panel.settings import PanelDescription
from firmware_interface.settings import DeviceInfo

log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 4
QUIET_S = 0.03
"""A line that is silent for this long has nothing more to say: no USB bridge holds a reply back for longer."""

_RESTARTED = (
    "restarted or was unplugged, so readings since the last pattern may be of a blank panel. "
    "Repeat them. If it recurs, check the cable and the supply."
)
_SHARED = (
    "took a pattern from another program, so readings since our last pattern may be of that one. "
    "Stop the program, and repeat them."
)


class ReplyError(Exception):
    """The controller's answer was missing or wrong."""


class DescribedPanel(Panel):
    """Keeps one command in flight. After any doubt it resynchronises, so no reply is taken for a later one's."""

    restart_banner: bytes | None = None
    only_acknowledges_patterns = False
    """If set, an acknowledgement that comes between our commands means that another program sent a pattern."""

    def __init__(self, controller: Controller, description: PanelDescription) -> None:
        super().__init__(controller.name, controller.layout)
        self._controller = controller
        self._description = description
        self._payload = PayloadFormat(description)
        self._payload_bytes = len(self._payload.encode(description.layout.plain_reflector()))
        self._prefixes = [description.prefix if prefix is None else prefix for prefix in controller.prefixes]
        self._lock = threading.RLock()
        self._line: Line | None = None
        self._in_step = False
        self._unreported_change = ""
        """What has changed the elements unasked, and has not yet been reported."""
        self._shown: Pattern | None = None
        replies = [_bytes(reply) for reply in (description.ok_reply, description.error_reply) if reply]
        self._acknowledgement = re.compile(b"|".join(map(re.escape, sorted(replies, key=len, reverse=True))))
        self._read_reply = re.compile(
            re.escape(_bytes(description.read_prefix))
            + b"(%b)" % self._payload.expression()
            + re.escape(_bytes(description.terminator))
        )
        try:
            self._info = self._identify()
        except BaseException:
            self.close()
            raise

    def info(self) -> DeviceInfo:
        return self._info

    def _identify(self) -> DeviceInfo:
        if self._description.read_command:
            self._read_pattern()
        else:
            self._set_pattern(self.layout.plain_reflector())  # the only way to know what it shows
        return DeviceInfo(f"home-built {self._description.rows} x {self._description.columns} panel", "", "hardware")

    def _set_pattern(self, pattern: Pattern) -> None:
        with self._lock:
            was_showing, self._shown = self._shown, None
            self._exchange(lambda line: self._show(line, pattern))
            self._shown = pattern
            self._report_change(was_showing)

    def _read_pattern(self) -> Pattern:
        with self._lock:
            if not self._description.read_command:
                if self._shown is None:
                    raise DeviceError(
                        f"{self.name}: the last pattern was not accepted, and it cannot be asked", "panel"
                    )
                return self._shown.copy()
            pattern = self._exchange(self._ask_pattern)
            self._report_change(self._shown)
            return pattern

    def _report_change(self, was_showing: Pattern | None) -> None:
        """The elements changed at an unknown time. Put them back, and disown the readings since."""
        change, self._unreported_change = self._unreported_change, ""
        if change and was_showing is not None:
            if (pattern := self._shown) is not None and not self.closed:
                self._exchange(lambda line: self._show(line, pattern))
            raise PatternLostError(f"{self.name} {change}", "panel")

    def _exchange(self, command: Callable[[Line], T]) -> T:
        """Run `command`, which must be safe to repeat."""
        with self._lock:
            for attempt in range(1, ATTEMPTS + 1):
                self._require_open()
                if self._controller.closing.is_set():
                    raise DeviceError(f"{self.name} was closed before it had answered", "panel")
                line = self._line or self._open_line()
                try:
                    # Cleared first, so that Ctrl-C in mid-command also leads to a resynchronisation.
                    in_step, self._in_step = self._in_step, False
                    if in_step:
                        self._note_other_writer(line)
                    else:
                        self._resynchronise(line)
                    start = len(line.heard)
                    result = command(line)
                    if attempt > 1 and not self._description.read_command:
                        self._await_late_replies(line, start)
                    self._in_step = True
                    return result
                except ReplyError as error:
                    cause = f"{error} (heard {bytes(line.heard[-80:])!r})" if line.heard else str(error)
                except OSError as error:
                    cause = f"the port failed: {error}"
                    line.close()
                    self._line, self._unreported_change = None, _RESTARTED
                finally:
                    self._note_restart(line)
                if not self._controller.closing.is_set():
                    log.warning("%s: %s, attempt %d of %d", self.name, cause, attempt, ATTEMPTS)
            raise DeviceError(
                f"{self.name}: {cause}, {ATTEMPTS} times running. Check that it has power, that port is the panel's, "
                "and that model in the rig file matches its firmware.",
                "panel",
            )

    def _await_late_replies(self, line: Line, start: int) -> None:
        """The reply that was taken may have been an earlier attempt's, with this attempt's still to come.

        What was heard before `start` came before this attempt.
        """
        line.drain(self._controller.timeout_s)
        refusal = self._description.error_reply
        if refusal and _bytes(refusal) in self._acknowledgement.findall(bytes(line.heard), start):
            raise ReplyError("the pattern was refused")

    def _note_restart(self, line: Line) -> None:
        banner = self.restart_banner
        if banner and banner in line.heard:
            self._unreported_change = _RESTARTED
        line.heard.clear()

    def _note_other_writer(self, line: Line) -> None:
        """The port's lock stops neither root nor a program that opened it first. Call this with no reply due."""
        if self.only_acknowledges_patterns:
            line.drain(0.0)
            if self._acknowledgement.search(line.heard):
                self._unreported_change = _SHARED

    def _open_line(self) -> Line:
        self._line = Line(self._controller, self._description, self._payload_bytes)
        self._controller.closing.wait(self._description.startup_s)
        return self._line

    def _resynchronise(self, line: Line) -> None:
        line.send(_bytes(self._description.resync))
        line.drain(QUIET_S)
        if self._description.read_command:
            self._ask_pattern(line)  # replies keep their order, so none is still due after this one

    def _show(self, line: Line, pattern: Pattern) -> None:
        rows = self._description.rows
        for index, prefix in enumerate(self._prefixes):
            self._send_frame(line, prefix, pattern[index * rows : (index + 1) * rows])
        if self._description.settle_s:
            time.sleep(self._description.settle_s)

    def _send_frame(self, line: Line, prefix: str, pattern: Pattern) -> None:
        description = self._description
        frame = _bytes(prefix) + self._payload.encode(pattern) + _bytes(description.terminator)
        what = "the pattern" if len(self._prefixes) == 1 else f"the pattern of the tile with prefix {prefix!r}"
        if description.delay_s is not None:
            line.drain(0.0)
            line.send(frame)
            time.sleep(len(frame) * line.byte_s + description.delay_s)
        elif not (reply := line.ask(frame, self._acknowledgement)):
            raise ReplyError(f"{what} was not acknowledged")
        elif reply[0].decode("latin-1") != description.ok_reply:
            raise ReplyError(f"{what} was refused")

    def _ask_pattern(self, line: Line) -> Pattern:
        reply_s = self._payload_bytes * line.byte_s
        if not (reply := line.ask(_bytes(self._description.read_command or ""), self._read_reply, reply_s)):
            raise ReplyError("it did not report its pattern")
        if (pattern := self._payload.decode(reply[1])) is None:
            raise ReplyError("it reported bits that are not among the description's codes")
        return pattern

    def _close(self) -> None:
        with self._lock:
            if line := self._line:
                self._line = None
                try:
                    line.drain(0.0)
                    if self._in_step:
                        self._note_other_writer(line)
                    self._note_restart(line)
                except OSError:
                    self._unreported_change = _RESTARTED
                finally:
                    line.close()
                self._report_change(self._shown)


def _bytes(text: str) -> bytes:
    return text.encode("latin-1")
