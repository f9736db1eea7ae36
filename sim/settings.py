"""The rig file's `[sim]` table: the simulator's hidden truth. The manual lists these docstrings."""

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


class SimSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table that refuses keys it does not know."""


class SimRadio(SimSection, frozen=True):
    """The keys that `[sim.tx]` and `[sim.rx]` share."""

    position_m: Point | None = None
    """Where the antenna really is. By default it is where `[bench]` or the named radio's own table says, or else at
    [-1, 0, 1.7] for tx and [0.2, 0, 2] for rx."""
    antenna_gain_dbi: Annotated[float, Meta(ge=-20, le=40)] = 10.0
    """The antenna's peak gain (assumed). It is aimed at the panel's centre, and has a cosine-power pattern with a back
    lobe 20 dB down. Up to 3 dBi it is isotropic."""
    external_gain_db: Decibels = 0.0
    """A linear amplifier or a loss at the radio's port, such as a converter's. At the receiver it also raises the
    antenna's thermal noise."""
    clock_ppm: ClockError = 0.0
    """The crystal's error, which moves the carrier and the sample rate together. A Pluto's is within ±25. A named radio
    draws its default evenly from ±12."""
    drift_ppm_per_hour: Drift = 0.0
    """The slope at time zero of the clock's daily sine, which peaks at 3.8 times this. A named radio draws its default
    evenly from ±0.2."""
    phase_noise_deg: Jitter = 0.6
    """The rms of the LO's stationary jitter (assumed)."""
    phase_noise_bandwidth_hz: Annotated[float, Meta(ge=1, le=1e7)] = 100e3
    """The corner frequency of that jitter (assumed)."""
    linewidth_hz: Linewidth = 0.5
    """The LO's random walk: the variance of its phase grows by 2π times this each second (assumed)."""
    random_phase: bool = True
    """Whether the LO takes a new phase each time it locks."""
    iq_gain_db: GainImbalance = 0.0
    """The gain of I over Q (assumed). A named radio draws its default evenly from ±0.06."""
    iq_phase_deg: PhaseImbalance = 0.0
    """The quadrature error (assumed). With the default gain error it gives an image near -50 dBc. A named radio draws
    its default evenly from ±0.4."""
    gain_step_error_db: Spread = 0.05
    """The rms of a fixed, random error at each gain setting (assumed)."""
    gain_errors_db: tuple[tuple[Decibels, Decibels], ...] = ()
    """Pairs of `[gain setting, error]`, which are interpolated and added to the random error of each setting."""
    gain_drift_db: Spread = 0.05
    """The peak of the gain's drift, which is a sine that is zero at time zero (assumed)."""
    gain_drift_period_s: Annotated[float, Meta(ge=0.1, le=1e6)] = 600.0
    """The period of that sine (assumed)."""
    quantize: bool = True
    """Whether samples are rounded to 12 bits. The receiver clips either way."""
    converter_lo_ppm: ClockError = 0.0
    """The error of the LO in this radio's `converter`, if it has one (assumed). It moves the carrier but not the sample
    rate. A named radio draws its default evenly from ±1."""
    converter_lo_phase_noise_deg: Jitter = 1.5
    """The rms jitter of the converter's LO, with a corner at 100 kHz (assumed)."""
    converter_lo_linewidth_hz: Linewidth = 2.0
    """The random walk of the converter's LO (assumed)."""
    gain_range_db: tuple[Decibels, Decibels, Annotated[float, Meta(ge=0, le=100)]] | None = None
    """`[lowest, highest, step]` of the gain in place of a Pluto's, for a radio that stands for another model."""
    waypoints_m: Annotated[tuple[Point, ...], Meta(max_length=1024)] = ()
    """The places that the antenna is carried to in straight lines, starting from its position."""
    speed_m_per_s: Annotated[float, Meta(ge=0.001, le=50)] = 1.0
    """The speed at which the antenna is carried."""
    walk_start_s: Instant = 0.0
    """When the antenna sets off, on the rig's clock. On an emulated rig that is the wall time since it opened."""
    walk_repeats: bool = False
    """Whether the antenna returns to its position and goes round again without end. Otherwise it stays at the last
    waypoint."""
    turn_s: Duration = 0.5
    """How long the antenna takes to start, turn or stop (assumed). This rounds the corners, and delays the walk by half
    as long."""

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
    """The power of a full-scale tone at gain 0, before compression (nominal)."""
    lo_leakage: Complex = (0.0025, 0.002)
    """The LO's leakage relative to full scale, by default a nominal -50 dB. It follows the gain, not the waveform. A
    named radio draws its default at the same size and any phase."""
    saturation_dbm: Decibels = 10.0
    """The saturated output of the Rapp amplifier, before the external gain (assumed). With -14.5, the modem's bursts at
    gain -10 are 4.5 dB below saturation."""
    smoothness: Annotated[float, Meta(ge=0.5, le=20)] = 2.0
    """The exponent p of the Rapp amplifier (assumed)."""


