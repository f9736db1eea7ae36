import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from testbed import InputError, open_rig
from testbed.rig import load_rig
from tests.tones import read_tone, tone

pytestmark = pytest.mark.usefixtures("libiio")

DEVICES = {key: {"device": "emulated"} for key in ("tx", "rx", "panel")}


def levels_db(settings):
    with open_rig(settings) as rig:
        rig.tx.set_gain(-20)
        rig.tx.transmit(tone())
        powers = []
        for pattern in np.random.default_rng(0).random((8, *rig.panel.layout.shape)) < 0.5:
            rig.panel.set_pattern(pattern)
            powers.append(read_tone(rig.rx.capture(8192)).power)
        return rig.backend, 10 * np.log10(powers)


def test_any_hidden_truth_and_grid_gives_the_simulators_levels():
    grid = {"panel.rows": 9, "panel.columns": 21}
    truth = {"sim.seed": 5, "sim.panel.dead_columns": [2], "sim.tx.clock_ppm": -20}
    truth["sim.tx.external_gain_db"] = 15  # so that the weakest pattern stands clear of the noise
    simulated = levels_db(load_rig("sim").with_keys(grid | truth))
    emulated = levels_db(load_rig("sim").with_keys(DEVICES | grid | truth))
    assert (simulated[0], emulated[0]) == ("simulated", "emulated")
    assert np.ptp(simulated[1]) > 1
    assert emulated[1] == pytest.approx(simulated[1], abs=0.15)


def test_a_bench_that_cannot_be_simulated_is_refused_in_the_parent():
    with pytest.raises(InputError, match="element_responses"):
        open_rig(load_rig("emulated").with_keys({"sim.channel.element_responses": [[1, 0]]}))


def test_the_emulators_do_not_outlive_a_killed_parent():
    script = "import testbed; rig = testbed.open_rig('emulated'); print(rig.rx.name, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        port = int(parent.stdout.readline().strip(b")\n").rpartition(b":")[2])
        parent.kill()
    with pytest.raises(ConnectionError):
        while True:
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.02)


def test_a_firmware_that_is_no_version_is_refused(cli):
    assert 'write it as "v0.33"' in cli("emulate", "--firmware", "latest", status=2).stderr


def test_the_command_serves_until_stopped_and_cleans_up(start):
    server = start("emulate", "--firmware", "v0.29", "--2r2t")
    assert server.ready.keys() >= {"tx_uri", "rx_uri", "panel_port", "rig_file"}
    with open_rig(server.ready["rig_file"]) as rig:
        assert (rig.backend, rig.settings.tx.uri) == ("emulated", server.ready["tx_uri"])
        assert rig.settings.bench == load_rig("sim").bench
        assert (rig.rx.status()["firmware"], rig.tx.ranges().sample_rate_hz.high) == ("v0.29", 30.72e6)
        present = rig.stage.s21([5.53e9])
        rig.stage.set_panel_present(False)
        assert abs(rig.stage.s21([5.53e9])) < abs(present) / 2
    server.send_signal(signal.SIGTERM)
    server.wait()
    assert not Path(server.ready["rig_file"]).parent.exists()
