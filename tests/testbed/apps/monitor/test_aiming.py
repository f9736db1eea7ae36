import json
import signal
import time
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import tomli_w
from msgspec.structs import replace
from typer.testing import CliRunner

from firmware_interface.errors import DeviceError, InputError
from sim.emulators.bench import EmulatedBench
from testbed.apps.cli.commands.monitor import app
from testbed.apps.monitor import aiming
from testbed.apps.monitor.aiming import Aimer
from testbed.apps.monitor.panels import device_health, panel_html
from testbed.rig import load_rig
from testbed.rig.choices import RemoteDevice
from testbed.rig.emulated import bench_spec, with_drivers
from testbed.rig.hosting import host_roles
from testbed.rig.nodes import client


def is_live(moment):
    return moment.status.kind == "live"


def failed(moment):
    return {node.name for node in device_health(moment) if node.state == "failed"}


def on_cable(loss_db):
    return load_rig("sim").with_keys({"sim.channel.cable_loss_db": loss_db})


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(aiming, "RETRY_WAIT_S", 0.05)
    monkeypatch.setattr(aiming, "CHECK_INTERVAL_S", 0.1)


@pytest.fixture
def bench(libiio):
    with EmulatedBench(bench_spec(load_rig("sim"))) as bench:
        bench.settings = with_drivers(load_rig("sim"), bench.addresses)
        yield bench


@pytest.mark.parametrize("loss_db", [50, 10])
def test_the_level_is_the_link_budget_even_where_the_gain_had_to_drop(watching, loss_db):
    with Aimer(on_cable(loss_db), tx_gain_db=-25) as aimer, watching(aimer) as until:
        moment = until(is_live)
    sent_dbfs, level_reference_db = -12, 13
    assert moment.peak_dbfs == pytest.approx(sent_dbfs - 25 + 40 + level_reference_db - loss_db, abs=1.5)
    assert ("referred to 40" in panel_html(moment)["reading"]) and (
        (moment.snapshot.reading.rx_gain_db < 40) == (loss_db == 10)
    )


@pytest.mark.parametrize(("loss_db", "text"), [(10, "clips"), (140, "No frames")])
def test_keeps_going_while_a_held_gain_clips_or_frames_are_lost(watching, loss_db, text):
    with Aimer(on_cable(loss_db), rx_gain_db=40) as aimer, watching(aimer) as until:
        moment = until(lambda now: len(now.history) >= 3 and text in now.status.text)
    reading = moment.snapshot.reading
    assert np.isnan(moment.peak_dbfs) and moment.snapshot.point["rx_gain_db"] == "40"
    assert reading.clipped or (reading.frames_lost == reading.frames_sent > 0 and reading.ser == 1)


def test_a_search_a_scheme_and_the_scenario_on_request(watching):
    with Aimer(scheme="16QAM", pattern="search", scenario=True) as aimer, watching(aimer) as until:
        reading = until(is_live).snapshot.reading
    assert reading.esn0_db > 24  # the plain reflector gives 18
    assert len(reading.ideal_symbols) == 16
    assert reading.scenario_label in reading.scenario and sum(reading.scenario.values()) == pytest.approx(1)


def test_a_node_that_dies_is_shown_and_taken_back(bench, watching, monkeypatch):
    def host(role, address="tcp://127.0.0.1:0"):
        return nodes[role].enter_context(host_roles(bench.settings, [role], address)).address

    with ExitStack() as stack:
        nodes = {role: stack.enter_context(ExitStack()) for role in ("tx", "rx", "panel")}
        remote = {role: RemoteDevice(host(role)) for role in nodes}
        settings = replace(bench.settings, tx=remote["tx"], rx=remote["rx"], panel=remote["panel"])
        with Aimer(settings, pattern="stripes:4") as aimer, watching(aimer) as until:
            pattern = until(is_live).snapshot.pattern
            monkeypatch.setattr(client, "CONNECT_DEADLINE_S", 0.3)
            for role in nodes:
                nodes[role].close()
                assert not until(lambda now, role=role: failed(now) == {role}).is_fresh
                host(role, remote[role].node)
                assert until(is_live).snapshot.reading.frames_lost == 0
            assert not bench.tx.pluto.is_silent and (bench.panel.firmware.pattern == pattern).all()
        assert bench.tx.pluto.is_silent


def test_leaving_with_the_transmitter_out_of_reach_says_so(bench, watching):
    unconfirmed = pytest.raises(DeviceError, match="cannot be confirmed silent")
    with unconfirmed, Aimer(bench.settings) as aimer, watching(aimer) as until:
        until(is_live)
        bench.tx.close()
        until(lambda now: failed(now) == {"tx"})


def test_the_command_transmits_until_ctrl_c(bench, start, tmp_path):
    (tmp_path / "bench.toml").write_text(tomli_w.dumps(bench.settings.to_table()))
    monitor = start("monitor", "--rig", "bench.toml", "--port", 0, "--iq-tap", 0, "--json")
    assert monitor.ready["iq_tap"].startswith("tcp://127.0.0.1:")
    get = build_opener(ProxyHandler({})).open
    while "fresh" not in (state := json.load(get(monitor.ready["url"] + "state")))["classes"]:
        time.sleep(0.1)
    assert "emulated rig" in state["html"]["heading"]
    while bench.tx.pluto.is_silent:  # as it is for a moment between waveforms
        time.sleep(0.001)
    monitor.send_signal(signal.SIGINT)
    assert monitor.wait() == 0 and bench.tx.pluto.is_silent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tx_gain_db": -5}, "above max_tx_gain_db"),
        ({"rx_gain_db": float("nan")}, "rx_gain_db"),
        ({"scheme": "8psk"}, "no model '8psk'.*one of bpsk"),
        ({"pattern": "0xFF"}, "64 hex digits"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message), Aimer(**options):
        pass


def test_a_run_takes_no_option_for_aiming():
    with pytest.raises(InputError, match="--tx-gain-db is for aiming"):
        CliRunner().invoke(app, ["runs/sweep", "--tx-gain-db", "0"], catch_exceptions=False)
