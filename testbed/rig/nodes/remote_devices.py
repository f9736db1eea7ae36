"""Devices behind a node, with the same contract as local ones."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import asdict

from firmware_interface.contract import Clock, Device, Panel, Radio, Receiver, Transmitter
from firmware_interface.errors import DeviceError
from firmware_interface.layout import Pattern
from firmware_interface.samples import IQ, Capture
from firmware_interface.settings import DeviceInfo, RadioRanges, RadioSettings, TransmitLimits
from testbed.rig.nodes.client import NodeClient, NodeRejoinedError
from testbed.rig.nodes.device_services import (
    DeviceService,
    PanelService,
    RadioService,
    ReceiverService,
    TransmitterService,
)
from testbed.rig.nodes.instruments import RemoteInstrument

LONGEST_SLEEP_S = 1.0


class NodeOutOfReachError(DeviceError):
    """The transmitter could not be told to stop. A node that is cut off does that itself, but a dead one does not."""


class _RemoteRadio(Radio):
    """Remembers what was asked of the radio, to ask it again of a restarted node."""

    def _attach(self, client: NodeClient, node: RadioService) -> None:
        self._radio = node
        self._ranges: RadioRanges | None = None
        self._wanted: dict[str, float] = {}
        client.after_rejoin.append(self._restore)

    def info(self) -> DeviceInfo:
        return self._radio.info()

    def status(self) -> dict[str, str | float]:
        return self._radio.status()

    def settings(self) -> RadioSettings:
        return self._radio.settings()

    def ranges(self) -> RadioRanges:
        self._ranges = self._ranges or self._radio.ranges()
        return self._ranges

    def _set_gain(self, gain_db: float) -> None:
        self._wanted["gain_db"] = self._radio.set_gain(gain_db)

    def _accepted_gain_db(self) -> float:
        return self._wanted["gain_db"]  # the node's read-back came with its reply

    def _set_frequency(self, frequency_hz: float) -> None:
        self._ranges = None
        self._radio.set_frequency(frequency_hz)
        self._wanted["frequency_hz"] = frequency_hz

    def _set_sample_rate(self, sample_rate_hz: float) -> None:
        self._radio.set_sample_rate(sample_rate_hz)
        self._wanted["sample_rate_hz"] = sample_rate_hz

    def _restore(self) -> None:
        wanted = asdict(self.settings()) | self._wanted
        self.tune(wanted["frequency_hz"], wanted["sample_rate_hz"])
        if "gain_db" in self._wanted:
            self.borrow_gain(self.ranges().gain_db.nearest(self._wanted["gain_db"]))

    def _close(self) -> None:
        """The rig closes the connection, which several devices may share."""


class RemoteTransmitter(_RemoteRadio, Transmitter):
    """Held to the limits of both rig files: the coordinator's and the node's."""

    def __init__(self, client: NodeClient, name: str, limits: TransmitLimits) -> None:
        self._client, self.key = client, name
        self._node = client.service(TransmitterService, name)
        Transmitter.__init__(self, f"{name} on {client.name}", limits.within(self._node.limits()))
        self._attach(client, self._node)

    def _transmit(self, iq: IQ) -> None:
        self._node.transmit(iq)

    def _stop(self) -> None:
        self._node.stop()

    def pause(self) -> None:
        self._node.pause()  # only the node knows a waveform that one of its services started

    def resume(self) -> None:
        self._node.resume()

    def is_transmitting(self) -> bool:
        return self._node.is_transmitting()

    def interruptions(self) -> int:
        return self._node.interruptions()

    def close(self) -> None:
        if not (self.closed or self._client.reachable):
            self.closed = True
            raise NodeOutOfReachError(f"{self.name} is out of reach, and may still be transmitting", self.key)
        with suppress(NodeRejoinedError):
            super().close()


class RemoteReceiver(_RemoteRadio, Receiver):
    def __init__(self, client: NodeClient, name: str) -> None:
        Receiver.__init__(self, f"{name} on {client.name}")
        self.key = name
        self._node = client.service(ReceiverService, name)
        self._attach(client, self._node)

    def _capture(self, samples: int) -> Capture:
        return self._node.capture(samples)

    def _start_capture(self, samples: int) -> Callable[[], Capture]:
        self._node.start_capture(samples)
        return self._node.finish_capture


class RemotePanel(Panel):
    def __init__(self, client: NodeClient, name: str) -> None:
        self._node = client.service(PanelService, name)
        super().__init__(f"{name} on {client.name}", self._node.layout())
        self._wanted: Pattern | None = None
        client.after_rejoin.append(self._restore)

    def info(self) -> DeviceInfo:
        return self._node.info()

    def status(self) -> dict[str, str | float]:
        return self._node.status()

    def _set_pattern(self, pattern: Pattern) -> None:
        self._node.set_pattern(pattern)
        self._wanted = pattern

    def _read_pattern(self) -> Pattern:
        return self._node.read_pattern()

    def _restore(self) -> None:
        if self._wanted is not None:
            self._node.set_pattern(self._wanted)

    def _close(self) -> None:
        """The rig closes the connection, which several devices may share."""


def remote_device(client: NodeClient, name: str, limits: TransmitLimits) -> Device:
    """The node's device of that name, whatever its kind. `limits` are the coordinator's, for a transmitter."""
    match client.devices[name]:
        case "transmitter":
            return RemoteTransmitter(client, name, limits)
        case "receiver":
            return RemoteReceiver(client, name)
        case "panel":
            return RemotePanel(client, name)
        case "instrument":
            return RemoteInstrument(client, name)


class RemoteClock(Clock):
    """The clock of the node that hosts the device `name`, on which its captures are stamped."""

    def __init__(self, client: NodeClient, name: str) -> None:
        self._node = client.service(DeviceService, name)

    def now_s(self) -> float:
        return self._node.now_s()

    def sleep(self, duration_s: float) -> None:
        # In short requests, so that each keeps its deadline and the node stays free to be stopped.
        while duration_s > 0:
            self._node.sleep(min(duration_s, LONGEST_SLEEP_S))
            duration_s -= LONGEST_SLEEP_S

    def begin_point(self, seed: int, start_s: float) -> None:
        self._node.begin_point(seed, start_s)
