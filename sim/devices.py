"""The device contract on simulated air, with a virtual clock that each call advances as the real device would."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from firmware_interface import pluto_ranges
from firmware_interface.contract import Clock, Device, Panel, Radio, Receiver, Transmitter
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.plain_numbers import plain_number
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, Range, TransmitLimits
from sim.air import Air
from sim.equipment import ONE_RECEIVER, ONE_TRANSMITTER
from sim.radios import RadioState
from sim.serials import simulated_serial
from sim.settings import SimSettings
from sim.stage import AirStage

USB_SAMPLES_PER_S = 5.3e6
REQUEST_S = 1e-3  # one round trip to a radio; a capture starts between one and two of these after it is asked for
RETUNE_S = 5e-3


class VirtualClock(Clock):
    """Starts at zero, and moves only when a device works or someone sleeps."""

    def __init__(self, air: Air) -> None:
        self.air = air
        self._now_s = 0.0
        self.unrendered_s: dict[str, float] = {}
        """When each receiver's unfinished capture began. The air must remember all that has happened since."""

    def now_s(self) -> float:
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        if not 0 <= duration_s < math.inf:
            raise InputError(f"cannot sleep for {duration_s} s: give a finite time from 0")
        with self.air.lock:
            self._now_s += float(duration_s)
            self.air.forget_before(min(self.unrendered_s.values(), default=self._now_s))

    def begin_point(self, seed: int, start_s: float) -> None:
        if not (isinstance(plain_number(seed), Integral) and seed >= 0 and 0 <= start_s < math.inf):
            raise InputError(
                f"a point needs a whole seed from 0 and a finite start_s from 0, not {seed!r} and {start_s}"
            )
        with self.air.lock:
            self.air.begin_point(int(seed), float(start_s))
            self._now_s = float(start_s)

    @contextmanager
    def after(self, duration_s: float) -> Iterator[float]:
        """Let `duration_s` pass, and hold the clock against other threads at the time then reached."""
        with self.air.lock:
            self.sleep(duration_s)
            yield self._now_s


class _SimulatedRadio(Radio):
    _clock: VirtualClock

    @abstractmethod
    def _state(self) -> RadioState: ...

    @abstractmethod
    def _change(self, duration_s: float, **changes: Any) -> None: ...

    def settings(self) -> RadioSettings:
        state = self._state()
        return RadioSettings(state.frequency_hz, state.sample_rate_hz, state.gain_db)

    def _retune(self, **changes: Any) -> None:
        # Relocking even on the same values hides from a point how the one before it left the radio.
        self._change(RETUNE_S, relock=True, **changes)

    def _set_gain(self, gain_db: float) -> None:
        self._change(REQUEST_S, gain_db=gain_db)

    def _set_frequency(self, frequency_hz: float) -> None:
        self._retune(frequency_hz=frequency_hz)

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        self._retune(sample_rate_hz=sample_rate_hz)

    def _close(self) -> None:
        """There is nothing to release."""


class SimulatedTransmitter(_SimulatedRadio, Transmitter):
    def __init__(self, clock: VirtualClock, name: str, limits: TransmitLimits) -> None:
        super().__init__(f"{name} (simulated)", limits)
        self._clock = clock
        self._sender = clock.air.senders[name]

    def info(self) -> DeviceInfo:
        serial = simulated_serial(self._clock.air.settings, self._sender.name, self.kind)
        return DeviceInfo("ADALM-Pluto", serial, "simulated")

    def ranges(self) -> RadioRanges:
        gains_db = self._sender.frontend.settings.gains_db(pluto_ranges.TX_GAIN_DB)
        return RadioRanges(pluto_ranges.TX_FREQUENCY_HZ, pluto_ranges.SAMPLE_RATE_HZ, gains_db)

    def _state(self) -> RadioState:
        with self._clock.air.lock:
            return self._sender.state

    def _change(self, duration_s: float, **changes: Any) -> None:
        with self._clock.after(duration_s) as now_s:
            self._clock.air.set_tx(now_s, name=self._sender.name, **changes)

    def _transmit(self, iq: IQ) -> None:
        self._play(iq, REQUEST_S + iq.size / USB_SAMPLES_PER_S)

    def _stop(self) -> None:
        self._play(None, REQUEST_S)

    def _play(self, iq: IQ | None, duration_s: float) -> None:
        with self._clock.after(duration_s) as now_s:
            self._clock.air.set_waveform(now_s, iq, self._sender.name)
            self._clock.air.set_tx(now_s, relock=True, name=self._sender.name, lo_on=iq is not None)


