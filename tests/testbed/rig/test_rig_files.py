import signal
import subprocess
import sys
import threading

import pytest
import tomli_w

from testbed import InputError, PowerMeter, open_rig
from testbed.rig import load_rig
from tests.tones import read_tone, tone

EXAMPLE = """\
frequency_hz = 5.53e9
sample_rate_hz = 4e6
tx = { device = "sim" }
[bench]
tx_m = [-1.0, 0.0, 1.7]
rx_m = [1.2, 0.0, 2.0]
[sim]
seed = 1
tx.clock_ppm = 3.0
panel.stuck = [[3, 4]]
panel.wiring = ["transposed"]
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "bench.toml").write_bytes(text.encode(encoding))
        return load_rig(tmp_path / "bench.toml")

    return write_and_load


def test_a_partial_table_keeps_the_other_defaults(load):
    rig = load(EXAMPLE)
    assert (rig.sim.tx.clock_ppm, rig.sim.rx.clock_ppm, rig.sim.panel.stuck) == (3, -9, ((3, 4),))
    assert (rig.max_tx_gain_db, rig.tx_gain_db, rig.limits.allowed_band_hz) == (-10, -20, (5.15e9, 5.875e9))


@pytest.mark.parametrize(
    "save",
    [
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("seed = 1", 'seed = "1"'),
    ],
)
def test_files_as_people_save_them_read_the_same(load, save):
    assert load(save(EXAMPLE)) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequncy_hz = 5e9", r"unknown key frequncy_hz\. Did you mean frequency_hz\? Valid keys: .*sample_rate_hz"),
        ("sim.tx.clock_pmm = 1", r"unknown key sim\.tx\.clock_pmm\. Did you mean clock_ppm"),
        ("frequency_hz = 5.53", r"frequency_hz = 5\.53 is not valid: use a number from 1e\+07 up to 1e\+12"),
        ("sample_rate_hz = nan", r"sample_rate_hz = nan is not valid: use a number from"),
        ("sim.rx.clock_ppm = 900", r"sim\.rx\.clock_ppm = 900 is not valid: use a number from -200 up to 200"),
        ("sim.panel.wiring = ['upside']", r"sim\.panel\.wiring\[0\] = upside is not valid: use one of .*'transposed'"),
        ("tx = { device = 'plutto' }", r"tx\.device = 'plutto' is not valid: use one of 'sim', 'emulated', 'pluto'"),
        ("tx = 'sim'", r"tx = sim is not valid: use a table"),
        ("tx = { device = 'pluto' }", r"tx\.uri is required"),
        ("tx = { node = '127.0.0.1' }", r"in tx, .*tcp://HOST:PORT"),
        ("tx = { node = 'tcp://127.0.0.1:1' }", r"all of them or none"),
        ("panel = { rows = 0 }", r"in panel, a panel of 0 rows"),
        ("bench = { tx_m = [0, 1], rx_m = [0, 0, 1] }", r"bench\.tx_m = .* use a list of 3 values"),
        ("bench = { tx_m = [0, 0, -1], rx_m = [0, 0, 1] }", r"in bench, tx_m .* not in front"),
        ("tx_gain_db = -5", r"tx_gain_db = -5 is above max_tx_gain_db = -10"),
        ("rx_gain_db = 70", r"rx_gain_db = 70 is outside -10 to 62"),
        ("allowed_band_hz = [5.725e9, 5.875e9]", r"outside allowed_band_hz \(5725 to 5875 MHz\)"),
        ("[sim]\nprofile = 'a.json'", r"unknown key sim\.profile\. profile belongs at the top"),
        ("version = 2", r"version = 2 is not valid: use one of 1"),
        ("frequency_hz = 5,53e9", r"not valid TOML.*line 1"),
        ("seed = 1\nSeed = 2", r"one key twice"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_valid_values(load, text, message):
    with pytest.raises(InputError, match=r"bench\.toml.*" + message):
        load(text)


def test_a_missing_file_or_one_in_a_code_page_says_what_to_do(load):
    with pytest.raises(InputError, match="emulated, hall, office, paper, sim"):
        load_rig("simm")
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(f"# 20 °C\n{EXAMPLE}", "cp1252")


def test_a_file_that_powershell_wrote_in_utf16_reads_the_same(load):
    assert load(EXAMPLE, "utf-16") == load(EXAMPLE)


@pytest.mark.parametrize("name", ["sim", "paper", "emulated"])
def test_resolved_settings_read_back_the_same(load, name):
    assert load(tomli_w.dumps(load_rig(name).to_table())) == load_rig(name)


def test_a_carrier_outside_the_panels_band_allows_only_itself(load):
    with open_rig(load("frequency_hz = 3.5e9\nmax_tx_gain_db = -30.1")) as rig:
        assert rig.settings.tx_gain_db == rig.tx.highest_gain_db() == -30.25
        rig.set_sample_rate(30e6)
        with pytest.raises(InputError, match="allowed_band_hz"):
            rig.set_frequency(3.6e9)


def test_closing_leaves_no_thread_behind():
    before = set(threading.enumerate())
    with open_rig() as rig, PowerMeter(rig) as meter:
        meter.read()
    assert set(threading.enumerate()) <= before


def test_starting_a_node_leaves_the_transmitter_as_it_is():
    from testbed.rig.nodes.device_services import TransmitterService

    with open_rig() as rig:
        rig.tx.set_gain(-20)
        rig.tx.transmit(tone())
        assert rig.service(TransmitterService).settings().gain_db == -20
        assert read_tone(rig.rx.capture(4096)).detected


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        *(f"signal.raise_signal({n})" for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)),
        # What Windows does to a closed console: it calls the handler, and then ends the process at once.
        "import os; testbed.rig.shutdown._on_console_event(2); print(rig.tx.closed, flush=True); os._exit(0)",
    ],
)
def test_a_rig_that_was_never_closed_is_closed_on_the_way_out(ending):
    script = "import atexit, signal, testbed\natexit.register(lambda: print(rig.tx.closed))\n"
    script += f"rig = testbed.open_rig()\n{ending}"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"


def test_an_empty_file_is_not_taken_for_the_simulator(load):
    with pytest.raises(InputError, match=r"bench\.toml has no keys"):
        load("# my bench\n")
