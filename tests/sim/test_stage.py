"""Turning, moving and reading the bench, by hand and through the instruments."""

import numpy as np
import pytest

from firmware_interface.contract import Clock, DeviceSetup
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.settings import TransmitLimits
from firmware_interface.tiles import TilePlace, rotation_matrix
from sim import stage
from sim.instruments import MODELS
from sim.settings import IMPAIRMENTS, SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import (
    CABLE,
    CARRIER_HZ,
    PANEL,
    RATE_HZ,
    amplitude_db,
    db,
    line,
    open_bench,
    open_named,
    power,
    settings_with,
    tone,
)

PATTERN = PANEL.random_pattern(np.random.default_rng(0))
TWIN = {"static_path": [1e-3, 0], "element_responses": [[1e-5, 0]] * PANEL.size}


def instrument(rig, model, **keys):
    return MODELS[model](DeviceSetup(model, CARRIER_HZ, RATE_HZ, TransmitLimits(), rig.clock, rig.stage), **keys)


def channel_with(**tables):
    return hidden_truth(open_bench(settings_with(*IMPAIRMENTS, **tables))).channel(PATTERN)


def test_a_turntable_finds_the_mirror_lobe_halfway_between_the_antennas():
    def at(angle_deg):
        return {"position_m": (rotation_matrix((angle_deg, 0, 0)) @ (0, 0, 30)).tolist()}

    rig = open_named(settings_with(tx=at(-10), rx=at(50)), {}, {})
    table, analyser = instrument(rig, "turntable"), instrument(rig, "analyser")
    angles_deg, levels = np.arange(-30, 60, 0.5), []
    for angle_deg in angles_deg:
        table.turn(angle_deg)
        levels.append(abs(analyser.s21([CARRIER_HZ])[0]))
    assert angles_deg[np.argmax(levels)] == 20 and table.angle_deg() == 59.5


def test_a_turn_counts_from_the_rig_files_orientation():
    rig = open_bench(settings_with(*IMPAIRMENTS, panel={"rotation_deg": [5, 12, 0]}))
    rig.stage.turn_panel((70, 0, 0))
    rig.stage.turn_panel((20, 0, 0))
    assert hidden_truth(rig).channel(PATTERN) == pytest.approx(channel_with(panel={"rotation_deg": [25, 12, 0]}))


def test_turning_the_panel_leaves_the_rest_of_the_room_alone():
    rig = open_bench(SimSettings())
    rig.stage.set_panel_present(False)
    before = hidden_truth(rig).channel()
    rig.stage.turn_panel((33, 20, 10))
    assert hidden_truth(rig).channel() == pytest.approx(before)


def test_an_antenna_that_turns_with_the_panel_sees_no_change():
    rig = open_bench(settings_with())
    before = hidden_truth(rig).channel(PATTERN)
    rig.stage.turn_panel((33, 20, 10))
    for name, position_m in (("tx", (-1, 0, 1.7)), ("rx", (0.2, 0, 2))):
        rig.stage.move_antenna(name, rotation_matrix((33, 20, 10)) @ position_m)
    assert hidden_truth(rig).channel(PATTERN) == pytest.approx(before)


def test_a_positioner_gives_the_channel_of_an_antenna_placed_there():
    rig = open_bench(SimSettings())
    positioner = instrument(rig, "positioner", home_m=[0, 0, 1])
    assert positioner.position_m() == (0, 0, 1)
    positioner.move(np.array([0.7, 0.1, 3]))
    assert hidden_truth(rig).channel(PATTERN) == channel_with(rx={"position_m": [0.7, 0.1, 3]})
    assert positioner.position_m() == (0.7, 0.1, 3)


def test_no_panel_is_the_room_alone_and_weaker_than_all_off_at_the_mirror_angle():
    rig = open_bench(settings_with(*IMPAIRMENTS, tx={"position_m": [-0.5, 0, 2]}, rx={"position_m": [0.5, 0, 2]}))
    truth = hidden_truth(rig)
    delays_s, gains = truth.paths()
    rig.stage.set_panel_present(False)
    assert truth.channel(PATTERN) == truth.channel() == pytest.approx(gains[-9:].sum())  # direct, and 8 scatterers
    assert amplitude_db(gains.sum() / truth.channel()) > 10
    rig.stage.set_panel_present(True)
    assert np.array_equal(truth.paths(), (delays_s, gains))
    assert channel_with(panel={"present": False}) == hidden_truth(open_bench(SimSettings(), None)).channel()


def test_a_change_acts_from_its_own_instant_within_a_block():
    rig = open_bench(settings_with("direct_path"))
    rig.tx.transmit(np.full(64, 0.5))
    truth, air = hidden_truth(rig), rig.clock.air
    with_panel = truth.power_gain()
    stage.AirStage(air, lambda: 1 + 99.5 / RATE_HZ).set_panel_present(False)
    levels = np.abs(air.render(1, 200)[0] / 0.5) ** 2
    rig.clock.sleep(2)
    np.testing.assert_allclose(levels, np.repeat([with_panel, truth.power_gain()], 100), rtol=0.003)


@pytest.mark.parametrize(
    "layout", [PANEL, PanelLayout(states=4).tiled([TilePlace((-0.3, 0, 0)), TilePlace((0.6, 0, 0.2), (-20, 0, 0))])]
)
def test_the_analyser_agrees_with_the_radios(layout):
    rig = open_bench(settings_with("scatterers", "direct_path", "element_scatter"), layout)
    rig.panel.set_pattern(layout.random_pattern(np.random.default_rng(0)))
    rig.stage.turn_panel((10, 0, 0))
    for carrier_hz in (5.2e9, CARRIER_HZ, 5.8e9):
        for radio in (rig.tx, rig.rx):
            radio.set_frequency(carrier_hz)
        rig.tx.transmit(np.full(64, 0.5))
        by_radios = line(rig.rx.capture(1000).iq, 0) / (0.5 * 10**1.5)
        assert rig.stage.s21([carrier_hz])[0] == pytest.approx(by_radios, rel=0.002)