class SimulatedReceiver(_SimulatedRadio, Receiver):
    def __init__(self, clock: VirtualClock, name: str) -> None:
        super().__init__(f"{name} (simulated)")
        self._clock = clock
        self._listener = clock.air.listeners[name]
        self._latency_stream = "latency" if name == "rx" else f"latency of {name}"
        # A rig sets each receiver's gain as it opens. A further receiver must not delay the main pair by that.
        self._next_gain_change_s = REQUEST_S if name == "rx" else 0.0

    def info(self) -> DeviceInfo:
        serial = simulated_serial(self._clock.air.settings, self._listener.name, self.kind)
        return DeviceInfo("ADALM-Pluto", serial, "simulated")

    def ranges(self) -> RadioRanges:
        gains_db = self._gains_db(self._state().frequency_hz)
        return RadioRanges(pluto_ranges.RX_FREQUENCY_HZ, pluto_ranges.SAMPLE_RATE_HZ, gains_db)

    def _gains_db(self, frequency_hz: float) -> Range:
        return self._listener.frontend.settings.gains_db(pluto_ranges.rx_gain_db(frequency_hz))

    def _state(self) -> RadioState:
        with self._clock.air.lock:
            return self._listener.state

    def _change(self, duration_s: float, **changes: Any) -> None:
        with self._clock.after(duration_s) as now_s:
            self._clock.air.set_rx(now_s, name=self._listener.name, **changes)

    def _set_gain(self, gain_db: float) -> None:
        self._change(self._next_gain_change_s, gain_db=gain_db)
        self._next_gain_change_s = REQUEST_S

    def _set_frequency(self, frequency_hz: float) -> None:
        gain_db = self._gains_db(frequency_hz).nearest(self._state().gain_db)
        self._retune(frequency_hz=frequency_hz, gain_db=gain_db)

    def _capture(self, samples: int) -> Capture:
        with self._clock.air.lock:
            self._await_first_sample()
            settings, start_s = self.settings(), self._clock.now_s()
            iq, clipped = self._clock.air.render(start_s, samples, self._listener.name)
            self._clock.sleep(_delivery_s(samples, settings))
        return Capture(iq, clipped, overflowed=False, settings=settings, time_s=start_s)

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        clock, name = self._clock, self._listener.name
        with clock.air.lock:
            self._await_first_sample()
            settings, start_s = self.settings(), clock.now_s()
            clock.unrendered_s[name] = start_s

        def finish() -> Capture:
            with clock.air.lock:
                del clock.unrendered_s[name]
                iq, clipped = clock.air.render(start_s, samples, name)
                clock.sleep(max(start_s + _delivery_s(samples, settings) - clock.now_s(), 0))
            return Capture(iq, clipped, overflowed=False, settings=settings, time_s=start_s, began_s=(REQUEST_S, 0.0))

        return finish

    def _await_first_sample(self) -> None:
        self._clock.sleep(REQUEST_S * (1 + self._clock.air.stream(self._latency_stream).random()))


def _delivery_s(samples: int, settings: RadioSettings) -> float:
    return samples / min(settings.sample_rate_hz, USB_SAMPLES_PER_S)


class SimulatedPanel(Panel):
    def __init__(self, clock: VirtualClock) -> None:
        super().__init__("panel (simulated)", clock.air.scene.layout)
        self._clock = clock

    def info(self) -> DeviceInfo:
        air = self._clock.air
        return DeviceInfo(air.scene.surface.model, simulated_serial(air.settings, "panel"), "simulated")

    def _set_pattern(self, pattern: Pattern) -> None:
        air = self._clock.air
        with self._clock.after(air.settings.panel.update_s) as now_s:
            air.set_pattern(now_s, pattern)
            self._clock.sleep(air.settling.duration_s)

    def _read_pattern(self) -> Pattern:
        with self._clock.after(self._clock.air.settings.panel.update_s):
            return self._clock.air.pattern.copy()

    def _close(self) -> None:
        """There is nothing to release."""


def open_devices(
    settings: SimSettings,
    layout: PanelLayout | None,
    bench: BenchGeometry | None,
    limits: TransmitLimits,
    frequency_hz: float,
    sample_rate_hz: float,
    transmitters: Mapping[str, RadioKeys] = ONE_TRANSMITTER,
    receivers: Mapping[str, RadioKeys] = ONE_RECEIVER,
) -> Devices:
    """Silent transmitters, receivers, a panel and a stage that share one air and one clock.

    `frequency_hz` and `limits` are those on the air. Each radio is a bare Pluto, tuned for its converter if it has one.
    """
    for name, keys in (*transmitters.items(), *receivers.items()):
        what = f"{name}: the frequency behind its converter" if keys.converter else "frequency_hz"
        remedy = "That is a Pluto's range: a converter with a fitting lo_hz reaches other carriers."
        pluto_ranges.RX_FREQUENCY_HZ.check(keys.radio_hz(frequency_hz), what, remedy)
    if transmitters or receivers:
        sample_rate_hz = pluto_ranges.SAMPLE_RATE_HZ.check(sample_rate_hz, "sample_rate_hz")
    if transmitters:
        limits.check_band(frequency_hz, sample_rate_hz)
    air = Air(settings, layout, bench, float(frequency_hz), sample_rate_hz, transmitters, receivers)
    clock = VirtualClock(air)
    devices: dict[str, Device] = {
        **{name: SimulatedTransmitter(clock, name, keys.radio_limits(limits)) for name, keys in transmitters.items()},
        **{name: SimulatedReceiver(clock, name) for name in receivers},
    }
    if layout is not None:
        devices["panel"] = SimulatedPanel(clock)
    return Devices(devices, clock, AirStage(air, clock.now_s))
