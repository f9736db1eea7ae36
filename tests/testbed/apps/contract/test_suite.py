"""The contract suite finds the faults that a user's class is likely to have."""

import json
import re
from pathlib import Path

import pytest

from firmware_interface.user_code import load_reference
from testbed import InputError, check_devices
from testbed.apps.contract.suite import plan_checks
from testbed.apps.doctor.examine import examine_rig
from tests.shapes import CROWDED, NONE, emulated, shaped

FAULTY = Path(__file__).with_name("faulty.py")


@pytest.fixture(scope="module")
def with_class(libiio):
    with emulated(shaped({})) as (bench, settings):
        addresses = bench.addresses
        keys = {
            "tx": {"uri": addresses.tx_uri},
            "rx": {"uri": addresses.rx_uri},
            "panel": {"port": addresses.panel_port},
        }
        yield lambda **classes: settings.with_keys(
            {name: {"device": f"{FAULTY}:{own}", **keys[name]} for name, own in classes.items()}
        )


def outcome_of(settings, name, title):
    (check,) = (check for check in plan_checks(settings, [name]) if check.title == title)
    return check.outcome(settings.with_keys({"tx_gain_db": -10}))


@pytest.mark.parametrize(
    ("name", "own_class", "title", "cause"),
    [
        ("rx", "Stale", "shows each change at once", "stale"),
        ("rx", "StampedEarly", "times a change during a capture", "`time_s`"),
        ("rx", "Mirrored", "keeps the spectrum upright", "I and Q are swapped"),
        ("rx", "NeverClipped", "flags clipping", "clipped = False"),
        ("rx", "NeverRetuned", "retunes on the air", "did not move when rx was retuned"),
        ("tx", "Unstoppable", "stops and starts again", "tone is still heard after stop"),
        ("tx", "Unstoppable", "pauses and resumes", "still heard after pause"),
        ("tx", "Leaking", "stops and starts again", "power its LO down"),
        ("panel", "LaggingPanel", "shows each pattern at once", "before the elements have settled"),
    ],
)
def test_a_fault_fails_its_check(with_class, name, own_class, title, cause):
    assert outcome_of(with_class(tx="SoundTransmitter", rx="SoundReceiver"), name, title).status == "ok"
    outcome = outcome_of(with_class(**{name: own_class}), name, title)
    assert outcome.status == "failed" and cause in outcome.detail


@pytest.mark.parametrize(
    ("classes", "cause"),
    [({"tx": "Unstoppable"}, "tx may still be transmitting"), ({"rx": "Unscaled"}, "full scale is 1.0")],
)
def test_doctor_names_the_fault_too(with_class, classes, cause):
    (failure,) = (finding for finding in examine_rig(with_class(**classes)) if finding.status == "failed")
    assert cause in failure.seen + failure.fix


def test_a_bug_shows_only_the_users_lines():
    settings = shaped({"instruments.vna": {"device": f"{FAULTY}:BuggyAnalyser"}})
    detail = outcome_of(settings, "vna", "keeps the conventions").detail
    assert re.findall(r'File "(.*)"', detail) == [str(FAULTY)] and "IndexError" in detail


def test_a_panel_that_switches_after_it_has_confirmed_fails(monkeypatch):
    def switch_late(panel, pattern):
        panel._clock.air.set_pattern(panel._clock.now_s() + 2e-3, pattern)

    monkeypatch.setattr("sim.devices.SimulatedPanel._set_pattern", switch_late)
    outcome = outcome_of(shaped({}), "panel", "switches when it says")
    assert outcome.status == "failed" and "before the elements have settled" in outcome.detail


def test_a_transmitter_that_outlasts_its_rig_is_heard(with_class):
    try:
        outcome = outcome_of(with_class(tx="LeftOn"), "tx", "closes silent after an error")
    finally:
        load_reference(f"{FAULTY}:LeftOn", "tx").radio.close()
    assert "the tone outlasted the rig" in outcome.detail


def test_each_named_radio_is_checked_on_a_link_of_its_own():
    assert {check.subject for check in plan_checks(shaped(CROWDED))} == {
        *("tx", "rx", "panel", "jam", "eve", "turntable", "positioner", "analyser"),
        *("tx to rx", "jam to rx", "tx to eve"),
    }
    with pytest.raises(InputError, match="bob"):
        check_devices("sim", "bob")


@pytest.mark.parametrize(
    ("keys", "reasons"),
    [
        ({"tx": NONE}, {"it needs a transmitter", "it needs a transmitter and a receiver, or an analyser"}),
        ({"tx_gain_db": -42, "panel": NONE}, {"the tone is too faint to tell a fault from noise: raise tx_gain_db"}),
        ({"tx_gain_db": -30, "panel": NONE}, {"the link's SNR is low dB, and frames need 17: raise tx_gain_db"}),
    ],
)
def test_what_a_rig_cannot_show_is_skipped_with_the_reason(keys, reasons):
    others = [outcome for outcome in check_devices(shaped(keys)) if outcome.status != "ok"]
    assert {outcome.status for outcome in others} == {"skipped"}
    assert {re.sub(r"-\d\.\d", "low", outcome.detail) for outcome in others} == reasons


def test_the_command_reports_each_failure_and_a_bugs_own_line(cli, tmp_path):
    classes = {"table": "RelativeTurntable", "vna": "BuggyAnalyser", "lamp": "Lamp"}
    tables = [f'[instruments.{name}]\ndevice = "{FAULTY.as_posix()}:{own}"\n' for name, own in classes.items()]
    (tmp_path / "rig.toml").write_text("".join(tables))
    result = json.loads(cli("check-devices", *classes, "--rig", "rig.toml", "--json", status=1).stdout)
    table, vna, lamp = (check for check in result["checks"] if check["status"] != "ok")
    assert (table["status"], vna["status"], lamp["status"], result["ok"]) == ("failed", "failed", "skipped", False)
    assert "absolute angle" in table["detail"] and "return frequencies_hz[5]" in vna["detail"]
