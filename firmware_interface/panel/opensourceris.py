"""The OpenSourceRIS panel (github.com/mheinri/OpenSourceRIS), firmware 1.1."""

import re

import msgspec

from firmware_interface.panel.described import QUIET_S, DescribedPanel, ReplyError
from firmware_interface.panel.line import Line
from firmware_interface.panel.settings import PanelDescription, SerialPanelSettings
from firmware_interface.settings import Backend, DeviceInfo

_RESET_S = 1.5


class OpenSourceRis(DescribedPanel):
    """Opening it leaves the pattern as it was, and so does closing it."""

    restart_banner = b"#READY"

    def __init__(self, settings: SerialPanelSettings) -> None:
        description = PanelDescription(
            **msgspec.structs.asdict(settings.layout),
            prefix="!0x",
            ok_reply="#OK\n",
            resync="\r",
            read_command="?Pattern\n",
            read_prefix="#0X",
        )
        super().__init__(settings, description)

    def reset(self) -> None:
        """Restart the controller, which turns every element OFF."""
        with self._lock:
            self._shown = None
            self._query(b"!Reset\n", rb"#READY!?\n", _RESET_S)
            self._shown, self._restarted = self.layout.plain_reflector(), False

    def supply_v(self) -> float:
        """The voltage at the barrel jack, good to 0.1 V. It reads near 0 on USB power alone."""
        return float(self._query(b"?Vext\n", rb"#(\d+\.\d+) V\n")[1])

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
        self._restarted = False
        return DeviceInfo(f"OpenSourceRIS {self.layout.rows} x {self.layout.columns}", serial, backend)
