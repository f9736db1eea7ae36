"""Whether the classifier is as right as it says when it has few sites. Prints the figures in docs/figures.md.

    python -m tests.benchmarks.bench_sites [--table CSV]

CSV is a measured table with labels and sites, which is split by site again and again.
"""

import argparse
from functools import partial

import numpy as np

from testbed.learn.scenario import columns
from testbed.store.tables import read_table
from tests.testbed.learn.scenario.site_trials import Rows, drawn_sites, mean_of, trial

INVERSE_PENALTIES = (0.001, 0.01, 0.03, 0.1, 0.3, 1)
DRAWN = {
    "16 sites, 2 classes": {},
    "24 sites, 4 classes": {"sites": 24, "classes": 4, "features": 5, "separation": 4},
    "24 sites, heavy tails": {"sites": 24, "separation": 3, "heavy_tails": True},
    "10 sites, far apart": {"sites": 10, "separation": 8},
    "10 sites, nearly independent rows": {"sites": 10, "separation": 6, "scatter": 3},
    "16 sites, useless features": {"separation": 0},
}


def measured_rows(path):
    table = read_table(path)
    label, site = (columns.first_present(table, names) for names in (columns.LABEL_COLUMNS, columns.GROUP_COLUMNS))
    labels = columns.read_labels(table, label)
    features, _ = columns.choose_features(table, labels, [label, site])
    classes = np.unique(labels, return_inverse=True)[1]
    return Rows(columns.read_features(table, features), classes, np.array(table.texts(site)))


def split_sites(rng, rows, share):
    """That share of each class's sites to train on, and the others to test."""
    by_class = [np.unique(rows.sites[rows.classes == index]) for index in np.unique(rows.classes)]
    chosen = np.concatenate([rng.permutation(sites)[: round(share * len(sites))] for sites in by_class])
    trained = np.isin(rows.sites, chosen)
    return Rows(*(column[trained] for column in rows)), Rows(*(column[~trained] for column in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2000)
    options = parser.parse_args()
    cases = {name: partial(drawn_sites, **table) for name, table in DRAWN.items()}
    if options.table:
        rows = measured_rows(options.table)
        for share in (0.5, 0.65, 0.8):
            cases[f"measured, {share:.0%} of the sites"] = partial(split_sites, rows=rows, share=share)
    for name, tables in cases.items():
        rng = np.random.default_rng(options.seed)
        result = mean_of(trial(*tables(rng), INVERSE_PENALTIES) for _ in range(options.trials))
        # The accuracy on a few measured sites is too rough to stand for the truth.
        held = f"interval held {result.interval_held:.1%}, " if name in DRAWN else ""
        print(
            f"{name}: {result.accuracy:.1%} right, cross-validated {result.cross_validated:.1%}, mean probability "
            f"{result.probability:.1%}, {held}log loss {result.log_loss:.3f}, "
            f"logistic regression {result.regression_log_loss.min():.3f} with the best penalty, "
            f"of {result.regression_log_loss.round(3)}",
            flush=True,
        )
