"""Searches on a rig, through its nodes."""

from collections.abc import Callable, Iterator, Sequence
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
from testbed.surface.objectives.named import Objective, objective_named
from testbed.surface.search.compare import Comparison, compare_methods
from testbed.surface.search.metered_channels import MeteredChannels, MeteredPowers
from testbed.surface.search.result import SearchResult
from testbed.surface.search.run import search_pattern

NARROW_BAND_HZ = 2e6
"""A narrow band stands for the carrier as a tone does, and is the quickest to measure."""
USUAL_BAND_HZ = 20e6
"""The bandwidth of an objective over tones, unless another is given."""

Receivers = str | Sequence[str] | None


def search_rig(
    rig: Rig,
    *,
    receiver: Receivers = None,
    readings: str | None = None,
    bandwidth_hz: float | None = None,
    **options: Any,
) -> SearchResult:
    """Find the best pattern on an open rig, with a tone as the signal. `options` are `search_pattern`'s keywords.

    `receiver` names the receiver or analyser to read: by default `rx`, or else the rig's only one. With
    `readings="complex"` it is read through a `ChannelMeter`, which needs fewer readings. Leaves the pattern on the
    panel, and the transmitter silent.

    An `objective` gets the powers of a list of receivers: by default all the rig's, with `rx` first. Of one receiver
    it gets the tones of `bandwidth_hz`, 20 MHz by default.
    """
    with _metered(rig, receiver, readings, bandwidth_hz, options) as arguments:
        result = search_pattern(**arguments)
    rig.panel.set_pattern(result.pattern)
    return result


def compare_on_rig(
    rig: Rig,
    *,
    receiver: Receivers = None,
    readings: str | None = None,
    bandwidth_hz: float | None = None,
    **options: Any,
) -> Comparison:
    """Compare search methods on an open rig, read as by `search_rig`. `options` are `compare_methods`'s keywords.

    Leaves the best pattern of all on the panel, and the transmitter silent.
    """
    with _metered(rig, receiver, readings, bandwidth_hz, options) as arguments:
        comparison = compare_methods(**arguments)
    best = min if options.get("minimise") else max
    merit = attrgetter("gain_db" if options.get("objective") is None else "score")
    rig.panel.set_pattern(best((found for found in comparison.results if found.gain), key=merit).pattern)
    return comparison


@contextmanager
def _metered(
    rig: Rig, receiver: Receivers, readings: str | None, bandwidth_hz: float | None, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Gives the arguments of `search_pattern` or `compare_methods` that read this rig, and silences it afterwards."""
    rig.require("a search", "panel")
    check_meter_unit(options.get("unit", "power"))
    if readings not in (None, "power", "complex"):
        raise InputError(f'readings = {readings!r:.60} is not valid: give "power" or "complex"')
    objective = None if options.get("objective") is None else objective_named(options["objective"])
    names = _names_to_read(rig, receiver, objective, bandwidth_hz)
    is_band = objective is not None and len(names) == 1 and objective.over != "receivers"
    if is_band and readings == "power":
        raise InputError('the tones of a band are read as complex channels: leave out readings = "power"')
    if bandwidth_hz is not None and not is_band:
        raise InputError("bandwidth_hz serves an objective over the tones of one receiver, such as capacity")
    if (name := names[0]) in rig.receivers:
        pair = rig.using(rx=name)
        frequency_hz, bench, record = pair.rx.settings().frequency_hz, pair.settings.bench, pair.describe()
    else:
        frequency_hz, bench, record = rig.settings.frequency_hz, rig.settings.bench, rig.describe() | {"analyser": name}
    with ExitStack() as stack:
        # The signal starts with the first reading, so that a bad request is refused before anything goes on the air.
        started: Callable[[], Any] = cache(lambda: [stack.enter_context(meter) for meter in measure.meters])
        measure: MeteredChannels | MeteredPowers
        if is_band or readings == "complex":
            usual_hz = USUAL_BAND_HZ if is_band else NARROW_BAND_HZ
            width_hz = usual_hz if bandwidth_hz is None else bandwidth_hz
            measure = MeteredChannels(*(ChannelMeter(rig, width_hz, receiver=each) for each in names), started=started)
        else:
            measure = MeteredPowers(PowerMeter(rig, receivers=names if objective else name), started)
        yield {
            "measure": measure,
            "layout": rig.panel.layout,
            "frequency_hz": frequency_hz,
            "bench": bench,
            "rig_record": record,
            "check_unit": False,
            **options,
            "objective": objective,
        }


def _is_over_receivers(objective: Objective, bandwidth_hz: float | None) -> bool:
    """A function of the user's is over tones if a bandwidth is given."""
    return objective.over == "receivers" if objective.over else bandwidth_hz is None


def _names_to_read(rig: Rig, receiver: Receivers, objective: Objective | None, bandwidth_hz: float | None) -> list[str]:
    if receiver:
        names = [rig.resolve(name) for name in ([receiver] if isinstance(receiver, str) else receiver)]
    elif objective and _is_over_receivers(objective, bandwidth_hz) and rig.has("tx") and len(rig.receivers) > 1:
        names = sorted(rig.receivers, key=lambda name: name != rig.rx_name)
    else:
        names = [default_reader(rig, "a search")]
    if len(set(names)) < len(names):
        raise InputError(f"the receivers {', '.join(names)} are not valid: name each once")
    if len(names) > 1 and objective is None:
        raise InputError(
            f"a search that reads {' and '.join(names)} needs an objective, which says what to make the most of: give "
            "weakest, sum-rate, secrecy-rate or a function of your own"
        )
    return names
