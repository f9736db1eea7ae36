"""One rule for gains, and one owner of the transmitter, for every measurement."""

import signal
import threading
import time

import numpy as np
import pytest

from calibration.clock import measure_clock_offset
from sim.truth import hidden_truth
from testbed import (
    DeviceError,
    FrameLink,
    InputError,
    MeasurementError,
    PowerMeter,
    Sounder,
    load_rig,
    open_rig,
    search_rig,
)
from testbed.measure.frame_cycle import FrameCycle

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


def test_a_given_gain_holds_from_one_use_to_the_next():
    with open_rig() as rig:
        link = FrameLink(rig, "qpsk", tx_gain_db=-50)
        for _ in range(2):
            rig.tx.set_gain(-15)
            with link:
                assert rig.tx.settings().gain_db == -50


def test_blocks_that_end_out_of_order_leave_the_users_gain():
    with open_rig() as rig:
        rig.tx.set_gain(-60)
        first, second = PowerMeter(rig, -20).__enter__(), FrameLink(rig, "qpsk").__enter__()
        first.__exit__()
        second.__exit__()
        assert rig.tx.settings().gain_db == -60


def test_everything_is_put_back_when_stopping_fails(monkeypatch):
    def fail_once():
        monkeypatch.undo()
        raise DeviceError("no answer")

    with open_rig() as rig:
        rig.tx.set_gain(-60)
        found = rig.tx.settings(), rig.rx.settings()
        with pytest.raises(DeviceError, match="no answer"), Sounder(rig, tx_gain_db=-20):
            monkeypatch.setattr(rig.tx, "_stop", fail_once)
        assert (rig.tx.settings(), rig.rx.settings()) == found


def test_a_users_stop_is_noticed_though_another_measurement_has_come_since():
    with open_rig() as rig, PowerMeter(rig) as meter:
        rig.tx.stop()
        FrameLink(rig, "qpsk").count(max_symbols=1)
        with pytest.raises(MeasurementError, match="no longer on the air"):
            meter.read()


def test_an_interrupt_while_the_node_prepares_a_cycle_leaves_the_transmitter_off(monkeypatch):
    waveform = FrameCycle.waveform

    def interrupted(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
        return waveform(*arguments)

    monkeypatch.setattr(FrameCycle, "waveform", interrupted)
    with open_rig() as rig:
        with pytest.raises(KeyboardInterrupt), FrameLink(rig, "qpsk") as link:
            link.count()
        rig.check_nodes()  # waits for the request that was abandoned
        assert not is_on_air(rig)


def test_a_retuning_that_lowers_the_gain_is_referred_back_at_once():
    keys = {"frequency_hz": 3.9e9, "allowed_band_hz": [3e9, 6e9], "rx_gain_db": 70, "tx_gain_db": -45}
    with open_rig(load_rig("sim").with_keys(keys)) as rig, PowerMeter(rig) as meter:
        rig.set_frequency(4.1e9)
        assert meter.read() == pytest.approx(meter.read(), rel=0.3)


def test_errors_of_the_gains_steps_do_not_pile_up():
    with open_rig(load_rig("sim").with_keys({"sim.rx.gain_step_error_db": 1})) as rig, PowerMeter(rig) as meter:
        before = meter.read()
        for gain_db in [20, -10, 40] * 5:
            rig.rx.set_gain(gain_db)
            meter.read()
        assert meter.read() == pytest.approx(before, rel=0.03)


def test_an_aimed_gain_ends_with_its_block():
    with open_rig() as rig:
        rig.tx.set_gain(-40)
        with FrameLink(rig, "qpsk") as link:
            assert link.aim_at(25) > -20
        with link:
            assert rig.tx.settings().gain_db == -40


def test_frames_inside_a_sounders_block_go_at_the_rigs_own_rate():
    with open_rig() as rig, FrameLink(rig, "qpsk") as link:
        before_db = link.count(max_symbols=10_000).esn0_db
        with Sounder(rig) as sounder:
            snr_db = sounder.snapshot().snr_db
            assert link.count(max_symbols=10_000).esn0_db == pytest.approx(before_db, abs=0.5)
            assert sounder.snapshot().snr_db == pytest.approx(snr_db, abs=1)
        assert rig.settings.sample_rate_hz == 4e6


@each_measurement
def test_one_measurements_block_may_be_entered_twice(make, take):
    with open_rig() as rig:
        rig.tx.set_gain(-60)
        with make(rig, tx_gain_db=-20) as measurement:
            with measurement:
                take(measurement)
            take(measurement)
        assert rig.tx.settings().gain_db == -60 and not is_on_air(rig)