class SimReceiver(SimRadio, frozen=True):
    """`[sim.rx]`."""

    clock_ppm: ClockError = -9.0
    iq_gain_db: GainImbalance = -0.03
    iq_phase_deg: PhaseImbalance = 0.3
    converter_lo_ppm: ClockError = -0.4
    full_scale_dbm: Decibels = -10.0
    """The power of the tone that fills the ADC at gain 0 (assumed)."""
    dc_offset: Complex = (0.0002, -0.00015)
    """The DC offset relative to full scale, at any gain (assumed). A named radio draws its default at the same size and
    any phase."""
    noise: bool = True
    """Whether there is noise. False removes both the thermal noise and the ADC's."""
    noise_figure_db: Annotated[float, Meta(ge=0, le=100)] = 6.0
    """The noise figure at high gain. The default is the chip's nominal 3.8 dB and an assumed board loss."""
    converter_noise_dbfs: Annotated[float, Meta(ge=-200, le=0)] = -68.0
    """The ADC's noise (assumed). It does not follow the gain, so the noise figure worsens below a gain of about 30
    dB."""
    noise_errors_db: tuple[tuple[Decibels, Decibels], ...] = ()
    """Pairs of `[gain setting, error]`, which are interpolated and added to the noise of both kinds."""


class NamedTransmitter(SimTransmitter, frozen=True):
    """`[sim.transmitters.NAME]`. What is None is drawn: `sim.named_radios` gives the whole truth."""

    clock_ppm: ClockError | None = None  # type: ignore[assignment]
    drift_ppm_per_hour: Drift | None = None  # type: ignore[assignment]
    iq_gain_db: GainImbalance | None = None  # type: ignore[assignment]
    iq_phase_deg: PhaseImbalance | None = None  # type: ignore[assignment]
    converter_lo_ppm: ClockError | None = None  # type: ignore[assignment]
    lo_leakage: Complex | None = None  # type: ignore[assignment]


class NamedReceiver(SimReceiver, frozen=True):
    """`[sim.receivers.NAME]`. What is None is drawn, as for a named transmitter."""

    clock_ppm: ClockError | None = None  # type: ignore[assignment]
    drift_ppm_per_hour: Drift | None = None  # type: ignore[assignment]
    iq_gain_db: GainImbalance | None = None  # type: ignore[assignment]
    iq_phase_deg: PhaseImbalance | None = None  # type: ignore[assignment]
    converter_lo_ppm: ClockError | None = None  # type: ignore[assignment]
    dc_offset: Complex | None = None  # type: ignore[assignment]


