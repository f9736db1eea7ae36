"""An open rig: its devices, and the nodes that work beside them."""

import logging
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from calibration.wiring_faults import Wiring
from firmware_interface.devices import Devices, require_devices
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import Backend
from testbed.rig.backends import open_devices
from testbed.rig.choices import OwnDevice, OwnRadio, RemoteDevice
from testbed.rig.failed_cells import finished_cells, silenced_after_failures
from testbed.rig.found_pattern import for_panel
from testbed.rig.left_on import address_of
from testbed.rig.nodes.client import REQUEST_DEADLINE_S, Around, NodeClient, S
from testbed.rig.nodes.roles import device_of_role
from testbed.rig.nodes.server import Node
from testbed.rig.pausing import paused_while_stopped
from testbed.rig.settings import RigSettings, load_rig
from testbed.rig.shutdown import closed_at_exit, uninterrupted
from testbed.rig.tuning import RigTuning

FINISHING_S = 1.0
"""How long Ctrl-Z waits for the services' requests that are under way, before it silences the transmitter anyway."""

_log = logging.getLogger(__name__)
_open_rigs: list["Rig"] = []


class Rig(Devices):
    """The open devices of a bench, and their `clock`. `open_rig` makes one, and `close` or its `with` block ends it.

    `transmitters`, `receivers` and `instruments` hold them by name, and `tx`, `rx` and `panel` are the main ones.
    Gains are in dB, IQ is complex64 (samples,) at full scale 1.0, and a pattern is (rows, columns) of states.
    """

    def __init__(self, settings: RigSettings) -> None:
        self._stated = settings
        self._profile = None
        if settings.profile is not None:
            from testbed.rig.profile import RigProfile  # it brings in scipy, which other rigs open without

            self._profile = RigProfile(settings)
        self.wiring: Wiring = self._profile.profile.known_wiring if self._profile else "straight"
        """The correction of the panel's wiring that is in force."""
        self._opener = threading.current_thread()
        self._entered_in_cell: int | None = None
        self._requests = {name: threading.RLock() for name in settings.devices}
        with ExitStack() as stack:
            stack.enter_context(closed_at_exit(self.close))
            self._stack = stack
            opened = open_devices(settings, stack)
            devices = self._profile.apply(opened, stack) if self._profile else opened.devices
            super().__init__(devices, opened.clock, opened.stage)
            for tx in self.transmitters.values():
                stack.callback(tx.close)  # also before the devices that a profile has wrapped, which may be slow
            self._clients: dict[str, NodeClient] = dict(opened.clients)
            self._watches = opened.watches
            self._tuning = RigTuning(settings, self, self._profile.level_reference_db if self._profile else None)
            if self.has("panel"):
                self.panel.convert_pattern = partial(for_panel, layout=self.panel.layout, wiring=self.wiring)
            stack.enter_context(paused_while_stopped(self._between_requests))
            stack.enter_context(silenced_after_failures(self._silence_after_failure))
            _open_rigs.append(self)
            stack.callback(_open_rigs.remove, self)
            self._stack = stack.pop_all()

    @property
    def settings(self) -> RigSettings:
        """The rig file's, with the carrier and sample rate as last asked for. The limits never change."""
        return self._tuning.settings(self.tx_name, self.rx_name)

    def service(self, service: type[S], deadline_s: float = REQUEST_DEADLINE_S, device: str | None = None) -> S:
        """An object whose methods run beside `device`, or else the one that the service's role names.

        A local device's node is a thread.
        """
        name = self.resolve(device_of_role(service.role)) if device is None else device
        require_devices(self.devices, service.__name__, name)
        if name not in self._clients:
            self._start_node(name)
        make: Around = operator.call
        if name in self._watches:
            make = partial(self._watches[name].vouch_for, repeatable=service.repeatable)

        def around(request: Callable[[], Any]) -> Any:
            with self._requests[name]:
                return make(request)

        return self._clients[name].service(service, name, deadline_s, around)

    def silence(self) -> None:
        """Stop each transmitter, and each instrument that transmits.

        A transmitter is stopped again once its node is idle, since an interrupted request runs on and may start it.
        """
        with uninterrupted(), ExitStack() as stack:  # one that fails must not leave the others on
            for name in self.transmitters:
                stack.callback(self._stop_once_idle, name)
            super().silence()

    def check_nodes(self) -> None:
        """Raise DeviceError if a node has died or restarted, which spoils a measurement that did not notice."""
        for client in dict.fromkeys(self._clients.values()):
            client.ping()

    def set_frequency(self, frequency_hz: float) -> float:
        """Retune every radio, or none. Returns the receiver's read-back."""
        return self._tuning.set_frequency(frequency_hz, self.rx_name)

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        """Change every radio's rate, or none. Returns the receiver's read-back."""
        return self._tuning.set_sample_rate(sample_rate_hz, self.rx_name)

    def begin_point(self, seed: int, start_s: float) -> None:
        """Reset simulated noise, phases and time, so that a point can be repeated exactly. Hardware ignores it."""
        self.clock.begin_point(seed, start_s)

    @property
    def backend(self) -> Backend:
        """For labelling results: "hardware" only if every device is, and no simulated bench stands behind them."""
        backends = [device.info().backend for device in self.devices.values()]
        if "simulated" in backends and not (self._stated.is_emulated or self._stated.stage):
            return "simulated"
        return "emulated" if self.stage or set(backends) != {"hardware"} else "hardware"

    def describe(self) -> dict[str, Any]:
        """The resolved settings and the devices' identities, as plain data for a run's record."""
        is_main_pair = (self.tx_name, self.rx_name) == ("tx", "rx")
        return {
            "backend": self.backend,
            "devices": {name: msgspec.to_builtins(device.info()) for name, device in self.devices.items()},
            "nodes": {name: node.versions for name, node in self._clients.items() if node.versions},
            "layout": msgspec.to_builtins(self.panel.layout) if self.has("panel") else None,
            "settings": self._tuning.settings("tx", "rx").to_table(),
            "profile": self._profile and self._profile.describe(),
            **({} if is_main_pair else {"using": {"tx": self.tx_name, "rx": self.rx_name}}),
        }

    def close(self) -> None:
        """Silence the transmitters and release everything. Safe to repeat."""
        with uninterrupted():
            self._stack.close()

    def __enter__(self) -> Self:
        self._entered_in_cell = finished_cells()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stop_once_idle(self, name: str) -> None:
        tx, client = self.transmitters[name], self._clients.get(name)
        if client and client.reachable and not tx.closed:
            client.ping()
            tx.stop()

    @contextmanager
    def _between_requests(self) -> Iterator[None]:
        """A request that a pause cut in two would miss its deadline, or have to be repeated."""
        give_up_s = time.monotonic() + FINISHING_S
        with ExitStack() as stack:
            for lock in self._requests.values():
                if lock.acquire(timeout=max(give_up_s - time.monotonic(), 0)):
                    stack.callback(lock.release)
            yield

    @property
    def _is_another_threads(self) -> bool:
        return self._opener is not threading.current_thread() and self._opener.is_alive()

    def _silence_after_failure(self) -> None:
        if self._is_another_threads:
            return
        were_transmitting = []
        for tx in self.transmitters.values():
            with suppress(RisTestbedError):
                if tx.is_transmitting():
                    were_transmitting.append(tx)
        with suppress(RisTestbedError):  # the warning of `testbed.rig.unconfirmed` follows
            self.silence()
            for tx in were_transmitting:
                _log.warning("%s is now silent, because of the error or interrupt", tx.name)

    def _give_way_to(self, settings: RigSettings) -> None:
        """Close, if this rig was left open and holds a device that `settings` names."""
        shared = _addresses(self._stated) & _addresses(settings)
        is_in_with_block = self._entered_in_cell == finished_cells()  # no `with` block outlasts its cell
        if shared and not (is_in_with_block or self._is_another_threads):
            _log.warning("closing the rig opened earlier, to take over %s", ", ".join(sorted(shared)))
            with suppress(DeviceError):  # opening meets the fault again, if it lasts
                self.close()

    def _start_node(self, name: str) -> None:
        if self.devices[name].closed:
            raise DeviceError("the rig is closed: use it inside the `with open_rig(...)` block", name)
        node = self._stack.enter_context(Node({name: self.devices[name]}, self.clock))
        client = NodeClient(f"{name} node", node.address, context=node.context)
        self._clients[name] = self._stack.enter_context(closing(client))
        for tx in self.transmitters.values():
            self._stack.callback(tx.stop)  # before waiting for a node that may be busy


def _addresses(settings: RigSettings) -> set[str]:
    """The addresses of the devices that only one rig can hold. Simulated and emulated ones are made anew for each."""
    held_alone = PlutoSettings | RemoteDevice | OwnRadio | OwnDevice
    addresses = {address_of(device) for device in settings.devices.values() if isinstance(device, held_alone)}
    if isinstance(settings.panel, SerialPanelSettings):
        addresses |= {os.path.realpath(port) if Path(port).is_absolute() else port for port in settings.panel.ports}
    return addresses


def open_rig(rig: str | Path | RigSettings = "sim") -> Rig:
    """Open a rig file's devices, or those of a built-in rig, such as "sim", "office", "hall", "walk" or "emulated".

    Each transmitter starts silent, at its lowest gain. It is silenced again when the `with` block ends, the
    program exits, Ctrl-C or SIGTERM arrives or a notebook's cell fails, and while Ctrl-Z has the program stopped.
    A rig that was left open on any of these devices, outside a `with` block, is closed first.
    """
    settings = load_rig(rig)
    for earlier in list(_open_rigs):
        earlier._give_way_to(settings)
    return Rig(settings)
