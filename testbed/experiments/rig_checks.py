"""Refuses now what the rig would refuse in the middle of the night: before it is opened, and then by its devices."""

from collections.abc import Callable, Iterator
from itertools import product

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.settings import RadioRanges, TransmitLimits
from testbed.experiments.axes import RADIO_GAIN, as_stored
from testbed.experiments.built_in_measurements import BUILT_IN
from testbed.experiments.job import Job, Values, naming
from testbed.experiments.plan import Plan
from testbed.experiments.settings import Experiment
from testbed.rig import Rig, RigSettings
from testbed.store.run_folder import flattened
from testbed.store.run_record import NO_PANEL

_CEILING = "The upper end is max_tx_gain_db, of this rig file or of the tx node's own."

RangesOf = Callable[[str, float], RadioRanges | None]
"""Gives the ranges of a named radio at a carrier, or None if they are not known."""


def check_before_opening(job: Job, plan: Plan) -> None:
    _check_keys_are_read(job, plan)
    for key in job.keys_of("rig", plan[0].values):
        if key.partition(".")[0] == "sim" and not (job.rig.is_simulated or job.rig.is_emulated):
            raise InputError(f"grid.{key} needs a simulated or emulated rig: this one cannot be moved")
    first, checked = plan[0].values, None
    for values in (*plan.variations([axis.name for axis in job.axes if axis.key_of]), first | _held(job)):
        rig, experiment = job.rig_at(values), job.experiment_at(values)
        job.bench_at(values)
        _check_devices(job, experiment, rig)
        if rig.layout and rig.layout != checked:
            _check_patterns(job, plan, values, checked := rig.layout)
    rig = job.rig_at(first)
    if job.batch_measurements and NO_PANEL in plan.axes.get("pattern", ()):
        raise InputError(
            f'measure = "{next(iter(job.batch_measurements))}" switches the panel while it measures, so it cannot take '
            f'the pattern {NO_PANEL}: remove that, and measure it in a run with measure = "power"'
        )
    _check_ranges(job, plan, rig, rig.nominal_ranges, rig.limits_of)


def check_open_rig(job: Job, plan: Plan, rig: Rig) -> None:
    """A node or a class of the user's tells its ranges, limits and layout only now."""
    radios = {**rig.transmitters, **rig.receivers}

    def ranges_of(name: str, frequency_hz: float) -> RadioRanges | None:
        return rig.settings.nominal_ranges(name, frequency_hz) or radios[name].ranges()

    _check_ranges(job, plan, rig.settings, ranges_of, lambda name: rig.transmitters[name].limits)
    if rig.has("panel") and rig.panel.layout != rig.settings.layout:
        _check_patterns(job, plan, plan[0].values, rig.panel.layout)
    for axis, call in _instrument_calls(job):
        name, _, method = call.partition(".")
        if method not in (calls := rig.instruments[name].calls()):
            raise InputError(f'set.{axis} = "{call}" is not a call of {name}, which has {", ".join(calls)}')


def _held(job: Job) -> dict[str, object]:
    conditions = [axis.name for axis in job.axes if axis.is_condition]
    if idle := [name for name in job.experiment.hold if name not in conditions]:
        raise InputError(
            f"hold.{idle[0]} is not needed, since a pattern is chosen again only for {', '.join(conditions)}: remove it"
        )
    return as_stored(job.experiment.hold, "hold")


def _check_keys_are_read(job: Job, plan: Plan) -> None:
    """A function of the user's may read any of the experiment's keys, but for those that steer one of ours."""
    experiment, has_own = job.experiment, not job.inputs.code.keys().isdisjoint(job.measurements)
    stated = {
        "grid.esn0_db": experiment.grid.esn0_db is not None,
        "record": experiment.record,
        "scenario_model": experiment.scenario_model is not None,
    }
    if not has_own:
        stated |= {"grid.scheme": experiment.grid.scheme is not None, "receivers": bool(experiment.receivers)}
        stated |= {key: getattr(experiment, key) != getattr(Experiment(), key) for key in BUILT_IN["channel"].keys}
        stated |= dict.fromkeys(dict(flattened(job.keys_of("experiment", plan[0].values))), True)
    read_by_patterns = job.keys_read_by_patterns
    for key in [key for key in stated if stated[key] and key not in read_by_patterns]:
        readers = [f'"{name}"' for name, kind in BUILT_IN.items() if key in kind.keys]
        if readers and not any(key in measurement.keys for measurement in job.measurements.values()):
            measured = ", ".join(f'"{label}"' for label in job.measurements)
            raise InputError(f"{key} applies to measure = {' or '.join(readers)}, not to {measured}: remove it")
    if experiment.beside and not has_own:
        raise InputError("beside says where a function of yours runs, and `measure` names none: remove it")
    if "search_budget" in plan.axes and not any(job.inputs.rule(label).is_chosen for label in job.pattern_labels):
        raise InputError('grid.search_budget cannot act, since no pattern is searched for: add pattern = "search"')


