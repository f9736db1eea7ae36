"""A search's files in a run folder: `search.json` and `results.csv`, which need no package to read."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.channel import Coupling
from calibration.channel_fit.states import state_factors
from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import PanelLayout
from testbed.rig.found_pattern import FoundPattern, recorded_wiring
from testbed.store.folders import check_unused
from testbed.store.own_code import CODE_FOLDER, CodeRecord
from testbed.store.run_folder import RunFolder
from testbed.store.versions import versions
from testbed.surface.search.outcomes import Score
from testbed.surface.search.readings import Fault, Reading, Stage
from testbed.surface.search.result import Note, SearchResult, SearchSettings, best_pattern_read
from testbed.surface.search.verdict import Gain

SUMMARY_FILE = "search.json"
READINGS_FILE = "results.csv"


class _StoredCoupling(msgspec.Struct):
    in_column: tuple[float, float]
    in_row: tuple[float, float]
    places: list[int]


class _StoredChannel(msgspec.Struct):
    static: float
    weights_real: list[list[float]]
    weights_imag: list[list[float]]
    weight_errors: list[list[float]]
    main_phase: list[list[float]]
    coupling: _StoredCoupling | None = None
    factors: list[tuple[float, float]] | None = None
    """As they were fitted, with more than two states."""


class _Summary(msgspec.Struct):
    settings: SearchSettings
    stopped: str
    gain: Gain | None
    pattern: list[str] | None
    """A digit for each state, in a string for each row, from the top. None while the search runs."""
    channel: _StoredChannel | None
    rig: dict[str, Any] | None
    versions: dict[str, str]
    notes: dict[str, Note] = {}
    resumption: str = ""
    patterns_shown: int | None = None
    left_db: float | None = None
    scores: dict[Stage, Score] = {}
    noise_power: tuple[float, ...] | None = None


def _from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    """It took only linear powers, and held the wiring correction only inside its rig's profile."""
    return table | {"settings": {**table["settings"], "wiring": recorded_wiring(table["rig"]), "unit": "power"}}


_FORMAT = JsonFormat("search", 2, _Summary, migrations={1: _from_version_1})


def save_search(result: SearchResult, folder: str | Path) -> Path:
    with RunFolder.open(check_unused(folder), "search", result.settings) as saved:
        saved.save({"rig": result.rig})
        write_sources(saved, result)
        rows = [reading_row(n, reading, result.settings.layout) for n, reading in enumerate(result.readings, 1)]
        if rows:
            saved.write_table(READINGS_FILE, rows)
        write_summary(saved, result)
        if not result.stopped:
            saved.finish()
    return saved.path


def reading_row(number: int, reading: Reading, layout: PanelLayout) -> dict[str, Any]:
    row = {
        "reading": number,
        "stage": reading.stage,
        "power": reading.power,
        "fault": reading.fault,
        "pattern": layout.pattern_to_hex(reading.pattern),
    }
    if reading.channel is not None:
        row["channel"] = " ".join(f"{value.real}{value.imag:+}j" for value in reading.channel.tolist())
    if reading.powers is not None:
        row |= {"score": reading.score, "powers": " ".join(map(str, reading.powers.tolist()))}
    return row


def write_sources(folder: RunFolder, result: SearchResult) -> None:
    aim = result.settings.objective
    for code, sources in ((result.settings.code, result.sources), (aim and aim.code, result.objective_sources)):
        if code:
            for name, text in sources.items():
                folder.write(f"{CODE_FOLDER}/{code.version}/{name}", text.encode())


def read_sources(folder: Path, code: CodeRecord | None) -> dict[str, str]:
    """The kept text of a method of the user's, by file name. It is never run."""
    kept = [place for place in (folder / CODE_FOLDER).glob("*") if code and place.name == code.version]
    return {
        file.relative_to(place).as_posix(): file.read_text("utf-8", "replace")
        for place in kept
        for file in sorted(place.rglob("*.py"))
    }


