"""The learned selector as a search method, so that it can be compared with the others."""

from functools import lru_cache

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.surface.search import SearchMeter
from testbed.surface.selector import ProbeSelector

SELECTOR = "selector"


def learned_selector(
    measure: SearchMeter, layout: PanelLayout, frequency_hz: float, budget: int, rng: np.random.Generator
) -> Pattern:
    """Train a selector with a probe for each reading, on what `measure.bench` lets it expect, and show its probes."""
    if measure.minimise or measure.blocks.shape != (1, 1):
        raise InputError("a selector names a beam of single elements: for a null or for groups, use channel-fit")
    selector = _trained(layout, frequency_hz, measure.bench, budget)
    powers = np.array([reading.usable_power for reading in measure.read(selector.probes)])
    # A rejected reading tells nothing, so it stands at the mean of the others.
    return selector.codebook[selector.choose(np.nan_to_num(powers, nan=np.nanmean(powers)))]


@lru_cache(maxsize=16)
def _trained(layout: PanelLayout, frequency_hz: float, bench: BenchGeometry | None, budget: int) -> ProbeSelector:
    """With one seed, so that rooms with the same panel and no positions share it."""
    from testbed.learn.selectors.training import MAX_PROBES, train_selector  # loads torch

    return train_selector(layout, frequency_hz, bench, probes=min(budget, MAX_PROBES))
