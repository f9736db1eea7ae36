"""A user's classes, whose state is in files so that other processes can see it."""

import json
import threading
import time
from pathlib import Path

import numpy as np

import testbed
from testbed import RadioRanges, RadioSettings, Range


class OnFile:
    gains_db = Range(0, 30, 1)

    def start(self, path):
        self.path = Path(path)
        self.state = {"frequency_hz": 100e6, "sample_rate_hz": 10e6, "gain_db": 20.0, "on": True}
        if self.path.exists():
            self.state = json.loads(self.path.read_text())
        self.change()

    def change(self, **values):
        self.state |= values
        self.path.write_text(json.dumps(self.state))

    def settings(self):
        return RadioSettings(self.state["frequency_hz"], self.state["sample_rate_hz"], self.state["gain_db"])

    def ranges(self):
        return RadioRanges(Range(24e6, 7.25e9), Range(2e5, 1e8), self.gains_db)

    def _set_gain(self, gain_db):
        self.change(gain_db=gain_db)

    def _set_frequency(self, frequency_hz):
        self.change(frequency_hz=frequency_hz)

    def _set_sample_rate(self, sample_rate_hz):
        self.change(sample_rate_hz=sample_rate_hz)


class FileTransmitter(OnFile, testbed.Transmitter):
    def __init__(self, setup, path):
        super().__init__(setup.name, setup.limits)
        self.start(path)

    def _transmit(self, iq):
        self.change(on=True, turn=float(np.angle(iq[1] / iq[0])))

    def _stop(self):
        self.change(on=False)


class FileReceiver(OnFile, testbed.Receiver):
    def __init__(self, setup, path, dtype="complex64", full_scale=1):
        super().__init__(setup.name)
        self.dtype, self.full_scale = dtype, full_scale
        self.start(path)

    def _capture(self, samples):
        self.path.read_text()
        iq = 0.5 * self.full_scale * np.exp(0.1j * np.arange(samples))
        return testbed.Capture(iq.astype(self.dtype), False, False, self.settings(), 0.0)


class Thermometer(testbed.Instrument):
    def __init__(self, setup, path):
        super().__init__(setup.name)
        self.path = Path(path)

    def celsius(self):
        return float(self.path.read_text())


class Unfinished(testbed.Receiver):
    pass


class BuggyStop(FileTransmitter):
    """Its library raises an exception of its own, which `faults` does not list, while the file "jammed" exists."""

    def _stop(self):
        if self.path.with_name("jammed").exists():
            raise RuntimeError("no answer")
        super()._stop()


class OwnClose(FileTransmitter):
    def close(self):
        """Only releases the connection, without `super().close()`."""


class ScalesInPlace(FileTransmitter):
    def _transmit(self, iq):
        iq *= 2**14
        self.change(on=True, peak=float(abs(iq).max()))


class NumberedSerial(FileTransmitter):
    def info(self):
        return testbed.DeviceInfo("numbered", np.int64(1234), "hardware")


class Coarse(FileReceiver):
    """Takes the nearest tuning that it has, without a word."""

    def _set_sample_rate(self, sample_rate_hz):
        self.change(sample_rate_hz=61.44e6 / round(61.44e6 / sample_rate_hz))

    def _set_frequency(self, frequency_hz):
        self.change(frequency_hz=min(frequency_hz, 6e9))


class Positioner(testbed.Instrument):
    def __init__(self, setup, **keys):
        super().__init__(setup.name)
        self.keys = keys


class Source(testbed.Instrument):
    def __init__(self, setup, power_dBm):
        super().__init__(setup.name)
        self.power = power_dBm


class SlowUpload(FileTransmitter):
    def __init__(self, setup, path):
        super().__init__(setup, path)
        self.uploading = threading.Event()

    def _transmit(self, iq):
        self.uploading.set()
        time.sleep(0.5)
        super()._transmit(iq)


class AnalyserInDecibels(testbed.Instrument):
    def __init__(self, setup, path):
        super().__init__(setup.name)

    def s21(self, frequencies_hz):
        return np.full(len(frequencies_hz), -69.0)


class Generator(testbed.Instrument):
    """It stays as it is when it is opened and closed. It cannot be switched off while the file "jammed" exists."""

    def __init__(self, setup, path):
        super().__init__(setup.name)
        self.path = Path(path)

    def emit(self, power_dbm):
        self.path.write_text(json.dumps({"on": True, "power_dbm": power_dbm}))

    def emit_between(self, began, may_go_on):
        began.set()
        may_go_on.wait()
        self.emit(0)

    def _silence(self):
        if self.path.with_name("jammed").exists():
            raise RuntimeError("no answer")
        self.path.write_text(json.dumps({"on": False}))


class OwnSilence(Generator):
    def silence(self):
        """Named without the underscore."""
