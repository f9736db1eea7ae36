"""Finds the best pattern for a panel from few power readings."""

from testbed.surface.search.compare import Comparison, compare_methods
from testbed.surface.search.methods import DEFAULT_METHOD, METHODS, search_method
from testbed.surface.search.result import SearchResult, load_search
from testbed.surface.search.run import search_pattern
from testbed.surface.search.verdict import NoEffectError

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Comparison",
    "NoEffectError",
    "SearchResult",
    "compare_methods",
    "load_search",
    "search_method",
    "search_pattern",
]
