"""What else can happen before and during a pause. The process is not stopped here: test_pausing.py does that."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import DeviceError, load_rig, open_rig
from testbed.apps.doctor.silence import silence_left_on
from testbed.rig.emulated import with_drivers
from testbed.rig.nodes.deadline import Deadline
from testbed.rig.pausing import all_paused
from tests.tones import tone


def pause(meanwhile=lambda: None):
    def run():
        with all_paused():
            meanwhile()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def test_a_radio_that_sends_again_after_silence_is_on_record_again(bench, wait_until):
    with open_rig(with_drivers(load_rig("sim"), bench.addresses)) as rig:
        rig.tx.transmit(tone())
        pause(silence_left_on)
        assert not bench.tx.pluto.is_silent
        assert [outcome.silent for outcome in silence_left_on()] == [True]
        wait_until(lambda: bench.tx.pluto.is_silent)


def test_a_radio_that_was_silenced_stays_off_through_a_pause(bench):
    with open_rig(with_drivers(load_rig("sim"), bench.addresses)) as rig:
        rig.tx.transmit(tone())
        silence_left_on()
        for _ in range(2):
            with pytest.raises(DeviceError, match="switched off by another program"):
                rig.rx.capture(4096)
            pause()
            assert bench.tx.pluto.is_silent


def test_a_restart_of_the_node_that_a_pause_meets_first_still_reaches_the_program(rig_file, start):
    with open_rig(path := rig_file("tx")) as rig:
        rig.tx.transmit(tone())
        rig_file.nodes["tx"].kill()
        rig_file.nodes["tx"].wait()
        start("node", "--rig", path.with_name("drivers.toml"), "--roles", "tx", "--bind", rig.settings.tx.node)
        pause()
        with pytest.raises(DeviceError, match="restarted"):
            rig.rx.capture(4096)


def test_time_in_which_the_process_was_stopped_does_not_count_against_a_request():
    deadline = Deadline("work", work_s=1.0)
    time.sleep(1.1)
    assert deadline.left_s() > 0.5
