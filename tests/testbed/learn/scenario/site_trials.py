"""Tables whose rows are near copies within a site, and how a classifier trained on one does at new sites."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from testbed.learn.scenario.training import train_classifier


class Rows(NamedTuple):
    values: np.ndarray
    classes: np.ndarray
    sites: np.ndarray


class Trial(NamedTuple):
    cross_validated: float
    probability: float
    """The mean that was stated for the answers at new sites."""
    accuracy: float
    interval_held: float
    log_loss: float
    regression_log_loss: np.ndarray
    """Of a logistic regression, for each of the penalties tried."""


def drawn_sites(rng, sites=16, classes=2, features=3, separation=2.0, scatter=0.3, heavy_tails=False):
    """A table to train on, with 4 to 24 rows a site, and one row from each of 1,000 new sites.

    Sites lie a unit deviation from their class's centre, and rows `scatter` from their site.
    """
    centres = rng.normal(size=(classes, features))
    centres -= centres.mean(axis=0)
    centres *= separation / 2 / np.sqrt(np.mean(np.sum(centres**2, axis=1)))

    def draw(sizes):
        site, shape = np.repeat(np.arange(len(sizes)), sizes), (len(sizes), features)
        offsets = 0.7 * rng.standard_t(3, shape) if heavy_tails else rng.normal(size=shape)
        values = centres[site % classes] + offsets[site] + rng.normal(0, scatter, (len(site), features))
        return Rows(values, site % classes, site)

    return draw(rng.integers(4, 25, sites)), draw(np.ones(1000, int))


def trial(train, test, inverse_penalties=(0.1,)):
    names = [f"x{index}" for index in range(train.values.shape[1])]
    training = train_classifier(train.values, train.classes.astype(str), names, train.sites)
    predictions = training.classifier.predict_rows(test.values)
    accuracy = np.mean(predictions.choices == test.classes)
    low, high = training.accuracy_interval

    mean, deviation = train.values.mean(axis=0), train.values.std(axis=0)
    regression_losses = []
    for inverse_penalty in inverse_penalties:
        regression = LogisticRegression(C=inverse_penalty).fit((train.values - mean) / deviation, train.classes)
        regression_losses.append(log_loss(test.classes, regression.predict_proba((test.values - mean) / deviation)))
    return Trial(
        cross_validated=training.accuracy,
        probability=predictions.probabilities.max(axis=1).mean(),
        accuracy=accuracy,
        interval_held=low <= accuracy <= high,
        log_loss=log_loss(test.classes, predictions.probabilities),
        regression_log_loss=np.array(regression_losses),
    )


def mean_of(trials):
    return Trial(*(np.mean(values, axis=0) for values in zip(*trials, strict=True)))
