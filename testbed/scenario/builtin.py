"""The live classifier that needs no training data from the user, and what keeps an outdoor model honest indoors."""

from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from sim.tr38901 import DISTANCE_M, FREQUENCY_HZ, SCENARIOS
from sim.tr38901.path_loss import mean_path_loss_db
from testbed.scenario.classifier import Classifier
from testbed.scenario.features import sounded_names
from testbed.scenario.generate import generate_table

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
    from testbed.scenario.training import train_classifier  # a user's own model needs no scikit-learn

    table = generate_table(_LINKS, frequency_hz or FREQUENCY_HZ.high, bandwidth_hz=bandwidth_hz)
    features, labels = list(sounded_names(bandwidth_hz)), list(table["label"])
    if frequency_hz is None:
        del features[1]
        labels = ["los" if SCENARIOS[label].line_of_sight else "nlos" for label in labels]
    values = np.column_stack([table[name] for name in features])
    classifier = train_classifier(values, labels, features, folds=2, mixture_shapes=[(4, 1e-3)]).classifier
    return replace(classifier, novelty_limit=None) if frequency_hz is None else classifier


def is_outdoor(classifier: Classifier) -> bool:
    return set(classifier.classes) <= set(SCENARIOS)


def indoor_regions(bandwidth_hz: float, frequency_hz: float) -> list[dict[str, float]]:
    """Entries for `Classifier.excluded`: where a link is, or may well be, across a room.

    One is less loss than a macro cell's nearest user has. The other is a loss that an obstructed room reaches too,
    with no echo that the sounding resolves. At 20 MHz, 2% of outdoor links fall there, and lose their answer.
    """
    spread, path_loss, _ = sounded_names(bandwidth_hz)
    nearest_db = _nearest_user_loss_db(frequency_hz)
    lone_path_ns = 1e9 / bandwidth_hz / 3**0.5  # the Hann window's own spread
    return [{path_loss: nearest_db - 6}, {path_loss: nearest_db + 8, spread: 1.04 * lone_path_ns}]


def faded_room_loss_db(frequency_hz: float) -> float:
    """What a room can lose when its paths cancel. Below it, only a late echo shows that a link is outdoors."""
    return _nearest_user_loss_db(frequency_hz) + 20


def _nearest_user_loss_db(frequency_hz: float) -> float:
    return float(mean_path_loss_db(SCENARIOS["uma_los"], frequency_hz, np.array(DISTANCE_M.low)))
