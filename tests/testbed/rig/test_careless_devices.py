"""A user's classes with the ordinary slips, and keys that happen to be named like ours."""

import threading

import numpy as np
import pytest
import tomli_w

import testbed
from firmware_interface.contract import Device
from testbed import DeviceError, InputError
from testbed.apps.calibrate.plan import CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.apps.doctor.silence import silence_left_on
from testbed.rig import unconfirmed
from testbed.rig.left_on import WHEREABOUTS_FORMAT, record_files
from testbed.rig.pausing import all_paused
from testbed.rig.same_rig import check_same_rig
from testbed.rig.settings import RigWithProfile
from testbed.store.run_folder import RunFolder
from tests.testbed.rig.test_own_devices import CLASSES, TONE, own, settings_of  # noqa: F401  (a fixture)

# ruff: noqa: F811


def test_any_exception_from_stop_is_a_fault_that_warns_and_lets_the_others_pause(own, tmp_path):
    jammer = own("FileTransmitter", "jam")
    settings = settings_of(tx=own("BuggyStop", "tx"), transmitters={"jam": jammer}, max_tx_gain_db=0)
    with testbed.open_rig(settings) as rig:
        for tx in rig.transmitters.values():
            tx.transmit(TONE)
        (tmp_path / "jammed").touch()
        try:
            with all_paused():
                assert not own.state("jam")["on"]
            with pytest.raises(DeviceError, match="RuntimeError: no answer") as failure:
                rig.tx.stop()
            assert failure.value.device == "tx"
            assert "may still be transmitting" in "".join(unconfirmed.TRANSMITTERS.values())
        finally:
            (tmp_path / "jammed").unlink()
    assert not own.state("tx")["on"] and not unconfirmed.TRANSMITTERS


def test_a_transmitter_whose_own_close_would_leave_it_on_is_refused(own):
    with pytest.raises(InputError, match=r"OwnClose replaces `close`.*name your method `_close`"):
        testbed.open_rig(settings_of(tx=own("OwnClose", "tx"), max_tx_gain_db=0))


def test_a_waveform_that_the_class_scales_in_place_is_the_same_after_a_pause(own):
    with testbed.open_rig(settings_of(tx=own("ScalesInPlace", "tx"), max_tx_gain_db=0)) as rig:
        rig.tx.transmit(TONE)
        for _ in range(2):
            with all_paused():
                pass
            assert own.state("tx")["peak"] == pytest.approx(2**13)


def test_the_record_finds_a_class_from_another_folder_and_holds_a_serial_that_is_a_number(own, tmp_path, monkeypatch):
    monkeypatch.chdir(CLASSES.parent)
    tx = own("NumberedSerial", "tx") | {"device": f"{CLASSES.name}:NumberedSerial"}
    with testbed.open_rig(settings_of(tx=tx, max_tx_gain_db=0)) as rig:
        rig.tx.transmit(TONE)
        assert [WHEREABOUTS_FORMAT.read(path).serial for path in record_files()] == ["1234"]
        monkeypatch.chdir(tmp_path)
        assert [outcome.error for outcome in silence_left_on()] == [""]
        assert not own.state("tx")["on"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sample_rate_hz": 4e6}, "sample_rate_hz = 4000000, and took 4096000"),
        ({"sample_rate_hz": 3.84e6, "frequency_hz": 6.1e9}, "frequency_hz = 6100000000, and took 6000000000"),
    ],
)
def test_a_radio_that_takes_another_tuning_is_refused(own, keys, message):
    with pytest.raises(InputError, match=message):
        testbed.open_rig(settings_of(rx=own("Coarse", "rx"), **keys))
    with testbed.open_rig(settings_of(rx=own("Coarse", "rx"), sample_rate_hz=3.8401e6)) as rig:
        assert rig.rx.settings().sample_rate_hz == 3.84e6


