"""A user's classes, each with one fault. The radios and the panel stand in front of emulated ones."""

import time
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from firmware_interface.forwarding import ForwardingRadio
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.radios import PlutoEnd, open_radios
from firmware_interface.pluto.settings import PlutoSettings
from testbed import Instrument, Panel, PanelLayout, Receiver, Transmitter


def _end(setup, uri):
    return PlutoEnd(setup.name, PlutoSettings(uri=uri), setup.frequency_hz, setup.limits)


class SoundReceiver(ForwardingRadio, Receiver):
    def __init__(self, setup, uri):
        super().__init__(setup.name)
        self._radio = open_radios([], [_end(setup, uri)], setup.sample_rate_hz)[setup.name]

    def _set_frequency(self, frequency_hz):
        self._radio.set_frequency(frequency_hz)

    def _capture(self, samples):
        return self._radio.capture(samples)


class Stale(SoundReceiver):
    """Takes as long as a sound one, and gives what the last call of this length took."""

    def __init__(self, setup, uri):
        super().__init__(setup, uri)
        self._queued = {}

    def _capture(self, samples):
        fresh = self._radio.capture(samples)
        iq, self._queued[samples] = self._queued.get(samples, fresh.iq), fresh.iq
        return replace(fresh, iq=iq)


class StampedEarly(SoundReceiver):
    """Starts long after it says that it did."""

    def _capture(self, samples):
        asked_s = time.perf_counter()
        time.sleep(0.2 if samples > 100_000 else 0)
        return replace(self._radio.capture(samples), time_s=asked_s)


class Mirrored(SoundReceiver):
    def _capture(self, samples):
        capture = self._radio.capture(samples)
        return replace(capture, iq=capture.iq.conj())


class NeverClipped(SoundReceiver):
    def _capture(self, samples):
        return replace(self._radio.capture(samples), clipped=False)


class Unscaled(SoundReceiver):
    def _capture(self, samples):
        capture = self._radio.capture(samples)
        return replace(capture, iq=capture.iq * 2048)


class NeverRetuned(SoundReceiver):
    def _set_frequency(self, frequency_hz):
        self._noted_hz = frequency_hz

    def settings(self):
        return changed(self._radio.settings(), frequency_hz=self._noted_hz)


class SoundTransmitter(ForwardingRadio, Transmitter):
    def __init__(self, setup, uri):
        super().__init__(setup.name, setup.limits)
        self._radio = open_radios([_end(setup, uri)], [], setup.sample_rate_hz)[setup.name]

    def _set_frequency(self, frequency_hz):
        self._radio.set_frequency(frequency_hz)

    def _transmit(self, iq):
        self._radio.transmit(iq)

    def _stop(self):
        self._radio.stop()


class Unstoppable(SoundTransmitter):
    def _stop(self):
        pass


class LeftOn(Unstoppable):
    def _close(self):
        LeftOn.radio = self._radio


class Leaking(SoundTransmitter):
    """Sends next to nothing in place of powering its LO down."""

    def _stop(self):
        if self._radio.is_transmitting():
            self._radio.transmit(np.full(4096, 0.002))


class LaggingPanel(Panel):
    def __init__(self, setup, port):
        super().__init__(setup.name, PanelLayout())
        self._panel, self._held = open_panel(SerialPanelSettings(port=port)), self.layout.plain_reflector()

    def _set_pattern(self, pattern):
        self._panel.set_pattern(self._held)
        self._held = pattern

    def _read_pattern(self):
        return self._held

    def _close(self):
        self._panel.close()


class RelativeTurntable(Instrument):
    def __init__(self, setup):
        super().__init__(setup.name)
        self._angle_deg = 0.0

    def turn(self, angle_deg):
        self._angle_deg += angle_deg

    def angle_deg(self):
        return self._angle_deg


class BuggyAnalyser(Instrument):
    def __init__(self, setup):
        super().__init__(setup.name)

    def s21(self, frequencies_hz):
        return frequencies_hz[5]


class Lamp(Instrument):
    def __init__(self, setup):
        super().__init__(setup.name)

    def switch(self, on):
        raise AssertionError("a call of unknown meaning must not be tried")
