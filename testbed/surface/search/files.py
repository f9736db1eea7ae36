"""The parts of a search's files: each reading's row, the fitted channel, and the kept source of a user's code."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.channel import FittedCoupling
from calibration.channel_fit.states import state_factors
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from testbed.store.own_code import CODE_FOLDER, CodeRecord
from testbed.store.run_folder import RunFolder
from testbed.surface.search.readings import Fault, SearchReading, Stage

SUMMARY_FILE = "search.json"
READINGS_FILE = "results.csv"


class _StoredCoupling(msgspec.Struct):
    in_column: tuple[float, float]
    in_row: tuple[float, float]
    places: list[int]


class StoredChannel(msgspec.Struct):
    static: float
    weights_real: list[list[float]]
    weights_imag: list[list[float]]
    weight_errors: list[list[float]]
    main_phase: list[list[float]]
    coupling: _StoredCoupling | None = None
    factors: list[tuple[float, float]] | None = None
    """The fitted factor of each state, as (real, imaginary). A panel with two states has none to fit."""


def reading_row(number: int, reading: SearchReading, layout: PanelLayout) -> dict[str, Any]:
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


def read_sources(folder: Path, code: CodeRecord | None) -> dict[str, str]:
    """The kept text of a method of the user's, by file name. It is never run."""
    kept = [place for place in (folder / CODE_FOLDER).glob("*") if code and place.name == code.version]
    return {
        file.relative_to(place).as_posix(): file.read_text("utf-8", "replace")
        for place in kept
        for file in sorted(place.rglob("*.py"))
    }


def store_channel(fit: ChannelFit) -> StoredChannel:
    channel = StoredChannel(
        static=fit.static,
        weights_real=fit.weights.real.tolist(),
        weights_imag=fit.weights.imag.tolist(),
        weight_errors=fit.weight_errors.tolist(),
        main_phase=fit.main_phase.tolist(),
    )
    if len(fit.factors) > 2:
        channel.factors = [(factor.real, factor.imag) for factor in fit.factors.tolist()]
    if coupling := fit.coupling:
        in_column, in_row = ((value.real, value.imag) for value in (coupling.in_column, coupling.in_row))
        channel.coupling = _StoredCoupling(in_column, in_row, coupling.places.ravel().tolist())
    return channel


def restore_channel(stored: StoredChannel, layout: PanelLayout) -> ChannelFit:
    grids = stored.weights_real, stored.weights_imag, stored.weight_errors, stored.main_phase
    real, imag, errors, phase = (np.reshape(rows, layout.shape) for rows in grids)
    coupling = None
    if kept := stored.coupling:
        if sorted(kept.places) != list(range(layout.size)):
            raise ValueError("the places of its coupling are not those of the panel's elements")
        places = np.reshape(kept.places, layout.shape)
        coupling = FittedCoupling(complex(*kept.in_column), complex(*kept.in_row), layout.tile_shape, places)
    factors = (
        state_factors(layout) if stored.factors is None else np.reshape(stored.factors, (layout.states, 2)) @ [1, 1j]
    )
    return ChannelFit(stored.static, real + 1j * imag, errors, phase, factors, coupling)


def read_readings(folder: RunFolder, layout: PanelLayout) -> tuple[SearchReading, ...]:
    """The folder's readings in the order taken, however a spreadsheet has sorted them."""
    texts = ["stage", "fault", "pattern", "channel", "powers", "score"]
    table = folder.table(READINGS_FILE, text=texts, numbers=["reading", "power"]).sort_values("reading")
    cells = table.reindex(columns=texts, fill_value="").fillna("").to_numpy()
    readings = []
    for number, power, row in zip(table["reading"], table["power"], cells, strict=True):
        stage, fault, pattern, tones, levels, score = row
        try:
            stage, fault = msgspec.convert((stage, fault), tuple[Stage, Fault])
            if not (fault or 0 <= power < np.inf):
                raise ValueError(f"its power is {power}")
            channel = np.array([complex(value) for value in tones.split()]) if tones else None
            if not (fault or channel is None or np.isfinite(channel).all()):
                raise ValueError(f"its channel is {tones:.60}")
            powers = np.array([float(level) for level in levels.split()]) if levels else None
            if not (fault or powers is None or np.all((powers >= 0) & (powers < np.inf))):
                raise ValueError(f"its powers are {levels:.60}")
            states = layout.pattern_from_hex(pattern)
            readings.append(SearchReading(states, float(power), stage, fault, channel, powers, float(score or "nan")))
        except ValueError as error:
            raise InputError(
                f"{folder.path} cannot be read as a search: reading {number:g} of {READINGS_FILE} is damaged ({error})"
            ) from None
    return tuple(readings)