def test_a_named_transmitters_stated_gain_is_never_raised_into_its_range(own):
    jammer = own("FileTransmitter", "jam", gain_db=-30, max_gain_db=5)
    with testbed.open_rig(settings_of(transmitters={"jam": jammer})) as rig:
        assert rig.using(tx="jam").settings.tx_gain_db == -30


def test_a_classs_keys_reach_it_as_written(tmp_path):
    keys = {"profile": "trapezoid", "keys": "locked"}
    instruments = {
        "mast": {"device": f"{CLASSES}:Positioner", **keys},
        "source": {"device": f"{CLASSES}:Source", "power_dBm": -3},
    }
    (tmp_path / "rig.toml").write_text(tomli_w.dumps({"instruments": instruments}))
    settings = testbed.load_rig(tmp_path / "rig.toml").with_keys({"instruments.mast.log": tmp_path})
    with testbed.open_rig(settings) as rig:
        assert rig.instruments["mast"].keys == keys | {"log": str(tmp_path)}
        assert rig.instruments["source"].power == -3
        assert rig.describe()["settings"]["instruments"]["mast"]["log"] == str(tmp_path)


def test_a_classs_key_that_is_named_like_one_of_the_rigs_own_must_be_the_same_to_resume(tmp_path):
    def described(profile):
        mast = {"device": f"{CLASSES}:Positioner", "profile": profile}
        return {"settings": settings_of(instruments={"mast": mast}).to_table()}

    with RunFolder.open(tmp_path / "run", "run", {}) as folder:
        folder.save({"rig": described("slow")})
        with pytest.raises(InputError, match=r"mast\.profile was slow and is now fast"):
            check_same_rig(folder, described("fast"))


def test_settings_can_be_keys_of_a_dict_and_lose_a_device_by_one_key():
    keys = {"receivers.eve.position_m": np.array([0, 0, 2]), "instruments.turntable": {}}
    one, same = (testbed.load_rig("sim").with_keys(keys) for _ in range(2))
    assert len({one, same, testbed.load_rig("sim"), RigWithProfile.of(one, b"{}")}) == 3
    assert not testbed.load_rig("sim").with_keys({"panel.device": "none"}).has("panel")


def test_a_named_ceiling_between_two_steps_gives_the_step_below():
    settings = testbed.load_rig("sim").with_keys({"transmitters.jam": {"position_m": [1, 0, 2], "max_gain_db": -30.1}})
    with testbed.open_rig(settings) as rig:
        jamming = rig.using(tx="jam")
        assert jamming.tx.set_gain(jamming.settings.tx_gain_db) == -30.25


def test_closing_during_another_threads_slow_transmit_ends_in_silence(own):
    with testbed.open_rig(settings_of(tx=own("SlowUpload", "tx"), max_tx_gain_db=0)) as rig:
        sender = threading.Thread(target=rig.tx.transmit, args=[TONE])
        sender.start()
        assert rig.tx.uploading.wait(10)
    sender.join()
    assert not own.state("tx")["on"]


def test_a_radios_own_methods_are_there_whatever_stands_in_front_of_it(own):
    converter = {"lo_hz": 4e9}
    radios = {"tx": own("FileTransmitter", "tx"), "rx": own("FileReceiver", "rx", converter=converter)}
    with testbed.open_rig(settings_of(max_tx_gain_db=0, **radios)) as rig:
        for name in radios:
            rig.devices[name].change(bias_tee=True)
            assert own.state(name)["bias_tee"]


def test_with_a_profile_every_transmitter_closes_before_the_panel(tmp_path, monkeypatch):
    with testbed.open_rig() as rig:
        (tmp_path / "profile.json").write_bytes(measure_profile(rig, CalibrationPlan(only=["clock"])).to_json())
    keys = {"profile": str(tmp_path / "profile.json"), "transmitters.jam.position_m": [1, 0, 2]}
    closed, close = [], Device.close
    with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)):
        monkeypatch.setattr(Device, "close", lambda device: (closed.append(device.key), close(device)))
    assert max(closed.index("tx"), closed.index("jam")) < min(closed.index("rx"), closed.index("panel"))