def write_summary(folder: RunFolder, result: SearchResult) -> None:
    channel = None
    if fit := result.channel:
        arrays = (fit.weights.real, fit.weights.imag, fit.weight_errors, fit.main_phase)
        channel = _StoredChannel(fit.static, *(array.tolist() for array in arrays))
        if len(fit.factors) > 2:
            channel.factors = [(factor.real, factor.imag) for factor in fit.factors.tolist()]
        if coupling := fit.coupling:
            in_column, in_row = ((value.real, value.imag) for value in (coupling.in_column, coupling.in_row))
            channel.coupling = _StoredCoupling(in_column, in_row, coupling.places.ravel().tolist())
    rows = ["".join(map(str, row)) for row in result.pattern.astype(int).tolist()] if result.readings else None
    summary = _Summary(
        result.settings,
        result.stopped,
        result.gain,
        rows,
        channel,
        result.rig,
        versions(),
        result.notes,
        result.resumption,
        result.patterns_shown,
        result.left_db,
        scores=result.scores,
        noise_power=result.noise_power,
    )
    folder.write(SUMMARY_FILE, _FORMAT.encode(summary))


def load_search(path: str | Path) -> SearchResult:
    """Read a search's folder, or its `search.json`. That of a killed search gives the best pattern it had read."""
    path = Path(path).expanduser()
    path = path / SUMMARY_FILE if path.is_dir() else path
    stored = _FORMAT.read(path)
    layout = stored.settings.layout
    readings = read_readings(RunFolder.read(path.parent, "search"), layout) if RunFolder.is_one(path.parent) else ()
    try:
        if stored.pattern is None:
            pattern = best_pattern_read(readings, stored.settings)
        else:
            pattern = layout.check_pattern([[int(state) for state in row] for row in stored.pattern])
        channel = None if stored.channel is None else _restore_channel(stored.channel, layout)
    except ValueError as error:
        raise InputError(f"{path.parent} cannot be read as a search: {error}") from None
    return SearchResult(
        stored.settings,
        # Also if the wiring is unknown: a saved search may be older than the rig's profile.
        FoundPattern.of(pattern, stored.settings.origin),
        readings,
        stored.gain,
        channel,
        stored.stopped,
        stored.rig,
        stored.notes,
        read_sources(path.parent, stored.settings.code),
        stored.resumption,
        stored.patterns_shown,
        stored.left_db,
        scores=stored.scores,
        noise_power=stored.noise_power,
        objective_sources=read_sources(path.parent, aim.code if (aim := stored.settings.objective) else None),
    )


def _restore_channel(stored: _StoredChannel, layout: PanelLayout) -> ChannelFit:
    real, imag, errors, phase = (np.reshape(rows, layout.shape) for rows in msgspec.structs.astuple(stored)[1:5])
    coupling = None
    if kept := stored.coupling:
        if sorted(kept.places) != list(range(layout.size)):
            raise ValueError("the places of its coupling are not those of the panel's elements")
        places = np.reshape(kept.places, layout.shape)
        coupling = Coupling(complex(*kept.in_column), complex(*kept.in_row), layout.tile_shape, places)
    factors = (
        state_factors(layout) if stored.factors is None else np.reshape(stored.factors, (layout.states, 2)) @ [1, 1j]
    )
    return ChannelFit(stored.static, real + 1j * imag, errors, phase, factors, coupling)


def read_readings(folder: RunFolder, layout: PanelLayout) -> tuple[Reading, ...]:
    """In the order taken, however a spreadsheet has sorted them."""
    texts = ["stage", "fault", "pattern", "channel", "powers", "score"]
    table = folder.table(READINGS_FILE, text=texts, numbers=["reading", "power"]).sort_values("reading")
    cells = table.reindex(columns=texts, fill_value="").fillna("").to_numpy()
    readings = []
    for number, power, row in zip(table["reading"], table["power"], cells, strict=True):
        stage, fault, pattern, tones, levels, score = row
        try:
            labels = msgspec.convert((stage, fault), tuple[Stage, Fault])
            if not (fault or 0 <= power < np.inf):
                raise ValueError(f"its power is {power}")
            channel = np.array([complex(value) for value in tones.split()]) if tones else None
            if not (fault or channel is None or np.isfinite(channel).all()):
                raise ValueError(f"its channel is {tones:.60}")
            powers = np.array([float(level) for level in levels.split()]) if levels else None
            if not (fault or powers is None or np.all((powers >= 0) & (powers < np.inf))):
                raise ValueError(f"its powers are {levels:.60}")
            states = layout.pattern_from_hex(pattern)
            readings.append(Reading(states, float(power), *labels, channel, powers, float(score or "nan")))
        except ValueError as error:
            raise InputError(
                f"{folder.path} cannot be read as a search: reading {number:g} of {READINGS_FILE} is damaged ({error})"
            ) from None
    return tuple(readings)
