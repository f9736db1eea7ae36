"""A site is one observation, however many rows it holds."""

import numpy as np
import pytest

from testbed.learn.scenario.sites import accuracy_interval, independent_shares
from testbed.learn.scenario.training import train_classifier
from tests.testbed.learn.scenario.site_trials import drawn_sites, mean_of, trial


@pytest.mark.parametrize("correlation", [0, 0.2, 0.9, 1])
def test_rows_count_as_the_design_effect_says(correlation):
    rng, site = np.random.default_rng(0), np.arange(20_000) // 10
    values = np.sqrt(correlation) * rng.normal(size=2000)[site] + np.sqrt(1 - correlation) * rng.normal(size=20_000)
    columns = np.column_stack([values + 5 * (site % 2), rng.normal(size=20_000), np.zeros(20_000)])
    assert independent_shares(columns, site % 2, site) == pytest.approx(1 / (1 + 9 * correlation), rel=0.15)


@pytest.mark.parametrize("sites", [4, 23, 200])
@pytest.mark.parametrize("accuracy", [0.5, 0.85, 0.98])
def test_the_interval_holds_when_sites_of_any_size_are_right_or_wrong_as_a_whole(sites, accuracy):
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        site = np.repeat(np.arange(sites), rng.choice([1, 5, 40], sites))
        low, high = accuracy_interval((rng.random(sites) < accuracy)[site], site)
        held.append(low <= accuracy <= high)
    assert np.mean(held) >= 0.93


@pytest.mark.parametrize("table", [{}, {"sites": 24, "classes": 4, "features": 5, "separation": 4}])
def test_few_sites_give_the_accuracy_and_the_probabilities_that_new_sites_bear_out(table):
    rng = np.random.default_rng(0)
    result = mean_of(trial(*drawn_sites(rng, **table)) for _ in range(40))
    assert result.interval_held >= 0.9
    assert result.cross_validated == pytest.approx(result.accuracy, abs=0.05)
    assert result.probability == pytest.approx(result.accuracy, abs=0.05)
    assert result.log_loss <= result.regression_log_loss[0] + 0.03


def test_copies_of_each_sites_row_add_no_confidence():
    rows, new = drawn_sites(np.random.default_rng(0), scatter=0)
    first_rows = np.unique(rows.sites, return_index=True)[1]
    trainings = []
    for copies in (1, 50):
        values, classes, sites = (np.repeat(column[first_rows], copies, axis=0) for column in rows)
        trainings.append(train_classifier(values, classes.astype(str), list("abc"), sites))
    once, often = (training.classifier.predict_rows(new.values).probabilities for training in trainings)
    assert often == pytest.approx(once, abs=0.01)
    assert trainings[1].accuracy_interval == pytest.approx(trainings[0].accuracy_interval)
