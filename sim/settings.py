"""The rig file's `[sim]` table: the simulator's hidden truth. docs/simulator.md says where each default comes from."""

from typing import Annotated, Any, Literal, Self, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from firmware_interface.errors import InputError
from firmware_interface.settings import Range

Index = Annotated[int, Meta(ge=0, le=65_535)]
Coordinate = Annotated[float, Meta(ge=-1e4, le=1e4)]
Point = tuple[Coordinate, Coordinate, Coordinate]
Span = tuple[Coordinate, Coordinate]
Angle = Annotated[float, Meta(ge=-360, le=360)]
Amplitude = Annotated[float, Meta(ge=-10, le=10)]
Complex = tuple[Amplitude, Amplitude]
"""Real and imaginary part, since TOML has no complex numbers."""
Decibels = Annotated[float, Meta(ge=-200, le=200)]
Loss = Annotated[float, Meta(ge=0, le=400)]
Duration = Annotated[float, Meta(ge=0, le=10)]
ClockError = Annotated[float, Meta(ge=-200, le=200)]
Jitter = Annotated[float, Meta(ge=0, le=60)]
Linewidth = Annotated[float, Meta(ge=0, le=1e5)]
Drift = Annotated[float, Meta(ge=-1000, le=1000)]
GainImbalance = Annotated[float, Meta(ge=-6, le=6)]
PhaseImbalance = Annotated[float, Meta(ge=-30, le=30)]
Spread = Annotated[float, Meta(ge=0, le=6)]
Distance = Annotated[float, Meta(ge=1, le=1e5)]
Instant = Annotated[float, Meta(ge=0, le=1e9)]
Offset = Annotated[float, Meta(ge=-6e9, le=6e9)]
EchoDelay = Annotated[float, Meta(ge=0, le=1e-4)]
ForeignPower = Annotated[float, Meta(ge=-200, le=30)]

Scenario = Literal["rma_los", "rma_nlos", "uma_los", "uma_nlos"]
WiringFault = Literal["transposed", "flipped_left_right", "flipped_up_down", "reversed", "inverted", "bits_reversed"]
Impairment = Literal[
    "clock_offset",
    "clock_drift",
    "phase_noise",
    "random_phase",
    "iq_imbalance",
    "dc_offset",
    "lo_leakage",
    "compression",
    "gain_error",
    "gain_drift",
    "quantization",
    "noise",
    "element_scatter",
    "stuck_cells",
    "miswiring",
    "resonance_shift",
    "static_reflection",
    "coupling",
    "settling",
    "scatterers",
    "walls",
    "people",
    "direct_path",
    "interference",
]
IMPAIRMENTS: tuple[Impairment, ...] = get_args(Impairment)
MAST_AZIMUTH_DEG = (-40.0, 40.0)
"""From the normal of a panel that was turned towards the mast by eye."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table that refuses keys it does not know."""


class SimRadio(Table, frozen=True):
    """The keys that `[sim.tx]` and `[sim.rx]` share."""

    position_m: Point | None = None
    antenna_gain_dbi: Annotated[float, Meta(ge=-20, le=40)] = 10.0
    external_gain_db: Decibels = 0.0
    clock_ppm: ClockError = 0.0
    drift_ppm_per_hour: Drift = 0.0
    phase_noise_deg: Jitter = 0.6
    phase_noise_bandwidth_hz: Annotated[float, Meta(ge=1, le=1e7)] = 100e3
    linewidth_hz: Linewidth = 0.5
    random_phase: bool = True
    iq_gain_db: GainImbalance = 0.0
    iq_phase_deg: PhaseImbalance = 0.0
    gain_step_error_db: Spread = 0.05
    gain_errors_db: tuple[tuple[Decibels, Decibels], ...] = ()
    gain_drift_db: Spread = 0.05
    gain_drift_period_s: Annotated[float, Meta(ge=0.1, le=1e6)] = 600.0
    quantize: bool = True
    converter_lo_ppm: ClockError = 0.0
    converter_lo_phase_noise_deg: Jitter = 1.5
    converter_lo_linewidth_hz: Linewidth = 2.0
    gain_range_db: tuple[Decibels, Decibels, Annotated[float, Meta(ge=0, le=100)]] | None = None
    """(lowest, highest, step) in place of a Pluto's, as for the twin of another radio."""
    waypoints_m: Annotated[tuple[Point, ...], Meta(max_length=1024)] = ()
    """The places that the antenna is carried to, one after another."""
    speed_m_per_s: Annotated[float, Meta(ge=0.001, le=50)] = 1.0
    walk_start_s: Instant = 0.0
    walk_repeats: bool = False
    turn_s: Duration = 0.5

    def __post_init__(self) -> None:
        if self.gain_range_db and self.gain_range_db[0] > self.gain_range_db[1]:
            raise InputError(f"gain_range_db = {list(self.gain_range_db)} is not valid: give [lowest, highest, step]")

    def gains_db(self, plutos: Range) -> Range:
        return Range(*self.gain_range_db) if self.gain_range_db else plutos


