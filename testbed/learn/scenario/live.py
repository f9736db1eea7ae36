"""Classifies a rig's channel as it is now."""

from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from calibration.measure.band import foreign_lines, others_remark
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.gain import PeakWindow, fit_gain
from calibration.measure.listener import Scan
from firmware_interface.errors import InputError, MeasurementError, check_whole_number
from firmware_interface.layout import Pattern
from testbed.learn.scenario.builtin import builtin_angle_classifier, builtin_classifier
from testbed.learn.scenario.classifier import UNKNOWN, Classifier, Prediction, Predictions, load_classifier
from testbed.learn.scenario.generate import BANDWIDTH_HZ
from testbed.learn.scenario.node import ClassifiedSounding, SoundingReceiver
from testbed.learn.scenario.outdoors import LINE_OF_SIGHT_ONLY, NOT_OUTDOORS, is_outdoors, names_outdoor_scenarios
from testbed.learn.scenario.panel_pattern import drawn_pattern, sent_pattern_hex
from testbed.measure.holding import RigMeasurement
from testbed.measure.sounding.estimate import SAMPLES_PER_TAP, sounding_waveform
from testbed.measure.sounding.features import (
    STANDARD_BANDWIDTH_HZ,
    angle_names,
    is_angle_feature,
    is_path_loss,
    sounded_bandwidth_hz,
    sounded_names,
)
from testbed.measure.sounding.field_meter import ANGLES_BANDWIDTH_HZ, aperture_of, measure_field
from testbed.measure.sounding.foreign_lines import MOST_LINES
from testbed.rig import Rig
from testbed.rig.nodes.deploying import deploy

Model = Classifier | str | Path | None
MAX_WINDOW = 1_000_000

_PEAK_WINDOW = PeakWindow(aim_dbfs=-15.0, low_dbfs=-30.0, high_dbfs=-3.0)  # clear of the converter's noise and ceiling
_LEVEL_SAMPLES = 4096
_LISTENING_ATTEMPTS = 2
"""If fitting the gain to the sounding has changed it, the band is heard once more at the new gain."""
_BANDWIDTH_STEP_HZ = 0.1e6
"""A bandwidth that is chosen or advised is a whole number of these."""


