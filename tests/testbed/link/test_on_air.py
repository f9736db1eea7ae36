import numpy as np

from sim.emulators.bench import EmulatedBench
from testbed import FrameLink, PowerMeter, open_rig
from testbed.rig import load_rig
from testbed.rig.emulated import bench_spec, with_drivers
from testbed.rig.hosting import host_roles


def test_a_transmitter_behind_a_node_that_reboots_spoils_no_measurement(libiio):
    settings = load_rig("sim")
    with EmulatedBench(bench_spec(settings)) as bench:
        drivers = with_drivers(settings, bench.addresses)
        with (
            host_roles(drivers, ["tx"], "tcp://127.0.0.1:0") as node,
            open_rig(drivers.with_keys({"tx": {"node": node.address}})) as rig,
        ):
            with PowerMeter(rig) as meter:
                before = meter.read()
                bench.tx.reboot()
                assert abs(10 * np.log10(meter.read() / before)) < 0.5
            with FrameLink(rig, "qpsk") as link:
                bench.tx.faults.inject("reboot", "powerdown")
                assert link.count(max_symbols=20_000).frames_lost == 0
            assert rig.tx.interruptions() >= 3
