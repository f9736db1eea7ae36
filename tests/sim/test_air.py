"""The air as the emulators drive it."""

from itertools import pairwise

import numpy as np
import pytest

from firmware_interface.layout import PanelLayout
from sim.air import Air
from sim.emulators.tones import GeneratorTone, tone_generator_waveform
from sim.timeline import MAX_BYTES, MAX_CHANGES, Timeline
from tests.sim.benches import CABLE, CARRIER_HZ, RATE_HZ, db, line, power, settings_with, tone

ONE_ELEMENT = {"static_path": [0.02, 0], "element_responses": [[0.01, 0]]}


def air_with(*impairments, channel=CABLE, waveform=None, **tables):
    air = Air(settings_with(*impairments, channel=channel, **tables), PanelLayout(1, 1), None, CARRIER_HZ, RATE_HZ)
    air.set_tx(0, gain_db=-20, lo_on=True)
    air.set_rx(0, gain_db=37)
    air.set_waveform(0, waveform)
    return air


@pytest.mark.parametrize("start_s", [0.01, 86_400.0, 1e6])
def test_consecutive_blocks_join_without_a_seam(start_s):
    air = air_with("clock_offset", "clock_drift", "random_phase", waveform=tone(1200) + tone(-77, amplitude=0.3))
    whole = air.render(start_s, 70_000)[0]
    edges = [0, 1, 1000, 1017, 40_000, 70_000]
    pieces = [air.render(start_s + first / RATE_HZ, end - first)[0] for first, end in pairwise(edges)]
    assert np.abs(np.concatenate(pieces) - whole).max() < 0.003


def test_phase_noise_continues_across_blocks():
    radio = {"phase_noise_deg": 20, "phase_noise_bandwidth_hz": 100, "linewidth_hz": 100}
    air = air_with("phase_noise", waveform=np.full(16, 0.5), tx=radio, rx=radio)
    phase = np.unwrap(np.angle(np.concatenate([air.render(block * 1001 / RATE_HZ, 1001)[0] for block in range(40)])))
    assert np.ptp(phase) > 0.5
    step = np.sqrt(2 * np.pi * 2 * (100 + 2 * 100 * np.radians(20) ** 2) / RATE_HZ)  # both radios' walk and jitter
    assert abs(np.std(np.diff(phase)) / step - 1) < 0.02
    assert np.abs(np.diff(phase)).max() < 5.5 * step


def test_a_block_shows_the_state_at_its_own_time():
    air = air_with(channel=ONE_ELEMENT, waveform=np.full(16, 0.01))
    air.set_pattern(1 + 99.5 / RATE_HZ, [[True]])
    air.set_tx(1 + 199.5 / RATE_HZ, gain_db=0)
    air.set_rx(1 + 299.5 / RATE_HZ, gain_db=17)
    air.set_waveform(1 + 399.5 / RATE_HZ, np.full(16, 0.02))
    air.set_tx(1 + 499.5 / RATE_HZ, lo_on=False)
    assert not air.render(2, 100)[0].any()
    expected = np.repeat([1, 3, 30, 3, 6, 0], 100) * 1e-4 * 10**1.5
    np.testing.assert_allclose(air.render(1, 600)[0], expected, rtol=0.002)


def test_the_panel_takes_its_settling_time():
    air = air_with("settling", channel=ONE_ELEMENT, waveform=np.full(16, 0.1), panel={"settling_s": 1e-3})
    air.set_pattern(1, [[True]])
    level = air.render(1 - 1e-3, 12_000)[0].real / (0.001 * 10**1.5)
    assert (level[3990], level[4000:8000].mean(), level[8010]) == pytest.approx((1, 2, 3), rel=0.002)
    assert np.diff(level).min() > -0.001


def test_a_powered_lo_leaks_without_a_waveform():
    air = air_with("lo_leakage")
    assert db(power(air.render(1, 1000)[0])) == pytest.approx(-50, abs=0.2)
    air.set_tx(2, lo_on=False)
    assert not air.render(2, 1000)[0].any()


@pytest.mark.parametrize(
    ("tx_rate_hz", "detuning_hz", "heard"),
    [(4e6, 1e6, True), (4e6, -1.5e6, True), (4e6, 2.3e6, False), (4e6, 50e6, False), (1e6, 0, True),
     (16e6, 0, True), (16e6, -2e6, True), (61.44e6, 0, False), (61.44e6, -3e6, True)],
)  # fmt: skip
def test_radios_tuned_or_sampled_differently(tx_rate_hz, detuning_hz, heard):
    air = air_with(waveform=tone())
    air.set_tx(0, frequency_hz=CARRIER_HZ + detuning_hz, sample_rate_hz=tx_rate_hz)
    iq = air.render(1, 4000)[0]
    if heard:
        assert abs(line(iq, (tx_rate_hz / 16 + detuning_hz) / RATE_HZ)) == pytest.approx(0.5, rel=0.002)
    else:
        assert power(iq) < 1e-7


def test_xo_correction_removes_the_offset():
    air = air_with("clock_offset", waveform=tone())
    assert abs(line(air.render(1, 40_000)[0], 1 / 16)) < 0.01
    air.set_tx(2, xo_correction_hz=40e6 + 480)
    air.set_rx(2, xo_correction_hz=40e6 - 360)
    assert abs(line(air.render(2, 40_000)[0], 1 / 16)) == pytest.approx(0.5, rel=0.002)


def test_the_tone_generators_make_a_complex_tone():
    air = air_with(
        waveform=tone_generator_waveform([GeneratorTone(500e3, 0.25, 90)], [GeneratorTone(500e3, 0.25)], RATE_HZ)
    )
    iq = air.render(1, 4000)[0]
    assert (abs(line(iq, 1 / 8)), power(iq)) == pytest.approx((0.25, 0.25**2), rel=0.003)


def test_an_earlier_change_cancels_a_planned_one():
    history = Timeline(0, "idle")
    history.set(5, "planned")
    history.set(3, "now")
    assert history.at(2) == ("idle", 0, 3)
    assert history.at(9) == ("now", 3, np.inf)


@pytest.mark.parametrize(("size_bytes", "kept"), [(0, MAX_CHANGES), (MAX_BYTES // 4, 4), (2 * MAX_BYTES, 1)])
def test_history_is_bounded(size_bytes, kept):
    history = Timeline(0, 0)
    for change in range(1, 10_001):
        history.set(change, change, size_bytes)
    assert history.at(0)[0] == 10_001 - kept
