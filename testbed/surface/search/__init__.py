"""Finds the best pattern for a panel from few power readings."""

from calibration.channel_fit import fit_channel
from testbed.surface.search.compare import Comparison, compare_methods
from testbed.surface.search.methods import DEFAULT_METHOD, METHODS, search_method
from testbed.surface.search.result import SearchResult, load_search
from testbed.surface.search.run import search_pattern
from testbed.surface.search.search_meter import SearchMeter
from testbed.surface.search.verdict import NoEffectError

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Comparison",
    "NoEffectError",
    "SearchMeter",
    "SearchResult",
    "compare_methods",
    "fit_channel",
    "load_search",
    "search_method",
    "search_pattern",
]
