"""Each element's delay, the reflection's slope, and walls, against closed forms and in captures."""

from itertools import product

import msgspec
import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, PanelLayout
from firmware_interface.tiles import TilePlace
from sim.air import Air
from sim.devices import VirtualClock
from sim.reflection import measured_reflection
from sim.settings import SimSettings
from sim.truth import Truth, hidden_truth
from tests.sim.benches import CARRIER_HZ, PANEL, WAVELENGTH_M, amplitude_db, db, open_bench, power, settings_with, tone

BOX_M = [[-3, 4], [-1.2, 1.8], [-2, 6]]
TX_M, RX_M = np.array([-1, 0.2, 1.7]), np.array([0.4, -0.1, 2.5])
TONES = np.arange(-27, 28)
"""Of 64, so within the flat part of the band."""


def sounded(settings, layout, pattern, rate_hz):
    """The channel of each tone in a capture, and the truth's, both over the radios' gain."""
    air = Air(settings, layout, None, CARRIER_HZ, rate_hz)
    spectrum = np.zeros(64, complex)
    spectrum[TONES] = np.exp(1j * np.pi * TONES**2 / TONES.size)
    air.set_tx(0.0, lo_on=True, gain_db=-30.0)
    air.set_waveform(0.0, np.fft.ifft(spectrum))
    air.set_pattern(0.0, pattern)
    truth = Truth(air, VirtualClock(air))
    radios = np.sqrt(truth.power_gain()) / abs(truth.channel())
    measured = np.fft.fft(air.render(64_000 / rate_hz, 64)[0])[TONES] / spectrum[TONES] / radios
    return measured, truth.channels(pattern, TONES * rate_hz / 64)


def isotropic(*impairments, **tables):
    ends = {name: {"position_m": at_m.tolist(), "antenna_gain_dbi": 0} for name, at_m in (("tx", TX_M), ("rx", RX_M))}
    return settings_with(*impairments, **(ends | tables))


def test_a_beam_squints_as_the_array_factor_says():
    line, sine = PanelLayout(1, 256, 0.02, 0.02), 0.8
    rx = {"position_m": [100 * sine, 0, 100 * (1 - sine**2) ** 0.5]}
    settings = settings_with(tx={"position_m": [0, 0, 100]}, rx=rx, panel={"reflection": "ideal", "far_field": True})
    beam = np.cos(2 * np.pi * line.element_positions_m()[:, 0] * sine / WAVELENGTH_M)[None] > 0
    measured, _ = sounded(settings, line, beam, 60e6)
    turns = TONES * 60e6 / 64 * 0.02 * sine / SPEED_OF_LIGHT_M_S
    array_factor = np.abs(np.sinc(256 * turns) / np.sinc(turns))
    assert amplitude_db(array_factor.min()) < -1.5
    assert np.abs(measured / measured[TONES == 0]) == pytest.approx(array_factor, abs=0.005)


def test_the_reflection_follows_its_measured_curve_within_the_band():
    element, off = PanelLayout(1, 1), np.zeros((1, 1), bool)
    real, ideal = (
        sounded(settings_with(panel={"reflection": model}), element, off, 40e6)[0]
        for model in ("opensourceris", "ideal")
    )
    curve = np.array([measured_reflection(CARRIER_HZ + tone * 40e6 / 64)[0] for tone in TONES])
    assert np.ptp(np.unwrap(np.angle(curve))) > np.radians(15)
    assert -real / ideal == pytest.approx(curve, abs=0.003)


@pytest.mark.parametrize("rate_hz", [1e6, 4e6, 20e6, 40e6])
@pytest.mark.parametrize("rig", ["sim", "office", "hall"])
def test_a_capture_holds_the_true_wideband_channel(rig, rate_hz):
    room = msgspec.to_builtins(testbed.load_rig(rig).sim.room)
    settings = settings_with("walls", "scatterers", "direct_path", "coupling", "element_scatter", room=room)
    layout = PanelLayout(8, 16, states=4).tiled([TilePlace((-0.2, 0, 0)), TilePlace((0.2, 0, 0))])
    for panel in (PANEL, layout):
        measured, true = sounded(
            settings, panel, np.random.default_rng(0).integers(panel.states, size=panel.shape), rate_hz
        )
        assert amplitude_db(np.linalg.norm(measured - true) / np.linalg.norm(true)) < -50


def test_an_offset_sees_what_retuning_sees_but_for_the_wavelength():
    devices = open_bench(SimSettings(), rate_hz=40e6)
    truth, patterns = hidden_truth(devices), np.random.default_rng(0).random((8, *PANEL.shape)) < 0.5
    before = truth.channels(patterns, 15e6)
    devices.tx.set_frequency(CARRIER_HZ + 15e6)
    assert np.linalg.norm(truth.channels(patterns) - before) < 0.005 * np.linalg.norm(before)


def mirrored(point_m, axis, side):
    image_m = point_m.copy()
    image_m[axis] = 2 * BOX_M[axis][side] - point_m[axis]
    return image_m


