"""A network analyser on a loopback port, with the few SCPI commands of a Keysight PNA that one S21 sweep needs."""

import re
import socketserver
import threading
from collections import deque

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.settings import Range
from firmware_interface.stage import Stage
from sim.emulators.faults import Faults
from sim.emulators.loopback_server import LoopbackServer

FREQUENCY_HZ = Range(10e6, 110e9, 1)
POINTS = Range(1, 100_001, 1)
POWER_DBM = Range(-90, 20)

_MAX_LINE_BYTES = 4096
_KEPT_ERRORS = 100
_KEYWORDS = (
    "CALCulate CONTinuous ERRor EXTended FORMat FREQuency IMMediate INITiate MODify OUTPut PARameter POINts POWer "
    "SENSe SOURce STARt STATe SWEep SYSTem"
)
_SHORT_FORMS = {keyword.upper(): re.sub("[a-z]", "", keyword) for keyword in _KEYWORDS.split()}
_SWITCH = {"ON": True, "1": True, "OFF": False, "0": False}


class _RefusedError(Exception):
    """Holds an entry for the error queue."""


class ScpiAnalyser:
    """Its ports are on the antennas of tx and rx. A number outside its range becomes the nearest one inside."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._errors: deque[str] = deque(maxlen=_KEPT_ERRORS)
        self.preset()

    def preset(self) -> None:
        self.start_hz, self.stop_hz, self.points = FREQUENCY_HZ.low, FREQUENCY_HZ.high, 201
        self.power_dbm, self.output_on, self.continuous, self.parameter = 0.0, True, True, "S11"
        self._trace = np.zeros(self.points, complex)

    def execute(self, message: str) -> list[str]:
        """The answers to one line of commands. As on a real one, a refused query has none."""
        answers, branch = [], ""
        for command in filter(str.strip, message.upper().split(";")):
            header, *argument = command.split(maxsplit=1)
            if not header.startswith("*"):
                header = header[1:] if header.startswith(":") else branch + header
                branch = header[: header.rfind(":") + 1]
            try:
                if (answer := self._obey(_short_form(header), "".join(argument).strip(" '\"\r\n"))) is not None:
                    answers.append(answer)
            except _RefusedError as error:
                self._errors.append(str(error))
            except InputError as error:
                self._errors.append(f'-200,"Execution error: {error}"'.replace(";", ","))
            except (KeyError, ValueError):
                self._errors.append('-224,"Illegal parameter value"')
        return answers

    def _obey(self, header: str, argument: str) -> str | None:
        match header, argument:
            case "*IDN?", "":
                return "ris-testbed,Emulated analyser,0,1"
            case "*OPC?", "":
                return "+1"
            case "SYST:ERR?", "":
                return self._errors.popleft() if self._errors else '+0,"No error"'
            case "SENS:FREQ:STAR?", "":
                return f"{self.start_hz:+.11E}"
            case "SENS:FREQ:STOP?", "":
                return f"{self.stop_hz:+.11E}"
            case "SENS:SWE:POIN?", "":
                return f"{self.points:+d}"
            case "CALC:DATA?", "SDATA":
                if self.continuous:
                    self._sweep()
                return ",".join(f"{part:+.11E}" for part in self._trace.view(float))
            case "*RST", "":
                self.preset()
            case "*CLS", "":
                self._errors.clear()
            case "SENS:FREQ:STAR", _:
                self.start_hz = FREQUENCY_HZ.nearest(float(argument))
                self.stop_hz = max(self.stop_hz, self.start_hz)
            case "SENS:FREQ:STOP", _:
                self.stop_hz = FREQUENCY_HZ.nearest(float(argument))
                self.start_hz = min(self.start_hz, self.stop_hz)
            case "SENS:SWE:POIN", _:
                self.points = int(POINTS.nearest(float(argument)))
            case "SOUR:POW", _:
                self.power_dbm = POWER_DBM.nearest(float(argument))
            case "OUTP" | "OUTP:STAT", _:
                self.output_on = _SWITCH[argument]
            case "INIT:CONT", _:
                self.continuous = _SWITCH[argument]
            case "INIT" | "INIT:IMM", "":
                self._sweep()
            case "CALC:PAR:MOD:EXT", "S11" | "S12" | "S21" | "S22":
                self.parameter = argument
            case ("*WAI", "") | ("CALC:PAR:MNUM", "1") | ("SENS:SWE:TYPE", "LIN" | "LINEAR"):
                pass
            case "FORM" | "FORM:DATA", "ASC" | "ASCII" | "ASC,0" | "ASCII,0":
                pass
            case _:
                raise _RefusedError('-113,"Undefined header"')
        return None

    def _sweep(self) -> None:
        """The antennas are perfectly matched, so S11 and S22 are zero."""
        self._trace = np.zeros(self.points, complex)
        if self.output_on and self.parameter in ("S21", "S12"):
            self._trace = self._stage.s21(np.linspace(self.start_hz, self.stop_hz, self.points))


def _short_form(header: str) -> str:
    """ "SENS:FREQ:STAR?" for "SENSE1:FREQUENCY:START?". There is one channel, whose number may be left out."""
    return re.sub("([A-Z]+)1?", lambda keyword: _SHORT_FORMS.get(keyword[1], keyword[1]), header)


class AnalyserServer(LoopbackServer):
    """Serves an `analyser` at the VISA `resource` until `close`."""

    def __init__(self, stage: Stage) -> None:
        self.analyser = ScpiAnalyser(stage)
        self.faults = Faults()
        self.lock = threading.Lock()
        super().__init__(_Client)
        self.resource = f"TCPIP::{self.host}::{self.port}::SOCKET"

    def reboot(self) -> None:
        self.drop_connections()
        with self.lock:
            self.analyser.preset()


class _Client(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: AnalyserServer

    def handle(self) -> None:
        while line := self.rfile.readline(_MAX_LINE_BYTES).decode("latin-1"):
            fault = self.server.faults.take(line)
            kind = fault and fault.kind
            if kind == "reboot":
                self.server.reboot()
                return
            if kind == "dropped_connection":
                self.server.drop_connections()
                return
            with self.server.lock:
                answers = self.server.analyser.execute(line)
            if answers and kind != "lost_reply":
                self.server.closing.wait(fault.delay_s if fault else 0.0)
                self.wfile.write(";".join(answers).encode() + b"\n")
