import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import testbed
from testbed import DeviceError, InputError
from testbed.apps.doctor.silence import silence_left_on, silence_rig
from testbed.rig import RigSettings

CLASSES = Path(__file__).with_name("own_radios.py")
NONE = {"device": "none"}
TONE = 0.5 * np.exp(0.2j * np.arange(64))


@pytest.fixture
def own(tmp_path):
    def table(class_name, name, **keys):
        return {"device": f"{CLASSES}:{class_name}", "path": str(tmp_path / name), **keys}

    table.state = lambda name: json.loads((tmp_path / name).read_text())
    return table


def settings_of(**keys):
    return RigSettings.from_table({"tx": NONE, "rx": NONE, "panel": NONE} | keys, "rig")


@pytest.fixture
def two_transmitters(own):
    jammer = own("FileTransmitter", "jam", max_gain_db=5)
    return settings_of(tx=own("FileTransmitter", "tx"), transmitters={"jam": jammer}, max_tx_gain_db=10)


def test_a_receiver_alone_is_tuned_and_keeps_to_its_own_ranges(own):
    with testbed.open_rig(settings_of(rx=own("FileReceiver", "rx"), frequency_hz=30e6, sample_rate_hz=250e3)) as rig:
        assert rig.rx.settings() == testbed.RadioSettings(30e6, 250e3, 30)
        assert rig.settings.rx_gain_db == 30
        assert rig.set_frequency(7e9) == rig.settings.frequency_hz == 7e9
        assert rig.rx.capture(100).iq.shape == (100,)
        assert rig.describe()["devices"] == {"rx": {"model": "FileReceiver", "serial": "", "backend": "hardware"}}
        with pytest.raises(InputError, match="no transmitter `tx`"):
            rig.tx.stop()
        with pytest.raises(InputError, match="PowerMeter needs a transmitter `tx`"):
            testbed.PowerMeter(rig)


def test_every_transmitter_opens_silent_at_its_lowest_gain_under_its_own_ceiling(own, two_transmitters):
    with testbed.open_rig(two_transmitters) as rig:
        for name, ceiling_db in (("tx", 10), ("jam", 5)):
            assert own.state(name) == {"frequency_hz": 5.53e9, "sample_rate_hz": 4e6, "gain_db": 0, "on": False}
            assert rig.using(tx=name).settings.tx_gain_db == 0
            assert rig.transmitters[name].set_gain(ceiling_db) == ceiling_db
            with pytest.raises(InputError, match="is above"):
                rig.transmitters[name].set_gain(ceiling_db + 1)
            with pytest.raises(InputError, match="allowed_band_hz"):
                rig.transmitters[name].set_frequency(2.4e9)
            rig.transmitters[name].transmit(TONE)
    assert not own.state("tx")["on"] and not own.state("jam")["on"]


def test_a_ceiling_below_all_of_a_transmitters_gains_is_refused_in_silence(own):
    with pytest.raises(InputError, match=r"gains from 0 to 30 dB.*set max_tx_gain_db"):
        testbed.open_rig(settings_of(tx=own("FileTransmitter", "tx")))
    assert not own.state("tx")["on"]


@pytest.mark.parametrize("broken", ["tx", "jam"])
def test_a_transmitter_that_cannot_be_stopped_leaves_no_other_on(own, two_transmitters, tmp_path, broken):
    with testbed.open_rig(two_transmitters) as rig:
        for tx in rig.transmitters.values():
            tx.transmit(TONE)
        (tmp_path / broken).unlink()
        (tmp_path / broken).mkdir()
        with pytest.raises(DeviceError) as failure:
            rig.silence()
        assert failure.value.device == broken
        assert not own.state("jam" if broken == "tx" else "tx")["on"]
        (tmp_path / broken).rmdir()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_every_transmitter_is_paused_and_after_a_kill_is_silenced_from_the_record(own, two_transmitters, tmp_path):
    (tmp_path / "rig.toml").write_text(tomli_w.dumps(two_transmitters.to_table()))
    program = (
        "import numpy, testbed, time\n"
        "rig = testbed.open_rig('rig.toml')\n"
        "[tx.transmit(numpy.ones(64)) for tx in rig.transmitters.values()]\n"
        "print(flush=True)\n"
        "while True: time.sleep(0.05)"  # Python handles a signal that comes just before a sleep only after it
    )

    def start():
        process = subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE)
        process.stdout.readline()
        assert own.state("tx")["on"] and own.state("jam")["on"]
        return process

    with start() as process:
        process.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        process.kill()
    assert not own.state("tx")["on"] and not own.state("jam")["on"]
    for silence in (silence_left_on, lambda: silence_rig(tmp_path / "rig.toml")):
        with start() as process:
            process.kill()
        assert [outcome.silent for outcome in silence()] == [True, True]
        assert not own.state("tx")["on"] and not own.state("jam")["on"]
        assert silence_left_on() == []