class SimTransmitter(SimRadio, frozen=True):
    """`[sim.tx]`."""

    clock_ppm: ClockError = 12.0
    drift_ppm_per_hour: Drift = 0.2
    iq_gain_db: GainImbalance = 0.04
    iq_phase_deg: PhaseImbalance = 0.25
    converter_lo_ppm: ClockError = 0.6
    full_scale_dbm: Decibels = 3.0
    lo_leakage: Complex = (0.0025, 0.002)
    saturation_dbm: Decibels = 10.0
    smoothness: Annotated[float, Meta(ge=0.5, le=20)] = 2.0


class SimReceiver(SimRadio, frozen=True):
    """`[sim.rx]`."""

    clock_ppm: ClockError = -9.0
    iq_gain_db: GainImbalance = -0.03
    iq_phase_deg: PhaseImbalance = 0.3
    converter_lo_ppm: ClockError = -0.4
    full_scale_dbm: Decibels = -10.0
    dc_offset: Complex = (0.0002, -0.00015)
    noise: bool = True
    noise_figure_db: Annotated[float, Meta(ge=0, le=100)] = 6.0
    converter_noise_dbfs: Annotated[float, Meta(ge=-200, le=0)] = -68.0
    noise_errors_db: tuple[tuple[Decibels, Decibels], ...] = ()


class NamedTransmitter(SimTransmitter, frozen=True):
    """`[sim.transmitters.NAME]`. What is None is drawn: `sim.named_radios` gives the whole truth."""

    clock_ppm: ClockError | None = None  # type: ignore[assignment]
    drift_ppm_per_hour: Drift | None = None  # type: ignore[assignment]
    iq_gain_db: GainImbalance | None = None  # type: ignore[assignment]
    iq_phase_deg: PhaseImbalance | None = None  # type: ignore[assignment]
    converter_lo_ppm: ClockError | None = None  # type: ignore[assignment]
    lo_leakage: Complex | None = None  # type: ignore[assignment]


class NamedReceiver(SimReceiver, frozen=True):
    """`[sim.receivers.NAME]`, likewise."""

    clock_ppm: ClockError | None = None  # type: ignore[assignment]
    drift_ppm_per_hour: Drift | None = None  # type: ignore[assignment]
    iq_gain_db: GainImbalance | None = None  # type: ignore[assignment]
    iq_phase_deg: PhaseImbalance | None = None  # type: ignore[assignment]
    converter_lo_ppm: ClockError | None = None  # type: ignore[assignment]
    dc_offset: Complex | None = None  # type: ignore[assignment]


