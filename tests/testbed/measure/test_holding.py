"""One rule for gains, and one owner of the transmitter, for every measurement."""

import numpy as np
import pytest

from calibration.clock import measure_clock_offset
from sim.truth import hidden_truth
from testbed import FrameLink, InputError, MeasurementError, PowerMeter, Sounder, load_rig, open_rig, search_rig

MEASUREMENTS = {
    "power": (PowerMeter, PowerMeter.read),
    "frames": (lambda rig, **gain: FrameLink(rig, "qpsk", **gain), lambda link: link.count(max_symbols=1)),
    "sounding": (Sounder, Sounder.snapshot),
}
each_measurement = pytest.mark.parametrize(("make", "take"), MEASUREMENTS.values(), ids=MEASUREMENTS)


def gains_db(rig):
    return rig.tx.settings().gain_db, rig.rx.settings().gain_db


def is_on_air(rig):
    return hidden_truth(rig).air.tx.lo_on


@each_measurement
@pytest.mark.parametrize(("given_db", "set_db", "used_db"), [(None, None, -22), (None, -30, -30), (-15, -60, -15)])
def test_the_gain_given_else_the_one_last_set_else_the_rig_files(make, take, given_db, set_db, used_db):
    with open_rig(load_rig("sim").with_keys({"tx_gain_db": -22, "rx_gain_db": 62})) as rig:
        if set_db is not None:
            rig.tx.set_gain(set_db)
        found = rig.tx.settings(), rig.rx.settings()
        with make(rig, tx_gain_db=given_db) as measurement:
            take(measurement)
            assert rig.tx.settings().gain_db == used_db
        assert (rig.tx.settings(), rig.rx.settings()) == found and not is_on_air(rig)
        with make(rig):
            assert rig.tx.settings().gain_db == (set_db or -22)


@each_measurement
def test_gains_set_inside_a_block_are_used_and_stay(make, take):
    with open_rig() as rig:
        with make(rig, tx_gain_db=-15) as measurement:
            rig.tx.set_gain(-25)
            rig.rx.set_gain(45)
            take(measurement)
            assert gains_db(rig) == (-25, 45)
        assert gains_db(rig) == (-25, 45)


@each_measurement
def test_a_refused_gain_leaves_the_rig_as_it_was(make, take):
    with open_rig() as rig:
        found = gains_db(rig)
        with pytest.raises(InputError, match="max_tx_gain_db"), make(rig, tx_gain_db=0):
            pass
        assert gains_db(rig) == found and not is_on_air(rig)


def test_frames_come_through_on_a_fresh_rig_with_or_without_a_block():
    with open_rig() as rig:
        assert FrameLink(rig, "qpsk").count(max_symbols=10_000).ser == 0
        assert not is_on_air(rig)
        link = FrameLink(rig, "qpsk")
        link.aim_at(8)
        assert rig.tx.chosen_gain_db is None and link.count().esn0_db == pytest.approx(8, abs=0.6)


@pytest.mark.parametrize("inner", [*MEASUREMENTS, "calibration", "search"])
def test_a_meter_reads_the_same_after_another_measurement_inside_its_block(inner):
    with open_rig() as rig, PowerMeter(rig, -25) as meter:
        before = meter(np.eye(16))
        if inner in MEASUREMENTS:
            make, take = MEASUREMENTS[inner]
            with make(rig, tx_gain_db=-12) as measurement:
                take(measurement)
                assert meter.read() == pytest.approx(before, rel=0.05)
                take(measurement)
                assert rig.tx.settings().gain_db == -12
        else:
            (measure_clock_offset if inner == "calibration" else search_rig)(rig)
        assert meter(np.eye(16)) == pytest.approx(before, rel=0.05)


@pytest.mark.parametrize("name", ["power", "sounding"])
def test_a_measurement_that_has_lost_the_transmitter_raises_and_does_not_take_it_back(name):
    make, take = MEASUREMENTS[name]
    with open_rig() as rig:
        with pytest.raises(MeasurementError, match="outside its `with` block"):
            take(make(rig))
        with make(rig) as measurement:
            rig.tx.transmit(np.full(64, 0.5))
            with pytest.raises(MeasurementError, match="no longer on the air"):
                take(measurement)
            rig.tx.stop()
            with pytest.raises(MeasurementError, match="no longer on the air"):
                take(measurement)
            assert not is_on_air(rig)
        with pytest.raises(MeasurementError, match="outside its `with` block"):
            take(measurement)
        with measurement:
            take(measurement)


def test_powers_stay_referred_to_the_gain_on_entry_through_inexact_steps():
    with open_rig(load_rig("sim").with_keys({"sim.rx.gain_step_error_db": 1})) as rig, PowerMeter(rig) as meter:
        before = meter.read()
        for gain_db in (30, 62, 23, 40):
            rig.rx.set_gain(gain_db)
            assert meter.read() == pytest.approx(before, rel=0.04)
