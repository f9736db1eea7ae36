"""The experiment file. docs/experiments.md describes each key."""

import math
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from firmware_interface.errors import InputError

MAX_POINTS = 1_000_000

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
    pattern: Names = "plain"
    scheme: Names | None = None
    rx_gain_db: Numbers | None = None
    tx_gain_db: Numbers | None = None
    esn0_db: Numbers | None = None
    repeats: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 1

    def __post_init__(self) -> None:
        if self.tx_gain_db is not None and self.esn0_db is not None:
            raise InputError("esn0_db is reached by choosing the transmit gain: give it or tx_gain_db, not both")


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
    measure: Literal["errors", "power", "scenario"] = "errors"
    order: Literal["grid", "random"] = "grid"
    reference_every: Annotated[int, Meta(ge=0, le=MAX_POINTS)] = 0
    compare: tuple[str, ...] = ()
    payload_bytes: Annotated[int, Meta(ge=1, le=16384)] = 1024
    search_budget: Annotated[int, Meta(ge=16, le=4096)] = 64
    scenario_model: str | None = None
    record: bool = False
    retries: Annotated[int, Meta(ge=0, le=100)] = 4
    simulated_point_s: Annotated[float, Meta(ge=0, le=1e5)] = 1.0
    grid: Grid = Grid()
    stop: Stop = Stop()

    def __post_init__(self) -> None:
        for_errors = {"grid.scheme": self.grid.scheme, "grid.esn0_db": self.grid.esn0_db, "record": self.record or None}
        for key, value in for_errors.items():
            if value is not None and self.measure != "errors":
                raise InputError(f'{key} applies to measure = "errors", not to "{self.measure}": remove it')
        if self.scenario_model is not None and self.measure != "scenario":
            raise InputError('scenario_model applies to measure = "scenario": set that, or remove the model')
