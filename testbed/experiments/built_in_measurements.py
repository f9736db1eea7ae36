"""Error rates, powers and scenarios, each on a rig that is already set for its point."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Any

import msgspec
import numpy as np

from calibration.estimates import decibels
from firmware_interface.errors import InputError
from testbed.experiments.axes import as_list
from testbed.experiments.channel_measurement import Channel
from testbed.experiments.inputs import Inputs
from testbed.experiments.measurement import Measurement, PointCost, Trial, gains_read_back
from testbed.experiments.plan import Plan
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import MODEM_PARTS, Experiment
from testbed.experiments.symbols import ReceivedSymbols
from testbed.measure import FrameCycle, FrameLink, PowerMeter, Tally
from testbed.measure.live_fields import reception_fields
from testbed.phy.modem import Modem
from testbed.phy.modem.head_start import start_compiling_ahead
from testbed.phy.parts import NO_CODE
from testbed.phy.statistics import mean_with_margin
from testbed.rig import Rig, RigSettings
from testbed.store.run_record import NO_PANEL, RECORDINGS_FOLDER
from testbed.surface.named_patterns import AS_RECORDED

SHOWN_SAMPLES = 4096
READINGS_PER_SHOWING = 8
SAMPLE_BYTES = 8
# What a real bench costs, from the data sheets: USB carries about 5 MS/s, and a USB serial port answers within 22 ms.
USB_SAMPLES_PER_S = 5e6
READING_S = 0.025
POINT_S = 0.1


@dataclass(frozen=True)
class _CycleBudget:
    """The cycles of frames that an error-rate point sends if it never has its errors."""

    samples: int
    """Captured for each."""
    frames: int
    symbols: int
    """In each."""
    cycles: float


@dataclass
class Errors(Measurement):
    inputs: Inputs
    needs = ("tx", "rx")
    keys = ("grid.scheme", "grid.esn0_db", "record", "payload_bytes", "stop.errors", "stop.symbols")

    def __call__(self, rig: Rig, point: PointView) -> dict[str, Any]:
        experiment, model = point.experiment, self.inputs.model(point["scheme"])
        with ExitStack() as stack:
            parts = self.inputs.modem_parts(point)
            link = stack.enter_context(FrameLink(rig, model, experiment.payload_bytes, point.seed, **parts))
            level_gain_db = link.hold.rx_gain_db
            if "target_esn0_db" in point:
                link.aim_at(point["target_esn0_db"])
            if "rx_gain_db" not in point and f"receivers.{rig.rx_name}.gain_db" not in point:
                link.avoid_clipping()
            recorder = None
            if experiment.record and point.folder is not None:
                from testbed.experiments.recordings.writing import record_point

                path = point.folder / RECORDINGS_FOLDER / f"point-{point.number:06d}"
                has_panel = rig.has("panel") and point.get("pattern") != NO_PANEL
                pattern_hex = rig.panel.layout.pattern_to_hex(rig.panel.read_pattern()) if has_panel else ""
                recorder = stack.enter_context(record_point(path, rig, link.modem, point["scheme"], pattern_hex))
            total, symbols = Tally(), np.empty(0, np.complex64)
            for cycle, reception in link.receptions(experiment.stop.errors, experiment.stop.symbols, bool(recorder)):
                total, symbols = total + reception.tally, reception.symbols
                if recorder:
                    recorder.add(cycle, reception)
                shown = reception_fields(reception, total, model) | {"esn0_db": total.esn0_db}  # as in the row
                point.show(
                    **shown, rx_gain_db=link.hold.rx_gain_db, level_gain_db=level_gain_db, level_source=rig.rx_name
                )
            row = gains_read_back(rig) | total.as_row()
            return row | {"constellation": ReceivedSymbols(symbols.ravel(), row["esn0_db"])}

    def axes(self, experiment: Experiment) -> dict[str, list[Any]]:
        parts = {key: as_list(experiment.grid.others[key]) for key in MODEM_PARTS if key in experiment.grid.others}
        return parts | {"scheme": as_list(experiment.grid.scheme or "qpsk")}

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        """Each waveform and code has to take the longest payload with each scheme."""
        start_compiling_ahead()  # while the simulator compiles and a pattern is chosen
        keys = [key for key in MODEM_PARTS if key in plan.axes]
        longest = max(plan.axes.get("payload_bytes", [point.experiment.payload_bytes]))
        for scheme, *labels in product(*(plan.axes[key] for key in ("scheme", *keys))) if keys else ():
            parts = self.inputs.modem_parts(dict(zip(keys, labels, strict=True)))
            Modem(self.inputs.model(scheme), rig.settings.sample_rate_hz, **parts).burst_samples(longest)

    def calculated_cost(self, rig: RigSettings, point: PointView) -> PointCost:
        budget = self._budget(rig, point)
        samples = budget.samples * np.array([1, budget.cycles])
        seconds = POINT_S + samples * (2 / USB_SAMPLES_PER_S + 1 / _sample_rate_hz(rig, point))
        return PointCost(tuple(seconds), tuple(SAMPLE_BYTES * samples) if point.experiment.record else (0, 0))

    def timed_cost(self, rig: RigSettings, point: PointView, trial: Trial) -> PointCost:
        """One cycle and then three tell a point's fixed cost, a cycle's, and how many it needs."""
        stop, budget = point.experiment.stop, self._budget(rig, point)
        _, (one_s, _), (three_s, measured) = (
            trial(msgspec.structs.replace(stop, symbols=cycles * budget.symbols, errors=10**12))
            for cycles in (1, 1, 3)  # the first chooses the pattern and loads the kernels, which a run does once
        )
        row = measured.cells
        trials, rate = (budget.symbols, "ser") if point.get("code", NO_CODE) == NO_CODE else (budget.frames, "per")
        errors = trials * np.array([row.get(f"{rate}_high", 1.0), row.get(f"{rate}_low", 1.0)])
        needed = np.minimum(np.ceil(stop.errors / np.maximum(errors, 1e-9)), budget.cycles)
        if row.get("frames_lost"):
            needed[1] = budget.cycles
        cycle_s = np.clip((three_s - one_s) / 2, one_s / 10, one_s)
        recorded_bytes = tuple(SAMPLE_BYTES * needed * budget.samples) if point.experiment.record else (0, 0)
        return PointCost(tuple(one_s + (needed - 1) * cycle_s), recorded_bytes)

    def _budget(self, rig: RigSettings, point: PointView) -> _CycleBudget:
        experiment, parts = point.experiment, self.inputs.modem_parts(point)
        modem = Modem(self.inputs.model(point["scheme"]), _sample_rate_hz(rig, point), **parts)
        frame_symbols = len(modem.messages(bytes(experiment.payload_bytes)))
        budget_frames = math.ceil(experiment.stop.symbols / frame_symbols)
        frames = min(FrameCycle.longest(modem, 0, experiment.payload_bytes).frames, budget_frames)
        samples = FrameCycle(0, frames, experiment.payload_bytes).capture_samples(modem)
        return _CycleBudget(samples, frames, frames * frame_symbols, budget_frames / frames)


@dataclass
class _Readings(Measurement):
    inputs: Inputs

    def calculated_cost(self, rig: RigSettings, point: PointView) -> PointCost:
        seconds = POINT_S + READING_S * point.experiment.stop.readings
        return PointCost((seconds, seconds))


class Power(_Readings):
    keys = ("receivers", "stop.readings")

    def __call__(self, rig: Rig, point: PointView) -> dict[str, Any]:
        receivers, count = point.experiment.receivers, point.experiment.stop.readings
        row: dict[str, Any] = {}
        with PowerMeter(rig, receivers=receivers or None) as meter:
            powers: list[Any] = []
            while readings := min(count - len(powers), READINGS_PER_SHOWING):
                powers += [meter.read() for _ in range(readings)]
                so_far = np.reshape(powers, (len(powers), -1))[:, 0].mean()
                _show_with_capture(rig, meter.receivers[0], point, power_dbfs=_decibels(so_far))
        prefixes = [f"{name}_" for name in receivers] if len(receivers) > 1 else [""]
        noises = np.broadcast_to(meter.noise_power, len(prefixes))
        series = np.reshape(powers, (count, -1)).T
        for name, prefix, read, noise in zip(meter.receivers, prefixes, series, noises, strict=True):
            power, margin = mean_with_margin(read.tolist())
            is_radio = name in rig.receivers  # an analyser has no full scale, and does not tell its noise
            quantity, unit = ("power", "dbfs") if is_radio else ("s21", "db")
            row |= {
                f"{prefix}{quantity}_{unit}": _decibels(power),
                f"{prefix}{quantity}_low_{unit}": _decibels(power - margin),
                f"{prefix}{quantity}_high_{unit}": _decibels(power + margin),
            }
            if is_radio:
                row[f"{prefix}noise_dbfs"] = _decibels(noise)
        return row | {"readings": count}

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        """The meter names what the rig lacks."""
        PowerMeter(rig, receivers=point.experiment.receivers or None)


class Scenario(_Readings):
    needs = ("tx", "rx")
    keys = ("scenario_model", "stop.readings")

    def __call__(self, rig: Rig, point: PointView) -> dict[str, Any]:
        from testbed.learn.scenario.live import Sounder

        readings, level_gain_db = point.experiment.stop.readings, rig.rx.settings().gain_db
        with Sounder(rig, self.inputs.classifier, window=readings) as sounder:
            measured = []
            for _ in range(readings):
                last, note = sounder.snapshot(), " ".join(sounder.notes)
                measured.append(last.features)
                _show_with_capture(
                    rig,
                    rig.rx_name,
                    point,
                    level_gain_db=level_gain_db,
                    scenario=last.probabilities,
                    scenario_label=last.label,
                    scenario_note=note,
                )
            gains, answer = gains_read_back(rig), sounder.fused()
        features = {name: round(float(np.median([each[name] for each in measured])), 3) for name in sounder.features}
        probabilities = {f"p_{name}": round(value, 6) for name, value in answer.probabilities.items()}
        return gains | {"predicted": answer.label, **probabilities, **features, "readings": readings}

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        from testbed.learn.scenario.live import Sounder

        classes, frequencies_hz = set(), plan.axes["frequency_hz"]
        for frequency_hz in {min(frequencies_hz), max(frequencies_hz)}:
            if frequency_hz != rig.settings.frequency_hz:
                rig.set_frequency(frequency_hz)
            classes.add(tuple(Sounder(rig, self.inputs.classifier).classifier.classes))
        if len(classes) > 1:
            raise InputError(
                "the built-in classifier has other classes at the ends of grid.frequency_hz: split the grid"
            )
        if self.inputs.classifier and self.inputs.classifier.sent_pattern_hex:
            self._check_patterns(rig, point, plan)

    def _check_patterns(self, rig: Rig, first: PointView, plan: Plan) -> None:
        """A sounding shows its model's pattern, so a row that named another would not say what was measured."""
        for label in plan.axes.get("pattern", ()):
            rule, recorded = self.inputs.rule(label), self.inputs.rule(AS_RECORDED).pattern(rig, first)
            if not (rule.is_constant and rule.needs_panel_in_place) or (rule.pattern(rig, first) != recorded).any():
                raise InputError(
                    f"scenario_model holds only under the pattern that it was recorded with, which {label[:40]} is "
                    f'not: remove grid.pattern, or make it "{AS_RECORDED}"'
                )


BUILT_IN: Mapping[str, type[Errors | _Readings | Channel]] = {
    "errors": Errors,
    "power": Power,
    "scenario": Scenario,
    "channel": Channel,
}


def _show_with_capture(rig: Rig, source: str, point: PointView, **fields: Any) -> None:
    """The capture is taken whether or not anyone watches, so that a viewer changes no result."""
    if source in rig.receivers:
        capture = rig.receivers[source].capture(SHOWN_SAMPLES)
        fields |= {"iq": capture.iq, "clipped": capture.clipped, "sample_rate_hz": capture.settings.sample_rate_hz}
        fields["rx_gain_db"] = capture.settings.gain_db
    point.show(**fields, level_source=source)


def _sample_rate_hz(rig: RigSettings, point: PointView) -> float:
    return float(point.get("sample_rate_hz", rig.sample_rate_hz))


def _decibels(power: float) -> float:
    """NaN, an empty cell, for an interval that reaches below zero."""
    return round(float(decibels(power)), 3) if power > 0 else np.nan
