"""The interface "emulators" is Python calls on the real drivers, against emulators that keep the devices' own pace."""

import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig, serving

ELEMENTS = (256, 2500)


def with_panel(rig_name, elements):
    side = round(elements**0.5)
    return testbed.load_rig(rig_name).with_keys({"panel.rows": side, "panel.columns": side})


def opening(settings):
    testbed.open_rig(settings).close()
    return Job(lambda: testbed.open_rig(settings).close())


@case("Open and close a simulated rig", "Python", (256, 65_536), "elements")
def open_simulated(elements):
    yield opening(with_panel("sim", elements))


@case("Open and close a simulated rig", "nodes", (256,), "elements")
def open_remote(_):
    with node_rig() as rig_file:
        yield opening(rig_file)


@case("Start emulators, open and close", "emulators", ELEMENTS, "elements")
def open_emulated(elements):
    yield opening(with_panel("emulated", elements))


@case("Capture at 4 MS/s", "emulators", (4096, 10 << 20), "samples", "S")
def capture(samples):
    with testbed.open_rig("emulated") as rig:
        yield Job(lambda: rig.rx.capture(samples), samples)


@case("Upload a waveform", "emulators", (4096, 1 << 22), "samples", "S")
def transmit(samples):
    iq = (0.5 * np.exp(0.3j * np.arange(samples))).astype(np.complex64)
    with testbed.open_rig("emulated") as rig:
        yield Job(lambda: rig.tx.transmit(iq), samples)


@case("Set a pattern at 115,200 baud", "emulators", ELEMENTS, "elements")
def set_pattern(elements):
    with testbed.open_rig(with_panel("emulated", elements)) as rig:
        pattern = np.random.default_rng(5).random(rig.panel.layout.shape) < 0.5
        yield Job(lambda: rig.panel.set_pattern(pattern))


@case("Round trip", "nodes", ("ping", "set_gain"), "")
def round_trip(request):
    with node_rig() as rig_file, testbed.open_rig(rig_file) as rig:
        yield Job(rig.check_nodes if request == "ping" else lambda: rig.rx.set_gain(30))


@case("Upload a waveform", "nodes", (4096, 1 << 22), "samples", "S")
def transmit_through_nodes(samples):
    iq = (0.5 * np.exp(0.3j * np.arange(samples))).astype(np.complex64)
    with node_rig() as rig_file, testbed.open_rig(rig_file) as rig:
        yield Job(lambda: rig.tx.transmit(iq), samples)


@case("Start until ready, and stop", "CLI", ("node", "emulate"), "")
def start(name):
    def start_and_stop():
        with serving(name, *(["--bind", "tcp://127.0.0.1:0"] if name == "node" else [])):
            pass

    yield Job(start_and_stop)


@case("doctor", "CLI", ("sim", "emulated"), "rig")
def doctor(rig_name):
    yield Job(lambda: command("doctor", "--rig", rig_name))


@case("doctor", "nodes", ("sim",), "rig")
def doctor_through_nodes(rig_name):
    with node_rig(rig_name) as rig_file:
        yield Job(lambda: command("doctor", "--rig", rig_file))


@case("silence (memory includes the emulators)", "CLI", (2,), "emulated radios")
def silence(_):
    with serving("emulate") as ready:
        yield Job(lambda: command("silence", "--rig", ready["rig_file"]))
