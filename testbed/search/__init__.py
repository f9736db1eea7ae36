"""Finds the best 1-bit pattern for a panel from few power readings."""

from testbed.search.compare import Comparison, compare_methods
from testbed.search.result import SearchResult, load_search
from testbed.search.run import DEFAULT_METHOD, METHODS, search_pattern
from testbed.search.verdict import NoEffectError

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Comparison",
    "NoEffectError",
    "SearchResult",
    "compare_methods",
    "load_search",
    "search_pattern",
]
