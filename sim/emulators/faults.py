"""Faults that a test arms and an emulator then commits, once each."""

import threading
from dataclasses import dataclass
from typing import Literal

FaultKind = Literal["dropped_connection", "late_reply", "short_read", "lost_reply", "reboot"]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    command: str = ""
    """Text that the command must hold. By default the next command of any kind is hit."""
    delay_s: float = 0.0
    """How late a late reply is."""


class Faults:
    """The faults still waiting for their command."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.pending: list[Fault] = []

    def inject(self, kind: FaultKind, command: str = "", delay_s: float = 0.0, times: int = 1) -> None:
        with self._lock:
            self.pending += [Fault(kind, "READBUF" if kind == "short_read" else command, delay_s)] * times

    def take(self, command: str) -> Fault | None:
        with self._lock:
            fault = next((fault for fault in self.pending if fault.command.upper() in command.upper()), None)
            if fault:
                self.pending.remove(fault)
            return fault
