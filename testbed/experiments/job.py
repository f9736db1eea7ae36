"""An experiment with all that it names loaded: everything a worker needs."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, Pattern
from testbed.experiments.axes import Axis, Setter, as_list, axes_of, own_axes
from testbed.experiments.batch_measurement import BatchMeasurement, OwnBatchMeasurement
from testbed.experiments.built_in_measurements import BUILT_IN
from testbed.experiments.inputs import Inputs
from testbed.experiments.loading import Loader
from testbed.experiments.measurement import Measurement, OwnMeasurement
from testbed.experiments.patterns import PatternRule, takes_arguments
from testbed.experiments.plan import Plan, Point
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import Experiment
from testbed.rig import Rig, RigSettings, load_rig
from testbed.rig.found_pattern import for_panel, origin_of
from testbed.rig.released_panel import as_begun
from testbed.store.own_code import OwnCode, kept_together, pickle_for_workers
from testbed.store.run_folder import flattened
from testbed.store.settings_files import convert, read_toml, to_table
from testbed.surface.named_patterns import AS_RECORDED

Values = Mapping[str, Any]
"""One value per axis."""


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    """Its schemes, patterns and functions are labels: built-in names, or those of `inputs`."""
    rig: RigSettings
    inputs: Inputs
    measurements: dict[str, Measurement]
    axes: list[Axis]
    """Slowest first."""
    bench_moves_antennas: bool = False
    """Whether `grid.bench` moves the antennas too, as it did in the first release, whose runs resume that way."""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def pickled(self) -> bytes:
        return pickle_for_workers(self, self.inputs.code.values())

    def keys_of(self, settings: str, values: Values) -> dict[str, Any]:
        """Those of `values` that are keys of these settings, as `Axis.key_of` names them."""
        return {name: values[name] for name in self._names_by_settings.get(settings, ())}

    def rig_at(self, values: Values) -> RigSettings:
        """The rig to open. A stated position tells algorithms where an antenna is, and moves no simulated one."""
        keys = self.keys_of("rig", values)
        if not keys:
            return self.rig
        unmoved = {}
        if self.rig.is_simulated or self.rig.is_emulated:
            truth, swept = dict(flattened(self.rig.to_table())), dict(flattened(keys))
            for key in swept:
                if is_stated_position(key) and key in truth and f"sim.{key}" not in truth | swept:
                    unmoved[f"sim.{key}"] = truth[key]
        return self.rig.with_keys(keys | unmoved, "grid (each key takes a list of its values)")

    def bench_at(self, values: Values) -> BenchGeometry | None:
        """The positions that algorithms are told, if the grid changes them."""
        keys = self.keys_of("bench", values)
        if not keys:
            return None
        table = {"bench": to_table(self.rig.bench) if self.rig.bench else {}}
        for key, value in keys.items():
            table["bench"] |= value if key == "bench" else {key.partition(".")[2]: value}
        return convert(table["bench"], BenchGeometry, "grid.bench (each key takes a list of its values)")

    def experiment_at(self, values: Values) -> Experiment:
        keys = self.keys_of("experiment", values)
        return self.experiment.with_keys(keys, "grid") if keys else self.experiment

    def view(self, point: Point, show: Callable[..., None] = lambda **_: None, folder: Path | None = None) -> PointView:
        return PointView(point.values, point.number, point.seed, self.experiment_at(point.values), show, folder)

    def rule_at(self, values: Values) -> PatternRule | None:
        return self.inputs.rule(values["pattern"]) if "pattern" in values else None

    @property
    def pattern_labels(self) -> list[str]:
        """Those of the grid, and those to compare."""
        return [*as_list(self.experiment.grid.pattern or ()), *self.experiment.compare]

    @property
    def keys_read_by_patterns(self) -> set[str]:
        labels = (label for label in self.pattern_labels if label.startswith("search:") or label in self.inputs.code)
        return {key for label in labels for key in self.inputs.rule(label).keys}

    def conditions(self, values: Values) -> dict[str, Any]:
        """What a chosen pattern holds for. The order makes its key, so it is the same whichever axis is slowest."""
        return {name: values[name] for name in self._condition_names}

    @property
    def batch_measurements(self) -> dict[str, BatchMeasurement]:
        return {label: each for label, each in self.measurements.items() if isinstance(each, BatchMeasurement)}

    @cached_property
    def _condition_names(self) -> list[str]:
        axes = [axis for axis in self.axes if axis.is_condition and axis.name not in self.experiment.hold]
        return [axis.name for axis in sorted(axes, key=lambda axis: (axis.key_of is None, axis.name))]

    @cached_property
    def _names_by_settings(self) -> dict[str | None, list[str]]:
        names: dict[str | None, list[str]] = {}
        for axis in sorted(self.axes, key=lambda axis: axis.name):
            settings = "rig" if axis.key_of == "bench" and self.bench_moves_antennas else axis.key_of
            names.setdefault(settings, []).append(axis.name)
        return names


def is_stated_position(key: str) -> bool:
    """Whether the key states the position of a named radio."""
    return key.startswith(("receivers.", "transmitters.")) and key.endswith(".position_m")


def load_job(
    experiment: str | Path | Mapping[str, Any],
    rig: str | Path | RigSettings | None = None,
    seed: int | None = None,
    keys: Mapping[str, Any] | None = None,
) -> tuple[Job, Plan]:
    """`rig`, `seed` and `keys` replace the experiment's own. Paths in a file are relative to that file.

    This runs the files of the functions that the experiment names.
    """
    if isinstance(experiment, Mapping):
        table, source, folder = dict(experiment), "experiment", Path()
    elif Path(experiment).is_dir():
        raise InputError(f"{experiment} is a folder: to resume a run, give its experiment file with --out {experiment}")
    else:
        table, source, folder = read_toml(Path(experiment)), str(experiment), Path(experiment).parent
    loader = Loader(folder)
    with naming(source):
        table = loader.take_objects(table) | ({} if seed is None else {"seed": seed}) | dict(keys or {})
    settings = Experiment.from_table(table, source)
    rig_settings = load_rig(settings.rig, folder) if rig is None else load_rig(rig)
    if rig is None and settings.rig == "rig.toml":  # a run that is repeated from its folder keeps its simulated panel
        rig_settings = as_begun(rig_settings, folder)
    with naming(source):
        job = _job(loader.take_files(settings), rig_settings, loader.inputs)
        plan = Plan(job.experiment, job.axes)
        _convert_found_patterns(job, plan)
    return job, plan


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Puts `source` before the text of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__


def _job(experiment: Experiment, rig: RigSettings, inputs: Inputs) -> Job:
    inputs.code = kept_together(inputs.code)
    measurements: dict[str, Measurement] = {
        label: _own_measurement(inputs.code[label], experiment.beside)
        if label in inputs.code
        else BUILT_IN[label](inputs)
        for label in as_list(experiment.measure)
    }
    setters: dict[str, Setter] = {
        axis: inputs.code.get(label) or partial(_call_instrument, label) for axis, label in experiment.set.items()
    }
    grid = experiment.grid
    # A setter of the user's may show patterns itself, which the rows must not call plain.
    if grid.pattern is None and rig.has("panel") and inputs.code.keys().isdisjoint(experiment.set.values()):
        is_recorded = inputs.classifier and inputs.classifier.sent_pattern_hex
        grid = msgspec.structs.replace(grid, pattern=(AS_RECORDED if is_recorded else "plain",))
    experiment = msgspec.structs.replace(experiment, grid=grid)
    brought = {"scheme": as_list(grid.scheme)} if grid.scheme else {}
    for measurement in measurements.values():
        brought |= measurement.axes(experiment)
    in_batches = any(isinstance(each, BatchMeasurement) for each in measurements.values())
    axes = axes_of(experiment, rig, setters, brought, in_batches)
    if len(own_axes(experiment)) > 1:  # they keep the order in which they were written, which a stored table may lose
        experiment = msgspec.structs.replace(experiment, slowest=tuple(axis.name for axis in axes))
    job = Job(experiment, rig, inputs, measurements, axes)
    read = job.keys_read_by_patterns
    return replace(job, axes=[replace(axis, is_condition=True) if axis.name in read else axis for axis in axes])


def _own_measurement(code: OwnCode, beside: str | None) -> Measurement:
    if takes_arguments(code, 2):
        return OwnMeasurement(code, beside)
    if beside:
        raise InputError(f"{code.name} takes batches, which cannot run beside a device: remove `beside`")
    return OwnBatchMeasurement(code)


def _call_instrument(call: str, rig: Rig, value: Any) -> None:
    name, _, method = call.partition(".")
    getattr(rig.instruments[name], method)(value)


def _convert_found_patterns(job: Job, plan: Plan) -> None:
    """Each input that a search found is converted to the rig's wiring correction, or refused."""
    rig, items = job.rig, job.inputs.items
    origins = {label: origin for label, item in items.items() if (origin := origin_of(item))}
    if not origins:
        return
    from testbed.rig.profile import profile_of  # slow to import, and seldom needed

    wiring = "straight" if rig.profile is None else profile_of(rig).known_wiring
    held_hz = job.experiment.hold.get("frequency_hz")
    for label, origin in origins.items():
        with naming(f"pattern {label[:40]}"):
            origin.check_carriers(plan.axes["frequency_hz"] if held_hz is None else [held_hz])
            # Only a node knows the layout of its panel, which is then checked once the rig is open.
            items[label] = for_panel(cast(Pattern, items[label]), rig.layout or origin.layout, wiring)
