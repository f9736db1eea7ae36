"""Classifies a rig's channel as it is now."""

import math
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace

from firmware_interface.errors import InputError
from sim.tr38901 import DISTANCE_M
from testbed.rig import Rig
from testbed.scenario.builtin import builtin_classifier, faded_room_loss_db, indoor_regions, is_outdoor
from testbed.scenario.classifier import UNKNOWN, Classifier, Prediction, Predictions, load_classifier
from testbed.scenario.features import STANDARD_BANDWIDTH_HZ, sounded_bandwidth_hz, sounded_names
from testbed.scenario.generate import BANDWIDTH_HZ
from testbed.scenario.node import Snapshot, SoundingReceiver
from testbed.scenario.sounding import SAMPLES_PER_TAP, sounding_waveform

Model = Classifier | str | Path | None


class Sounder:
    """Sends the sounding while its `with` block lasts, then goes silent and puts the rate and gains back.

    `model` is a classifier or its folder; by default the built-in one. `bandwidth_hz` is by default the model's, or
    20 MHz. The radios run at 1.5 times that, so `current_bandwidth_hz(rig)` avoids retuning them. `tx_gain_db` is by
    default the rig file's. The receiver keeps its gain unless it clips, or the signal is lost in the converter's noise.
    """

    def __init__(
        self,
        rig: Rig,
        model: Model = None,
        bandwidth_hz: float | None = None,
        window: int = 5,
        tx_gain_db: float | None = None,
    ) -> None:
        if window < 1:
            raise InputError(f"cannot fuse a window of {window} snapshots: give 1 or more")
        self._rig = rig
        self._tx_gain_db = rig.settings.tx_gain_db if tx_gain_db is None else tx_gain_db
        self._recent: deque[Snapshot] = deque(maxlen=window)
        classifier = load_classifier(model) if isinstance(model, str | Path) else model
        if bandwidth_hz is None:
            stated_hz = sounded_bandwidth_hz(classifier.features[0]) if classifier else None
            bandwidth_hz = stated_hz or STANDARD_BANDWIDTH_HZ
        self.bandwidth_hz = BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz")
        spread, path_loss, k_factor = sounded_names(self.bandwidth_hz)
        has_reference = rig.settings.level_reference_db is not None
        self.features = [spread, path_loss, k_factor] if has_reference else [spread, k_factor]
        self.notes: list[str] = []
        """What limits the answers on this rig, for the user."""

        frequency_hz = rig.rx.settings().frequency_hz
        if classifier is None:
            classifier = builtin_classifier(self.bandwidth_hz, frequency_hz if has_reference else None)
            if not has_reference:
                self.notes.append("Without level_reference_db path loss is not known, so the answer is los or nlos.")
        self._check_measurable(classifier)
        self.classifier = self._refuse_indoors(classifier, frequency_hz) if is_outdoor(classifier) else classifier
        self._room_loss_db = faded_room_loss_db(frequency_hz) if has_reference and is_outdoor(classifier) else None
        self._model = self.classifier.to_bytes()

    def __enter__(self) -> Self:
        rig = self._rig
        self._receiver = rig.service(SoundingReceiver)
        with ExitStack() as undo:
            undo.callback(rig.rx.set_gain, rig.rx.settings().gain_db)
            undo.callback(rig.tx.set_gain, rig.tx.settings().gain_db)
            if sounded_names(current_bandwidth_hz(rig)) != sounded_names(self.bandwidth_hz):
                self._retune(undo)
            undo.callback(rig.tx.stop)
            rig.tx.set_gain(self._tx_gain_db)
            rig.tx.transmit(sounding_waveform())
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def snapshot(self) -> Snapshot:
        """Sound once, with the panel as it is. Raises MeasurementError if the signal is too weak for an answer."""
        reference_db = self._rig.settings.level_reference_db
        tx_level_db = None if reference_db is None else reference_db + self._rig.tx.settings().gain_db
        snapshot = self._receiver.sound(self._model, self.bandwidth_hz, tx_level_db, self._room_loss_db)
        self._recent.append(snapshot)
        return snapshot

    def fused(self) -> Prediction:
        """The joint answer of the last `window` snapshots: steadier than one, and about half a window behind."""
        if not self._recent:
            raise InputError("there is nothing to fuse yet: call snapshot() first")
        log_probabilities = np.log([list(snapshot.probabilities.values()) for snapshot in self._recent])
        known = np.array([snapshot.label != UNKNOWN for snapshot in self._recent])
        return self.classifier.fuse(Predictions(self.classifier.classes, log_probabilities, known))[0]

    def _retune(self, undo: ExitStack) -> None:
        rate_hz, rig = self.bandwidth_hz * SAMPLES_PER_TAP, self._rig
        undo.callback(rig.set_sample_rate, rig.rx.settings().sample_rate_hz)
        try:
            rig.set_sample_rate(rate_hz)
        except InputError as error:
            error.add_note(
                f"Sounding {self.bandwidth_hz / 1e6:g} MHz needs {rate_hz / 1e6:g} MS/s: see --bandwidth-hz."
            )
            raise

    def _check_measurable(self, classifier: Classifier) -> None:
        lacking = [name for name in classifier.features if name not in self.features]
        if lacking == [sounded_names(self.bandwidth_hz)[1]]:
            raise InputError(
                f"the model uses path loss ({lacking[0]}), but the rig file has no level_reference_db: add it, or "
                f"train with --features {','.join(self.features)}"
            )
        if lacking:
            raise InputError(
                f"the model uses {', '.join(lacking)}, but one antenna sounding {self.bandwidth_hz / 1e6:g} MHz "
                f"measures {', '.join(self.features)}: train on a table from `scenario sound --record`, or from "
                "`scenario generate --bandwidth-hz`"
            )

    def _refuse_indoors(self, classifier: Classifier, frequency_hz: float) -> Classifier:
        """A room's echoes are as short as open country's, so its response alone would pass for rural."""
        bench = self._rig.settings.bench
        if bench is not None and (distance_m := math.dist(bench.tx_m, bench.rx_m)) < DISTANCE_M.low:
            self.notes.append(
                f"The rig file's [bench] puts the antennas {distance_m:.1f} m apart, and the outdoor scenarios start "
                f"at {DISTANCE_M.low:g} m, so the answer is unknown. Record your own rooms, and train on those."
            )
            return replace(classifier, excluded=[{}])
        regions = indoor_regions(self.bandwidth_hz, frequency_hz)
        if not set(regions[-1]) <= set(classifier.features):
            raise InputError(
                f"without {' and '.join(regions[-1])} the model would call any room rural: train it with both, and "
                "state level_reference_db, or name its classes los and nlos"
            )
        self.notes.append("Indoors, state [bench] in the rig file: a room with a high loss looks like open country.")
        return replace(classifier, excluded=[*classifier.excluded, *regions])


def current_bandwidth_hz(rig: Rig) -> float:
    """The band that can be sounded at the rig's present sample rate."""
    return rig.rx.settings().sample_rate_hz / SAMPLES_PER_TAP


def sound_once(rig: Rig, model: Model = None, bandwidth_hz: float | None = None) -> Snapshot:
    """One snapshot. The transmitter is left silent, and the tuning and gains as they were."""
    with Sounder(rig, model, bandwidth_hz) as sounder:
        return sounder.snapshot()
