"""Opens a rig's Plutos."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from firmware_interface.contract import Radio
from firmware_interface.errors import InputError
from firmware_interface.pluto.link import PlutoConnection
from firmware_interface.pluto.receiver import PlutoReceiver
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.pluto.transmit_guard import silence
from firmware_interface.pluto.transmitter import PlutoTransmitter
from firmware_interface.pluto.tuning import SampleClock
from firmware_interface.settings import TransmitLimits


@dataclass(frozen=True)
class PlutoEnd:
    """One direction of a Pluto, by its name. Frequency and limits are the radio's own, not a converter's."""

    name: str
    settings: PlutoSettings
    frequency_hz: float
    limits: TransmitLimits


def open_radios(
    transmitters: Sequence[PlutoEnd], receivers: Sequence[PlutoEnd], sample_rate_hz: float
) -> dict[str, Radio]:
    """Open the ends that this process hosts, tuned and silent. A failure leaves nothing open."""
    radios: dict[str, Radio] = {}
    with ExitStack() as on_failure:
        links: dict[PlutoEnd, PlutoConnection] = {}
        for end in transmitters:
            links[end] = _link_for(end, links, [], on_failure)
            links[end].run(silence)  # first, in case an earlier program left it on and something below fails
        for end in receivers:
            links[end] = _link_for(end, links, transmitters, on_failure)
        on_link: dict[PlutoConnection, tuple[PlutoTransmitter, SampleClock]] = {}
        for end in transmitters:
            link = links[end]
            is_shared = any(links[receiver] is link for receiver in receivers)
            clock = SampleClock(sample_rate_hz, ("tx", "rx") if is_shared else ("tx",))
            radios[end.name] = transmitter = PlutoTransmitter(link.name, link, end.limits, clock, end.frequency_hz)
            on_failure.callback(transmitter.close)
            on_link[link] = transmitter, clock
        for end in receivers:
            same_radio, clock = on_link.get(links[end], (None, SampleClock(sample_rate_hz, ("rx",))))
            name, both_ends = f"{end.name} ({end.settings.uri})", end.settings.both_ends or same_radio is not None
            radios[end.name] = PlutoReceiver(
                name, links[end], end.limits, clock, end.frequency_hz, both_ends, same_radio
            )
        on_failure.pop_all()
    for name, radio in radios.items():
        radio.key = name
    return radios


def silence_radio(name: str, settings: PlutoSettings) -> None:
    """Switch a radio's transmit side off, whatever state it is in, and change nothing else."""
    with ExitStack() as stack:
        _connect(name, settings, stack).run(silence)


def _connect(name: str, settings: PlutoSettings, stack: ExitStack) -> PlutoConnection:
    link = PlutoConnection(name, settings)
    stack.callback(link.close)
    return link


def _link_for(
    end: PlutoEnd, earlier: Mapping[PlutoEnd, PlutoConnection], transmitters: Sequence[PlutoEnd], stack: ExitStack
) -> PlutoConnection:
    """One radio gets one link, since a usb: radio accepts no second. `end` may share that of one of `transmitters`."""
    sharing = [other for other in earlier if other.settings.uri == end.settings.uri]
    if not sharing:
        link = _connect(end.name, end.settings, stack)
        sharing = [other for other in earlier if _same_radio(earlier[other], link)]
        if not sharing:
            partners = [tx.settings.uri for tx in transmitters if tx.settings.both_ends]
            if end.settings.both_ends and partners:
                uris = f"{' or '.join(partners)} and {end.settings.uri}"
                raise InputError(f"both_ends is set, but {uris} are two radios: remove it")
            return link
        link.close()
    other = sharing[-1]
    if other not in transmitters or not (end.settings.both_ends or other.settings.both_ends):
        both = f"To use one Pluto for both, add `both_ends = true` to {other.name} and {end.name}."
        raise InputError(
            f"{other.name} ({other.settings.uri}) and {end.name} ({end.settings.uri}) are the same radio, serial "
            f'number "{earlier[other].info.serial}". Every Pluto leaves the factory with one address, so give the '
            f"second its own subnet (see docs/bench.md). {both if other in transmitters else ''}".strip()
        )
    earlier[other].require_serial(end.settings.serial)
    return earlier[other]


def _same_radio(first: PlutoConnection, second: PlutoConnection) -> bool:
    if first.info.serial or second.info.serial:
        return first.info.serial == second.info.serial
    # Some radios report no serial number. Retune one receiver, and see whether the other moves.
    before_hz = first.run(lambda session: session.get("rx_lo"))
    second.run(lambda session: session.set("rx_lo", 2_400_000_000 if before_hz > 2.45e9 else 2_500_000_000))
    return first.run(lambda session: session.get("rx_lo")) != before_hz
