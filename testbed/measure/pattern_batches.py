"""One pattern or many, as a meter takes them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_interface.contract import Panel
from firmware_interface.errors import InputError


def is_batch(patterns: Any) -> bool:
    """Whether it is (n, rows, columns), as an array or as a list of patterns."""
    if isinstance(patterns, list | tuple):
        return not patterns or np.ndim(patterns[0]) == 2
    return np.ndim(patterns) == 3


def checked_batch(patterns: Any, panel: Panel) -> tuple[Sequence[ArrayLike], bool]:
    """The patterns, uncopied, and whether just one was given by itself. A bad one is refused before any is shown."""
    if isinstance(patterns, Iterable) and not hasattr(patterns, "__len__"):
        patterns = list(patterns)
    if not is_batch(patterns):
        panel.layout.check_pattern(panel.convert_pattern(patterns))
        return [patterns], True
    for number, pattern in enumerate(patterns):
        try:
            panel.layout.check_pattern(panel.convert_pattern(pattern))
        except InputError as error:
            raise InputError(f"pattern {number}: {error}") from None
    return patterns, False
