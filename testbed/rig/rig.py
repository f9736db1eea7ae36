"""An open rig: its devices, and the nodes that work beside them."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import msgspec

from firmware_interface.contract import Devices, Panel, Receiver, Transmitter
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.settings import Backend
from testbed.nodes.client import REQUEST_DEADLINE_S, NodeClient, S
from testbed.nodes.messages import Role
from testbed.nodes.server import Node
from testbed.rig.backends import open_devices
from testbed.rig.settings import RigSettings, load_rig
from testbed.rig.shutdown import closed_at_exit, uninterrupted


class Rig(Devices):
    """`tx`, `rx`, `panel` and `clock`, open until `close`. Use `open_rig`.

    Gains are in dB, IQ is complex64 (samples,) at full scale 1.0, and a pattern is bool (rows, columns).
    """

    def __init__(self, settings: RigSettings) -> None:
        self.settings = settings
        """As in the rig file, or for `level_reference_db` its profile: retuning does not change them."""
        self._profile = None
        if settings.profile is not None:
            from testbed.rig.profile import RigProfile  # it brings in scipy, which other rigs open without

            self._profile = RigProfile(settings)
            if settings.level_reference_db is None:
                self.settings = msgspec.structs.replace(settings, level_reference_db=self._profile.level_reference_db())
        with ExitStack() as stack:
            stack.enter_context(closed_at_exit(self.close))
            self._stack = stack
            opened = open_devices(settings, stack)
            self._devices = self._profile.apply(opened, stack) if self._profile else opened.devices
            self._stack = stack.pop_all()
        self._clients, self._watch = opened.clients, opened.watch
        tx, rx, panel = (self._devices[role] for role in ("tx", "rx", "ris"))
        super().__init__(cast(Transmitter, tx), cast(Receiver, rx), cast(Panel, panel), opened.clock)

    def service(self, service: type[S], deadline_s: float = REQUEST_DEADLINE_S) -> S:
        """An object whose methods run in the node of the service's role. A local device's node is a thread."""
        if service.role not in self._clients:
            self._start_node(service.role)
        client = self._clients[service.role]
        if service.role == "rx" and self._watch:
            vouch_for = partial(self._watch.vouch_for, repeatable=service.repeatable)
            return client.service(service, "rx", deadline_s, around=vouch_for)
        return client.service(service, service.role, deadline_s)

    def check_nodes(self) -> None:
        """Raise DeviceError if a node has died or restarted, which spoils a measurement that did not notice."""
        for client in dict.fromkeys(self._clients.values()):
            client.ping()

    def set_frequency(self, frequency_hz: float) -> float:
        """Retune both radios, or neither. Returns the receiver's read-back."""
        before_hz = self.tx.settings().frequency_hz
        self.tx.set_frequency(frequency_hz)
        try:
            return self.rx.set_frequency(frequency_hz)
        except InputError:
            self.tx.set_frequency(before_hz)
            raise

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        """Change both radios' rate. Returns the receiver's read-back."""
        self.tx.set_sample_rate(sample_rate_hz)
        return self.rx.set_sample_rate(sample_rate_hz)

    def begin_point(self, seed: int, start_s: float) -> None:
        """Reset simulated noise, phases and time, so that a point can be repeated exactly. Hardware ignores it."""
        self.clock.begin_point(seed, start_s)

    @property
    def backend(self) -> Backend:
        """For labelling results: "hardware" only if every device is."""
        backends = [device.info().backend for device in self._devices.values()]
        return next((backend for backend in backends if backend != "hardware"), "hardware")

    def describe(self) -> dict[str, Any]:
        """The resolved settings and the devices' identities, as plain data for a run's record."""
        devices = {"tx": self.tx, "rx": self.rx, "panel": self.panel}
        return {
            "backend": self.backend,
            "devices": {key: msgspec.to_builtins(device.info()) for key, device in devices.items()},
            "layout": msgspec.to_builtins(self.panel.layout),
            "settings": self.settings.to_table(),
            "profile": self._profile and self._profile.describe(),
        }

    def close(self) -> None:
        """Silence the transmitter and release everything. Safe to repeat."""
        with uninterrupted():
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_node(self, role: Role) -> None:
        if self._devices[role].closed:
            raise DeviceError("the rig is closed: use it inside the `with open_rig(...)` block")
        node = self._stack.enter_context(Node({role: self._devices[role]}, self.clock))
        client = NodeClient(f"{role} node", node.address, context=node.context)
        self._clients[role] = self._stack.enter_context(closing(client))
        self._stack.callback(self.tx.stop)  # before waiting for a node that may be busy


def open_rig(rig: str | Path | RigSettings = "sim") -> Rig:
    """Open a rig file's devices, or those of the built-in rig "sim", "paper" or "emulated".

    The transmitter starts silent, at its lowest gain. It is silenced again when the `with` block ends, the
    program exits, or Ctrl-C or SIGTERM arrives.
    """
    return Rig(load_rig(rig))
