import testbed
from tests.benchmarks.speed.harness import Job, case, node_rig, peer_rate

CAPTURE_SIZES = (4096, 10 << 20)


def capturing(rig_name, samples, peer=None):
    with testbed.open_rig(rig_name) as rig:
        rig.tx.set_gain(-20)
        rig.tx.transmit(testbed.Modem("qpsk").modulate(bytes(1024)))
        rig.rx.capture(4096)
        yield Job(lambda: rig.rx.capture(samples), samples, peer)


@case("Capture, impairments on", "Python", CAPTURE_SIZES, "samples", "S")
def capture(samples):
    yield from capturing("sim", samples, lambda: peer_rate("GNU Radio", "gnuradio_channel.py"))


@case("Capture, impairments on", "nodes", CAPTURE_SIZES, "samples", "S")
def capture_through_nodes(samples):
    with node_rig() as rig_file:
        yield from capturing(rig_file, samples)