def test_the_analyser_is_reciprocal_and_reads_long_sweeps_in_pieces(monkeypatch):
    rig = open_named(settings_with("scatterers", "direct_path"), {}, {"eve": {"position_m": [1, 0, 1]}})
    rig.panel.set_pattern(PATTERN)
    frequencies_hz = np.linspace(5e9, 6e9, 7)
    whole = rig.stage.s21(frequencies_hz, "tx", "eve")
    monkeypatch.setattr(stage, "KEPT_GAINS", 3 * 2 * PANEL.size)
    assert rig.stage.s21(frequencies_hz, "eve", "tx") == pytest.approx(whole)


def test_the_analysers_noise_is_its_floor_and_never_repeats():
    rig = open_bench(settings_with("noise", channel=CABLE, analyser={"noise_floor_db": -70}), None)
    first, second = (rig.stage.s21(np.full(2000, CARRIER_HZ)) - 10**-1.5 for _ in range(2))
    assert [db(power(first)), db(power(first - second))] == pytest.approx([-70, -67], abs=0.3)


def test_a_point_does_not_depend_on_the_points_before_it():
    def last_point(angles_deg):
        rig = open_bench(SimSettings())
        table, positioner, analyser = (instrument(rig, model) for model in ("turntable", "positioner", "analyser"))
        for angle_deg in angles_deg:
            rig.clock.begin_point(angle_deg, 10.0)
            table.turn(angle_deg)
            positioner.move((angle_deg / 100, 0, 2))
            rig.tx.transmit(tone())
            read = np.concatenate([analyser.s21([CARRIER_HZ]), rig.rx.capture(500).iq])
        return read

    assert np.array_equal(last_point([30]), last_point([80, 5, 30]))


def test_instruments_take_their_time():
    rig = open_bench(SimSettings())

    def duration_s(call, argument):
        start_s = rig.clock.now_s()
        call(argument)
        return rig.clock.now_s() - start_s

    assert duration_s(instrument(rig, "turntable", speed_deg_per_s=30, move_s=1).turn, -60) == pytest.approx(3)
    positioner = instrument(rig, "positioner", home_m=(0, 0, 1), speed_m_per_s=0.5)
    assert duration_s(positioner.move, (0, 3, 5)) == pytest.approx(10.05)
    assert duration_s(instrument(rig, "analyser").s21, [CARRIER_HZ] * 10) == pytest.approx(0.003)


def test_an_instrument_says_what_it_is_and_offers_only_the_agreed_calls():
    rig = open_bench(SimSettings())
    calls = {model: instrument(rig, model).calls() for model in MODELS}
    assert calls == {"turntable": ("angle_deg", "turn"), "positioner": ("move", "position_m"), "analyser": ("s21",)}
    with instrument(rig, "turntable") as table:
        assert table.info().backend == "simulated"
    with pytest.raises(DeviceError, match="closed"):
        table.turn(0)
    with pytest.raises(InputError, match="needs a simulated or emulated rig"):
        MODELS["analyser"](DeviceSetup("vna", CARRIER_HZ, RATE_HZ, TransmitLimits(), Clock(), None))


@pytest.mark.parametrize(
    ("channel", "act", "message"),
    [
        ({}, lambda rig: rig.stage.turn_panel(30), "three finite numbers"),
        ({}, lambda rig: rig.stage.turn_panel((np.nan, 0, 0)), "three finite numbers"),
        ({}, lambda rig: rig.stage.move_antenna("eve", (0, 0, 1)), "no antenna 'eve': use tx, rx"),
        ({}, lambda rig: rig.stage.move_antenna("rx", (0, 0, 0)), "touches"),
        ({}, lambda rig: rig.stage.s21([5.53]), "in hertz"),
        ({}, lambda rig: rig.stage.s21([]), "give 1 to"),
        ({}, lambda rig: rig.stage.s21("5 GHz"), "in hertz"),
        ({}, lambda rig: rig.stage.s21([5e9], "rx", "rx"), "two antennas"),
        ({}, lambda rig: instrument(rig, "turntable", range_deg=[-90, 90]).turn(91), "outside -90 to 90"),
        ({}, lambda rig: instrument(rig, "turntable").turn("left"), "not a number"),
        ({}, lambda rig: instrument(rig, "turntable", speed_deg_per_s=0), "speed_deg_per_s = 0 is outside"),
        ({}, lambda rig: instrument(rig, "positioner", reach_m=2).move((0, 0, 3)), "outside -2 to 2"),
        ({}, lambda rig: instrument(rig, "positioner").position_m(), "home_m"),
        ({}, lambda rig: instrument(rig, "analyser", sink="eve"), "no antenna 'eve'"),
        ({}, lambda rig: instrument(rig, "analyser", range_hz=[1e9, 6e9]).s21([7e9]), "outside 1e"),
        (CABLE, lambda rig: instrument(rig, "turntable"), "cannot be turned.*no geometry"),
        (TWIN, lambda rig: rig.stage.move_antenna("rx", (0, 0, 1)), "cannot be moved.*no geometry"),
        (TWIN, lambda rig: rig.stage.set_panel_present(False), "cannot be taken out of a stated channel"),
    ],
)
def test_what_cannot_be_done_is_refused_and_changes_nothing(channel, act, message):
    rig = open_bench(settings_with(channel=channel))
    before = hidden_truth(rig).channel()
    with pytest.raises(InputError, match=message):
        act(rig)
    assert hidden_truth(rig).channel() == before