def _check_devices(job: Job, experiment: Experiment, rig: RigSettings) -> None:
    names = {"tx": experiment.transmitter, "rx": experiment.receiver}
    for key, kind, radios in (("tx", "transmitter", rig.transmitter_keys), ("rx", "receiver", rig.receiver_keys)):
        if names[key] not in (key, *radios):
            raise InputError(f"{kind} = {names[key]!r} is no {kind} of this rig: use {' or '.join(radios) or 'none'}")
        if getattr(experiment.grid, f"{key}_gain_db") is not None:
            rig.require(f"grid.{key}_gain_db", names[key])
    for label, measurement in job.measurements.items():
        rig.require(f'measure = "{label}"', *(names.get(name, name) for name in measurement.needs))
    for label in job.pattern_labels[:1]:
        rig.require(f'the pattern "{label[:40]}"', "panel")
    for axis, call in _instrument_calls(job):
        if (name := call.partition(".")[0]) not in rig.instruments:
            raise InputError(
                f'set.{axis} = "{call}" needs an instrument `{name}`, and this rig has '
                f"{', '.join(rig.instruments) or 'none'}: add [instruments.{name}] to the rig file (see docs/rigs.md)"
            )
    for gain in filter(None, (RADIO_GAIN.fullmatch(each.name) for each in job.axes)):
        rig.require(f"grid.{gain[0]}", gain["radio"])


def _instrument_calls(job: Job) -> Iterator[tuple[str, str]]:
    return ((axis, call) for axis, call in job.experiment.set.items() if call not in job.inputs.code)


def _check_patterns(job: Job, plan: Plan, values: Values, layout: PanelLayout) -> None:
    rig, experiment = job.rig_at(values), job.experiment_at(values)
    bench = job.bench_at(values) or rig.bench
    held_hz = job.experiment.hold.get("frequency_hz")
    for label in job.pattern_labels:
        with naming(f"pattern {label[:40]}"):
            rule = job.inputs.rule(label)
            rule.check_readers(experiment, rig)
            rule.check(layout, bench, plan.axes["frequency_hz"] if held_hz is None else [held_hz])


def _check_ranges(
    job: Job, plan: Plan, rig: RigSettings, ranges_of: RangesOf, limits_of: Callable[[str], TransmitLimits]
) -> None:
    frequencies_hz, rates_hz = plan.axes["frequency_hz"], plan.axes.get("sample_rate_hz", [rig.sample_rate_hz])
    for name in (*rig.receiver_keys, *rig.transmitter_keys):
        limits = limits_of(name) if name in rig.transmitter_keys else None
        gain_ranges = set()
        for frequency_hz in frequencies_hz:
            if limits:
                limits.check_band(frequency_hz, max(rates_hz))
            if ranges := ranges_of(name, frequency_hz):
                ranges.frequency_hz.check(frequency_hz, "grid.frequency_hz", f"That is the range of {name}.")
                for rate_hz in (min(rates_hz), max(rates_hz)):
                    ranges.sample_rate_hz.check(rate_hz, "grid.sample_rate_hz", f"That is the range of {name}.")
                gain_ranges.add(ranges.gain_db)
        for gains_db, (key, gain_db) in product(gain_ranges, _stated_gains(job, plan, rig, name)):
            if limits:
                gains_db = msgspec.structs.replace(gains_db, high=min(gains_db.high, limits.max_gain_db))
            gains_db.check(gain_db, f"grid.{key}", _CEILING if limits else f"That is the range of {name}.")


def _stated_gains(job: Job, plan: Plan, rig: RigSettings, name: str) -> Iterator[tuple[str, float]]:
    kind = rig.kinds[name]
    main_key = "tx_gain_db" if kind == "transmitter" else "rx_gain_db"
    keys = [f"{kind}s.{name}.gain_db"]
    if (
        name in plan.axes.get(kind, [getattr(job.experiment, kind)])
        and getattr(job.experiment.grid, main_key) is not None
    ):
        keys.append(main_key)
    for key in keys:
        for gain_db in plan.axes.get(key, ()):
            if not isinstance(gain_db, int | float):
                raise InputError(f"grid.{key} = {gain_db!r} is not valid: use a number")
            yield key, gain_db
