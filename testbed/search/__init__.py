"""Finds the best 1-bit pattern for a panel from few power readings."""

from testbed.search.result import SearchResult, load_search
from testbed.search.run import DEFAULT_METHOD, METHODS, search_pattern

__all__ = ["DEFAULT_METHOD", "METHODS", "SearchResult", "load_search", "search_pattern"]
