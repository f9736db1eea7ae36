"""The live classifier that needs no training data from the user."""

from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from sim.tr38901 import FREQUENCY_HZ, SCENARIOS
from testbed.learn.scenario.classifier import Classifier
from testbed.learn.scenario.generate import generate_scenarios
from testbed.measure.sounding.features import sounded_names

_LINKS = 6000


def builtin_classifier(bandwidth_hz: float, frequency_hz: float | None) -> Classifier:
    """Trained from the generator on first use, in about a second, and always the same.

    It tells the four scenarios apart at `frequency_hz`. With None, for a rig whose path loss is not known, or at a
    carrier that the generator lacks, it answers "los" or "nlos" from the response's shape alone.
    """
    carrier_hz = None if frequency_hz is None else float(f"{frequency_hz:.3g}")
    if carrier_hz is not None and not FREQUENCY_HZ.low <= carrier_hz <= FREQUENCY_HZ.high:
        carrier_hz = None
    return _train(float(f"{bandwidth_hz:.4g}"), carrier_hz)


@lru_cache(maxsize=32)
def _train(bandwidth_hz: float, frequency_hz: float | None) -> Classifier:
    from testbed.learn.scenario.training import train_classifier  # a user's own model needs no scikit-learn

    table = generate_scenarios(_LINKS, frequency_hz or FREQUENCY_HZ.high, bandwidth_hz=bandwidth_hz)
    features, labels = list(sounded_names(bandwidth_hz)), list(table["label"])
    if frequency_hz is None:
        del features[1]
        labels = ["los" if SCENARIOS[label].line_of_sight else "nlos" for label in labels]
    values = np.column_stack([table[name] for name in features])
    classifier = train_classifier(values, labels, features, mixture_shapes=[(4, 1e-3)]).classifier
    return replace(classifier, novelty_limit=None) if frequency_hz is None else classifier
