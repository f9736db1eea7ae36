"""Whether the outdoor scenarios may be answered. No sounding tells an obstructed room from open country."""

import math

from sim.tr38901 import DISTANCE_M, SCENARIOS
from testbed.learn.scenario.classifier import Classifier
from testbed.learn.scenario.columns import label_key
from testbed.rig import RigSettings

NOT_OUTDOORS = (
    "The rig file does not say that the link is outdoors. For rma_los, rma_nlos, uma_los or uma_nlos, add "
    "`outdoors = true` at its top, also if the link is simulated. Without that, the answer is {answer}. Indoors, "
    "record your own rooms and train on those."
)
LINE_OF_SIGHT_ONLY = (
    "los if one path dominates the band, and nlos if none does. A small room's echoes merge into one path, so it can "
    "read los even when it is obstructed"
)


def is_outdoors(rig: RigSettings) -> bool:
    """Whether the rig file says so, or else whether its `[bench]` is as long as the shortest macro cell link."""
    if rig.outdoors is not None:
        return rig.outdoors
    return rig.bench is not None and math.dist(rig.bench.tx_m, rig.bench.rx_m) >= DISTANCE_M.low


def names_outdoor_scenarios(classifier: Classifier) -> bool:
    return set(map(label_key, classifier.classes)) <= set(SCENARIOS)