class SimPanel(SimSection, frozen=True):
    """`[sim.panel]`. Rows and columns name physical elements, as seen from the front."""

    reflection: Literal["opensourceris", "ideal"] = "opensourceris"
    """What the elements reflect, unless the panel's table states `reflections`. With `"opensourceris"`, two states up
    to 6.5 GHz follow that panel as measured from 5.1 to 5.9 GHz (Heinrichs, Sezgin and Kronberger, ISAP 2023), and
    other panels have equal steps of phase with its least loss, 3.3 dB. `"ideal"` has no loss, and equal steps of phase
    from -1."""
    insertion_loss_db: Loss = 0.0
    """A further loss in every state."""
    resonance_shift_hz: Annotated[float, Meta(ge=-5e9, le=5e9)] = 0.0
    """How far the measured reflection curve is moved up in frequency."""
    static_reflection: Complex = (0.16, -0.27)
    """What the board and its frame add to each element in every state. The default was fitted to measurements together
    with the coupling."""
    element_scatter_db: Spread = 0.5
    """The rms error in magnitude of each element in each state (assumed)."""
    element_scatter_deg: Annotated[float, Meta(ge=0, le=180)] = 8.0
    """The rms error in phase of each element in each state (assumed)."""
    stuck: tuple[tuple[Index, Index], ...] = ()
    """The `[row, column]` of each element that stays OFF, which is state 0."""
    stuck_on: tuple[tuple[Index, Index], ...] = ()
    """The `[row, column]` of each element that stays ON, which is the highest state."""
    dead_columns: tuple[Index, ...] = ()
    """The columns that stay OFF."""
    wiring: tuple[WiringFault, ...] = ()
    """The wiring faults within every tile, applied in order. `"reversed"` is both flips, `"inverted"` puts the states
    in reverse order, and `"bits_reversed"` needs 4 or 8 states."""
    rotation_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)
    """Turns the panel about its up, then its right, then its out axis, by the right-hand rule. The first angle is a
    turntable's."""
    far_field: bool = False
    """Whether plane waves replace spherical ones."""
    update_s: Duration = 6.35e-3
    """How long one pattern takes to send. The default is one command and its reply at 115200 baud."""
    settling_s: Duration = 1e-4
    """How long the elements take to move from one pattern to the next, in 4 to 64 steps (assumed)."""
    present: bool = True
    """Whether the panel is in the room. A panel that is taken out still accepts patterns."""
    state_errors: tuple[tuple[Decibels, Angle], ...] = ()
    """For each state, an error of `[dB, degrees]` that all elements share."""
    stuck_at: tuple[tuple[Index, Index, Index], ...] = ()
    """The `[row, column, state]` of each element that stays in that state."""
    tile_wiring: tuple[tuple[WiringFault, ...], ...] = ()
    """A further list of wiring faults for each tile, in the rig file's order, as in `[[], ["reversed"]]`."""
    swapped_tiles: tuple[tuple[Index, Index], ...] = ()
    """The pairs of tiles, counted from 0, whose cables are swapped."""
    tile_offsets_m: tuple[Point, ...] = ()
    """For each tile, how far it really stands from its stated place."""
    coupling_in_column: Complex = (0.0, -0.4)
    """What two neighbours in a column add when their states differ. The default was fitted to measurements."""
    coupling_in_row: Complex = (-0.03, -0.02)
    """What two neighbours in a row add when their states differ. The default was fitted to measurements."""
    wideband: bool = True
    """Whether each element has its own delay, and a reflection that follows the frequency within the band. Otherwise a
    tile has the delay of its centre and the reflection at the carrier."""
    settling_shape: Literal["linear", "exponential"] = "linear"
    """How the elements move. An exponential move has five time constants in `settling_s`."""
    row_delay_s: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """Each row of a tile starts to move this long after the one above it."""


class SimAnalyser(SimSection, frozen=True):
    """`[sim.analyser]`: the noise of whatever reads the stage's `s21`."""

    noise: bool = True
    """Whether the analyser's readings have noise."""
    noise_floor_db: Annotated[float, Meta(ge=-200, le=0)] = -100.0
    """The power of the Gaussian noise in each value of `s21` (assumed)."""


class SimPerson(SimSection, frozen=True):
    """One entry of `room.people`: someone whose walk is half done at `at_s` on the rig's clock."""

    at_s: Instant
    """The time on the rig's clock at which the walk is half done."""
    crosses: str = "rx"
    """The antenna whose path to the panel is crossed at `at_s`, at its middle and at a right angle. `"direct"` is the
    path from tx to rx."""
    speed_m_per_s: Annotated[float, Meta(ge=0.001, le=10)] = 1.2
    """The walking speed."""
    walk_m: Annotated[float, Meta(ge=0.01, le=1000)] = 4.0
    """The length of the walk, which is straight. The person stands at its start before it, and at its end after it."""
    through_m: Point | None = None
    """A place to pass instead of the middle of the crossed path. Its height is not used."""
    heading_deg: Angle | None = None
    """A direction to walk in instead of the right angle: 0 is out from the panel, and 90 is to the right."""
    width_m: Annotated[float, Meta(ge=0, le=10)] = 0.4
    """The width of the absorbing screen that stands for the body (assumed)."""
    height_m: Annotated[float, Meta(ge=0, le=10)] = 1.75
    """The height of that screen (assumed). It stands on the floor, or 1.2 m below the panel's centre in a room without
    walls."""
    cross_section_m2: Annotated[float, Meta(ge=0, le=1e4)] = 0.5
    """The radar cross section of the body's own echo, whose Doppler shift follows from its motion (assumed)."""


