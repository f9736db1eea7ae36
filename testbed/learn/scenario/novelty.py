"""Sets the limits beyond which a classifier answers "unknown"."""

from collections.abc import Sequence

import numpy as np

from testbed.learn.scenario.classifier import Array
from testbed.measure.sounding.features import is_path_loss

_UNKNOWN_RATE = 0.001
"""The share of new rows of the known classes that may be answered "unknown"."""
_FEWEST_IN_TAIL, _GROUPS_PER_TAIL_GROUP = 40, 100
"""The tail is fitted to the most novel group in a hundred, or to forty groups if that is more."""
_STANDARD_ERRORS = 1.5
"""The tail's fitted scale is raised by about so many of its standard errors, since a short tail tells it poorly."""


def novelty_limit(novelty: Array, group: Array) -> float:
    """Return the novelty that about `_UNKNOWN_RATE` of new rows pass, even with too few held-out rows to count that.

    Novelty has a nearly exponential tail, which is fitted by its median so that a few wild rows do not stretch it.
    A group counts once, by its most novel row.
    """
    worst = np.full(group.max() + 1, -np.inf)
    np.maximum.at(worst, group, novelty)
    worst = np.sort(worst)[::-1]
    tail = min(max(_FEWEST_IN_TAIL, len(worst) // _GROUPS_PER_TAIL_GROUP), len(worst) - 1)
    scale = np.median(worst[:tail] - worst[tail]) / np.log(2) * (1 + _STANDARD_ERRORS / np.sqrt(tail))
    extrapolated = worst[tail] + scale * np.log(tail / len(worst) / _UNKNOWN_RATE)
    return float(max(extrapolated, worst[int(np.ceil(_UNKNOWN_RATE * len(worst)))]))


def path_loss_floors(rows: Array, features: Sequence[str], groups: int) -> dict[str, float]:
    """Return the lowest known value of each path loss, if there are enough `groups` to tell it.

    Shadowing gives outdoor path loss a long Gaussian tail, in which an indoor link would pass as merely rare.
    """
    if groups * _UNKNOWN_RATE < 1:
        return {}
    lowest = np.quantile(rows, _UNKNOWN_RATE / 2, axis=0, method="lower").tolist()
    return {name: floor for name, floor in zip(features, lowest, strict=True) if is_path_loss(name)}
