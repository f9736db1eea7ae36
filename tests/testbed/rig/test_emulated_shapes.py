"""An emulated rig of any shape reads what the simulated one does."""

import numpy as np
import pytest

from sim.emulators.remote_stage import EmulatorStage
from testbed import DeviceError, InputError, open_rig, run_experiment
from tests.shapes import CONVERTERS, CROWDED, NONE, PANEL_AND_ANALYSER, RADIOS_ALONE, emulated, shaped
from tests.tones import read_tone, tone

pytestmark = pytest.mark.usefixtures("libiio")


def readings(settings):
    """Levels in dB and frequencies in Hz, of each transmitter at each receiver, with two patterns."""
    with open_rig(settings) as rig:
        lines = []
        for tx in rig.transmitters.values():
            tx.set_gain(-22)
            tx.transmit(tone())
            for seed in range(2):
                if rig.has("panel"):
                    rig.panel.set_pattern(rig.panel.layout.random_pattern(np.random.default_rng(seed)))
                lines += [read_tone(rx.capture(16384)) for rx in rig.receivers.values()]
            tx.stop()
    assert all(line.detected for line in lines)
    return 10 * np.log10([line.power for line in lines]), [line.frequency_hz for line in lines]


@pytest.mark.parametrize("keys", [CROWDED, CONVERTERS, RADIOS_ALONE], ids=["crowded", "converters", "radios alone"])
def test_every_link_has_the_simulators_level_and_frequency(keys):
    simulated_db, simulated_hz = readings(shaped(keys))
    with emulated(shaped(keys)) as (_, settings):
        emulated_db, emulated_hz = readings(settings)
    assert emulated_db == pytest.approx(simulated_db, abs=0.5)
    assert emulated_hz == pytest.approx(simulated_hz, abs=200)


@pytest.mark.parametrize("states", [3, 4, 8])
def test_each_tile_holds_its_own_block_of_the_pattern(states):
    stated = shaped(CROWDED | {"panel.states": states})
    with emulated(stated) as (bench, settings), open_rig(settings) as rig:
        assert (rig.panel.layout, rig.backend) == (stated.layout, "emulated")
        pattern = rig.panel.layout.random_pattern(np.random.default_rng(states))
        rig.panel.set_pattern(pattern)
        right, left = (tile.firmware.pattern for tile in bench.tiles)
        assert np.array_equal(np.hstack([left, right]), pattern)
        assert np.array_equal(rig.panel.read_pattern(), pattern)
        assert len({radio.info().serial for radio in (*rig.transmitters.values(), *rig.receivers.values())}) == 4


def staged_gains(settings):
    with open_rig(settings) as rig:
        analyser, gains = rig.instruments["analyser"], []
        for change in (
            lambda: None,
            lambda: rig.instruments["turntable"].turn(np.float32(20)),
            lambda: rig.stage.move_antenna("rx", np.array([0.5, 0.1, 1.5])),
            lambda: rig.stage.set_panel_present(False),
        ):
            change()
            gains.append(analyser.s21([5.5e9, 5.6e9]))
        return np.array(gains)


def test_the_stage_of_a_child_process_moves_what_the_simulators_does():
    keys = PANEL_AND_ANALYSER | {"instruments.turntable": {}, "sim.analyser.noise": False}
    simulated = staged_gains(shaped(keys))
    assert np.abs(np.diff(simulated, axis=0)).min() > 0.05 * np.abs(simulated).min()
    assert staged_gains(shaped(keys | {"panel.device": "emulated"})) == pytest.approx(simulated, rel=1e-6)


def test_the_stage_refuses_by_name_and_says_when_its_bench_is_gone():
    with emulated(shaped({"tx": NONE, "panel": NONE})) as (bench, settings), open_rig(settings) as rig:
        addresses = bench.addresses
        assert (addresses.tx_uri, addresses.panel_port, addresses.turntable_port) == (None, None, None)
        assert len(rig.rx.capture(64).iq) == 64
        for call, cause in [
            (lambda: bench.tx, "needs a transmitter"),
            (lambda: rig.stage.turn_panel((10, 0, 0)), "no panel"),
            (lambda: rig.stage.move_antenna("eve", (0, 0, 1)), "no antenna 'eve'"),
            (lambda: rig.stage.move_antenna("rx", (0, np.nan, 1)), "position_m"),
            (lambda: rig.stage.move_antenna("rx", (0, 1)), "position_m"),
            (lambda: rig.stage.s21(["high"]), "frequencies_hz"),
            (lambda: EmulatorStage("tcp://127.0.0.1"), "127.0.0.1:port"),
        ]:
            with pytest.raises(InputError, match=cause):
                call()
    with pytest.raises(DeviceError, match="ris-testbed emulate"):
        rig.stage.set_panel_present(False)


def test_a_sweep_resumes_on_a_bench_that_was_started_again(tmp_path):
    plan = {"measure": "power", "grid": {"tx_gain_db": [-30, -20]}}
    for _ in range(2):
        with emulated(shaped({})) as (_, settings):
            run = run_experiment(plan, tmp_path, rig=settings, report=False)
    assert len(run.results) == 2
