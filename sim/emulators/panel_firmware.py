"""The OpenSourceRIS firmware 1.1 as a state machine. Time is passed in, so nothing here waits."""

import re
import string
from collections import deque
from collections.abc import Callable

import numpy as np

from firmware_interface.layout import PanelLayout, Pattern
from sim.emulators.faults import Faults

BAUD = 115_200
BYTE_S = 10 / BAUD
LATCH_S = 1e-4
BOOT_S = 0.53
SUPPLY_V = 9.14

_STORABLE = {"!": frozenset(string.ascii_uppercase + string.digits + "-="), "?": frozenset(string.ascii_uppercase)}


class PanelFirmware:
    """`on_latch` is told each pattern as the elements switch. Other sizes than 16 x 16 follow the same rules.

    So do more states than two, as a home-built controller might: each element's number takes `layout.bits`.
    """

    def __init__(self, layout: PanelLayout, on_latch: Callable[[Pattern], None]) -> None:
        self.faults = Faults()
        self.pattern = layout.plain_reflector()
        self._layout = layout
        self._on_latch = on_latch
        self._digits = 2 * -(-layout.size * layout.bits // 8)
        self._shifts = np.arange(layout.bits)[::-1]
        self._capacity = max(128, self._digits + 64)
        self._mode = ""
        self._buffer = ""
        self._bluetooth_key = "123456"
        self._replying_until_s: float | None = None
        self._deaf_until_s = -np.inf
        self._due: deque[tuple[float, Pattern | bytes]] = deque()

    @property
    def next_due_s(self) -> float | None:
        return self._due[0][0] if self._due else None

    def receive(self, byte: int, time_s: float) -> None:
        """Take one byte, whose stop bit ends at `time_s`."""
        if time_s < self._deaf_until_s:
            return
        if self._replying_until_s is not None and time_s >= self._replying_until_s:
            # Only the mode is reset: what was stored during the reply stays, and spoils the next command.
            self._mode, self._replying_until_s = "", None
        character = bytes([byte]).upper().decode("latin-1")
        if len(self._buffer) >= self._capacity:
            self._mode = self._buffer = ""
        elif not self._mode and character in _STORABLE:
            self._mode = character
        elif self._mode and (character == "\n" or character in _STORABLE[self._mode]):
            self._buffer += character
            if character == "\n" and self._replying_until_s is None:
                self._execute(time_s)
        else:
            self._mode = self._buffer = ""

    def advance(self, time_s: float) -> bytes:
        """Latch what is due by `time_s`, and return the replies that have left by then."""
        sent = b""
        while self._due and self._due[0][0] <= time_s:
            _, event = self._due.popleft()
            if isinstance(event, bytes):
                sent += event
            else:
                self.pattern = event
                self._on_latch(event)
        return sent

    def reboot(self, time_s: float) -> None:
        banner = (
            "\nOpen Source RIS\nFirmware version: 1.1\nSerial no.:   0\n"
            f"Row count: {self._layout.rows}\nColumn count: {self._layout.columns}\n\n#READY!\n"
        )
        self._mode, self._buffer, self._replying_until_s = "", "", None
        self._deaf_until_s = time_s + BOOT_S + len(banner) * BYTE_S
        self._due = deque([(time_s, self._layout.plain_reflector()), (self._deaf_until_s, banner.encode())])

    def _execute(self, time_s: float) -> None:
        command, self._buffer = self._mode + self._buffer[:-1], ""
        fault = self.faults.take(command)
        if command == "!RESET" or (fault and fault.kind == "reboot"):
            self.reboot(time_s)
            return
        reply, busy_s = self._answer(command, time_s)
        done_s = time_s + busy_s + len(reply) * BYTE_S
        if reply and not (fault and fault.kind == "lost_reply"):
            self._due.append((done_s + (fault.delay_s if fault else 0.0), reply.encode()))
        # The real firmware has no such query, so this reply must not keep the parser busy.
        if reply and command != "?EMULATED":
            self._replying_until_s = done_s
        else:
            self._mode = ""

    def _answer(self, command: str, time_s: float) -> tuple[str, float]:
        """The reply, which is empty for anything but an exact match, and the work before it in seconds."""
        if re.fullmatch(f"!0X[0-9A-F]{{{self._digits}}}", command):
            layout = self._layout
            bits = np.unpackbits(np.frombuffer(bytes.fromhex(command[3:]), np.uint8), count=layout.size * layout.bits)
            states = bits.reshape(*layout.shape, layout.bits) @ (1 << self._shifts)
            if states.max() >= layout.states:
                return "", 0.0
            self._due.append((time_s + LATCH_S, states.astype(layout.dtype)))
            return "#OK\n", LATCH_S
        if re.fullmatch("!BT-KEY=[0-9]{6}", command):
            is_new, self._bluetooth_key = command[-6:] != self._bluetooth_key, command[-6:]
            return "#OK\n", 3.0 if is_new else 1.8
        if command == "?PATTERN":
            held = next((event for _, event in reversed(self._due) if not isinstance(event, bytes)), self.pattern)
            return f"#0X{np.packbits(held[..., None] >> self._shifts & 1).tobytes().hex().upper()}\n", 0.0
        queries = {"?VEXT": f"#{SUPPLY_V:05.2f} V\n", "?SERIALNO": "#SerNo:   0\n", "?EMULATED": "#EMULATED\n"}
        return queries.get(command, ""), 0.0
