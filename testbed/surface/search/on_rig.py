"""Searches on a rig, through its nodes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from firmware_interface.errors import InputError
from testbed.measure import PowerMeter
from testbed.measure.channel.meter import ChannelMeter
from testbed.measure.power_meter import default_reader
from testbed.measure.units import check_meter_unit
from testbed.rig import Rig
from testbed.surface.search.compare import Comparison, compare_methods
from testbed.surface.search.metered_channels import MeteredChannels
from testbed.surface.search.result import SearchResult
from testbed.surface.search.run import search_pattern

CHANNEL_BANDWIDTH_HZ = 2e6
"""A narrow band stands for the carrier as a tone does, and is the quickest to measure."""


def search_rig(rig: Rig, *, receiver: str | None = None, readings: str = "power", **options: Any) -> SearchResult:
    """`search_pattern`, whose keywords are the `options`, on an open rig and with a tone as the signal.

    `receiver` names the receiver or analyser to read: by default `rx`, or else the rig's only one. With
    `readings="complex"` it is read through a `ChannelMeter`, which needs fewer readings. Leaves the pattern on the
    panel, and the transmitter silent.
    """
    with _metered(rig, receiver, readings, options) as arguments:
        result = search_pattern(**arguments)
    rig.panel.set_pattern(result.pattern)
    return result


def compare_on_rig(rig: Rig, *, receiver: str | None = None, readings: str = "power", **options: Any) -> Comparison:
    """`compare_methods`, whose keywords are the `options`, on an open rig that is read as by `search_rig`.

    Leaves the best pattern of all on the panel, and the transmitter silent.
    """
    with _metered(rig, receiver, readings, options) as arguments:
        comparison = compare_methods(**arguments)
    best = min if options.get("minimise") else max
    rig.panel.set_pattern(
        best((found for found in comparison.results if found.gain), key=attrgetter("gain_db")).pattern
    )
    return comparison


@contextmanager
def _metered(rig: Rig, receiver: str | None, readings: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    rig.require("a search", "panel")
    check_meter_unit(options.get("unit", "power"))
    meter: PowerMeter | ChannelMeter
    if readings == "complex":
        meter = ChannelMeter(rig, CHANNEL_BANDWIDTH_HZ, receiver=receiver or default_reader(rig, "a search"))
        name = meter.receiver
    elif readings == "power":
        meter = PowerMeter(rig, receivers=receiver or default_reader(rig, "a search"))
        (name,) = meter.receivers
    else:
        raise InputError(f'readings = {readings!r:.60} is not valid: give "power" or "complex"')
    if name in rig.receivers:
        pair = rig.using(rx=name)
        frequency_hz, bench, record = pair.rx.settings().frequency_hz, pair.settings.bench, pair.describe()
    else:
        frequency_hz, bench, record = rig.settings.frequency_hz, rig.settings.bench, rig.describe() | {"analyser": name}
    with ExitStack() as stack:
        # The signal starts with the first reading, so that a bad request is refused before anything goes on the air.
        started: Callable[[], Any] = cache(lambda: stack.enter_context(meter))
        yield {
            "measure": MeteredChannels(meter, started)
            if isinstance(meter, ChannelMeter)
            else lambda pattern: started()(pattern),
            "layout": rig.panel.layout,
            "frequency_hz": frequency_hz,
            "bench": bench,
            "rig_record": record,
            "check_unit": False,
            **options,
        }
