from pathlib import Path

import tomli_w

import testbed
from tests.benchmarks.speed.harness import EXAMPLES, Job, case, command, node_rig

POOR_RADIOS = EXAMPLES / "poor-radios.toml"
SEED = 2024


def bench(elements=256):
    from tests.benchmarks.calibration_rigs import random_rig

    return random_rig(SEED, int(elements**0.5), sample_rate_hz=4e6)[0]


def measuring(settings, *only):
    """The simulator's time is included, and the waits of its virtual clock are not."""
    from testbed.apps.calibrate.plan import CalibrationPlan
    from testbed.apps.calibrate.routines import measure_profile

    with testbed.open_rig(bench(16)) as rig:
        measure_profile(rig, CalibrationPlan(only))
    with testbed.open_rig(settings) as rig:
        yield Job(lambda: measure_profile(rig, CalibrationPlan(only)))


@case("The panel's routines", "Python", (64, 1024), "elements")
def panel(elements):
    yield from measuring(bench(elements), "panel")


@case("The radios' routines", "Python", ("",), "")
def radios(_):
    yield from measuring(bench(), "radios")


@case("All routines", "nodes", (256,), "elements")
def through_nodes(elements):
    Path("rig.toml").write_text(tomli_w.dumps(bench(elements).to_table()))
    with node_rig("rig.toml") as rig_file:
        yield from measuring(rig_file)


@case("Corrected capture, simulated", "Python", (4096, 10 << 20), "samples", "S")
def corrected_capture(samples):
    from calibration.corrections import Corrections, corrected

    with testbed.open_rig("sim") as rig:
        rig.tx.set_gain(-20)
        rig.tx.transmit(testbed.Modem("qpsk").modulate(bytes(1024)))
        rx = corrected(rig.rx, Corrections(rig.settings.frequency_hz, rx_image=(0.02, 0.01), rx_dc=(0.001, 0.0)))
        rx.capture(4096)
        yield Job(lambda: rx.capture(samples), samples)


@case("`calibrate --compare`, simulated", "CLI", (256,), "elements")
def calibrate_command(_):
    yield Job(lambda: command("calibrate", "--rig", POOR_RADIOS, "--compare"))


@case("`calibrate --rig emulated`", "CLI", (256,), "elements")
def emulated_command(_):
    yield Job(lambda: command("calibrate", "--rig", "emulated"))


@case("`twin`, with 64-QAM's costs", "CLI", (1e-2, 1e-3), "SER")
def twin_command(ser):
    from testbed.apps.calibrate.plan import CalibrationPlan
    from testbed.apps.calibrate.routines import measure_profile

    with testbed.open_rig(POOR_RADIOS) as rig:
        Path("profile.json").write_bytes(measure_profile(rig, CalibrationPlan(skip=["contrast"])).to_json())
    yield Job(lambda: command("twin", "profile.json", "--ser", ser))
