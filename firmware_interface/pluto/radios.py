"""Opens a rig's Plutos."""

from contextlib import ExitStack

from firmware_interface.contract import Receiver, Transmitter
from firmware_interface.errors import InputError
from firmware_interface.pluto.link import Link
from firmware_interface.pluto.receiver import PlutoReceiver
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.pluto.transmit_guard import silence
from firmware_interface.pluto.transmitter import PlutoTransmitter
from firmware_interface.pluto.tuning import SampleClock
from firmware_interface.settings import TransmitLimits


def open_radios(
    tx: PlutoSettings | None,
    rx: PlutoSettings | None,
    limits: TransmitLimits,
    frequency_hz: float,
    sample_rate_hz: float,
) -> tuple[Transmitter | None, Receiver | None]:
    """Open the ends that this process hosts, tuned and silent. A failure leaves nothing open."""
    both_ends = any(end.both_ends for end in (tx, rx) if end)
    transmitter = receiver = None
    with ExitStack() as on_failure:
        tx_link = _connect("tx", tx, on_failure) if tx else None
        if tx_link:
            tx_link.run(silence)  # first, in case an earlier program left it on and something below fails
        rx_link = _connect_receiver(rx, tx, tx_link, both_ends, on_failure) if rx else None
        shared_clock = SampleClock(sample_rate_hz, ("tx", "rx")) if tx_link is rx_link else None
        if tx_link:
            clock = shared_clock or SampleClock(sample_rate_hz, ("tx",))
            transmitter = PlutoTransmitter(tx_link.name, tx_link, limits, clock, frequency_hz)
            on_failure.callback(transmitter.close)
        if rx and rx_link:
            clock = shared_clock or SampleClock(sample_rate_hz, ("rx",))
            same_radio = transmitter if shared_clock else None
            receiver = PlutoReceiver(f"rx ({rx.uri})", rx_link, limits, clock, frequency_hz, both_ends, same_radio)
        on_failure.pop_all()
    return transmitter, receiver


def silence_radio(role: str, settings: PlutoSettings) -> None:
    """Switch a radio's transmit side off, whatever state it is in, and change nothing else."""
    with ExitStack() as stack:
        _connect(role, settings, stack).run(silence)


def _connect(role: str, settings: PlutoSettings, stack: ExitStack) -> Link:
    link = Link(role, settings)
    stack.callback(link.close)
    return link


def _connect_receiver(
    rx: PlutoSettings, tx: PlutoSettings | None, tx_link: Link | None, both_ends: bool, stack: ExitStack
) -> Link:
    """The receiver's link. One radio gets one link, since a usb: radio accepts no second."""
    if tx is None or tx_link is None:
        return _connect("rx", rx, stack)
    if rx.uri != tx.uri:
        link = _connect("rx", rx, stack)
        if not _same_radio(tx_link, link):
            if both_ends:
                raise InputError(f"both_ends is set, but {tx.uri} and {rx.uri} are two radios: remove it")
            return link
        link.close()
    if not both_ends:
        raise InputError(
            f'tx ({tx.uri}) and rx ({rx.uri}) are the same radio, serial number "{tx_link.info.serial}". '
            "Every Pluto leaves the factory with one address, so give the second its own subnet (see docs/bench.md). "
            "To use one Pluto for both, add `both_ends = true` to tx and rx."
        )
    tx_link.require_serial(rx.serial)
    return tx_link


def _same_radio(first: Link, second: Link) -> bool:
    if first.info.serial or second.info.serial:
        return first.info.serial == second.info.serial
    # Some radios report no serial number. Retune one receiver, and see whether the other moves.
    before_hz = first.run(lambda session: session.get("rx_lo"))
    second.run(lambda session: session.set("rx_lo", 2_400_000_000 if before_hz > 2.45e9 else 2_500_000_000))
    return first.run(lambda session: session.get("rx_lo")) != before_hz
