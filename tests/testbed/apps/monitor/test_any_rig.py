"""Aiming on rigs other than two radios and a 1-bit panel, and how their patterns are drawn."""

import re

import numpy as np
import pytest

from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from testbed import InputError, load_rig, open_rig
from testbed.apps.monitor.aiming import Aimer
from testbed.apps.monitor.panels import device_health, panel_html, shown_places
from testbed.apps.monitor.pattern_picture import pattern_picture
from testbed.apps.monitor.view import level_dbfs
from testbed.rig.live.snapshot import Snapshot

NONE = {"device": "none"}
EVE = {"receivers.eve": {"position_m": [-0.6, 0, 2.5]}}
ANALYSER = {"instruments.vna": {"device": "sim", "model": "analyser"}}
LINK = {"reading", "level", "counts", "snr", "errors", "spectrum", "constellation", "devices", "sweep"}


def rig_with(keys):
    return load_rig("sim").with_keys(keys)


@pytest.fixture
def aim(watching, view):
    def live_moment(keys, **options):
        view.update(Snapshot())  # an earlier call has left its reading
        with Aimer(rig_with(keys), **options) as aimer, watching(aimer) as until:
            return until(lambda now: now.is_fresh)

    return live_moment


def shown(moment):
    return {place for place, is_shown in shown_places(moment).items() if is_shown}


def test_without_a_panel_the_link_is_shown(aim):
    moment = aim({"panel": NONE})
    assert shown(moment) == LINK and "pattern" not in moment.snapshot.point
    assert [device.name for device in device_health(moment)] == ["tx", "rx"]


def test_a_lone_receiver_listens(aim):
    moment = aim({"tx": NONE, "panel": NONE})
    assert shown(moment) == {"reading", "level", "spectrum", "devices", "sweep"}
    assert -80 < moment.peak_dbfs < -30 and moment.snapshot.point["transmitter"] == "none"


def test_an_analyser_gives_the_level_in_db(aim):
    keys = {"tx": NONE, "rx": NONE, **ANALYSER}
    moment = aim(keys, pattern="stripes:4")
    with open_rig(rig_with(keys)) as rig:
        rig.panel.set_pattern(moment.snapshot.pattern)
        s21_db = 20 * np.log10(abs(rig.instruments["vna"].s21([rig.settings.frequency_hz])[0]))
    assert moment.snapshot.reading.power_dbfs == pytest.approx(s21_db, abs=1)
    assert shown(moment) == {"reading", "level", "pattern", "devices", "sweep"}
    assert "|S21| at vna" in (html := panel_html(moment)["reading"]) and "dBFS" not in html


def test_every_other_receiver_shows_the_level_that_it_has_as_the_chosen_one(aim):
    at_rx, at_eve = aim(EVE).snapshot, aim(EVE, rx="eve")
    assert "Level at eve" in panel_html(at_eve)["reading"]
    assert at_rx.values == {"eve_level_dbfs": pytest.approx(level_dbfs(at_eve.snapshot.reading), abs=0.7)}
    assert at_eve.snapshot.values == {"rx_level_dbfs": pytest.approx(level_dbfs(at_rx.reading), abs=0.7)}
    assert abs(at_rx.values["eve_level_dbfs"] - level_dbfs(at_rx.reading)) > 2


def test_gains_go_to_the_chosen_radios(aim):
    keys = {**EVE, "transmitters.jammer": {"position_m": [0.5, 0, 1.5], "gain_db": -40}}
    point = aim(keys, tx="jammer", rx="eve", tx_gain_db=-22, rx_gain_db=35).snapshot.point
    assert (point["transmitter"], point["tx_gain_db"], point["rx_gain_db"]) == ("jammer", "-22", "35")


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ({"tx": NONE, "rx": NONE}, {}, "aiming needs a receiver, or an instrument with `s21`.*has panel"),
        ({"panel": NONE}, {"pattern": "search"}, "--pattern needs a panel"),
        ({"tx": NONE}, {"scheme": "qpsk"}, "--scheme needs a transmitter"),
        (ANALYSER, {"rx": "vna", "scenario": True}, "--scenario needs a transmitter and a receiver"),
        (ANALYSER, {"rx": "vna", "rx_gain_db": 3}, "--rx-gain-db needs a receiver"),
        (EVE, {"rx": "bob"}, "--rx bob is no receiver or analyser of this rig: use rx or eve"),
        (EVE, {"tx": "eve"}, "--tx eve is no transmitter of this rig: use tx"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(keys, options, cause):
    with pytest.raises(InputError, match=cause), Aimer(rig_with(keys), **options):
        pass


def drawn_states(tile, shape):
    states = np.zeros(shape, int)
    for state, outline in enumerate(tile.outlines, 1):
        for start, row, end in re.findall(r"M(\d+) (\d+)H(\d+)", outline):
            states[int(row), int(start) : int(end)] = state
    return states


@pytest.mark.parametrize("states", range(2, 9))
def test_each_element_is_drawn_in_its_state_where_the_layout_puts_it(states):
    rng = np.random.default_rng(states)
    places = [TilePlace((x_m, *rng.uniform(-0.02, 0.02, 2)), tuple(rng.uniform(-40, 40, 3))) for x_m in (0.3, -0.3, 0)]
    layout = PanelLayout(3, 5, states=states).tiled(places)
    pattern = layout.random_pattern(rng)
    picture, positions_m = pattern_picture(pattern, layout), layout.element_positions_m().reshape(*layout.shape, 3)
    assert len(set(picture.colours)) == states and not picture.is_laid_flat
    for tile, block in zip(picture.tiles, layout.tile_blocks(), strict=True):
        assert np.array_equal(drawn_states(tile, (3, 5)), pattern[block])
        centres = np.dstack([*np.meshgrid(np.arange(5) + 0.5, np.arange(3) + 0.5), np.ones((3, 5))])
        drawn_mm = centres @ np.reshape(tile.matrix, (3, 2))
        assert drawn_mm == pytest.approx(positions_m[block][..., :2] * [1e3, -1e3], abs=0.01)
        corner_mm, size_mm = np.reshape(picture.view_box, (2, 2))
        assert ((corner_mm < drawn_mm) & (drawn_mm < corner_mm + size_mm)).all()


def test_a_tile_seen_edge_on_is_laid_flat():
    layout = PanelLayout().tiled([TilePlace((0, 0, 0)), TilePlace((0.2, 0, 0.2), (-90, 0, 0))])
    picture = pattern_picture(layout.plain_reflector(), layout)
    assert picture.is_laid_flat and picture.view_box == [0, 0, 640, 208]
