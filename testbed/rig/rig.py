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
from firmware_interface import pluto_ranges
from firmware_interface.devices import Devices
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import Backend
from testbed.rig.backends import ROLES, open_devices
from testbed.rig.choices import RemoteDevice
from testbed.rig.failed_cells import finished_cells, silenced_after_failures
from testbed.rig.found_pattern import for_panel
from testbed.rig.left_on import address_of
from testbed.rig.nodes.client import REQUEST_DEADLINE_S, Around, NodeClient, S
from testbed.rig.nodes.roles import device_of_role
from testbed.rig.nodes.server import Node
from testbed.rig.pausing import paused_while_stopped
from testbed.rig.settings import RigSettings, load_rig
from testbed.rig.shutdown import closed_at_exit, uninterrupted

FINISHING_S = 1.0
"""How long Ctrl-Z waits for the services' requests that are under way, before it silences the transmitter anyway."""

_log = logging.getLogger(__name__)
_open_rigs: list["Rig"] = []


class Rig(Devices):
    """`tx`, `rx`, `panel` and `clock`, open until `close`. Use `open_rig`.

    Gains are in dB, IQ is complex64 (samples,) at full scale 1.0, and a pattern is bool (rows, columns).
    """

    def __init__(self, settings: RigSettings) -> None:
        self._stated = settings
        self._profile = None
        if settings.profile is not None:
            from testbed.rig.profile import RigProfile  # it brings in scipy, which other rigs open without

            self._profile = RigProfile(settings)
        self._settings = self._settings_at(settings.frequency_hz, settings.sample_rate_hz)
        self.wiring: Wiring = self._profile.profile.known_wiring if self._profile else "straight"
        """The correction of the panel's wiring that is in force."""
        self._opener = threading.current_thread()
        self._entered_in_cell: int | None = None
        self._requests = {role: threading.RLock() for role in ROLES}
        with ExitStack() as stack:
            stack.enter_context(closed_at_exit(self.close))
            self._stack = stack
            opened = open_devices(settings, stack)
            self._devices = self._profile.apply(opened, stack) if self._profile else opened.devices
            self._clients, self._watch = opened.clients, opened.watch
            super().__init__({role: self._devices[role] for role in ROLES}, opened.clock)
            self.panel.convert_pattern = partial(for_panel, layout=self.panel.layout, wiring=self.wiring)
            tuned = self.tx.settings()
            self.tx.asked_frequency_hz.note(settings.frequency_hz, tuned.frequency_hz)
            self.tx.asked_sample_rate_hz.note(settings.sample_rate_hz, tuned.sample_rate_hz)
            stack.enter_context(paused_while_stopped(self._between_requests))
            stack.enter_context(silenced_after_failures(self._silence_after_failure))
            _open_rigs.append(self)
            stack.callback(_open_rigs.remove, self)
            self._stack = stack.pop_all()

    @property
    def settings(self) -> RigSettings:
        """The rig file's, with the transmitter's carrier and sample rate as last asked for. The limits never change."""
        tuning = self.tx.asked_frequency_hz.value, self.tx.asked_sample_rate_hz.value
        if tuning != (self._settings.frequency_hz, self._settings.sample_rate_hz):
            self._settings = self._settings_at(*tuning)
        return self._settings

    def service(self, service: type[S], deadline_s: float = REQUEST_DEADLINE_S) -> S:
        """An object whose methods run in the node of the service's role. A local device's node is a thread."""
        name = device_of_role(service.role)
        if name not in self._clients:
            self._start_node(name)
        make: Around = operator.call
        if name == "rx" and self._watch:
            make = partial(self._watch.vouch_for, repeatable=service.repeatable)

        def around(request: Callable[[], Any]) -> Any:
            with self._requests[name]:
                return make(request)

        return self._clients[name].service(service, name, deadline_s, around)

    def silence(self) -> None:
        """Stop the transmitter, and again once its node is idle: an interrupted request runs on, and may start it."""
        with uninterrupted():
            try:
                self.tx.stop()
            finally:
                if "tx" in self._clients and self._clients["tx"].reachable and not self.tx.closed:
                    self._clients["tx"].ping()
                    self.tx.stop()

    def check_nodes(self) -> None:
        """Raise DeviceError if a node has died or restarted, which spoils a measurement that did not notice."""
        for client in dict.fromkeys(self._clients.values()):
            client.ping()

    def set_frequency(self, frequency_hz: float) -> float:
        """Retune both radios, or neither. Returns the receiver's read-back."""
        return _set_both(self.tx.set_frequency, self.rx.set_frequency, frequency_hz, self.settings.frequency_hz)

    def set_sample_rate(self, sample_rate_hz: float) -> float:
        """Change both radios' rate, or neither's. Returns the receiver's read-back."""
        return _set_both(self.tx.set_sample_rate, self.rx.set_sample_rate, sample_rate_hz, self.settings.sample_rate_hz)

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
            "nodes": {role: node.versions for role, node in self._clients.items() if node.versions},
            "layout": msgspec.to_builtins(self.panel.layout),
            "settings": self.settings.to_table(),
            "profile": self._profile and self._profile.describe(),
        }

    def close(self) -> None:
        """Silence the transmitter and release everything. Safe to repeat."""
        with uninterrupted():
            self._stack.close()

    def __enter__(self) -> Self:
        self._entered_in_cell = finished_cells()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _settings_at(self, frequency_hz: float, sample_rate_hz: float) -> RigSettings:
        stated = self._stated
        changes: dict[str, Any] = {}
        if (frequency_hz, sample_rate_hz) != (stated.frequency_hz, stated.sample_rate_hz):
            changes = {
                "frequency_hz": frequency_hz,
                "sample_rate_hz": sample_rate_hz,
                "allowed_band_hz": stated.limits.allowed_band_hz,  # its default would move with the carrier
                "rx_gain_db": pluto_ranges.rx_gain_db(frequency_hz).nearest(stated.rx_gain_db),
            }
        if self._profile and stated.level_reference_db is None:
            changes["level_reference_db"] = self._profile.level_reference_db(frequency_hz)
        return msgspec.structs.replace(stated, **changes) if changes else stated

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
        was_transmitting = False
        with suppress(RisTestbedError):
            was_transmitting = self.tx.is_transmitting()
        with suppress(RisTestbedError):  # the warning of `testbed.rig.unconfirmed` follows
            self.silence()
            if was_transmitting:
                _log.warning("%s is now silent, because of the error or interrupt", self.tx.name)

    def _give_way_to(self, settings: RigSettings) -> None:
        """Close, if this rig was left open and holds a device that `settings` names."""
        shared = _addresses(self._stated) & _addresses(settings)
        is_in_with_block = self._entered_in_cell == finished_cells()  # no `with` block outlasts its cell
        if shared and not (is_in_with_block or self._is_another_threads):
            _log.warning("closing the rig opened earlier, to take over %s", ", ".join(sorted(shared)))
            with suppress(DeviceError):  # opening meets the fault again, if it lasts
                self.close()

    def _start_node(self, role: str) -> None:
        if self._devices[role].closed:
            raise DeviceError("the rig is closed: use it inside the `with open_rig(...)` block", role)
        node = self._stack.enter_context(Node({role: self._devices[role]}, self.clock))
        client = NodeClient(f"{role} node", node.address, context=node.context)
        self._clients[role] = self._stack.enter_context(closing(client))
        self._stack.callback(self.tx.stop)  # before waiting for a node that may be busy