class SimRoom(SimSection, frozen=True):
    """`[sim.room]`."""

    obstruction_db: Loss = 20.0
    """The loss on the direct path between the antennas (assumed)."""
    scatterers: Annotated[int, Meta(ge=0, le=64)] = 8
    """How many point scatterers stand at random places (assumed)."""
    scatterer_positions_m: Annotated[tuple[Point, ...], Meta(max_length=64)] = ()
    """The scatterers' positions, in place of random ones."""
    scatterer_cross_section_m2: Annotated[float, Meta(ge=0, le=1e4)] = 0.1
    """The radar cross section of each scatterer (assumed)."""
    size_m: Annotated[float, Meta(ge=2, le=1000)] = 6.0
    """The width and depth of the box, 2.5 m high, that holds the random scatterers (assumed)."""
    walls_m: tuple[Span, Span, Span] | None = None
    """`[[left, right], [floor, ceiling], [back, front]]` of a reflecting box around the panel and the antennas."""
    wall_loss_db: Loss = 7.0
    """The loss of one reflection at a wall (assumed)."""
    floor_loss_db: Loss = 7.0
    """The loss of one reflection at the floor or the ceiling (assumed)."""
    bounces: Annotated[int, Meta(ge=1, le=12)] = 4
    """The most reflections that one path may have."""
    people: Annotated[tuple[SimPerson, ...], Meta(max_length=16)] = ()
    """The people who walk through the room, as in `[{at_s = 2.0}]`."""

    def __post_init__(self) -> None:
        if self.walls_m and not all(low < 0 < high for low, high in self.walls_m):
            raise InputError(
                f"walls_m = {[list(span) for span in self.walls_m]} does not enclose the panel's centre: give "
                "[[left, right], [floor, ceiling], [back, front]] in metres from there, each first one below 0 and "
                "each second one above"
            )


class ScenarioChange(SimSection, frozen=True):
    """One entry of `channel.schedule`: from `start_s` on the rig's clock, the air is a link of `scenario`."""

    start_s: Instant
    """The time on the rig's clock at which a new link is drawn."""
    scenario: Scenario
    """The TR 38.901 scenario of the new link."""
    distance_m: Distance | None = None
    """The length of the new link, which is random if left out."""


class ElementEcho(SimSection, frozen=True):
    """One entry of `channel.element_echoes`: what each element adds, row by row, `delay_s` after the first path."""

    delay_s: EchoDelay
    """How long after the first path this one arrives."""
    responses: tuple[Complex, ...]
    """One complex response for each element, like `element_responses`."""


class SimChannel(SimSection, frozen=True):
    """`[sim.channel]`: what replaces the room, if anything. A cable, a stated channel, or a TR 38.901 link."""

    cable_loss_db: Loss | None = None
    """An attenuator between every pair of radios, with no antennas and no panel."""
    static_path: Complex | None = None
    """The part of a stated channel that no pattern changes. The gain between the antennas' ports is `static_path +
    sum(response * s)` at every carrier, where s is +1 for an element that is ON and -1 for OFF. Stuck cells, wiring and
    settling still apply, and named radios are refused."""
    element_responses: tuple[Complex, ...] = ()
    """The complex response of each element in a stated channel, row by row."""
    state_factors: tuple[Complex, ...] = ()
    """The factor s of each state in a stated channel. By default, a panel with more than two states uses the
    reflections of its layout."""
    echoes: tuple[tuple[EchoDelay, Amplitude, Amplitude], ...] = ()
    """Further paths of a stated channel, each `[delay in seconds, real, imaginary]` at the rig's opening carrier."""
    scenario: Scenario | None = None
    """Makes the channel a TR 38.901 link, without the panel unless `at_panel` is set. Each pair of radios has a link of
    its own, and the antennas' peak gains count. Links lose 70 dB or more, so set `sim.tx.external_gain_db`."""
    distance_m: Distance | None = None
    """The length of the TR 38.901 link, from 35 to 500. It is random if left out."""
    schedule: tuple[ScenarioChange, ...] = ()
    """Later TR 38.901 links, as in `[{start_s = 5, scenario = "uma_los", distance_m = 80}]`."""
    redraw: bool = False
    """Whether each `begin_point` draws a new TR 38.901 link."""
    element_echoes: Annotated[tuple[ElementEcho, ...], Meta(max_length=256)] = ()
    """Further paths of a stated channel by way of the panel, each as in `{delay_s = 30e-9, responses = [...]}`."""
    coupling_in_column: Complex = (0.0, 0.0)
    """In a stated channel with two states, two neighbours in a column whose states differ add this times the sum of
    their responses, in every path by way of the panel."""
    coupling_in_row: Complex = (0.0, 0.0)
    """Like `coupling_in_column`, for two neighbours in a row."""
    at_panel: bool = False
    """Whether the TR 38.901 link arrives at the panel ray by ray. Each transmitter then has a mast, and each receiver
    is a feed at its own position."""
    mast_azimuth_deg: tuple[Angle, Angle] = MAST_AZIMUTH_DEG
    """With `at_panel`, the range of angles to the right of the panel's normal from which each link's mast is drawn."""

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


