"""The experiment file. The manual lists each key with its docstring."""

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


class ExperimentSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A TOML table that refuses keys it does not know."""


class Span(ExperimentSection, frozen=True):
    """Evenly spaced values, `stop` included."""

    start: Number
    """The first value."""
    stop: Number
    """The last value, which is included."""
    step: Number
    """The distance between values."""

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


class Grid(ExperimentSection, frozen=True):
    """Every combination is a point. What is left out comes from the rig file."""

    sim: dict[str, Any] = {}
    """Any key of the rig's `[sim]` as a list of its values, as in `sim.rx.position_m = [[0, 0, 2], [1, 0, 2]]`, which
    moves only the simulated antenna. Each value opens the rig anew."""
    bench: dict[str, Any] = {}
    """A position of the rig's `[bench]` as a list of its values. This changes only what algorithms are told, so
    sweeping `bench.rx_m` with the pattern `bench` steers the beam across a receiver that stays. To move the antenna
    too, give the axis a setter: `set."bench.rx_m" = "positioner.move"`."""
    frequency_hz: Numbers | None = None
    """The carriers, by default the rig's."""
    sample_rate_hz: Numbers | None = None
    """The sample rates, by default the rig's."""
    pattern: Names | None = None
    """The panel's patterns, by default `"plain"` if there is a panel."""
    scheme: Names | None = None
    """The modulations: `"bpsk"`, `"qpsk"` (the default), `"16qam"`, `"64qam"`, `"256qam"`, or a model's folder."""
    rx_gain_db: Numbers | None = None
    """The receiver's gains. By default it is the rig's, lowered if it would clip. For error rates, a stated gain is
    kept and clipping is counted. A power reading that would clip is taken at a lower gain and referred back, so it can
    exceed 0 dBFS."""
    tx_gain_db: Numbers | None = None
    """The transmitter's gains, by default the rig's."""
    esn0_db: Numbers | None = None
    """The values of Es/N0, in place of `tx_gain_db`. A few frames find the gain for each, within the rig's ceiling."""
    repeats: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 1
    """How many times each point is measured."""
    others: dict[str, Any] = {}
    """This is not written as a key. It holds every other axis, which a file writes beside the keys above.

    Such an axis may be one of your own; any key of the rig file but `profile`, such as `panel.rows` or
    `receivers.eve.gain_db`; `waveform` (`"single-carrier"` by default, `"ofdm"` or your own); `code` (`"none"` by
    default, `"ldpc-1/2"`, another built-in code or your own); or one of the experiment's `transmitter`, `receiver`,
    `search_budget`, `payload_bytes`, `stop.…`, `bandwidth_hz`, `tones` and `max_error_db`."""

    def __post_init__(self) -> None:
        if self.tx_gain_db is not None and self.esn0_db is not None:
            raise InputError("esn0_db is reached by choosing the transmit gain: give it or tx_gain_db, not both")


GRID_KEYS = tuple(key for key in Grid.__struct_fields__ if key != "others")


class Stop(ExperimentSection, frozen=True):
    """When a point ends."""

    errors: Annotated[int, Meta(ge=1, le=10**12)] = 100
    """An error-rate point ends with the batch of frames that reaches this many errors. Under a code, they are packet
    errors."""
    symbols: Annotated[int, Meta(ge=1, le=10**12)] = 1_000_000
    """An error-rate point also ends with the batch of frames that reaches this many symbols."""
    readings: Annotated[int, Meta(ge=1, le=10**6)] = 4
    """How many power readings are averaged, or how many soundings are fused, at each point."""


class Experiment(ExperimentSection, frozen=True):
    version: Literal[1] = 1
    """The version of this format."""
    title: str = ""
    """The heading of the report, by default the folder's name."""
    rig: str = "sim"
    """A built-in rig or a rig file. `--rig` replaces it."""
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    """The seed of the run's random draws. `--seed` replaces it."""
    measure: Names = "errors"
    """What is measured: `"errors"`, `"power"`, `"channel"`, `"scenario"` or a function of your own. A list measures
    each of them at every point."""
    beside: str | None = None
    """The device in whose node your own measurement runs."""
    transmitter: str = "tx"
    """The name of the transmitter to measure from."""
    receiver: str = "rx"
    """The name of the receiver to measure at."""
    receivers: tuple[str, ...] = ()
    """Several receivers and analysers. Their powers are all read from one showing of the pattern, and their channels
    are read in turn. By default it is `receiver`, or else the rig's analyser."""
    order: Literal["grid", "random"] = "grid"
    """The order of the points. A random order turns drift into scatter instead of a slope."""
    slowest: tuple[str, ...] = ()
    """The axes that change least often, slowest first. The others follow in their usual order."""
    reference_every: Annotated[int, Meta(ge=0, le=MAX_POINTS)] = 0
    """Repeats the grid's first point at the start, after this many points and at the end, to show drift. 0 repeats
    none."""
    compare: tuple[str, ...] = ()
    """Patterns whose gain is measured once, without sweeping them."""
    payload_bytes: Annotated[int, Meta(ge=1, le=16384)] = 1024
    """The payload of each frame."""
    search_budget: Annotated[int, Meta(ge=16, le=4096)] = 64
    """The readings that each pattern search may take. A search that has not converged gives a warning."""
    bandwidth_hz: Annotated[float, Meta(gt=0, le=1e12)] = 20e6
    """The band over which channels are measured."""
    tones: Annotated[int, Meta(ge=1)] | None = None
    """The number of tones in that band. By default there is one every 312.5 kHz, and at least 8."""
    max_error_db: Number = -25.0
    """The expected error, relative to the channel, at which a pattern's channel is refused."""
    scenario_model: str | None = None
    """The folder of a scenario classifier, in place of the built-in one."""
    record: bool = False
    """Whether every capture is kept as SigMF."""
    retries: Annotated[int, Meta(ge=0, le=100)] = 4
    """How often to try again after a device fault, or on a cluster without workers. The waits are 1, 2, 4 … up to 60
    s."""
    simulated_point_s: Annotated[float, Meta(ge=0, le=1e5)] = 1.0
    """The simulated time from the start of one point to the next, for drift and scheduled changes."""
    grid: Grid = Grid()
    """The axes to sweep."""
    stop: Stop = Stop()
    """When a point ends."""
    set: dict[str, str] = {}
    """For each axis of your own, the function that sets it."""
    ask: dict[str, str] = {}
    """For each axis that a person sets, the request to show them."""
    hold: dict[str, Any] = {}
    """For an axis, the one value at which patterns are chosen, so that they are held at its other values."""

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
