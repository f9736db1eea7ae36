"""A turntable on the X axis of a Grbl 1.1 controller whose steps are set to one degree a unit.

[instruments.turntable]
device = "turntable.py:Turntable"
port = "/dev/ttyACM0"
"""

import re
import time

import serial

from testbed import DeviceError, DeviceSetup, Instrument, Range

ANGLES_DEG = Range(-180, 180)  # further would wind up the panel's cables
ARRIVED_DEG = 0.1
REPLY_S = 3.0  # long enough for an Arduino to restart


class Turntable(Instrument):
    """A positive angle faces the panel to the right.

    An Arduino restarts when its port opens, and counts from where the table then stands. So closing turns it back to 0.
    After a killed program, turn it back by hand.
    """

    def __init__(self, setup: DeviceSetup, port: str, settle_s: float = 0.5, longest_turn_s: float = 60.0) -> None:
        super().__init__(f"{setup.name} ({port})")
        self._settle_s, self._longest_turn_s = settle_s, longest_turn_s
        self._line = serial.serial_for_url(port, 115_200, timeout=REPLY_S, exclusive=True)
        try:
            self._ask("\x18", "Grbl 1")  # a soft reset, which it answers with its version
        except BaseException:
            self._line.close()
            raise

    def turn(self, angle_deg: float) -> None:
        """Return once the table stands still at this angle."""
        angle_deg = ANGLES_DEG.check(angle_deg, f"{self.name}: angle_deg")
        self._ask(f"G21 G53 G0 X{angle_deg:.3f}\n", "ok")  # this only means that the move is queued
        give_up_s = time.monotonic() + self._longest_turn_s
        while time.monotonic() < give_up_s:
            state, now_deg = self._status()
            if state == "Idle" and abs(now_deg - angle_deg) < ARRIVED_DEG:
                time.sleep(self._settle_s)  # the panel sways
                return
            time.sleep(0.1)
        raise DeviceError(f"{self.name} has not reached {angle_deg:g}° in time: check it, or raise longest_turn_s")

    def angle_deg(self) -> float:
        return self._status()[1]

    def _status(self) -> tuple[str, float]:
        report = self._ask("?", r"<([^|]+)\|MPos:([-.\d]+)")
        return report[1], float(report[2])

    def _ask(self, command: str, answer: str) -> re.Match[str]:
        self._line.reset_input_buffer()  # an interrupted call may have left its answer
        self._line.write(command.encode())
        while line := self._line.readline().decode("latin-1"):
            if found := re.match(answer, line):
                return found
            if line.startswith(("error", "ALARM", "Grbl")):  # after a restart it has lost its angle
                raise DeviceError(f"{self.name} answered {command!r} with {line.strip()}: see Grbl's manual")
        raise DeviceError(f"{self.name} did not answer {command!r}: check its port and its power")

    def _close(self) -> None:
        with self._line:
            self.turn(0)
