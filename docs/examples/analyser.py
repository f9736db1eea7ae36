"""A network analyser that speaks the SCPI of a Keysight PNA. It needs `pip install pyvisa pyvisa-py`.

[instruments.analyser]
device = "analyser.py:Analyser"
resource = "TCPIP::192.0.2.7::5025::SOCKET"
"""

import numpy as np
import pyvisa
from numpy.typing import ArrayLike, NDArray

from testbed import DeviceError, DeviceInfo, DeviceSetup, Instrument


class Analyser(Instrument):
    """Port 1 feeds the tx antenna and port 2 the rx antenna. Its bandwidth and calibration stay as you set them."""

    faults = (OSError, pyvisa.Error)

    def __init__(self, setup: DeviceSetup, resource: str, power_dbm: float = -10.0, timeout_s: float = 10.0) -> None:
        super().__init__(f"{setup.name} ({resource})")
        self._resource, self._power_dbm, self._timeout_s, self._limits = resource, power_dbm, timeout_s, setup.limits
        self._identity = self._ask("OUTP OFF", "*IDN?")[0].split(",")

    def info(self) -> DeviceInfo:
        return DeviceInfo(model=self._identity[1], serial=self._identity[2], backend="hardware")

    def s21(self, frequencies_hz: ArrayLike) -> NDArray[np.complex128]:
        """A complex gain for each frequency, from a sweep that starts after this call does."""
        wanted_hz = np.ravel(frequencies_hz).astype(float)
        for edge_hz in (wanted_hz.min(), wanted_hz.max()):
            self._limits.check_band(edge_hz, 0)  # an analyser transmits too
        if np.allclose(wanted_hz, np.linspace(wanted_hz.min(), wanted_hz.max(), len(wanted_hz)), rtol=0, atol=1):
            return self._sweep(wanted_hz[0], wanted_hz[-1], len(wanted_hz))
        return np.concatenate([self._sweep(frequency_hz, frequency_hz, 1) for frequency_hz in wanted_hz])

    def _sweep(self, start_hz: float, stop_hz: float, points: int) -> NDArray[np.complex128]:
        sweep = {"SENS:FREQ:STAR": start_hz, "SENS:FREQ:STOP": stop_hz, "SENS:SWE:POIN": points}
        commands = ["INIT:CONT OFF", "CALC:PAR:MNUM 1", "CALC:PAR:MOD:EXT 'S21'", "SENS:SWE:TYPE LIN", "FORM ASC,0"]
        commands += [f"SOUR:POW {self._power_dbm}", *(f"{key} {value:.0f}" for key, value in sweep.items())]
        accepted = np.array(self._ask(*commands, *(f"{key}?" for key in sweep)), float)
        if not np.allclose(accepted, list(sweep.values()), rtol=1e-8, atol=0.5):
            raise DeviceError(f"{self.name} cannot sweep {sweep}, and took {accepted}: stay within its ranges")
        # In one message, so that the source goes off again even if this program is killed.
        (trace,) = self._ask("OUTP ON", "INIT:IMM", "*WAI", "OUTP OFF", "CALC:DATA? SDATA")
        return np.array(trace.split(","), float).view(np.complex128)

    def _ask(self, *commands: str) -> list[str]:
        """The answers to the queries among `commands`. On a new connection, no late answer can be taken for them."""
        rooted = [command if command.startswith("*") else f":{command}" for command in ("*CLS", *commands, "SYST:ERR?")]
        options = {"read_termination": "\n", "write_termination": "\n", "timeout": 1000 * self._timeout_s}
        with pyvisa.ResourceManager("@py").open_resource(self._resource, **options) as analyser:
            *answers, error = analyser.query(";".join(rooted)).split(";")
        if not error.startswith(("+0,", "0,")):
            raise DeviceError(f"{self.name} reports {error}: check these commands in its manual: {commands}")
        return answers
