import json
import re

import pytest

from testbed import open_rig
from testbed.apps.doctor.examine import examine_rig
from testbed.rig import load_rig
from tests.tones import tone

IN_CENTIMETRES = {"bench.tx_m": [-100, 0, 170], "sim.tx.position_m": [-1, 0, 1.7]}
IN_CENTIMETRES |= {"bench.rx_m": [20, 0, 200], "sim.rx.position_m": [0.2, 0, 2]}


def troubles(findings):
    return {each.check: (each.status, f"{each.seen} {each.fix}") for each in findings if each.status != "ok"}


def failures(findings):
    return {check: text for check, (status, text) in troubles(findings).items() if status == "failed"}


@pytest.mark.parametrize("rig", ["sim", "paper"])
def test_the_built_in_rigs_are_healthy(rig):
    assert troubles(examine_rig(rig)) == {}


def test_the_clock_offset_is_measured():
    findings = examine_rig(load_rig("sim").with_keys({"sim.tx.clock_ppm": -20, "sim.rx.clock_ppm": 11}))
    assert "differ by -31.0 ppm" in next(each.seen for each in findings if each.check == "tone")


@pytest.mark.parametrize(
    ("keys", "check", "status", "advice"),
    [
        ({"sim.channel.cable_loss_db": 300}, "tone", "failed", "antennas"),
        ({"sim.channel.cable_loss_db": 60}, "panel effect", "warning", "on a cable"),
        ({"sim.channel.cable_loss_db": 0, "sim.tx.external_gain_db": 30}, "clipping", "failed", "attenuator"),
        ({"sim.tx.clock_ppm": 70}, "tone", "warning", "xo_correction"),
        ({"sim.tx.saturation_dbm": -35}, "linearity", "failed", "compressing"),
        ({"sim.rx.noise_figure_db": 70}, "noise", "failed", "rx_gain_db"),
        ({"bench.tx_m": [1, 0, 1.7], "sim.tx.position_m": [-1, 0, 1.7]}, "bench", "warning", "measure [bench] again"),
        (IN_CENTIMETRES, "bench", "warning", "in metres"),
        ({"sample_rate_hz": 20e6}, "ranges", "warning", "USB"),
    ],
)
def test_each_fault_is_found_and_given_a_fix(keys, check, status, advice):
    found = troubles(examine_rig(load_rig("sim").with_keys(keys)))
    assert list(found) == [check]
    assert found[check][0] == status
    assert advice in found[check][1]


def test_the_gain_that_is_advised_cures_clipping():
    settings = load_rig("sim").with_keys({"sim.channel.cable_loss_db": 20})
    gain_db = float(re.search(r"rx_gain_db = (-?\d+)", failures(examine_rig(settings))["clipping"])[1])
    assert failures(examine_rig(settings.with_keys({"rx_gain_db": gain_db}))) == {}


def test_every_broken_device_is_named_in_one_run(bench, settings, tmp_path):
    bench.rx.close()
    bench.tx.pluto.unlocked = False
    bench.tx.reboot()
    found = failures(examine_rig(settings.with_keys({"panel.port": str(tmp_path / "absent")})))
    assert list(found) == ["panel", "tx", "rx"]
    assert "list_ports" in found["panel"]
    assert "fw_setenv" in found["tx"]
    assert "iio_info -s" in found["rx"]


def test_one_radio_named_twice(bench, settings):
    found = failures(examine_rig(settings.with_keys({"rx.uri": bench.tx.uri})))
    assert "own subnet" in found["devices"]


def test_a_run_in_progress_is_left_alone(bench, settings):
    with open_rig(settings) as rig:
        rig.tx.transmit(tone())
        assert list(failures(examine_rig(settings))) == ["panel"]
        assert bench.tx.pluto.chip.tx.powerdown == 0


def test_the_command_traces_and_leaves_the_bench_as_it_was(bench, rig_file, cli, tmp_path):
    result = json.loads(cli("doctor", "--rig", rig_file, "--trace", "--json").stdout)
    assert result["ok"]
    assert {"libraries", "ranges", "patterns", "clipping", "tone"} <= {check["check"] for check in result["checks"]}
    trace = (tmp_path / result["trace_file"]).read_text()
    assert all(traffic in trace for traffic in ("tx_lo = 5530000000", r"received b'#OK\n'", "libiio 0."))
    assert bench.tx.pluto.is_silent
    assert not bench.panel.firmware.pattern.any()


def test_the_command_fails_with_the_rig_and_overwrites_nothing(cli, tmp_path):
    (tmp_path / "deaf.toml").write_text("[sim.channel]\ncable_loss_db = 300\n")
    assert "Not ready: tone" in cli("doctor", "--rig", "deaf.toml", status=1).stdout
    assert "new file" in cli("doctor", "--trace", "deaf.toml", status=2).stderr
    assert "cable_loss_db" in (tmp_path / "deaf.toml").read_text()
