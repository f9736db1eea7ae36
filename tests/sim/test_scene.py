import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from sim.settings import IMPAIRMENTS
from sim.truth import hidden_truth
from tests.sim.benches import CABLE, CARRIER_HZ, PANEL, amplitude_db, line, open_bench, settings_with, tone

URBAN = {"scenario": "uma_nlos", "distance_m": 100}


def test_a_cable_has_its_loss_and_no_panel():
    truth = hidden_truth(open_bench(settings_with(channel=CABLE)))
    assert truth.channel(np.ones(PANEL.shape), 1e6) == truth.channel() == pytest.approx(10**-1.5)
    assert truth.level_reference_db() == 13


def test_a_stated_channel_is_as_stated():
    channel = {"static_path": [0.1, 0.2], "element_responses": [[0.01, 0], [0, 0.03]], "echoes": [[1e-6, 0.05, 0]]}
    truth = hidden_truth(open_bench(settings_with("scatterers", channel=channel), PanelLayout(1, 2)))
    assert truth.channel([[1, 0]], offset_hz=250e3) == pytest.approx(0.1 + 0.2j + 0.01 - 0.03j - 0.05j)


def test_the_linear_model_of_a_faulty_uncoupled_bench_gives_a_twin_of_it():
    panel = {"wiring": ["transposed", "inverted", "flipped_up_down"], "stuck": [[1, 2]], "stuck_on": [[0, 0]]}
    layout = PanelLayout(4, 6)
    bench = hidden_truth(open_bench(settings_with(*IMPAIRMENTS, panel=panel).without("coupling"), layout))
    static, responses = bench.linear_model()
    assert np.count_nonzero(responses) == layout.size - 2
    pairs = responses.ravel().view(float).reshape(-1, 2).tolist()
    channel = {"static_path": [float(static.real), float(static.imag)], "element_responses": pairs}
    twin = hidden_truth(open_bench(settings_with(channel=channel), layout))
    for pattern in np.random.default_rng(0).random((5, *layout.shape)) < 0.5:
        assert twin.channel(pattern) == pytest.approx(bench.channel(pattern))


@pytest.mark.parametrize("seed", range(3))
def test_a_wideband_capture_shows_a_scenarios_frequency_response(seed):
    settings = settings_with(seed=seed, channel=URBAN, tx={"external_gain_db": 40})
    devices = open_bench(settings, rate_hz=30e6, frequency_hz=3.5e9)
    truth, cycles = hidden_truth(devices), np.arange(-400, 401, 100)
    devices.tx.transmit(sum(tone(count, 1000, 0.1) for count in cycles))
    iq = devices.rx.capture(1000).iq
    seen = np.array([line(iq, count / 1000) for count in cycles]) / (0.1 * 10 ** ((-20 + 37 + 13 + 40) / 20))
    expected = np.array([truth.channel(offset_hz=count * 30e3) for count in cycles])
    # The capture starts at an unknown instant, which leaves a slope of phase and nothing else.
    turn = np.sign(np.sum(seen[1:] * expected[1:].conj() * (seen[:-1] * expected[:-1].conj()).conj()))
    expected *= turn ** np.arange(cycles.size)
    expected *= np.sign(np.vdot(expected, seen))
    assert amplitude_db(np.linalg.norm(seen - expected) / np.linalg.norm(expected)) < -55


def test_a_link_keeps_its_paths_over_retuning_and_its_loss_follows_the_carrier():
    devices = open_bench(settings_with(channel=URBAN))
    truth = hidden_truth(devices)
    before, level = truth.channel(offset_hz=10e6), np.linalg.norm(truth.paths()[1])
    devices.tx.set_frequency(CARRIER_HZ + 10e6)
    assert truth.channel() == pytest.approx(before, rel=0.003)
    devices.tx.set_frequency(CARRIER_HZ / 2)
    assert amplitude_db(np.linalg.norm(truth.paths()[1]) / level) == pytest.approx(6, abs=0.5)


def test_the_schedule_changes_the_link_inside_a_capture():
    channel = URBAN | {"schedule": [{"start_s": 1.0, "scenario": "rma_los", "distance_m": 40}]}
    devices = open_bench(settings_with(channel=channel))
    truth = hidden_truth(devices)
    devices.tx.transmit(np.full(16, 0.5))
    devices.clock.begin_point(0, 0.995)
    scenario, before = truth.scenario(), truth.power_gain()
    capture = devices.rx.capture(40_000)
    assert (scenario, truth.scenario()) == ("uma_nlos", "rma_los")
    times_s = capture.time_s + np.arange(40_000) / 4e6
    np.testing.assert_allclose(
        np.abs(capture.iq / 0.5) ** 2, np.where(times_s < 1, before, truth.power_gain()), rtol=0.01
    )


@pytest.mark.parametrize("redraw", [False, True])
def test_points_draw_their_own_link_only_when_asked(redraw):
    devices = open_bench(settings_with(channel=URBAN | {"redraw": redraw}))
    channels = []
    for seed in (1, 2, 1):
        devices.clock.begin_point(seed, 0)
        channels.append(hidden_truth(devices).channel())
    assert channels[0] == channels[2]
    assert (channels[0] != channels[1]) == redraw


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"channel": {"element_responses": [[1, 0]]}}, "1 entries, but the panel has 256"),
        ({"channel": URBAN | {"schedule": [{"start_s": 9, "scenario": "uma_los", "distance_m": 2}]}}, "distance_m = 2"),
        ({"rx": {"position_m": [0, 0, 0]}}, "rx antenna.*touches"),
    ],
)
def test_an_impossible_scene_is_refused_at_opening(tables, message):
    with pytest.raises(InputError, match=message):
        open_bench(settings_with(**tables))