def test_each_wall_adds_the_friis_path_of_its_mirror_image():
    room = {"walls_m": BOX_M, "bounces": 2, "wall_loss_db": 4, "floor_loss_db": 9}
    truth = hidden_truth(open_bench(isotropic("walls", room=room), layout=None))
    images = {}
    for first, second in product([None, *product(range(3), range(2))], repeat=2):
        if first != second:
            image_m, gain = TX_M, 1
            for axis, side in filter(None, (first, second)):
                image_m, gain = mirrored(image_m, axis, side), -gain * 10 ** (-(9 if axis == 1 else 4) / 20)
            images[tuple(image_m.round(9))] = gain
    lengths_m = np.linalg.norm(np.array(list(images)) - RX_M, axis=1)
    friis = WAVELENGTH_M / (4 * np.pi * lengths_m) * np.exp(-2j * np.pi * lengths_m / WAVELENGTH_M)
    assert len(images) == 24 and truth.channel() == pytest.approx(friis @ list(images.values()), rel=1e-6)


def test_a_wall_before_or_after_the_panel_acts_as_a_mirrored_antenna():
    def by_panel(*impairments, tx_m=TX_M, rx_m=RX_M):
        ends = {"tx": {"position_m": tx_m.tolist()}, "rx": {"position_m": rx_m.tolist()}}
        ends = {name: table | {"antenna_gain_dbi": 0} for name, table in ends.items()}
        room, panel = {"walls_m": BOX_M, "bounces": 1, "wall_loss_db": 7}, {"rotation_deg": [20, 5, 0]}
        return hidden_truth(open_bench(isotropic(*impairments, room=room, panel=panel, **ends))).linear_model(7e6)[1]

    echoes = sum(
        by_panel(tx_m=mirrored(TX_M, *wall)) + by_panel(rx_m=mirrored(RX_M, *wall))
        for wall in product(range(3), range(2))
    )
    np.testing.assert_allclose(by_panel("walls"), by_panel() - 10 ** (-7 / 20) * echoes, rtol=1e-8)


def test_swapping_directive_antennas_between_walls_changes_nothing():
    def channel(tx, rx):
        people = [{"at_s": 0, "through_m": [0.3, 0, 1], "heading_deg": 90}]
        settings = settings_with("walls", "people", tx=tx, rx=rx, room={"walls_m": BOX_M, "people": people})
        return hidden_truth(open_bench(settings)).channel(offset_hz=5e6)

    ends = {"position_m": TX_M.tolist(), "antenna_gain_dbi": 8}, {"position_m": RX_M.tolist(), "antenna_gain_dbi": 13}
    assert channel(*ends) == pytest.approx(channel(*ends[::-1]), rel=1e-9)


def test_antennas_and_the_panel_stay_inside_the_walls():
    with pytest.raises(InputError, match="does not enclose the panel"):
        testbed.load_rig("sim").with_keys({"sim.room.walls_m": [[0, 5], [-1, 2], [-1, 5]]})
    with pytest.raises(InputError, match=r"the rx antenna at .* is not inside the room"):
        open_bench(settings_with("walls", room={"walls_m": BOX_M}, rx={"position_m": [0, 0, 7]}))
    with testbed.open_rig("office") as rig, pytest.raises(InputError, match="not inside the room"):
        rig.stage.move_antenna("rx", (0, 2, 1))


@pytest.mark.parametrize(("name", "rate_hz"), [("office", 1e6), ("hall", 40e6)])
def test_the_rooms_work_behind_the_real_drivers(name, rate_hz):
    simulated = testbed.load_rig(name).with_keys({"sample_rate_hz": rate_hz})
    pattern = np.random.default_rng(0).random(PANEL.shape) < 0.5
    powers = []
    for settings in (simulated, simulated.with_keys({f"{each}.device": "emulated" for each in ("tx", "rx", "panel")})):
        with testbed.open_rig(settings) as rig:
            rig.panel.set_pattern(pattern)
            rig.tx.set_gain(-10)
            rig.tx.transmit(tone())
            powers.append(power(rig.rx.capture(16384).iq))
    assert db(powers[1] / powers[0]) == pytest.approx(0, abs=0.2)


HALL_VOLUME_OVER_SURFACE_M = 60 * 40 * 10 / (2 * (60 * 40 + 60 * 10 + 40 * 10))
LOG_CARRIER = np.log10(1 + CARRIER_HZ / 1e9)
# Mean and deviation of log10(delay spread) without and with a line of sight, from Table 7.5-6 of TR 38.901.
TR_38_901 = {
    "office": [(-7.173 - 0.28 * LOG_CARRIER, 0.055 + 0.1 * LOG_CARRIER), (-7.692 - 0.01 * LOG_CARRIER, 0.18)],
    "hall": [
        (np.log10(30 * HALL_VOLUME_OVER_SURFACE_M + 32) - 9.44, 0.19),
        (np.log10(26 * HALL_VOLUME_OVER_SURFACE_M + 14) - 9.35, 0.15),
    ],
}


@pytest.mark.parametrize("name", TR_38_901)
def test_a_plain_panel_has_the_delay_spread_without_a_line_of_sight_and_a_beam_that_with_one(name):
    with testbed.open_rig(name) as rig:
        truth = hidden_truth(rig)
        for pattern, (mean, deviation) in zip((None, truth.best_pattern()), TR_38_901[name], strict=True):
            delays_s, gains = truth.paths(pattern)
            spread_s = np.sqrt(np.cov(delays_s, aweights=np.abs(gains) ** 2, ddof=0))
            assert np.log10(spread_s) == pytest.approx(mean, abs=deviation)