def _set_both(
    set_tx: Callable[[float], float], set_rx: Callable[[float], float], value: float, value_before: float
) -> float:
    set_tx(value)
    try:
        return set_rx(value)
    except RisTestbedError:
        set_tx(value_before)
        raise


def _addresses(settings: RigSettings) -> set[str]:
    """Of the devices that only one rig can hold. Simulated and emulated ones are made anew for each."""
    devices = settings.tx, settings.rx, settings.panel
    addresses = {address_of(device) for device in devices if isinstance(device, PlutoSettings | RemoteDevice)}
    if isinstance(settings.panel, SerialPanelSettings):
        port = settings.panel.port
        addresses.add(os.path.realpath(port) if Path(port).is_absolute() else port)
    return addresses


def open_rig(rig: str | Path | RigSettings = "sim") -> Rig:
    """Open a rig file's devices, or those of the built-in rig "sim", "paper" or "emulated".

    The transmitter starts silent, at its lowest gain. It is silenced again when the `with` block ends, the
    program exits, Ctrl-C or SIGTERM arrives or a notebook's cell fails, and while Ctrl-Z has the program stopped.
    A rig that was left open on any of these devices, outside a `with` block, is closed first.
    """
    settings = load_rig(rig)
    for earlier in list(_open_rigs):
        earlier._give_way_to(settings)
    return Rig(settings)
