from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from calibration.estimates import Estimate
from calibration.level import Level
from testbed import DeviceError, InputError, open_rig
from testbed.apps.calibrate.plan import CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.rig import load_rig
from testbed.rig.hosting import host_roles
from tests.tones import tone

DEVICES = ("tx", "rx", "panel")


@pytest.mark.parametrize("refusal", [InputError, DeviceError])
@pytest.mark.parametrize(("setter", "value"), [("set_frequency", 5.6e9), ("set_sample_rate", 2e6)])
def test_both_radios_change_or_neither(monkeypatch, setter, value, refusal):
    def refuse(_):
        raise refusal("not this receiver")

    with open_rig() as rig:
        before = rig.tx.settings(), rig.settings
        monkeypatch.setattr(rig.rx, setter, refuse)
        with pytest.raises(refusal):
            getattr(rig, setter)(value)
        assert (rig.tx.settings(), rig.settings) == before


@pytest.mark.parametrize("sample_rate_hz", [4, -1e6, float("nan"), 1e12])
def test_a_rig_without_radios_takes_only_a_rate_that_its_file_could_state(sample_rate_hz):
    with open_rig(load_rig("sim").with_keys({"tx.device": "none", "rx.device": "none"})) as rig:
        with pytest.raises(InputError, match=r"sample_rate_hz = .* is outside .* samples per second"):
            rig.set_sample_rate(sample_rate_hz)
        assert rig.settings.sample_rate_hz == 4e6
        assert rig.set_sample_rate(2e6) == rig.settings.sample_rate_hz == 2e6


def test_the_settings_stay_a_valid_rig_in_a_band_with_less_gain():
    keys = {"frequency_hz": 2.4e9, "rx_gain_db": 70, "allowed_band_hz": [2e9, 6e9]}
    with open_rig(load_rig("sim").with_keys(keys)) as rig:
        rig.set_frequency(5.5e9)
        assert rig.settings.with_keys({}).rx_gain_db == rig.rx.settings().gain_db == 62


def test_rejoining_a_node_takes_the_signal_from_its_owner_and_is_no_choice_of_gain():
    roles = ["tx", "rx", "ris"]
    with ExitStack() as node, ExitStack() as stack:
        address = node.enter_context(host_roles("sim", roles, "tcp://127.0.0.1:0")).address
        rig = stack.enter_context(open_rig(load_rig("sim").with_keys({key: {"node": address} for key in DEVICES})))
        rig.tx.set_gain(-60)
        rig.tx.borrow_gain(-20)
        rig.tx.transmit(tone())
        rig.tx.owner = object()
        node.close()
        node.enter_context(host_roles("sim", roles, address))
        with pytest.raises(DeviceError, match="restarted"):
            rig.rx.capture(64)
        assert (rig.tx.owner, rig.tx.settings().gain_db) == (None, -20)
        assert [(radio.chosen_gain_db, radio.gain_choices) for radio in (rig.tx, rig.rx)] == [(-60, 1), (None, 0)]


def test_a_profiles_level_serves_only_while_the_carrier_is_near_its_own(tmp_path):
    with open_rig() as rig:
        measured = measure_profile(rig, CalibrationPlan(only=["clock"]))
    profile = replace(measured, level=Level(Estimate(13.0, 0.1), 20.0, -20, 40))
    (tmp_path / "profile.json").write_bytes(profile.to_json())
    with open_rig(load_rig("sim").with_keys({"profile": str(tmp_path / "profile.json")})) as rig:
        for frequency_hz, expected_db in [(5.54e9, 33), (5.2e9, None), (5.53e9, 33)]:
            rig.set_frequency(frequency_hz)
            assert rig.settings.level_reference_db == expected_db
