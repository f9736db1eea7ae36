"""Searches on a rig, through its nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from testbed.link import PowerMeter
from testbed.rig import Rig
from testbed.search.compare import Comparison, compare_methods
from testbed.search.result import SearchResult
from testbed.search.run import check_request, search_pattern


def search_rig(rig: Rig, **options: Any) -> SearchResult:
    """`search_pattern` with a tone as the signal. Leaves the pattern on the panel, and the transmitter silent."""
    with _metered(rig, options) as arguments:
        result = search_pattern(**arguments)
    rig.panel.set_pattern(result.pattern)
    return result


def compare_on_rig(rig: Rig, **options: Any) -> Comparison:
    """`compare_methods` with a tone as the signal."""
    with _metered(rig, options) as arguments:
        return compare_methods(**arguments)


@contextmanager
def _metered(rig: Rig, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    request = {"layout": rig.panel.layout, "frequency_hz": rig.rx.settings().frequency_hz, **options}
    check_request(**request)  # before anything goes on the air
    with PowerMeter(rig) as meter:
        yield {"measure": meter, "bench": rig.settings.bench, "rig_record": rig.describe(), **request}
