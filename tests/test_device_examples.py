"""The device classes of docs/examples, named in a rig file, against the emulated ends of their cables."""

import shutil
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import testbed
from testbed import DeviceError, InputError, open_rig
from testbed.apps.contract.suite import plan_checks
from tests.shapes import NONE, RTL_SDR_BAND, emulated, shaped

pytestmark = pytest.mark.usefixtures("libiio")

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
INSTRUMENTS_ALONE = {"tx": NONE, "rx": NONE, "sim.analyser.noise": False}
SIMULATED_INSTRUMENTS = {"instruments": {"turntable": {}, "analyser": {}}}


def rig_file(folder, settings, **tables):
    for name in ("rtl_sdr.py", "turntable.py", "analyser.py"):
        shutil.copy(EXAMPLES / name, folder)
    (folder / "rig.toml").write_text(tomli_w.dumps(settings.to_table() | tables))
    return folder / "rig.toml"


@pytest.fixture
def instruments(tmp_path):
    with emulated(shaped(INSTRUMENTS_ALONE)) as (bench, settings):
        tables = {
            "turntable": {"device": "turntable.py:Turntable", "port": bench.turntable.path, "settle_s": 0},
            "analyser": {"device": "analyser.py:Analyser", "resource": bench.analyser.resource, "timeout_s": 1},
        }
        yield bench, rig_file(tmp_path, settings, instruments=tables)


@contextmanager
def dongle_rig(folder):
    with emulated(shaped(RTL_SDR_BAND)) as (bench, settings):
        rx = {"device": "rtl_sdr.py:RtlSdr", "host": "127.0.0.1", "port": bench.addresses.rtl_tcp_port}
        yield rig_file(folder, settings, rx=rx | {"converter": RTL_SDR_BAND["rx"]["converter"]})


def not_ok(outcomes):
    return [str(outcome) for outcome in outcomes if outcome.status != "ok"]


def beam_pattern(rig_choice):
    with open_rig(rig_choice) as rig:
        gains = []
        for angle_deg in (-12.5, 0, 20):
            rig.instruments["turntable"].turn(angle_deg)
            even, uneven = np.linspace(5.4e9, 5.7e9, 5), [5.8e9, 5.2e9, 5.3e9]
            gains.append(np.r_[rig.instruments["analyser"].s21(even), rig.instruments["analyser"].s21(uneven)])
        return np.array(gains)


def test_one_experiment_reads_the_same_with_the_examples_and_in_the_simulator(instruments):
    bench, path = instruments
    simulated = beam_pattern(shaped(INSTRUMENTS_ALONE | SIMULATED_INSTRUMENTS))
    assert np.ptp(20 * np.log10(np.abs(simulated[:, 2]))) > 6
    assert beam_pattern(path) == pytest.approx(simulated, rel=1e-6)
    assert not bench.analyser.analyser.output_on
    assert bench.stage.s21([5.55e9])[0] == pytest.approx(simulated[1, 2]), "closing turns the table back"


def test_the_instruments_keep_the_contract_and_the_analyser_serves_a_search(instruments):
    _, path = instruments
    assert not_ok(testbed.check_devices(path)) == []
    with open_rig(path) as rig, testbed.PowerMeter(rig) as meter:
        found = testbed.search_pattern(meter, rig.panel.layout, rig.settings.frequency_hz, budget=32)
        assert meter(found.pattern) > 4 * meter(rig.panel.layout.plain_reflector())


def test_the_instruments_faults_are_errors_and_spoil_no_later_reading(instruments):
    bench, path = instruments
    with open_rig(path) as rig:
        analyser, turntable = rig.instruments["analyser"], rig.instruments["turntable"]
        with pytest.raises(InputError, match="allowed_band_hz"):
            analyser.s21([2.4e9])
        with pytest.raises(DeviceError, match="cannot sweep"):
            analyser.s21(np.linspace(5.2e9, 5.8e9, 200_001))
        bench.analyser.faults.inject("late_reply", "SDATA", delay_s=1.2)
        with pytest.raises(DeviceError, match="TMO") as failure:
            analyser.s21([5.2e9])
        assert failure.value.device == "analyser"
        assert analyser.s21([5.8e9]) == pytest.approx(bench.stage.s21([5.8e9]))
        with pytest.raises(InputError, match="angle_deg"):
            turntable.turn(400)
        bench.turntable.faults.inject("reboot", "?")
        with pytest.raises(DeviceError, match="Grbl 1"):
            turntable.turn(90)
        turntable.turn(-5)
        assert turntable.angle_deg() == -5


def test_the_dongle_keeps_the_contract(tmp_path):
    with dongle_rig(tmp_path) as path:
        assert not_ok(testbed.check_devices(path, "rx")) == []


def test_the_dongle_reads_the_simulators_powers_even_after_a_wait(tmp_path):
    def powers_db(rig_choice):
        with open_rig(rig_choice) as rig, testbed.PowerMeter(rig) as meter:
            plain = meter(rig.panel.layout.plain_reflector())
            time.sleep(0.2)
            patterns = rig.panel.layout.random_patterns(np.random.default_rng(0), 4)
            return 10 * np.log10([meter(pattern) / plain for pattern in patterns])

    with dongle_rig(tmp_path) as path:
        assert powers_db(path) == pytest.approx(powers_db(shaped(RTL_SDR_BAND)), abs=0.5)


def test_a_dongle_that_just_reads_its_socket_is_found_stale_without_a_transmitter(tmp_path):
    with dongle_rig(tmp_path) as path:
        source = tmp_path / "rtl_sdr.py"
        source.write_text(source.read_text().replace("self._switch_counter(", "bool("))
        settings = testbed.load_rig(path).with_keys({"tx": NONE})
        (check,) = (check for check in plan_checks(settings, ["rx"]) if "fresh" in check.title)
        assert "they are stale" in check.outcome(settings).detail


def test_a_device_that_is_not_there_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        absent = shaped({"tx": NONE, "rx": NONE})
        tables = {
            "analyser": {"device": "analyser.py:Analyser", "resource": f"TCPIP::127.0.0.1::{port}::SOCKET"},
            "turntable": {"device": "turntable.py:Turntable", "port": str(tmp_path / "no-port")},
        }
        dongle = {"device": "rtl_sdr.py:RtlSdr", "host": "127.0.0.1", "port": port}
        rigs = {name: {"instruments": {name: table}} for name, table in tables.items()} | {"rx": {"rx": dongle}}
        for name, keys in rigs.items():
            with pytest.raises(DeviceError, match=f"{name}: .* cannot open"):
                open_rig(rig_file(tmp_path, absent, panel=NONE, **keys))
