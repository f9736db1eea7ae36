from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from firmware_interface.contract import Clock
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry
from sim.settings import IMPAIRMENTS, SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import CARRIER_HZ, PANEL, best_pattern, db, open_bench, power, settings_with, tone

BENCH = BenchGeometry((-1.0, 0.0, 1.7), (0.2, 0.0, 2.0))
PATTERN = np.random.default_rng(0).random(PANEL.shape) < 0.5
BURST_POWER = 1 / 16


def wander(devices):
    """Leave behind as much history as possible."""
    devices.clock.begin_point(9, 500.0)
    for radio in (devices.tx, devices.rx):
        radio.set_frequency(5.2e9)
        radio.set_sample_rate(10e6)
        radio.set_gain(-3)
    devices.tx.transmit(tone(5, 333))
    devices.panel.set_pattern(~PATTERN)
    devices.rx.capture(5000)


def set_up(devices):
    for radio, gain_db in ((devices.tx, -10), (devices.rx, 40)):
        radio.set_frequency(CARRIER_HZ)
        radio.set_sample_rate(4e6)
        radio.set_gain(gain_db)
    devices.tx.transmit(tone())
    devices.panel.set_pattern(PATTERN)


@pytest.mark.parametrize("channel", [{}, {"scenario": "uma_los", "redraw": True}])
@pytest.mark.parametrize("set_up_first", [False, True])
def test_a_point_does_not_depend_on_what_came_before(channel, set_up_first):
    def run(history, seed=3, start_s=60.0):
        devices = open_bench(settings_with(*IMPAIRMENTS, channel=channel))
        if history:
            wander(devices)
        steps = [lambda: set_up(devices), lambda: devices.clock.begin_point(seed, start_s)]
        for step in steps if set_up_first else steps[::-1]:
            step()
        return np.concatenate([devices.rx.capture(3000).iq for _ in range(2)])

    fresh = run(history=False)
    assert np.array_equal(fresh, run(history=True))
    assert np.mean(fresh == run(False, seed=4)) < 0.1
    assert np.mean(fresh == run(False, start_s=61.0)) < 0.1


def test_the_seed_fixes_the_scene():
    first, again, other = (hidden_truth(open_bench(SimSettings(seed=seed))).channel(PATTERN) for seed in (1, 1, 2))
    assert first == again != other


def test_noise_never_repeats():
    devices = open_bench(settings_with("noise"))
    noise = np.concatenate([devices.rx.capture(samples).iq for samples in (70_000, 1, 1023, 60_048)])
    correlation = np.abs(np.fft.ifft(np.abs(np.fft.fft(noise)) ** 2))
    assert correlation[1:].max() / correlation[0] < 4.5 / np.sqrt(noise.size)


def test_switching_an_impairment_off_leaves_the_noise_as_it_was():
    def captured(settings):
        devices = open_bench(settings)
        devices.tx.transmit(tone())
        return devices.rx.capture(5000).iq, hidden_truth(devices).noise_power()

    (full, noise_power), (less, _) = captured(SimSettings()), captured(SimSettings(switched_off=("dc_offset",)))
    assert 0 < power(full - less) < noise_power / 10


def test_devices_take_the_time_that_real_ones_do():
    devices = open_bench(SimSettings())
    started_s = devices.clock.now_s()
    for _ in range(10):
        devices.panel.set_pattern(PATTERN)
    assert 150 < 10 / (devices.clock.now_s() - started_s) < 157
    started_s = devices.clock.now_s()
    assert 0.001 <= devices.rx.capture(40_000).time_s - started_s <= 0.002
    assert 0.011 <= devices.clock.now_s() - started_s <= 0.012


def test_the_default_bench_is_usable_and_its_captures_agree_with_the_truth():
    devices = open_bench(SimSettings(), bench=BENCH, rx_gain_db=40)
    truth = hidden_truth(devices)
    plain_db, best = truth.esn0_db(BURST_POWER), best_pattern(truth)
    assert plain_db > 15
    assert truth.esn0_db(BURST_POWER, pattern=best) > plain_db + 10
    devices.tx.set_gain(-10)
    devices.tx.transmit(tone(amplitude=0.95))
    for pattern in (PANEL.plain_reflector(), PATTERN, best):
        devices.panel.set_pattern(pattern)
        capture = devices.rx.capture(20_000)
        assert not capture.clipped
        assert db(power(capture.iq) / (0.95**2 * truth.power_gain() + truth.noise_power())) == pytest.approx(
            0, abs=0.05
        )


def test_threads_share_one_clock():
    devices = open_bench(SimSettings())
    started_s = devices.clock.now_s()
    jobs = [lambda: devices.rx.capture(4000).time_s, lambda: devices.panel.set_pattern(PATTERN)] * 40
    with ThreadPoolExecutor(4) as pool:
        starts_s = sorted(filter(None, pool.map(lambda job: job(), jobs)))
    assert np.diff(starts_s).min() > 0.002
    assert 8.45e-3 < (devices.clock.now_s() - started_s) / 40 < 9.45e-3


def test_bad_times_and_seeds_are_refused():
    devices = open_bench(SimSettings())
    for seed, start_s in ((-1, 0), (0.5, 0), (0, np.nan), (0, -1)):
        with pytest.raises(InputError, match="whole seed from 0"):
            devices.clock.begin_point(seed, start_s)
    with pytest.raises(InputError, match="cannot sleep"):
        devices.clock.sleep(-1)
    with pytest.raises(InputError, match="simulated in this process"):
        hidden_truth(Devices(devices.devices, Clock()))
