"""Keeps a model of the outdoor scenarios from calling a room rural: their echoes are equally short."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firmware_interface.errors import InputError
from sim.tr38901 import DISTANCE_M, SCENARIOS
from sim.tr38901.path_loss import mean_path_loss_db
from testbed.learn.scenario.classifier import Classifier
from testbed.learn.scenario.columns import label_key
from testbed.learn.scenario.node import Snapshot
from testbed.measure.sounding.features import is_path_loss
from testbed.rig import RigSettings

_ROOMS = ((-6.0, math.inf), (2.0, -26.0), (8.0, -36.0), (26.0, -44.0))
"""Pairs of a loss over that of a macro cell's nearest user, and a late echo, in dB. Under both, it may be a room.

The more a room loses, the barer and more obstructed it must be, so the fainter an echo rules it out.
"""


@dataclass(frozen=True)
class IndoorRule:
    applies: Callable[[Snapshot], bool]
    """Whether a snapshot must be "unknown"."""
    notes: tuple[str, ...] = ()


def names_outdoor_scenarios(classifier: Classifier) -> bool:
    return set(map(label_key, classifier.classes)) <= set(SCENARIOS)


def indoor_rule(classifier: Classifier, rig: RigSettings, frequency_hz: float) -> IndoorRule:
    """The rig file's `[bench]` settles it. Without one, each snapshot is judged by its loss and its echoes."""
    distance_m = rig.bench and math.dist(rig.bench.tx_m, rig.bench.rx_m)
    if not names_outdoor_scenarios(classifier) or (distance_m or 0) >= DISTANCE_M.low:
        return IndoorRule(lambda snapshot: False)
    if distance_m is not None:
        note = (
            f"The rig file's [bench] puts the antennas {distance_m:.1f} m apart, and the outdoor scenarios start "
            f"at {DISTANCE_M.low:g} m, so the answer is unknown. Record your own rooms, and train on those."
        )
        return IndoorRule(lambda snapshot: True, (note,))
    if rig.level_reference_db is None:
        raise InputError(
            "without path loss the model would call any room rural: state level_reference_db or [bench] in the rig "
            "file, or name the model's classes los and nlos"
        )

    def applies(snapshot: Snapshot) -> bool:
        loss_db = next(value for name, value in snapshot.features.items() if is_path_loss(name))
        return may_be_a_room(loss_db, snapshot.late_echo_db, frequency_hz)

    note = "State [bench] in the rig file: without it, a short open link is unknown, and a hall can pass for outdoors."
    return IndoorRule(applies, (note,))


def may_be_a_room(path_loss_db: float, late_echo_db: float, frequency_hz: float) -> bool:
    nearest_db = float(mean_path_loss_db(SCENARIOS["uma_los"], frequency_hz, np.array(DISTANCE_M.low)))
    return any(path_loss_db < nearest_db + loss_db and late_echo_db < echo_db for loss_db, echo_db in _ROOMS)
