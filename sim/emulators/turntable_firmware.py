"""A turntable on the X axis of a Grbl 1.1 controller, at one degree a unit. Time is passed in, so nothing waits."""

import re
from collections import deque
from collections.abc import Callable

import numpy as np

from sim.emulators.faults import Faults

SPEED_DEG_PER_S = 180.0
STEPS_PER_DEG = 80
BANNER = b"\r\nGrbl 1.1h ['$' for help]\r\n"

_SOFT_RESET = 0x18
_LINE_CHARACTERS = 80
_OK, _UNSUPPORTED = b"ok\r\n", b"error:20\r\n"
_MOVE = re.compile(r"(?:G(?:0?0|21|53|90))*(?:X([-+]?(?:\d+\.?\d*|\.\d+)))?")


class TurntableFirmware:
    """Knows absolute rapid moves, the status query and the soft reset. `on_arrival` is told each angle reached.

    Like the real one, it acknowledges a move when it has queued it, long before the table arrives.
    """

    def __init__(self, on_arrival: Callable[[float], None]) -> None:
        self.faults = Faults()
        self._on_arrival = on_arrival
        self._line = ""
        self._path = deque([(0.0, 0.0)])
        """(time_s, angle_deg) of the last place reached, and then of each one ahead."""
        self._replies: deque[tuple[float, bytes]] = deque()

    @property
    def next_due_s(self) -> float | None:
        times_s = [self._replies[0][0]] if self._replies else []
        if len(self._path) > 1:
            times_s.append(self._path[1][0])
        return min(times_s, default=None)

    def receive(self, byte: int, time_s: float) -> None:
        """Take one byte, whose stop bit ends at `time_s`."""
        character = chr(byte).upper()
        if byte == _SOFT_RESET:
            self.reboot(time_s)
        elif character == "?":
            state = "Run" if time_s < self._path[-1][0] else "Idle"
            self._reply("?", f"<{state}|MPos:{self._angle_deg(time_s):.3f},0.000,0.000|FS:0,0>\r\n".encode(), time_s)
        elif character in "\r\n":
            line, self._line = self._line, ""
            self._reply(line, self._execute(line, time_s), time_s)
        elif character != " " and len(self._line) < _LINE_CHARACTERS:
            self._line += character

    def advance(self, time_s: float) -> bytes:
        """Arrive where the table is due by `time_s`, and return the replies that have left by then."""
        while len(self._path) > 1 and self._path[1][0] <= time_s:
            self._path.popleft()
            self._on_arrival(self._path[0][1])
        sent = b""
        while self._replies and self._replies[0][0] <= time_s:
            sent += self._replies.popleft()[1]
        return sent

    def reboot(self, time_s: float) -> None:
        """The table stops where it is."""
        if len(self._path) > 1:
            self._path = deque([self._path[0], (time_s, self._angle_deg(time_s))])
        self._line, self._replies = "", deque([(time_s, BANNER)])

    def _angle_deg(self, time_s: float) -> float:
        times_s, angles_deg = zip(*self._path, strict=True)
        return float(np.interp(time_s, times_s, angles_deg))

    def _execute(self, line: str, time_s: float) -> bytes:
        if not (move := _MOVE.fullmatch(line)):
            return _UNSUPPORTED
        if move[1] is not None:
            angle_deg = round(float(move[1]) * STEPS_PER_DEG) / STEPS_PER_DEG
            free_s, last_deg = self._path[-1]
            self._path[-1] = max(free_s, time_s), last_deg
            self._path.append((max(free_s, time_s) + abs(angle_deg - last_deg) / SPEED_DEG_PER_S, angle_deg))
        return _OK

    def _reply(self, command: str, reply: bytes, time_s: float) -> None:
        fault = self.faults.take(command)
        if fault and fault.kind == "reboot":
            self.reboot(time_s)
        elif not (fault and fault.kind == "lost_reply"):
            self._replies.append((time_s + (fault.delay_s if fault else 0.0), reply))
