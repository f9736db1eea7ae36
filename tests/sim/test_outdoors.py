"""A TR 38.901 link that arrives at the panel, against the same link at one antenna and against a mirror image."""

import msgspec
import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, wavelength_m
from sim.antennas import Antenna
from sim.outdoors import outdoor_routes
from sim.placement import Placement
from sim.room import SimulatedRoom
from sim.scene import Scene
from sim.settings import IMPAIRMENTS, SimSettings
from sim.surface import Surface
from sim.tr38901 import SCENARIOS, draw_links
from sim.tr38901.arrivals import Arrivals, draw_arrivals

CARRIER_HZ = 5.53e9


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_rays_add_up_to_the_taps_of_one_antenna(scenario):
    links = draw_links(scenario, CARRIER_HZ, 5, np.random.default_rng(3))
    offsets_hz = np.linspace(-50e6, 50e6, 7)[:, None]
    for link, rays in enumerate(draw_arrivals(scenario, CARRIER_HZ, 5, np.random.default_rng(3))):
        by_taps = np.exp(-2j * np.pi * offsets_hz * links.delays_s[link]) @ links.gains[link]
        by_rays = np.exp(-2j * np.pi * offsets_hz * rays.delays_s) @ rays.by_tap(rays.gains)
        assert by_rays * 10 ** (links.path_loss_db[link] / 20) == pytest.approx(by_taps, abs=1e-5)


def test_the_direct_ray_comes_from_the_mast():
    [rays] = draw_arrivals("uma_los", CARRIER_HZ, 1, np.random.default_rng(0), 100.0, (30, 30))
    towards_mast = np.array([100 * np.sin(np.pi / 6), 25 - 1.5, 100 * np.cos(np.pi / 6)])
    assert rays.directions[-1] == pytest.approx(towards_mast / np.linalg.norm(towards_mast), abs=1e-5)


def routes_of_one_ray(direction, layout, antenna, rotation_deg=(0, 0, 0)):
    settings = msgspec.convert({"switched_off": IMPAIRMENTS, "panel": {"reflection": "ideal"}}, SimSettings).without()
    room = SimulatedRoom(settings, Surface(settings.panel, layout, 0), {"rx": antenna})
    ray = Arrivals(np.zeros(1), np.zeros(1, int), np.ones(1, complex), np.array([direction], float))
    return outdoor_routes(ray, room, "rx", Placement(True, rotation_deg), CARRIER_HZ)


def test_a_large_plate_mirrors_a_ray_and_the_leak_meets_the_back_lobe():
    plate, turn = PanelLayout(200, 200, 0.02, 0.02), np.exp(2j * np.pi * 0.3 / wavelength_m(CARRIER_HZ))
    tone = routes_of_one_ray((0, 0, 1), plate, Antenna((0, 0, 0.3), 10)).tone()
    assert tone.incident.sum() == pytest.approx(np.sqrt(10) / turn, rel=0.2)
    assert tone.past_panel == pytest.approx(0.1 * np.sqrt(10) * turn)


def test_a_panel_that_is_turned_away_gets_nothing():
    routes = routes_of_one_ray((0.6, 0, 0.8), PanelLayout(), Antenna((-0.3, 0, 0.3), 10), rotation_deg=(-60, 0, 0))
    assert not routes.tone().incident.any()


def test_feeds_share_a_mast_s_rays_in_both_directions():
    settings = msgspec.convert({"channel": {"scenario": "uma_nlos", "at_panel": True}}, SimSettings)
    scene = Scene(settings, PanelLayout(4, 4), None, CARRIER_HZ, {"twin": Antenna((0.2, 0.0, 2.0), 10)})
    tones = [scene.routes(CARRIER_HZ, pair=pair).tone(5e6) for pair in (("tx", "rx"), ("rx", "tx"), ("tx", "twin"))]
    assert all(np.array_equal(tone.incident, tones[0].incident) for tone in tones)
    with pytest.raises(InputError, match="link between"):
        scene.routes(CARRIER_HZ, pair=("rx", "twin"))
