"""Gives every transmitter on real air its guard, and every receiver a watch on the transmitters."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from firmware_interface.contract import Receiver, Transmitter
from firmware_interface.instrument import Instrument
from testbed.rig.guard import GuardedTransmitter
from testbed.rig.left_on import whereabouts_of
from testbed.rig.on_air import OnAirWatch, WatchedReceiver
from testbed.rig.opened import OpenDevices
from testbed.rig.pausable_client import PausableClient
from testbed.rig.pausing import paused_while_stopped
from testbed.rig.settings import RigSettings


def safeguard(stated: RigSettings, stack: ExitStack, opened: OpenDevices) -> None:
    guards = {
        name: _guard(stated, name, device, stack, opened)
        for name, device in opened.devices.items()
        if isinstance(device, Transmitter)
    }
    opened.devices.update(guards)
    stack.enter_context(paused_while_stopped(partial(_paused, guards, dict(opened.clients))))
    for name, device in opened.devices.items():
        if isinstance(device, Receiver):
            _watch(name, device, guards, opened)


@contextmanager
def on_record(stated: RigSettings, name: str, instrument: Instrument) -> Iterator[None]:
    """Keep an instrument that transmits where `ris-testbed silence` finds it, and silence it when the block ends."""
    whereabouts = whereabouts_of(stated, name, instrument.info().serial)
    assert whereabouts is not None  # no simulated instrument transmits
    whereabouts.remember()
    try:
        yield
    finally:
        whereabouts.note_unconfirmed()
        instrument.silence()
        whereabouts.forget()


def _guard(
    stated: RigSettings, name: str, tx: Transmitter, stack: ExitStack, opened: OpenDevices
) -> GuardedTransmitter:
    guarded = stack.enter_context(GuardedTransmitter(tx, whereabouts_of(stated, name, tx.info().serial)))
    guarded.key = name
    if name in opened.clients:
        opened.clients[name].after_rejoin.insert(0, guarded.note_restart)
    return guarded


@contextmanager
def _paused(guards: dict[str, GuardedTransmitter], clients: dict[str, PausableClient]) -> Iterator[None]:
    with ExitStack() as stack:
        for tx in guards.values():
            stack.enter_context(tx.lock)  # before the connections, as in a transmitter's own calls
        # A receiver behind a transmitter's node has no watch on it, and must not capture from here on.
        for client in dict.fromkeys(clients[name] for name in guards if name in clients):
            stack.enter_context(client.reserved())
        for tx in guards.values():
            stack.enter_context(tx.paused())
        for client in dict.fromkeys(clients.values()):
            stack.enter_context(client.paused())
        yield


def _watch(name: str, rx: Receiver, guards: dict[str, GuardedTransmitter], opened: OpenDevices) -> None:
    """The first process that reaches both radios does it: a node that hosts both, or else the coordinator."""
    node = opened.clients.get(name)
    unwatched = [tx for tx_name, tx in guards.items() if node is None or node is not opened.clients.get(tx_name)]
    if unwatched:
        watch = OnAirWatch(unwatched)
        opened.devices[name] = WatchedReceiver(rx, watch)
        if node is not None:
            opened.watches[name] = watch
