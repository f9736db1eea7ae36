"""What a point measures, on a rig already set for it. Each returns the columns it adds to the point's row."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from calibration.estimates import decibels
from firmware_interface.samples import IQ
from testbed.experiments.job import Job
from testbed.experiments.live_feed import reception_fields
from testbed.experiments.plan import Point
from testbed.measure import FrameLink, PowerMeter, Tally, Train
from testbed.phy.modem import Modem
from testbed.phy.statistics import mean_with_margin
from testbed.rig import Rig
from testbed.store.rows import Row
from testbed.store.run_record import RECORDINGS_FOLDER

SHOWN_SAMPLES = 4096
READINGS_PER_SHOWING = 8
SAMPLE_BYTES = 8


@dataclass(frozen=True)
class TrainBudget:
    """The trains of frames that an error-rate point sends if it never has its errors."""

    samples: int
    """Captured for each."""
    symbols: int
    """In each."""
    trains: float

    @property
    def recorded_bytes(self) -> float:
        return SAMPLE_BYTES * self.samples * self.trains


def train_budget(job: Job, scheme: str) -> TrainBudget:
    modem, experiment = Modem(job.model(scheme), job.rig.sample_rate_hz), job.experiment
    frame_symbols = len(modem.messages(bytes(experiment.payload_bytes)))
    budget_frames = math.ceil(experiment.stop.symbols / frame_symbols)
    frames = min(Train.longest(modem, 0, experiment.payload_bytes).frames, budget_frames)
    samples = Train(0, frames, experiment.payload_bytes).capture_samples(modem)
    return TrainBudget(samples, frames * frame_symbols, budget_frames / frames)


@dataclass
class Measurement:
    job: Job
    rig: Rig
    point: Point
    folder: Path | None
    """The run folder, for recordings."""
    show: Callable[..., None]
    """Takes fields of the live view. It raises once the run is cancelled."""
    symbols: IQ = field(default_factory=lambda: np.empty(0, np.complex64))
    """Some received symbols, for the report."""

    def take(self) -> Row:
        return {"errors": self._errors, "power": self._power, "scenario": self._scenario}[self.job.experiment.measure]()

    def _errors(self) -> Row:
        experiment, values = self.job.experiment, self.point.values
        with ExitStack() as stack:
            model = self.job.model(values["scheme"])
            link = stack.enter_context(FrameLink(self.rig, model, experiment.payload_bytes, self.point.seed))
            if "target_esn0_db" in values:
                link.aim_at(values["target_esn0_db"])
            if "rx_gain_db" not in values:
                link.avoid_clipping()
            recorder = None
            if experiment.record and self.folder is not None:
                from testbed.experiments.recordings.writing import record_point

                path = self.folder / RECORDINGS_FOLDER / f"point-{self.point.number:06d}"
                recorder = stack.enter_context(record_point(path, self.rig, link.modem, values["scheme"]))
            total = Tally()
            for train, reception in link.receptions(experiment.stop.errors, experiment.stop.symbols, bool(recorder)):
                total, self.symbols = total + reception.tally, reception.symbols
                if recorder:
                    recorder.add(train, reception)
                self.show(**reception_fields(reception, total, model))
            return self._gains() | total.as_row()

    def _power(self) -> Row:
        gains = self._gains()
        with PowerMeter(self.rig) as meter:
            powers: list[float] = []
            while readings := min(self.job.experiment.stop.readings - len(powers), READINGS_PER_SHOWING):
                powers += [meter.read() for _ in range(readings)]
                self._show_with_capture(power_dbfs=_decibels(sum(powers[-readings:]) / readings))
        power, margin = mean_with_margin(powers)
        return gains | {
            "power_dbfs": _decibels(power),
            "power_low_dbfs": _decibels(power - margin),
            "power_high_dbfs": _decibels(power + margin),
            "noise_dbfs": _decibels(meter.noise_power),
            "readings": len(powers),
        }

    def _scenario(self) -> Row:
        from testbed.learn.scenario.live import Sounder

        readings = self.job.experiment.stop.readings
        with Sounder(self.rig, self.job.classifier(), window=readings) as sounder:
            measured = []
            for _ in range(readings):
                last, note = sounder.snapshot(), " ".join(sounder.notes)
                measured.append(last.features)
                self._show_with_capture(scenario=last.probabilities, scenario_label=last.label, scenario_note=note)
            gains, answer = self._gains(), sounder.fused()
        features = {name: round(float(np.median([each[name] for each in measured])), 3) for name in sounder.features}
        probabilities = {f"p_{name}": round(value, 6) for name, value in answer.probabilities.items()}
        return gains | {"predicted": answer.label, **probabilities, **features, "readings": readings}

    def _show_with_capture(self, **fields: Any) -> None:
        """It is taken whether or not anyone watches, so that a viewer changes no result."""
        capture = self.rig.rx.capture(SHOWN_SAMPLES)
        self.show(iq=capture.iq, clipped=capture.clipped, sample_rate_hz=capture.settings.sample_rate_hz, **fields)

    def _gains(self) -> Row:
        return {"tx_gain_db": self.rig.tx.settings().gain_db, "rx_gain_db": self.rig.rx.settings().gain_db}


def _decibels(power: float) -> float:
    """NaN, an empty cell, for an interval that reaches below zero."""
    return round(float(decibels(power)), 3) if power > 0 else np.nan