@pytest.mark.parametrize(("sideband", "lo_hz", "sign"), [("upper", 25e9, 1), ("lower", 31e9, -1)])
def test_behind_a_converter_the_carrier_and_the_spectrum_are_those_on_the_air(own, sideband, lo_hz, sign):
    converter = {"lo_hz": lo_hz, "sideband": sideband}
    radios = {
        "tx": own("FileTransmitter", "tx", converter=converter),
        "rx": own("FileReceiver", "rx", converter=converter),
    }
    with testbed.open_rig(settings_of(frequency_hz=28e9, max_tx_gain_db=0, **radios)) as rig:
        assert rig.set_frequency(28.01e9) == rig.rx.capture(16).settings.frequency_hz == 28.01e9
        assert own.state("tx")["frequency_hz"] == own.state("rx")["frequency_hz"] == 3e9 + sign * 10e6
        rig.tx.transmit(TONE)
        assert own.state("tx")["turn"] == pytest.approx(sign * 0.2)
        iq = rig.rx.capture(16).iq
        assert np.angle(iq[1] / iq[0]) == pytest.approx(sign * 0.1)
        with pytest.raises(InputError, match=r"28100 MHz .* allowed_band_hz \(27969"):
            rig.set_frequency(28.1e9)
    assert not own.state("tx")["on"]


def test_a_radio_that_refuses_a_carrier_takes_the_others_back(own):
    eve = own("FileReceiver", "eve", converter={"lo_hz": 5.4e9})
    settings = settings_of(tx=own("FileTransmitter", "tx"), receivers={"eve": eve}, max_tx_gain_db=0)
    with testbed.open_rig(settings) as rig:
        with pytest.raises(InputError, match="eve: frequency_hz"):
            rig.set_frequency(5.2e9)
        assert own.state("tx")["frequency_hz"] == rig.settings.frequency_hz == 5.53e9


def test_an_io_error_is_a_fault_of_the_named_device_and_a_bug_keeps_its_type(own, tmp_path):
    devices = {"receivers": {"eve": own("FileReceiver", "eve")}, "instruments": {"probe": own("Thermometer", "probe")}}
    with testbed.open_rig(settings_of(**devices)) as rig:
        (tmp_path / "eve").unlink()
        probe = rig.instruments["probe"]
        for name, call in (("eve", lambda: rig.receivers["eve"].capture(16)), ("probe", probe.celsius)):
            with pytest.raises(DeviceError, match=f"{name} failed with FileNotFoundError") as failure:
                call()
            assert failure.value.device == name
        (tmp_path / "probe").write_text("warm")
        with pytest.raises(ValueError, match="could not convert"):
            probe.celsius()
        assert probe.calls() == ("celsius",)
    with pytest.raises(DeviceError, match="probe is closed"):
        probe.celsius()


@pytest.mark.parametrize(
    ("class_name", "keys", "message"),
    [
        ("FileReceiver", {"hots": 1}, "unexpected keyword argument 'hots'. Its keys: path, dtype"),
        ("FileReceiver", {"dtype": "complex128"}, r"gave complex128 of shape \(16,\): return a Capture"),
        ("FileReceiver", {"full_scale": 2048}, "gave a sample of 1024.*full scale is 1.0"),
        ("FileTransmitter", {}, "must be a subclass of testbed.Receiver"),
        ("Unfinished", {}, "Unfinished lacks _capture, _set_frequency"),
        ("Missing", {}, "cannot be loaded: .* has no Missing. Define it"),
    ],
)
def test_a_mistake_in_a_class_or_its_table_is_named(own, class_name, keys, message):
    with (
        pytest.raises(InputError, match=message),
        testbed.open_rig(settings_of(rx=own(class_name, "rx", **keys))) as rig,
    ):
        rig.rx.capture(16)


def test_a_class_is_found_beside_its_rig_file_and_its_table_survives_a_round_trip(tmp_path):
    (tmp_path / "Mine.py").write_text(CLASSES.read_text())
    (tmp_path / "probe").write_text("21.5")
    table = {"Instruments": {"Probe": {"Device": "Mine.py:Thermometer", "Path": str(tmp_path / "probe")}}}
    (tmp_path / "rig.toml").write_text(tomli_w.dumps(table))
    settings = testbed.load_rig(tmp_path / "rig.toml")
    assert RigSettings.from_table(settings.to_table(), "copy") == settings
    assert settings.is_simulated and not settings.runs_in_copies
    with testbed.open_rig(settings) as rig:
        assert rig.instruments["probe"].celsius() == 21.5
        assert rig.backend == "simulated"


def test_an_analyser_that_gives_decibels_is_not_read_as_linear(own):
    with testbed.open_rig(settings_of(instruments={"vna": own("AnalyserInDecibels", "vna")})) as rig:
        meter = testbed.PowerMeter(rig)
        with pytest.raises(InputError, match="return one linear, complex gain"):
            meter.read()