class SimPanel(Table, frozen=True):
    """`[sim.panel]`. Rows and columns name physical elements, as seen from the front."""

    reflection: Literal["opensourceris", "ideal"] = "opensourceris"
    insertion_loss_db: Loss = 0.0
    resonance_shift_hz: Annotated[float, Meta(ge=-5e9, le=5e9)] = 0.0
    static_reflection: Complex = (0.16, -0.27)
    element_scatter_db: Spread = 0.5
    element_scatter_deg: Annotated[float, Meta(ge=0, le=180)] = 8.0
    stuck: tuple[tuple[Index, Index], ...] = ()
    stuck_on: tuple[tuple[Index, Index], ...] = ()
    dead_columns: tuple[Index, ...] = ()
    wiring: tuple[WiringFault, ...] = ()
    rotation_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)
    far_field: bool = False
    update_s: Duration = 6.35e-3
    settling_s: Duration = 1e-4
    present: bool = True
    state_errors: tuple[tuple[Decibels, Angle], ...] = ()
    stuck_at: tuple[tuple[Index, Index, Index], ...] = ()
    tile_wiring: tuple[tuple[WiringFault, ...], ...] = ()
    swapped_tiles: tuple[tuple[Index, Index], ...] = ()
    tile_offsets_m: tuple[Point, ...] = ()
    coupling_in_column: Complex = (0.0, -0.4)
    coupling_in_row: Complex = (-0.03, -0.02)
    wideband: bool = True
    settling_shape: Literal["linear", "exponential"] = "linear"
    row_delay_s: Annotated[float, Meta(ge=0, le=1)] = 0.0


class SimAnalyser(Table, frozen=True):
    """`[sim.analyser]`: the noise of whatever reads the stage's `s21`."""

    noise: bool = True
    noise_floor_db: Annotated[float, Meta(ge=-200, le=0)] = -100.0


class SimPerson(Table, frozen=True):
    """One entry of `room.people`: someone whose walk is half done at `at_s` on the rig's clock."""

    at_s: Instant
    crosses: str = "rx"
    speed_m_per_s: Annotated[float, Meta(ge=0.001, le=10)] = 1.2
    walk_m: Annotated[float, Meta(ge=0.01, le=1000)] = 4.0
    through_m: Point | None = None
    heading_deg: Angle | None = None
    width_m: Annotated[float, Meta(ge=0, le=10)] = 0.4
    height_m: Annotated[float, Meta(ge=0, le=10)] = 1.75
    cross_section_m2: Annotated[float, Meta(ge=0, le=1e4)] = 0.5


class SimRoom(Table, frozen=True):
    """`[sim.room]`."""

    obstruction_db: Loss = 20.0
    scatterers: Annotated[int, Meta(ge=0, le=64)] = 8
    scatterer_positions_m: Annotated[tuple[Point, ...], Meta(max_length=64)] = ()
    scatterer_cross_section_m2: Annotated[float, Meta(ge=0, le=1e4)] = 0.1
    size_m: Annotated[float, Meta(ge=2, le=1000)] = 6.0
    walls_m: tuple[Span, Span, Span] | None = None
    wall_loss_db: Loss = 7.0
    floor_loss_db: Loss = 7.0
    bounces: Annotated[int, Meta(ge=1, le=12)] = 4
    people: Annotated[tuple[SimPerson, ...], Meta(max_length=16)] = ()

    def __post_init__(self) -> None:
        if self.walls_m and not all(low < 0 < high for low, high in self.walls_m):
            raise InputError(
                f"walls_m = {[list(span) for span in self.walls_m]} does not enclose the panel's centre: give "
                "[[left, right], [floor, ceiling], [back, front]] in metres from there, each first one below 0 and "
                "each second one above"
            )


class ScenarioChange(Table, frozen=True):
    """One entry of `channel.schedule`: from `start_s` on the rig's clock, the air is a link of `scenario`."""

    start_s: Instant
    scenario: Scenario
    distance_m: Distance | None = None


class ElementEcho(Table, frozen=True):
    """One entry of `channel.element_echoes`: what each element adds, row by row, `delay_s` after the first path."""

    delay_s: EchoDelay
    responses: tuple[Complex, ...]


