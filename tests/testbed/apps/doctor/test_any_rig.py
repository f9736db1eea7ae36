import pytest

import testbed
from testbed.apps.doctor.examine import examine_rig

NONE = {"device": "none"}
DEVICES = ["libraries", "tx", "rx", "panel"]
TONE = ["noise", "clipping", "tone", "linearity"]


def statuses(keys):
    return {finding.check: finding.status for finding in examine_rig(testbed.load_rig("sim").with_keys(keys))}


@pytest.mark.parametrize(
    ("keys", "checks"),
    [
        ({"panel": NONE}, ["libraries", "tx", "rx", "ranges", *TONE]),
        ({"tx": NONE, "panel": NONE}, ["libraries", "rx", "ranges", "noise"]),
        (
            {"tx": NONE, "rx": NONE, "instruments.analyser": {}},
            [
                "libraries",
                "panel",
                "analyser",
                "patterns",
                "s21 (analyser)",
                "panel effect (analyser)",
                "bench (analyser)",
            ],
        ),
        (
            {"panel": NONE, "receivers.eve.position_m": [-0.6, 0, 2.5], "transmitters.jam.position_m": [1, 0, 2]},
            ["libraries", "tx", "rx", "jam", "eve", "ranges", *TONE]
            + [f"{check} (eve)" for check in TONE]
            + [f"{check} (jam)" for check in TONE[1:]],
        ),
    ],
)
def test_a_healthy_rig_passes_the_checks_that_its_devices_allow(keys, checks):
    assert statuses(keys) == dict.fromkeys(checks, "ok")


def test_a_deaf_second_receiver_is_named():
    found = statuses({"panel": NONE, "receivers.eve.position_m": [0, 0, 2], "sim.receivers.eve.external_gain_db": -120})
    assert [check for check, status in found.items() if status == "failed"] == ["tone (eve)"]


def test_a_remedy_names_the_key_of_a_named_transmitter():
    faint = {"panel": NONE, "transmitters.jam": {"position_m": [1, 0, 2], "gain_db": -45}}
    findings = {finding.check: finding for finding in examine_rig(testbed.load_rig("sim").with_keys(faint))}
    assert "raise transmitters.jam.gain_db" in findings["tone (jam)"].fix


def test_a_tile_that_faces_away_is_named():
    tiles = [{"position_m": [0, 0, 0]}, {"position_m": [0.4, 0, 0], "rotation_deg": [180, 0, 0]}]
    settings = testbed.load_rig("sim").with_keys(
        {"panel": {"tiles": tiles, "rows": 4, "columns": 3}, "tx_gain_db": -10}
    )
    [finding] = [finding for finding in examine_rig(settings) if finding.check == "tiles"]
    assert finding.status == "warning" and "tile 2 does not change the signal" in finding.seen
