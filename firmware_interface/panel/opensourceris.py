"""The OpenSourceRIS panel (github.com/mheinri/OpenSourceRIS), firmware 1.1."""

import math
import re
import time

from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.panel.controller import Controller
from firmware_interface.panel.described import QUIET_S, DescribedPanel, ReplyError
from firmware_interface.panel.line import Line
from firmware_interface.panel.settings import PanelDescription
from firmware_interface.settings import Backend, DeviceInfo

_RESET_S = 1.5
_FRAMING_BYTES = len("!0x\n#OK\n")


def describe_frames(layout: PanelLayout) -> PanelDescription:
    """A controller for one tile of this layout that speaks the OpenSourceRIS frames."""
    return PanelDescription(
        rows=layout.rows,
        columns=layout.columns,
        pitch_x_m=layout.pitch_x_m,
        pitch_y_m=layout.pitch_y_m,
        states=layout.states,
        prefix="!0x",
        ok_reply="#OK\n",
        resync="\r",
        read_command="?Pattern\n",
        read_prefix="#0X",
    )


class OpenSourceRis(DescribedPanel):
    """Opening it leaves the pattern as it was, and so does closing it."""

    restart_banner = b"#READY"
    only_acknowledges_patterns = True

    def __init__(self, controller: Controller) -> None:
        self._timings_s: dict[str, float] = {}
        super().__init__(controller, describe_frames(controller.layout))

    def status(self) -> dict[str, str | float]:
        """`supply_v` and, once a pattern is set, its bytes' time on the line and the fastest that one has taken."""
        return {"supply_v": self.supply_v(), **self._timings_s}

    def reset(self) -> None:
        """Restart the controller, which turns every element OFF."""
        with self._lock:
            self._shown = None
            self._query(b"!Reset\n", rb"#READY!?\n", _RESET_S)
            self._shown, self._unreported_change = self.layout.plain_reflector(), ""

    def supply_v(self) -> float:
        """The voltage at the barrel jack, good to 0.1 V. It reads near 0 on USB power alone."""
        return float(self._query(b"?Vext\n", rb"#(\d+\.\d+) V\n")[1])

    def _show(self, line: Line, pattern: Pattern) -> None:
        started_s = time.perf_counter()
        super()._show(line, pattern)
        fastest_s = min(time.perf_counter() - started_s, self._timings_s.get("fastest_pattern_s", math.inf))
        line_bytes = _FRAMING_BYTES + 2 * math.ceil(self.layout.size / 8)
        self._timings_s = {"pattern_line_s": line_bytes * line.byte_s, "fastest_pattern_s": fastest_s}

    def _query(self, command: bytes, reply: bytes, extra_s: float = 0.0) -> re.Match[bytes]:
        def ask(line: Line) -> re.Match[bytes]:
            if not (found := line.ask(command, re.compile(reply), extra_s)):
                raise ReplyError(f"it did not answer {command.decode().strip()}")
            return found

        return self._exchange(ask)

    def _identify(self) -> DeviceInfo:
        def is_emulated(line: Line) -> bool:
            line.send(b"?Emulated\n")  # the real firmware ignores a query that it does not know
            line.drain(QUIET_S)
            self._ask_pattern(line)
            return b"#EMULATED\n" in line.heard

        backend: Backend = "emulated" if self._exchange(is_emulated) else "hardware"
        serial = self._query(b"?SerialNo\n", rb"#SerNo: *(\d+)\n")[1].decode()
        self._unreported_change = ""
        return DeviceInfo(f"OpenSourceRIS {self.layout.rows} x {self.layout.columns}", serial, backend)