class SimChannel(Table, frozen=True):
    """`[sim.channel]`: what replaces the room, if anything. A cable, a stated channel, or a TR 38.901 link."""

    cable_loss_db: Loss | None = None
    static_path: Complex | None = None
    element_responses: tuple[Complex, ...] = ()
    state_factors: tuple[Complex, ...] = ()
    echoes: tuple[tuple[EchoDelay, Amplitude, Amplitude], ...] = ()
    scenario: Scenario | None = None
    distance_m: Distance | None = None
    schedule: tuple[ScenarioChange, ...] = ()
    redraw: bool = False
    element_echoes: Annotated[tuple[ElementEcho, ...], Meta(max_length=256)] = ()
    coupling_in_column: Complex = (0.0, 0.0)
    coupling_in_row: Complex = (0.0, 0.0)
    at_panel: bool = False
    mast_azimuth_deg: tuple[Angle, Angle] = MAST_AZIMUTH_DEG

    def __post_init__(self) -> None:
        if not self.element_responses and (self.element_echoes or any(self.coupling_in_column + self.coupling_in_row)):
            raise InputError(
                "element_echoes, coupling_in_column and coupling_in_row belong to a stated channel: give its "
                "element_responses too. The coupling of a panel in a room is set in [sim.panel]"
            )
        if (self.cable_loss_db is not None) + self.is_stated + (self.scenario is not None) > 1:
            raise InputError(
                "the channel is one of a cable (cable_loss_db), a stated one (static_path, element_responses, "
                "echoes) or a scenario: remove the keys of the others"
            )
        if self.scenario is None and (self.schedule or self.redraw or self.at_panel or self.distance_m is not None):
            raise InputError(
                "at_panel, distance_m, schedule and redraw need a scenario to start from: one of "
                f"{', '.join(get_args(Scenario))}"
            )
        if self.mast_azimuth_deg != MAST_AZIMUTH_DEG and not self.at_panel:
            raise InputError("mast_azimuth_deg is measured from the panel's normal: set at_panel = true, or remove it")
        if self.mast_azimuth_deg[0] > self.mast_azimuth_deg[1]:
            raise InputError(f"mast_azimuth_deg = {list(self.mast_azimuth_deg)} is not valid: give [lowest, highest]")
        if self.state_factors and not self.element_responses:
            raise InputError("state_factors multiply element_responses: give those too, or remove it")
        starts_s = [change.start_s for change in self.schedule]
        if starts_s != sorted(set(starts_s)):
            raise InputError(f"the schedule's start_s values {starts_s} must rise from each entry to the next")

    @property
    def is_stated(self) -> bool:
        return self.static_path is not None or bool(self.element_responses or self.echoes)

    @property
    def is_room(self) -> bool:
        return self.cable_loss_db is None and self.scenario is None and not self.is_stated

    @property
    def has_geometry(self) -> bool:
        """Whether it matters where the panel and the receiving antennas are."""
        return self.is_room or self.at_panel


class SimCarrier(Table, frozen=True):
    """Someone else's steady carrier: `offset_hz` from the rig file's, with `power_dbm` at the receiver's antenna."""

    offset_hz: Offset
    power_dbm: ForeignPower
    start_s: Instant = 0.0


class SimBursts(Table, frozen=True):
    """Someone else's packets, on the air for the share `duty` of the time. The default width is 20 MHz Wi-Fi's."""

    power_dbm: ForeignPower
    offset_hz: Offset = 0.0
    bandwidth_hz: Annotated[float, Meta(ge=1e5, le=1e9)] = 16.6e6
    duty: Annotated[float, Meta(gt=0, le=1)] = 0.1
    duration_s: Annotated[float, Meta(ge=1e-6, le=10)] = 300e-6
    start_s: Instant = 0.0


class SimSpur(Table, frozen=True):
    """A line that the receiver makes itself, whatever its tuning and gain."""

    offset_hz: Offset
    level_dbfs: Annotated[float, Meta(ge=-200, le=0)]


class SimInterference(Table, frozen=True):
    """`[sim.interference]`."""

    carriers: Annotated[tuple[SimCarrier, ...], Meta(max_length=64)] = ()
    bursts: Annotated[tuple[SimBursts, ...], Meta(max_length=64)] = ()
    spurs: Annotated[tuple[SimSpur, ...], Meta(max_length=64)] = ()


def _both_radios(**values: object) -> dict[str, dict[str, Any]]:
    return {"tx": values, "rx": values}