class SimCarrier(SimSection, frozen=True):
    """Someone else's steady carrier: `offset_hz` from the rig file's, with `power_dbm` at the receiver's antenna."""

    offset_hz: Offset
    """The offset on the air from the rig file's `frequency_hz`, so retuning moves away from the source."""
    power_dbm: ForeignPower
    """The power at each receiver's antenna port. At the default rx gain, -78 dBm reads -28 dBFS."""
    start_s: Instant = 0.0
    """When the source comes on, on the rig's clock."""


class SimBursts(SimSection, frozen=True):
    """Someone else's packets, on the air for the share `duty` of the time. The default width is 20 MHz Wi-Fi's."""

    power_dbm: ForeignPower
    """The power of a packet at each receiver's antenna port."""
    offset_hz: Offset = 0.0
    """The offset on the air from the rig file's `frequency_hz`, so retuning moves away from the source."""
    bandwidth_hz: Annotated[float, Meta(ge=1e5, le=1e9)] = 16.6e6
    """The width of the packets' spectrum. The default is that of 20 MHz Wi-Fi."""
    duty: Annotated[float, Meta(gt=0, le=1)] = 0.1
    """The probability that a slot of `duration_s` is busy."""
    duration_s: Annotated[float, Meta(ge=1e-6, le=10)] = 300e-6
    """The length of a packet."""
    start_s: Instant = 0.0
    """When the source comes on, on the rig's clock."""


class SimSpur(SimSection, frozen=True):
    """A line that the receiver makes itself, whatever its tuning and gain."""

    offset_hz: Offset
    """The line's offset from the receiver's tuning."""
    level_dbfs: Annotated[float, Meta(ge=-200, le=0)]
    """The line's level in a capture, at any gain."""


class SimInterference(SimSection, frozen=True):
    """`[sim.interference]`."""

    carriers: Annotated[tuple[SimCarrier, ...], Meta(max_length=64)] = ()
    """Other people's steady carriers."""
    bursts: Annotated[tuple[SimBursts, ...], Meta(max_length=64)] = ()
    """Sources of Wi-Fi-like packets of Gaussian noise."""
    spurs: Annotated[tuple[SimSpur, ...], Meta(max_length=64)] = ()
    """Lines that the receiver makes itself, at any tuning and gain."""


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


class SimSettings(SimSection, frozen=True):
    """`[sim]`. The defaults are two Plutos and an OpenSourceRIS panel in a small room, with every impairment on."""

    seed: Annotated[int, Meta(ge=0)] = 1
    """The seed that fixes the scene."""
    switched_off: tuple[Impairment, ...] = ()
    """The impairments to make ideal in every device, whatever their keys say. `"scatterers"` includes stated echoes.
    Switching one off leaves every other random draw as it was. In Python, use `SimSettings.without(*names)`."""
    tx: SimTransmitter = SimTransmitter()
    """The faults and the antenna of the transmitter tx."""
    rx: SimReceiver = SimReceiver()
    """The faults and the antenna of the receiver rx."""
    panel: SimPanel = SimPanel()
    """What the panel reflects, and its faults."""
    room: SimRoom = SimRoom()
    """The scatterers, walls and people around the bench."""
    channel: SimChannel = SimChannel()
    """A cable, a stated channel or a TR 38.901 link in place of the room."""
    interference: SimInterference = SimInterference()
    """Signals that the rig did not send. There are none by default."""
    analyser: SimAnalyser = SimAnalyser()
    """The noise of a simulated network analyser."""
    transmitters: dict[str, NamedTransmitter] = {}
    """An optional table like `[sim.tx]` for each named transmitter."""
    receivers: dict[str, NamedReceiver] = {}
    """An optional table like `[sim.rx]` for each named receiver."""
    switched_off_in_named_radios: tuple[Impairment, ...] = ()
    """Like `switched_off`, but only for the radios other than tx and rx. `without` records its work here, since a named
    radio need not have a table that it could change."""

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
