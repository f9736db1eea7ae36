"""The tracker on a simulated walk, scored against the best pattern of each instant."""

import numpy as np

import testbed
from sim.optimum import _by_lines
from tests.sim.benches import db

SCORED_EVERY = 11


def nearly_best_pattern(truth):
    """`truth.best_pattern()` without its last, exact step, which takes a second and gains under 0.05 dB."""
    model = truth._model(0.0)
    found = _by_lines(model, np.linspace(0, 2 * np.pi, 24, endpoint=False))
    return found[abs(model.gains(found)[:, 0]).argmax()].astype(truth.scene.layout.dtype)


def scored_walk(rig, readings, seed=0, interval_s=0.009, snr_db=40, spoil=lambda index, power: power, **options):
    """The track, and every eleventh reading's loss in dB with the tracker's pattern and with the first beam held.

    `snr_db` is that of the first best pattern. `spoil` may change a reading.
    """
    rng, losses_db, shown = np.random.default_rng(seed), {}, []
    with testbed.open_rig(rig) as devices:
        truth = testbed.hidden_truth(devices)
        held = nearly_best_pattern(truth)
        noise = abs(truth.channel(held)) * 10 ** (-snr_db / 20) / np.sqrt(2)

        def measure(pattern):
            devices.clock.sleep(interval_s)
            index, field = len(shown), truth.channel(pattern)
            shown.append(pattern)
            if index % SCORED_EVERY == SCORED_EVERY - 1:
                best = truth.channel(nearly_best_pattern(truth))
                losses_db[index] = db(abs(best / np.array([field, truth.channel(held)])) ** 2)
            return spoil(index, abs(field + noise * complex(*rng.standard_normal(2))) ** 2)

        layout, carrier_hz = devices.panel.layout, rig.frequency_hz
        track = testbed.track_pattern(
            measure, layout, carrier_hz, readings=readings, seed=seed, clock=devices.clock.now_s, **options
        )
    return track, losses_db


def mean_losses_db(losses_db, first, stop=np.inf):
    """Tracked and held, from reading `first` on."""
    return np.mean([pair for index, pair in losses_db.items() if first <= index < stop], axis=0)