_UNCOUPLED = {"coupling_in_column": (0.0, 0.0), "coupling_in_row": (0.0, 0.0)}
NEUTRAL_VALUES: dict[Impairment, dict[str, dict[str, Any]]] = {
    "clock_offset": _both_radios(clock_ppm=0.0, converter_lo_ppm=0.0),
    "clock_drift": _both_radios(drift_ppm_per_hour=0.0),
    "phase_noise": _both_radios(
        phase_noise_deg=0.0, linewidth_hz=0.0, converter_lo_phase_noise_deg=0.0, converter_lo_linewidth_hz=0.0
    ),
    "random_phase": _both_radios(random_phase=False),
    "iq_imbalance": _both_radios(iq_gain_db=0.0, iq_phase_deg=0.0),
    "dc_offset": {"rx": {"dc_offset": (0.0, 0.0)}},
    "lo_leakage": {"tx": {"lo_leakage": (0.0, 0.0)}},
    "compression": {"tx": {"saturation_dbm": 200.0}},
    "gain_error": _both_radios(gain_step_error_db=0.0, gain_errors_db=()),
    "gain_drift": _both_radios(gain_drift_db=0.0),
    "quantization": _both_radios(quantize=False),
    "noise": {"rx": {"noise": False}, "analyser": {"noise": False}},
    "element_scatter": {"panel": {"element_scatter_db": 0.0, "element_scatter_deg": 0.0, "state_errors": ()}},
    "stuck_cells": {"panel": {"stuck": (), "stuck_on": (), "stuck_at": (), "dead_columns": ()}},
    "miswiring": {"panel": {"wiring": (), "tile_wiring": (), "swapped_tiles": ()}},
    "resonance_shift": {"panel": {"resonance_shift_hz": 0.0}},
    "static_reflection": {"panel": {"static_reflection": (0.0, 0.0)}},
    "coupling": {"panel": _UNCOUPLED, "channel": _UNCOUPLED},
    "settling": {"panel": {"settling_s": 0.0, "row_delay_s": 0.0}},
    "scatterers": {
        "room": {"scatterers": 0, "scatterer_positions_m": ()},
        "channel": {"echoes": (), "element_echoes": ()},
    },
    "walls": {"room": {"walls_m": None}},
    "people": {"room": {"people": ()}},
    "direct_path": {"room": {"obstruction_db": 400.0}},
    "interference": {"interference": {"carriers": (), "bursts": (), "spurs": ()}},
}

RADIO_IMPAIRMENTS = tuple(name for name, tables in NEUTRAL_VALUES.items() if "tx" in tables or "rx" in tables)


class SimSettings(Table, frozen=True):
    """`[sim]`. The defaults are two Plutos and an OpenSourceRIS panel in a small room, with every impairment on."""

    seed: Annotated[int, Meta(ge=0)] = 1
    switched_off: tuple[Impairment, ...] = ()
    tx: SimTransmitter = SimTransmitter()
    rx: SimReceiver = SimReceiver()
    panel: SimPanel = SimPanel()
    room: SimRoom = SimRoom()
    channel: SimChannel = SimChannel()
    interference: SimInterference = SimInterference()
    analyser: SimAnalyser = SimAnalyser()
    transmitters: dict[str, NamedTransmitter] = {}
    receivers: dict[str, NamedReceiver] = {}
    switched_off_in_named_radios: tuple[Impairment, ...] = ()
    """Where `without` notes its work for them, since a named radio need not have a table that it could change."""

    def without(self, *impairments: Impairment) -> Self:
        """These settings with the keys behind `impairments`, and those in `switched_off`, at their ideal values."""
        if not (self.switched_off or impairments):
            return self
        off = {*self.switched_off_in_named_radios, *self.switched_off, *impairments}
        in_named_radios = tuple(name for name in RADIO_IMPAIRMENTS if name in off)
        settings = replace(self, switched_off=(), switched_off_in_named_radios=in_named_radios)
        for impairment in (*self.switched_off, *impairments):
            if impairment not in IMPAIRMENTS:
                raise InputError(f"there is no impairment {impairment!r}: choose from {', '.join(IMPAIRMENTS)}")
            for table, values in NEUTRAL_VALUES[impairment].items():
                settings = replace(settings, **{table: replace(getattr(settings, table), **values)})
        return settings
