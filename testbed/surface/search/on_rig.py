"""Searches on a rig, through its nodes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from testbed.measure import PowerMeter
from testbed.measure.units import check_meter_unit
from testbed.rig import Rig
from testbed.surface.search.compare import Comparison, compare_methods
from testbed.surface.search.result import SearchResult
from testbed.surface.search.run import search_pattern


def search_rig(rig: Rig, **options: Any) -> SearchResult:
    """`search_pattern`, whose keywords are the `options`, on an open rig and with a tone as the signal.

    Leaves the pattern on the panel, and the transmitter silent.
    """
    with _metered(rig, options) as arguments:
        result = search_pattern(**arguments)
    rig.panel.set_pattern(result.pattern)
    return result


def compare_on_rig(rig: Rig, **options: Any) -> Comparison:
    """`compare_methods` with a tone as the signal. Leaves the best pattern of all on the panel."""
    with _metered(rig, options) as arguments:
        comparison = compare_methods(**arguments)
    best = min if options.get("minimise") else max
    rig.panel.set_pattern(
        best((found for found in comparison.results if found.gain), key=attrgetter("gain_db")).pattern
    )
    return comparison


@contextmanager
def _metered(rig: Rig, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    check_meter_unit(options.get("unit", "power"))
    with ExitStack() as stack:
        # The tone starts with the first reading, so that a bad request is refused before anything goes on the air.
        meter = cache(lambda: stack.enter_context(PowerMeter(rig)))
        yield {
            "measure": lambda pattern: meter()(pattern),
            "layout": rig.panel.layout,
            "frequency_hz": rig.rx.settings().frequency_hz,
            "bench": rig.settings.bench,
            "rig_record": rig.describe(),
            "check_unit": False,
            **options,
        }
