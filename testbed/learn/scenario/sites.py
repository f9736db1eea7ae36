"""How much a table's rows are worth, when those of one site are near copies."""

import numpy as np

from testbed.learn.scenario.classifier import Array
from testbed.phy.statistics import rate_interval


def independent_shares(scaled: Array, classes: Array, group: Array) -> Array:
    """Return what each row counts for: 1 if it is independent, and 1 / n if its site holds n copies of it.

    This is one over Kish's design effect. The correlation within a site is that of the feature that has the most.
    """
    sites, site, sizes = np.unique(group * (classes.max() + 1) + classes, return_inverse=True, return_counts=True)
    if len(sites) == len(scaled):
        return np.ones(len(scaled))
    within_site, within_class = _variance_within(scaled, site), _variance_within(scaled, classes)
    varies = within_class > 1e-12
    correlation = 1 - np.min(within_site[varies] / within_class[varies], initial=1) if varies.any() else 1
    return 1 / (1 + (sizes[site] - 1) * correlation)


def _variance_within(values: Array, parts: Array) -> Array:
    """Return each column's variance about the mean of the row's own part."""
    sizes = np.bincount(parts)
    means = np.column_stack([np.bincount(parts, column) / sizes for column in values.T])
    return np.sum((values - means[parts]) ** 2, axis=0) / (len(values) - len(sizes))


def accuracy_interval(right: Array, group: Array, row_weights: Array | None = None) -> tuple[float, float]:
    """Return the 95% interval of the share of rows that is `right`, at new sites.

    A site may be right or wrong as a whole, so it is one trial, and sites of unequal weight are fewer trials.
    """
    site_weights = np.bincount(group, row_weights).astype(float)
    trials = float(site_weights.sum() ** 2 / np.sum(site_weights**2))
    return rate_interval(float(np.average(right, weights=row_weights)) * trials, trials)
