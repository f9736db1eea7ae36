"""The experiment file. docs/experiments.md describes each key."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from firmware_interface.errors import InputError
from testbed.store.run_folder import flattened
from testbed.store.settings_files import convert, to_table

MAX_POINTS = 1_000_000
MODEM_PARTS = ("waveform", "code")
"""Axes of an error-rate measurement. Without one, they are free as names for the user's own axes."""

Number = Annotated[float, Meta(ge=-1e12, le=1e12)]
Names = str | Annotated[tuple[str, ...], Meta(min_length=1)]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A TOML table that refuses keys it does not know."""


class Span(Table, frozen=True):
    """Evenly spaced values, `stop` included."""

    start: Number
    stop: Number
    step: Number

    def __post_init__(self) -> None:
        if not self.step or (self.stop - self.start) / self.step < 0:
            sign = "positive" if self.stop >= self.start else "negative"
            raise InputError(f"step = {self.step:g} does not lead from {self.start:g} to {self.stop:g}: make it {sign}")
        if (self.stop - self.start) / self.step >= MAX_POINTS:
            raise InputError(
                f"step = {self.step:g} does not lead from {self.start:g} to {self.stop:g} in under {MAX_POINTS} steps"
            )

    def values(self) -> list[float]:
        steps = math.floor((self.stop - self.start) / self.step + 1e-9)
        return [round(self.start + index * self.step, 9) for index in range(steps + 1)]


Numbers = Number | Annotated[tuple[Number, ...], Meta(min_length=1)] | Span


class Grid(Table, frozen=True):
    """Every combination is a point. What is left out comes from the rig file."""

    sim: dict[str, Any] = {}
    bench: dict[str, Any] = {}
    frequency_hz: Numbers | None = None
    sample_rate_hz: Numbers | None = None
    pattern: Names | None = None
    scheme: Names | None = None
    rx_gain_db: Numbers | None = None
    tx_gain_db: Numbers | None = None
    esn0_db: Numbers | None = None
    repeats: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 1
    others: dict[str, Any] = {}
    """Other settings, and the user's own axes. In a file they stand beside the keys above."""

    def __post_init__(self) -> None:
        if self.tx_gain_db is not None and self.esn0_db is not None:
            raise InputError("esn0_db is reached by choosing the transmit gain: give it or tx_gain_db, not both")


GRID_KEYS = tuple(key for key in Grid.__struct_fields__ if key != "others")


class Stop(Table, frozen=True):
    """When a point ends."""

    errors: Annotated[int, Meta(ge=1, le=10**12)] = 100
    symbols: Annotated[int, Meta(ge=1, le=10**12)] = 1_000_000
    readings: Annotated[int, Meta(ge=1, le=10**6)] = 4


class Experiment(Table, frozen=True):
    version: Literal[1] = 1
    title: str = ""
    rig: str = "sim"
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    measure: Names = "errors"
    beside: str | None = None
    transmitter: str = "tx"
    receiver: str = "rx"
    receivers: tuple[str, ...] = ()
    order: Literal["grid", "random"] = "grid"
    slowest: tuple[str, ...] = ()
    reference_every: Annotated[int, Meta(ge=0, le=MAX_POINTS)] = 0
    compare: tuple[str, ...] = ()
    payload_bytes: Annotated[int, Meta(ge=1, le=16384)] = 1024
    search_budget: Annotated[int, Meta(ge=16, le=4096)] = 64
    bandwidth_hz: Annotated[float, Meta(gt=0, le=1e12)] = 20e6
    tones: Annotated[int, Meta(ge=1)] | None = None
    max_error_db: Number = -25.0
    scenario_model: str | None = None
    record: bool = False
    retries: Annotated[int, Meta(ge=0, le=100)] = 4
    simulated_point_s: Annotated[float, Meta(ge=0, le=1e5)] = 1.0
    grid: Grid = Grid()
    stop: Stop = Stop()
    set: dict[str, str] = {}
    ask: dict[str, str] = {}
    hold: dict[str, Any] = {}

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: str) -> Self:
        """`source` names the table in errors."""
        held = {key: _as_held(key.lower(), value) for key, value in _with_parts_in_grid(table).items()}
        return convert(held, cls, source)

    def to_table(self) -> dict[str, Any]:
        table = to_table(self)
        others = table["grid"].pop("others")
        return table | {"grid": table["grid"] | others}

    def with_keys(self, values: Mapping[str, Any], source: str) -> Self:
        """A copy with keys such as `stop.errors` changed."""
        table = to_table(msgspec.structs.replace(self, grid=Grid()))
        for dotted_key, value in values.items():
            parent, _, key = dotted_key.rpartition(".")
            (table[parent] if parent else table)[key] = value
        return msgspec.structs.replace(convert(table, type(self), source), grid=self.grid)


SWEPT_KEYS = (
    "transmitter",
    "receiver",
    "search_budget",
    "payload_bytes",
    "stop",
    "bandwidth_hz",
    "tones",
    "max_error_db",
)
"""The keys of an experiment that may differ from point to point."""


def _with_parts_in_grid(table: Mapping[str, Any]) -> Mapping[str, Any]:
    """A waveform or code that is stated beside the other keys is an axis of one value, unless the grid sweeps it."""
    parts = {key.lower(): value for key, value in table.items() if key.lower() in MODEM_PARTS}
    grid_key = next((key for key in table if key.lower() == "grid"), "grid")
    if not parts or not isinstance(grid := table.get(grid_key, {}), dict):
        return table
    return {key: value for key, value in table.items() if key.lower() not in parts} | {grid_key: parts | grid}


def _as_held(key: str, value: Any) -> Any:
    if key == "grid" and isinstance(value, dict):
        known = {name: values for name, values in value.items() if name.lower() in GRID_KEYS}
        return known | {"others": {name: values for name, values in value.items() if name not in known}}
    if key in ("set", "ask", "hold") and isinstance(value, dict):
        return dict(flattened(value))  # an axis's name may have dots
    return value