class Sounder(RigMeasurement):
    """Measures the impulse response of a rig's link, and classifies its propagation scenario.

    It sends the sounding while its `with` block lasts, then goes silent and puts the rate and gains back.

    `model` is a classifier or its folder; by default the built-in one. `bandwidth_hz` is by default the model's, or
    20 MHz if the radios reach that, and they run at 1.5 times the bandwidth. `window` is how many snapshots `fused`
    joins. It transmits at `tx_gain_db`, else at the gain last set, else at the rig file's. The receiver keeps its gain
    unless it clips, or the signal is lost in the converter's noise.

    A model of recorded scenes knows their pattern. Each snapshot shows it, and then puts the panel back.

    With `angles`, or a model that uses them, each snapshot also measures the field that arrives at the panel, by
    default over 10 MHz. The receiver's antenna must face the panel, from the place that the rig file states.
    """

    def __init__(
        self,
        rig: Rig,
        model: Model = None,
        bandwidth_hz: float | None = None,
        window: int = 5,
        tx_gain_db: float | None = None,
        angles: bool = False,
    ) -> None:
        rig.require("sounding", "tx", "rx")
        super().__init__(rig, tx_gain_db)
        self._recent: deque[ClassifiedSounding] = deque(maxlen=check_whole_number("window", window, 1, MAX_WINDOW))
        classifier = load_classifier(model) if isinstance(model, str | Path) else model
        self.angles = bool(angles) or bool(classifier and any(map(is_angle_feature, classifier.features)))
        if bandwidth_hz is None:
            stated_hz = sounded_bandwidth_hz(classifier.features[0]) if classifier else None
            usual_hz = ANGLES_BANDWIDTH_HZ if self.angles else STANDARD_BANDWIDTH_HZ
            bandwidth_hz = stated_hz or min(usual_hz, _widest_bandwidth_hz(rig))
        self.bandwidth_hz = BANDWIDTH_HZ.check(bandwidth_hz, "bandwidth_hz")
        aperture = aperture_of(rig, self.bandwidth_hz) if self.angles else None
        has_reference = rig.settings.level_reference_db is not None
        self.features = [name for name in self._all_features() if has_reference or not is_path_loss(name)]
        self.notes: list[str] = []
        """What limits the answers on this rig, for the user."""

        frequency_hz = rig.rx.settings().frequency_hz
        outdoors = is_outdoors(rig.settings)
        if classifier is None:
            if aperture:
                classifier = builtin_angle_classifier(aperture, has_reference, outdoors)
            else:
                classifier = builtin_classifier(self.bandwidth_hz, frequency_hz if has_reference and outdoors else None)
            if not names_outdoor_scenarios(classifier):
                self.notes.append(_why_only_line_of_sight(outdoors, has_reference or self.angles))
        self.classifier = classifier
        self._check_measurable()
        classifier.check_carrier(frequency_hz, "the rig")
        self.feed_m = aperture.feed_m if aperture else None
        """Where the rig file puts the receiver's antenna, if angles are measured."""
        if self.feed_m:
            classifier.check_feed(self.feed_m, "the rig file")
        self._is_out_of_place = names_outdoor_scenarios(classifier) and not outdoors
        if self._is_out_of_place:
            self.notes.append(NOT_OUTDOORS.format(answer="unknown, since the model has only outdoor classes"))
        self._digest = self.classifier.digest
        self.pattern: Pattern | None = None
        """The pattern that is shown for each snapshot. With None, the panel is left as it is."""
        if classifier.sent_pattern_hex is not None:
            self.pattern = drawn_pattern(rig, classifier.sent_pattern_hex, "the model")
            if self.pattern is not None and not np.array_equal(self.pattern, rig.panel.read_pattern()):
                self.notes.append("Each snapshot shows the pattern that the model was recorded with.")
        elif model is not None and rig.has("panel") and not names_outdoor_scenarios(classifier):
            self.notes.append(
                "The model does not know the panel pattern of its scenes, and holds only under that pattern. Show "
                "it, add a site to the table with `scenario sound --record`, and train again."
            )

    def snapshot(self) -> ClassifiedSounding:
        """Sound once. This raises MeasurementError if the signal is too weak for an answer, or lost among others."""
        self.hold.claim()
        field, field_features = None, {}
        if self.angles:
            field = measure_field(self.rig, self.bandwidth_hz, self.hold.tx_gain_db)
            field_features = {name: value for name, value in field.features().items() if name in self.features}
            self.hold.claim()
        if not self._has_rate():  # another measurement has had the rig's own rate meanwhile
            self.hold.fall_silent()
            self._retune()
        reference_db = self.rig.settings.level_reference_db
        tx_level_db = None if reference_db is None else reference_db + self.hold.tx_gain_db
        deploy(self._receiver, self._digest, self.classifier.to_bytes)
        with borrowed_panel(self.rig.panel if self.rig.has("panel") else None) as show:
            if self.pattern is not None:
                show(self.pattern)
            quiet = self._listen_and_level()
            self.hold.require_only_sender()
            lines = [frequency for frequency, _ in foreign_lines(quiet)[:MOST_LINES]]
            try:
                snapshot = self._receiver.sound(self._digest, self.bandwidth_hz, tx_level_db, lines, field_features)
            except MeasurementError as error:
                raise MeasurementError(f"{error}{others_remark(quiet)}") from None
        if field:
            snapshot = replace(snapshot, arriving=field.arriving_power())
        if self._is_out_of_place:
            snapshot = replace(snapshot, label=UNKNOWN)
        self._recent.append(snapshot)
        return snapshot

    def fused(self, independent: bool = False) -> Prediction:
        """Return the joint answer of the last `window` snapshots, which is steadier but half a window behind.

        Their evidence is averaged, as suits one site. If each was taken at an `independent` site, it is added.
        """
        if not self._recent:
            raise InputError("there is nothing to fuse yet: call snapshot() first")
        log_probabilities = np.log([list(snapshot.probabilities.values()) for snapshot in self._recent])
        known = np.array([snapshot.label != UNKNOWN for snapshot in self._recent])
        predictions = Predictions(self.classifier.classes, log_probabilities, known)
        return self.classifier.fuse(predictions, independent=independent)[0]

    def sounded_pattern(self) -> Pattern | None:
        """Return what the panel would show during a snapshot taken now, or None without a panel."""
        return self.rig.panel.read_pattern() if self.pattern is None and self.rig.has("panel") else self.pattern

    def sent_pattern_hex(self) -> str:
        """Return `sounded_pattern` as tables and models store it, for `train_classifier`."""
        return sent_pattern_hex(self.rig, self.sounded_pattern())

    def _begin(self) -> None:
        self._receiver = self.rig.service(SoundingReceiver)
        if not self._has_rate():
            self._retune()
        self.hold.transmit(sounding_waveform())

    def _all_features(self) -> list[str]:
        """Name what a snapshot measures on a rig that states its level reference."""
        of_angles = angle_names(self.bandwidth_hz).values() if self.angles else ()
        return [*sounded_names(self.bandwidth_hz), *of_angles]

    def _has_rate(self) -> bool:
        return sounded_names(current_bandwidth_hz(self.rig)) == sounded_names(self.bandwidth_hz)

    def _listen_and_level(self) -> Scan:
        """Fit the receiver's gain to the sounding, and return what else is on the air at that gain."""
        for _ in range(_LISTENING_ATTEMPTS):
            self.hold.fall_silent()
            quiet = self._receiver.scan()
            self.hold.transmit(sounding_waveform())
            gain_db = fit_gain(self.hold, partial(self._receiver.level, _LEVEL_SAMPLES), _PEAK_WINDOW)
            if gain_db == quiet.settings.gain_db:
                break
        return quiet

    def _retune(self) -> None:
        rate_hz, rig = self.bandwidth_hz * SAMPLES_PER_TAP, self.rig
        self.hold.borrow_tuning(partial(rig.set_sample_rate, rig.rx.settings().sample_rate_hz))
        try:
            rig.set_sample_rate(rate_hz)
        except InputError as error:
            room_hz = 2 * min(abs(edge - rig.tx.settings().frequency_hz) for edge in rig.tx.limits.allowed_band_hz)
            most_hz = min(_bandwidth_within_hz(round(room_hz, -3)), _widest_bandwidth_hz(rig))
            error.add_note(
                f"Sounding {self.bandwidth_hz / 1e6:g} MHz needs {rate_hz / 1e6:g} MS/s. "
                f"The radios and the allowed band have room for --bandwidth-hz {most_hz / 1e6:g}e6."
            )
            raise

    def _check_measurable(self) -> None:
        lacking = [name for name in self.classifier.features if name not in self.features]
        if lacking and all(is_path_loss(name) and name in self._all_features() for name in lacking):
            raise InputError(
                f"the model uses path loss ({', '.join(lacking)}), but the rig file has no level_reference_db: "
                f"add it, or train with --features {','.join(self.features)}"
            )
        if lacking:
            raise InputError(
                f"the model uses {', '.join(lacking)}, but one antenna sounding {self.bandwidth_hz / 1e6:g} MHz "
                f"measures {', '.join(self.features)}: train on a table from `scenario sound --record`, or from "
                "`scenario generate --bandwidth-hz`"
            )


def _why_only_line_of_sight(outdoors: bool, has_enough_features: bool) -> str:
    if not outdoors:
        return NOT_OUTDOORS.format(answer=LINE_OF_SIGHT_ONLY)
    if not has_enough_features:
        return "Without level_reference_db path loss is not known, so the answer is los or nlos."
    return "The outdoor path loss models do not cover this carrier, so the answer is los or nlos."


def _widest_bandwidth_hz(rig: Rig) -> float:
    """Every radio of a rig runs at one sample rate, so the slowest decides."""
    radios = (*rig.transmitters.values(), *rig.receivers.values())
    return _bandwidth_within_hz(min(radio.ranges().sample_rate_hz.high for radio in radios))


def _bandwidth_within_hz(sample_rate_hz: float) -> float:
    return sample_rate_hz / SAMPLES_PER_TAP // _BANDWIDTH_STEP_HZ * _BANDWIDTH_STEP_HZ


def current_bandwidth_hz(rig: Rig) -> float:
    """Return the band that can be sounded at the rig's present sample rate."""
    return rig.rx.settings().sample_rate_hz / SAMPLES_PER_TAP
