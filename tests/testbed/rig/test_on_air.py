"""Wherever the two radios are hosted, a transmitter that drops out is never measured as a weak link."""

from contextlib import ExitStack

import numpy as np
import pytest

from calibration.measure.channel.comb import Comb
from calibration.measure.channel.showings import Pace
from sim.emulators.bench import EmulatedBench
from testbed import DeviceError, MeasurementError, open_rig
from testbed.measure.channel.radios import CombReceiver
from testbed.measure.power_batches import BatchReceiver
from testbed.rig import load_rig
from testbed.rig.emulated import bench_spec, with_drivers
from testbed.rig.hosting import host_roles
from testbed.rig.nodes.service import Service
from tests.tones import read_tone, tone


class Listener(Service):
    role = "rx"
    calls = 0
    before_capture = ()

    def hear(self) -> tuple[bool, int]:
        self.calls += 1
        while Listener.before_capture:
            Listener.before_capture.pop()()
        return bool(read_tone(self.rx.capture(4096)).detected), self.calls


class RepeatableListener(Listener):
    repeatable = True

    def insist(self) -> bool:
        if not self.hear()[0]:
            raise MeasurementError("too weak")
        return True


@pytest.mark.parametrize("nodes", [[], ["tx"], ["rx"], ["tx", "rx"], ["tx+rx"]], ids=str)
def test_a_drop_out_spoils_no_capture_and_no_request(libiio, nodes):
    with ExitStack() as stack:
        bench = stack.enter_context(EmulatedBench(bench_spec(load_rig("sim"))))
        settings = drivers = with_drivers(load_rig("sim"), bench.addresses)
        for roles in (node.split("+") for node in nodes):
            address = stack.enter_context(host_roles(drivers, roles, "tcp://127.0.0.1:0")).address
            settings = settings.with_keys({role: {"node": address} for role in roles})
        rig = stack.enter_context(open_rig(settings))
        rig.tx.set_gain(-20)
        rig.tx.transmit(tone())

        bench.tx.reboot()
        assert read_tone(rig.rx.capture(4096)).detected
        Listener.before_capture = [bench.tx.reboot]
        assert rig.service(RepeatableListener).hear()[0]
        Listener.before_capture = [bench.tx.reboot]
        assert rig.service(RepeatableListener).insist()

        bench.tx.reboot()
        assert rig.service(Listener).hear() == (True, 1)
        Listener.before_capture = [bench.tx.reboot]
        if "rx" in nodes:
            with pytest.raises(DeviceError, match=r"tx .*lost its connection"):
                rig.service(Listener).hear()
        else:
            assert rig.service(Listener).hear() == (True, 2)


def test_a_drop_out_during_a_switched_capture_in_a_node_counts_as_lost_samples(libiio):
    with ExitStack() as stack:
        bench = stack.enter_context(EmulatedBench(bench_spec(load_rig("sim"))))
        drivers = with_drivers(load_rig("sim"), bench.addresses)
        address = stack.enter_context(host_roles(drivers, ["rx"], "tcp://127.0.0.1:0")).address
        rig = stack.enter_context(open_rig(drivers.with_keys({"rx": {"node": address}})))
        rig.tx.set_gain(-20)
        rig.tx.transmit(tone())
        requests_s = np.array([[0.004, 0.005], [0.008, 0.009]])

        channels = rig.service(CombReceiver)
        channels.start_capture(65536)
        bench.tx.reboot()
        assert channels.finish_showings(Comb(8), [], requests_s, 0.0, Pace(3e-3, 0.0, 0.01)).outcomes == [
            "lost samples"
        ]

        powers = rig.service(BatchReceiver)
        powers.start_capture(65536)
        bench.tx.reboot()
        assert powers.finish_batch(requests_s, 0.0, 0.0, 4096, 5e5).heard == [None, None]
