"""The live classifier that needs no training data from the user."""

import os
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import numpy as np
import platformdirs
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from firmware_interface.errors import InputError
from sim.tr38901 import FREQUENCY_HZ, SCENARIOS
from testbed.learn.scenario.classifier import Classifier, load_classifier
from testbed.learn.scenario.fit_mixtures import MixtureShape
from testbed.learn.scenario.generate import generate_scenarios
from testbed.learn.scenario.generate_fields import generate_fields
from testbed.measure.sounding.aperture import FedAperture
from testbed.measure.sounding.features import angle_names, is_path_loss, sounded_names
from testbed.store.folders import write_atomically
from testbed.store.versions import versions

# The numbers of generated links to train on. Those with a field at the panel are far slower to draw.
_LINKS = 6000
_FIELD_LINKS = 4000
_FIELD_LINKS_FOR_TWO_CLASSES = 1000
# Of the usual mixtures, only those that suit these tables are tried, which saves time on first use.
_SHAPES = [MixtureShape(components=4, added_variance=1e-3)]
_FIELD_SHAPES = [MixtureShape(components, added_variance=1e-3) for components in (1, 2)]


def builtin_classifier(bandwidth_hz: float, frequency_hz: float | None) -> Classifier:
    """Return the classifier for one antenna. It is trained from the generator on first use, and is always the same.

    It tells the four scenarios apart at `frequency_hz`. With None, for a rig whose path loss is not known, or at a
    carrier that the generator lacks, it answers "los" or "nlos" from the response's shape alone.
    """
    carrier_hz = None if frequency_hz is None else float(f"{frequency_hz:.3g}")
    if carrier_hz is not None and not FREQUENCY_HZ.low <= carrier_hz <= FREQUENCY_HZ.high:
        carrier_hz = None
    return _train(float(f"{bandwidth_hz:.4g}"), carrier_hz)


@lru_cache(maxsize=32)
def _train(bandwidth_hz: float, frequency_hz: float | None) -> Classifier:
    from testbed.learn.scenario.training import train_classifier  # a user's own model needs no optimiser

    table = generate_scenarios(_LINKS, frequency_hz or FREQUENCY_HZ.high, bandwidth_hz=bandwidth_hz)
    features, labels = list(sounded_names(bandwidth_hz)), list(table["label"])
    if frequency_hz is None:
        features = [name for name in features if not is_path_loss(name)]
        labels = list(map(_los_or_nlos, labels))
    values = np.column_stack([table[name] for name in features])
    classifier = train_classifier(values, labels, features, mixture_shapes=_SHAPES).classifier
    return replace(classifier, novelty_limit=None) if frequency_hz is None else classifier


@lru_cache(maxsize=8)
def builtin_angle_classifier(aperture: FedAperture, has_path_loss: bool, is_outdoors: bool) -> Classifier:
    """Return the classifier for what this panel and feed would measure. It is trained once, and kept on disk.

    Outdoors, at a carrier that the generator has, it tells the four scenarios apart. Elsewhere it answers "los" or
    "nlos", and leaves the path loss out.
    """
    tells_scenarios = is_outdoors and FREQUENCY_HZ.low <= aperture.frequency_hz <= FREQUENCY_HZ.high
    names = angle_names(aperture.bandwidth_hz).values()
    features = [name for name in names if (has_path_loss and tells_scenarios) or not is_path_loss(name)]
    links = _FIELD_LINKS if tells_scenarios else _FIELD_LINKS_FOR_TWO_CLASSES
    recipe = repr((aperture, features, tells_scenarios, links, versions()))
    path = _cache_folder() / f"angles-{sha256(recipe.encode()).hexdigest()[:16]}.json"
    with suppress(InputError, OSError):  # absent or damaged
        return load_classifier(path)
    classifier = _train_on_fields(aperture, features, tells_scenarios, links)
    with suppress(OSError):  # without a folder to write in, the next process trains again
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, classifier.to_bytes())
    return classifier


def _cache_folder() -> Path:
    return Path(os.environ.get("RIS_TESTBED_STATE") or platformdirs.user_cache_dir("ris-testbed"), "classifiers")


def _train_on_fields(aperture: FedAperture, features: list[str], tells_scenarios: bool, links: int) -> Classifier:
    from testbed.learn.scenario.training import train_classifier

    labels, values = [], []
    with threadpool_limits(1):  # on matrices this small, threads cost more than the work
        for scenario, field in generate_fields(aperture, links, seed=0):
            measured = field.features()
            labels.append(scenario if tells_scenarios else _los_or_nlos(scenario))
            values.append([measured[name] for name in features])
    classifier = train_classifier(values, labels, features, mixture_shapes=_FIELD_SHAPES).classifier
    return classifier if tells_scenarios else replace(classifier, novelty_limit=None)


def _los_or_nlos(scenario: str) -> str:
    return "los" if SCENARIOS[scenario].line_of_sight else "nlos"
