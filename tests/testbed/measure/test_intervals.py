"""The 95% intervals hold the true rates, stopping rule included, and stay narrow where the link is clean."""

import msgspec
import numpy as np
import pytest

from testbed.measure import FrameCycle, Tally
from testbed.measure.outcomes import frame_outcomes
from testbed.phy.modem import Modem
from testbed.phy.statistics import rate_interval, serial_clustering
from tests.benchmarks.bench_intervals import Condition, draw_pool, study
from tests.testbed.phy.modem.air import noise, random_model

REPEATS = 200


def hear(modem, cycle, rng, esn0_db, bursts=()):
    """The outcomes of a cycle in white noise. `bursts` are (first sample, samples, level over the signal in dB)."""
    iq = np.pad(cycle.waveform(modem), 500) / modem.rms_level
    iq += noise(rng, len(iq)) * np.sqrt(modem.samples_per_symbol / 10 ** (esn0_db / 10))
    for first, samples, level_db in bursts:
        struck = iq[first : first + samples]
        struck += noise(rng, len(struck)) * 10 ** (level_db / 20)
    return frame_outcomes(modem.model, cycle.messages(modem), cycle.collect(modem, modem.demodulate(iq)))


def assert_holds(found):
    for rate in ("ser", "ber"):
        assert found.coverage(rate) >= 0.93


@pytest.mark.parametrize(("scheme", "esn0_db"), [("bpsk", 0.2), ("qpsk", 0.7), ("16qam", 0.2), ("block code", 0.2)])
def test_intervals_allow_for_losses_that_a_point_did_not_see(scheme, esn0_db):
    rng = np.random.default_rng(0)
    model = random_model(4, 2, rng) if scheme == "block code" else scheme
    found = study(draw_pool(Condition(scheme, esn0_db), model, 25, rng), REPEATS, rng)
    assert found.truth.frames_lost and any(not point.frames_lost for point in found.points)
    assert_holds(found)
    assert np.median(np.ptp(found.intervals("ber"), axis=1)) < 0.08


@pytest.mark.parametrize(
    ("payload_bytes", "burst_samples", "level_db"), [(1024, 1200, 10), (16, 12_000, 10), (64, 12_000, -4)]
)
def test_intervals_hold_under_bursts(payload_bytes, burst_samples, level_db):
    rng, modem, pool = np.random.default_rng(1), Modem("qpsk"), []
    for seed in range(20):
        cycle = FrameCycle.longest(modem, seed, payload_bytes)
        starts = rng.integers(cycle.capture_samples(modem), size=rng.poisson(3))
        pool.append(hear(modem, cycle, rng, 11, [(start, burst_samples, level_db) for start in starts]))
    assert_holds(study(np.array(pool), REPEATS // 2, rng, keep_order=True))


@pytest.mark.parametrize(("scheme", "esn0_db"), [("bpsk", 6), ("qpsk", 20), ("64qam", 24)])
def test_a_clean_link_gets_the_interval_of_its_symbols_from_one_cycle(scheme, esn0_db):
    modem = Modem(scheme)
    tally = Tally.of(hear(modem, FrameCycle.longest(modem, 0), np.random.default_rng(2), esn0_db))
    low, high = rate_interval(tally.symbol_errors, tally.symbols)
    assert tally.frames_struck == 0 and np.ptp(tally.ser_interval) < 1.5 * (high - low)


def test_one_burst_in_a_payload_allows_for_one_on_a_header_and_keeps_the_point_going():
    modem = Modem("qpsk")
    tally = Tally.of(hear(modem, FrameCycle.longest(modem, 0), np.random.default_rng(3), 8, [(5000, 200, 10)]))
    assert (tally.frames_lost, tally.frames_struck) == (0, 1) and tally.symbol_errors > 1000
    assert tally.ser_interval[1] > 1 / tally.frames_sent and tally.independent_errors < 100


@pytest.mark.parametrize("esn0_db", [-1, 0, 0.7])
def test_the_loss_risk_bounds_the_losses_and_is_not_far_above_them(esn0_db):
    rng, modem = np.random.default_rng(4), Modem("qpsk")
    tally = Tally.of(np.concatenate([hear(modem, FrameCycle(seed, 256, 1), rng, esn0_db) for seed in range(10)]))
    lost_share = tally.frames_lost / tally.frames_sent
    assert lost_share < tally.summed_loss_risk / tally.frames_found < 6 * lost_share


def test_a_stored_tally_without_loss_risks_gets_them_from_its_esn0():
    counts = {"frames_sent": 27, "symbols": 27_000, "symbol_errors": 1890, "squared_symbol_errors": 27 * 70**2}
    weak, strong = (msgspec.convert(counts | {"summed_noise_to_signal": 27 * ratio}, Tally) for ratio in (1.0, 0.1))
    assert strong.ser_interval == pytest.approx(rate_interval(1890, 27_000))
    assert weak.ser_interval[1] > strong.ser_interval[1] + 0.02


def test_runs_of_events_inflate_the_variance_as_in_a_markov_chain():
    rng, state, chains = np.random.default_rng(5), np.zeros(2000, bool), []
    for _ in range(600):
        chains.append(state := rng.random(2000) < np.where(state, 0.8, 0.05))
    events = np.array(chains[100:])
    factor = serial_clustering(events.sum(), (events[1:] & events[:-1]).sum(), events.size)
    assert factor == pytest.approx(events.sum(axis=0).var() / (500 * 0.2 * 0.8), rel=0.1)


def test_any_tally_gives_ordered_intervals_around_its_rates():
    rng, modem = np.random.default_rng(6), Modem("16qam")
    for seed in range(40):
        cycle = FrameCycle(seed, int(rng.integers(1, 6)), int(rng.choice([1, 30, 500])))
        burst = rng.integers(cycle.capture_samples(modem)), rng.integers(1, 2000), rng.uniform(-10, 20)
        tally = Tally.of(hear(modem, cycle, rng, rng.uniform(-5, 30), [burst]))
        assert 0 <= tally.ser_interval[0] <= tally.ser <= tally.ser_interval[1] <= 1
        assert 0 <= tally.ber_interval[0] <= tally.ber <= tally.ber_interval[1] <= 1
        assert 0 <= tally.independent_errors <= tally.symbol_errors


@pytest.mark.parametrize("level_db", [0, 30])
def test_esn0_is_that_between_the_bursts(level_db):
    rng, modem = np.random.default_rng(7), Modem("qpsk")
    cycle = FrameCycle.longest(modem, 0)
    bursts = [(start, 1200, level_db) for start in rng.integers(cycle.capture_samples(modem), size=15)]
    tally = Tally.of(hear(modem, cycle, rng, 13, bursts))
    assert tally.frames_struck > 5 and tally.esn0_db == pytest.approx(13, abs=0.4)
