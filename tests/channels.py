"""Measured channels against the simulator's truth."""

import numpy as np

import testbed
from calibration.measure.channel.alignment import Alignment
from tests.shapes import shaped


def rig_with(keys=None):
    return shaped({"tx_gain_db": -10} | (keys or {}))


def some_patterns(rig, count, seed=5):
    return rig.panel.layout.random_patterns(np.random.default_rng(seed), count)


def true_channels(settings, patterns, offsets_hz, rx="rx"):
    """In the meter's units, from a simulated rig of its own."""
    with testbed.open_rig(settings) as rig:
        rig.tx.set_gain(rig.settings.tx_gain_db)
        truth = testbed.hidden_truth(rig.using(rx=rx))
        radios = np.sqrt(truth.power_gain(patterns[0])) / abs(truth.channel(patterns[0]))
        return radios * truth.channels(np.array(patterns), offsets_hz)


def error_db(measured, true):
    """With one phase and one delay fitted to the whole set, and no scale."""
    flat = np.ones(measured.shape[1], complex)
    turn = Alignment.between((measured * true.conj()).sum(axis=0), flat).apply(flat)
    return float(10 * np.log10(np.sum(np.abs(turn * measured - true) ** 2) / np.sum(np.abs(true) ** 2)))
