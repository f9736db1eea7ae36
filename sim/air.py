"""Any number of radios and a panel in one scene. Changes are stamped with a time, and any stretch can be rendered.

Time is in seconds from the rig's start, as each receiver's own crystal counts them. So a block of n samples lasts
exactly n over that receiver's nominal rate.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface import pluto_ranges
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.radio_keys import RadioKeys
from firmware_interface.samples import IQ
from sim.antennas import Antenna
from sim.equipment import MAIN_PAIR, ONE_RECEIVER, ONE_TRANSMITTER, Equipment
from sim.listener import Listener
from sim.named_radios import receiver_truth, transmitter_truth
from sim.radios import RadioState, ReceiveFrontend, TransmitFrontend
from sim.scene import Scene
from sim.settings import SimRadio, SimReceiver, SimSettings, SimTransmitter
from sim.settling import Elements, Settling
from sim.stations import Sender
from sim.streams import random_stream
from sim.timeline import Timeline

OPENING_RX_GAIN_DB = 40.0


class Air:
    """Opens with every transmitter's LO off and every element told state 0. Safe to call from several threads.

    `frequency_hz` is the carrier on the air. A radio's state and samples are those of the radio itself, behind its
    converter. Each radio's state, each waveform, the pattern and the placement have their own history. A change may be
    stamped in the future; one stamped earlier cancels it. No method checks ranges: that is the devices' job.
    """

    def __init__(
        self,
        settings: SimSettings,
        layout: PanelLayout | None,
        bench: BenchGeometry | None,
        frequency_hz: float,
        sample_rate_hz: float,
        transmitters: Mapping[str, RadioKeys] = ONE_TRANSMITTER,
        receivers: Mapping[str, RadioKeys] = ONE_RECEIVER,
    ) -> None:
        self.settings = settings = settings.without()
        Equipment(layout, transmitters, receivers, frequency_hz).check(settings)
        tx_truths = {name: transmitter_truth(settings, name) for name in transmitters}
        rx_truths = {name: receiver_truth(settings, name) for name in receivers}
        truths: dict[str, SimRadio] = {**tx_truths, **rx_truths}
        named_antennas = {
            name: Antenna(truths[name].position_m or keys.position_m, truths[name].antenna_gain_dbi)
            for name, keys in {**transmitters, **receivers}.items()
            if name not in MAIN_PAIR
        }
        self.scene = Scene(settings, layout, bench, frequency_hz, named_antennas, transmitters)
        self.settling = Settling(settings.panel, layout or PanelLayout(1, 1))
        """Its `duration_s` is the time from latching a pattern until the last element rests."""
        self.lock = threading.RLock()
        self.pattern: Pattern = np.zeros((0, 0), bool) if layout is None else layout.plain_reflector()
        """As last sent."""
        self.senders: dict[str, Sender] = {}
        self.listeners: dict[str, Listener] = {}
        self._opening_rate_hz = sample_rate_hz
        for name, keys in transmitters.items():
            self._add_sender(name, tx_truths[name], name, keys)
        for name, keys in receivers.items():
            self._add_listener(name, rx_truths[name], name, keys)
        self._restart((), 0.0)

    def add_transmitter(self, name: str, truth: SimTransmitter, antenna: str, keys: RadioKeys) -> None:
        """Before first use, put a further transmitter on an antenna of the scene. It may share a receiver's name."""
        self._add_sender(name, truth, antenna, keys)
        self._restart((), 0.0)

    def add_receiver(self, name: str, truth: SimReceiver, antenna: str, keys: RadioKeys) -> None:
        self._add_listener(name, truth, antenna, keys)
        self._restart((), 0.0)

    def _add_sender(self, name: str, truth: SimTransmitter, antenna: str, keys: RadioKeys) -> None:
        radio_hz = keys.radio_hz(self.scene.opening_hz)
        state = RadioState(radio_hz, self._opening_rate_hz, truth.gains_db(pluto_ranges.TX_GAIN_DB).low, lo_on=False)
        self.senders[name] = Sender(name, truth, antenna, keys.converter, state, self.settings.seed)
        for listener in self.listeners.values():
            listener.hear(self.senders[name])

    def _add_listener(self, name: str, truth: SimReceiver, antenna: str, keys: RadioKeys) -> None:
        state = RadioState(keys.radio_hz(self.scene.opening_hz), self._opening_rate_hz, OPENING_RX_GAIN_DB)
        self.listeners[name] = Listener(name, truth, antenna, keys.converter, state, self.scene)
        for sender in self.senders.values():
            self.listeners[name].hear(sender)

    @property
    def tx(self) -> RadioState:
        """The state of the radio "tx" as last set; likewise `rx`. `senders` and `listeners` have every radio's."""
        with self.lock:
            return self.senders["tx"].state

    @property
    def rx(self) -> RadioState:
        with self.lock:
            return self.listeners["rx"].state

    @property
    def tx_frontend(self) -> TransmitFrontend:
        return self.senders["tx"].frontend

    @property
    def rx_frontend(self) -> ReceiveFrontend:
        return self.listeners["rx"].frontend

    def begin_point(self, seed: int, start_s: float) -> None:
        """Forget the past. Settings, waveforms, pattern and placement carry on, with fresh noise and phases."""
        with self.lock:
            # The time is part of the entropy, so that points which share a seed still do not share their noise.
            self._restart((seed, int(np.float64(start_s).view(np.uint64))), start_s)

    def _restart(self, point: tuple[int, ...], start_s: float) -> None:
        self.scene.begin_point(point, start_s)
        self.point = (self.settings.seed, *point)
        self._streams: dict[str, np.random.Generator] = {}
        # A named radio has streams of its own, so that adding one changes no draw of the others.
        for name, sender in self.senders.items():
            sender.restart(start_s, self.stream("LO phases" if name == "tx" else f"LO phases of sender {name}"))
        for name, listener in self.listeners.items():
            listener.restart(start_s, self.stream("LO phases" if name == "rx" else f"LO phases of listener {name}"))
            listener.restart_noise(self.point, start_s)
        self.elements = Timeline(start_s, Elements(self.shown(self.pattern)))
        """The true states of the panel's elements."""
        self._histories: list[Timeline[Any]] = [
            self.elements,
            self.scene.placements,
            *(station.tunings for station in (*self.senders.values(), *self.listeners.values())),
            *(sender.waveforms for sender in self.senders.values()),
        ]

    def stream(self, purpose: str) -> np.random.Generator:
        """The present point's random numbers for `purpose`."""
        if purpose not in self._streams:
            self._streams[purpose] = random_stream(purpose, *self.point)
        return self._streams[purpose]

    def shown(self, pattern: Pattern) -> Pattern:
        """The states, (elements,), that the panel takes for `pattern`."""
        return (self.scene.surface.shown(pattern) if self.scene.has_panel else pattern).ravel()

    def set_tx(self, time_s: float, relock: bool = False, name: str = "tx", **changes: Any) -> None:
        """Change fields of a transmitter's `RadioState`.

        Its LO takes a new phase if anything but the gain differs, or if `relock` is set.
        """
        with self.lock:
            self.senders[name].change(time_s, relock, changes)

    def set_rx(self, time_s: float, relock: bool = False, name: str = "rx", **changes: Any) -> None:
        with self.lock:
            self.listeners[name].change(time_s, relock, changes)

    def set_waveform(self, time_s: float, iq: ArrayLike | None, name: str = "tx") -> None:
        """Repeat `iq` from `time_s` on. With None, a powered LO still leaks."""
        waveform = self.senders[name].modulate(iq)
        with self.lock:
            self.senders[name].waveforms.set(time_s, waveform, waveform.iq.nbytes)

    def set_pattern(self, time_s: float, pattern: ArrayLike) -> None:
        """Latch `pattern` in every tile at `time_s`. The elements take `settling.duration_s` to follow."""
        checked = self.scene.layout.check_pattern(pattern)
        after = self.shown(checked)
        with self.lock:
            self.pattern = checked
            for delay_s, elements in self.settling.steps(self.elements.at(time_s)[0], after):
                self.elements.set(time_s + delay_s, elements, after.size)

    def set_tile_pattern(self, time_s: float, tile: int, pattern: ArrayLike) -> None:
        """Latch one tile's own `pattern`. Tiles count from 0 in the order of `layout.tiles`."""
        layout = self.scene.layout
        with self.lock:
            whole = self.pattern.copy()
            whole[layout.tile_blocks()[tile]] = layout.tile_layout.check_pattern(pattern)
            self.set_pattern(time_s, whole)

    def place(self, time_s: float, **changes: Any) -> None:
        """Change fields of the bench's `Placement`. `sim.stage.AirStage` checks them first."""
        with self.lock:
            self.scene.placements.set(time_s, replace(self.scene.placements.at(time_s)[0], **changes))

    def forget_before(self, time_s: float) -> None:
        """Free the history that no later `render` will need. It is bounded without this."""
        with self.lock:
            for history in self._histories:
                history.forget_before(time_s)

    def render(self, start_s: float, samples: int, name: str = "rx") -> tuple[IQ, bool]:
        """What a receiver gives from `start_s` on, and whether it clipped.

        A block that starts where that receiver's last one ended continues it without a seam. Noise is never repeated.
        """
        with self.lock:
            return self.listeners[name].render(start_s, samples, self.elements)
