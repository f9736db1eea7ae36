import pytest

from calibration.profile import Identity, Profile, Setup
from calibration.wiring import WiringCheck
from calibration.wiring_faults import WIRINGS
from testbed import open_rig
from testbed.apps.doctor.device_checks import check_identities, check_panel


def test_each_radio_is_told_the_firmware_that_is_wanted(bench, settings):
    bench.rx.pluto.firmware = "v0.33"
    bench.rx.reboot()
    with open_rig(settings) as rig:
        tx, rx, panel = check_identities(rig)
    assert (tx.status, rx.status, panel.status) == ("ok", "warning", "ok")
    assert "v0.34 or later" in tx.seen
    assert "v0.33" in rx.seen
    assert "v0.34 or later" in rx.fix


@pytest.mark.parametrize("with_profile", [False, True])
def test_the_supply_and_a_slow_usb_bridge_are_seen_with_or_without_a_profile(bench, settings, tmp_path, with_profile):
    if with_profile:
        with open_rig(settings) as rig:
            setup = Setup(settings.frequency_hz, settings.sample_rate_hz, -10, 40, -10, None, None)
            wiring = WiringCheck((list(WIRINGS)[-1],), {})
            profile = Profile(devices=Identity.of(rig), setup=setup, measured_at={}, wiring=wiring)
        (tmp_path / "profile.json").write_bytes(profile.to_json())
        settings = settings.with_keys({"profile": str(tmp_path / "profile.json")})
    bench.panel.faults.inject("late_reply", "!0x", delay_s=0.016, times=100)
    with open_rig(settings) as rig:
        [finding] = check_panel(rig)
    assert finding.status == "warning"
    assert "9.1 V" in finding.seen
    assert "needs only 6.2 ms" in finding.seen
    assert "FTDI" in finding.fix
