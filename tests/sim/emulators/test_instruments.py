"""The protocols of the emulated turntable and analyser, beyond what the example classes use."""

import numpy as np
import pytest

from sim.emulators.scpi_analyser import ScpiAnalyser
from sim.emulators.turntable_firmware import BANNER, TurntableFirmware


def say(firmware, text, time_s):
    before = firmware.advance(time_s)
    for byte in text.encode():
        firmware.receive(byte, time_s)
    return before + firmware.advance(time_s)


def test_a_move_is_acknowledged_at_once_and_reaches_the_air_when_it_ends():
    angles_deg = []
    table = TurntableFirmware(angles_deg.append)
    assert say(table, "g0 x90\nG90 G0 X-90\nG91 G0 X5\n", 10.0) == b"ok\r\nok\r\nerror:20\r\n"
    assert (say(table, "?", 10.25), angles_deg) == (b"<Run|MPos:45.000,0.000,0.000|FS:0,0>\r\n", [])
    assert (say(table, "?", 11.0), angles_deg) == (b"<Run|MPos:0.000,0.000,0.000|FS:0,0>\r\n", [90])
    assert (say(table, "\x18", 11.25), angles_deg) == (BANNER, [90, -45])
    assert say(table, "?", 20.0).startswith(b"<Idle|MPos:-45.000,") and table.next_due_s is None


def test_the_analyser_takes_long_forms_and_queues_its_errors(bench):
    analyser = ScpiAnalyser(bench.stage)
    assert analyser.execute(":SENSe1:FREQuency:STARt 1;STOP 6e9;*OPC?;STAR?;:sens:swe:poin 3;POIN?\n") == [
        "+1",
        "+1.00000000000E+07",
        "+3",
    ]
    assert analyser.execute("SENS:BOGUS?;:OUTP maybe;:SENS:SWE:POIN many;:SENS:SWE:POIN nan") == []
    codes = [answer.partition(",")[0] for answer in analyser.execute(";".join([":SYST:ERR?"] * 5))]
    assert codes == ["-113", "-224", "-224", "-224", "+0"]


def test_a_held_trace_stays_until_the_next_sweep(bench):
    analyser = ScpiAnalyser(bench.stage)

    def level_db(commands):
        (trace,) = analyser.execute(f"{commands};:CALC:DATA? SDATA")
        return 20 * np.log10(np.abs(np.array(trace.split(","), float).view(complex)).mean() + 1e-12)

    assert level_db("INIT:CONT OFF;:CALC:PAR:MOD:EXT S21;:INIT") == pytest.approx(-44, abs=0.1)
    assert level_db("OUTP OFF") == pytest.approx(-44, abs=0.1)
    assert level_db("INIT") < -200
