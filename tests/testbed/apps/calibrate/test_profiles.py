"""A rig that names a profile: local, with thread nodes, and behind a node."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from calibration.estimates import Estimate
from calibration.level import Level
from calibration.measure.spectra import power_spectrum
from calibration.profile import load_profile
from sim.truth import hidden_truth
from testbed import DeviceError, InputError, calibrate_rig, open_rig
from testbed.apps.calibrate.plan import CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.rig import load_rig
from testbed.rig.nodes.server import Node
from testbed.rig.nodes.service import Service
from tests.tones import tone

PATTERN = np.tri(8, k=4, dtype=bool)
"""Strong enough on this bench that the noise lies below the faults that are looked for."""
RELEASED_RIG = Path(__file__).parents[3] / "released" / "0.1.0" / "poor-radios-corrected.toml"


class Sender(Service):
    role = "tx"

    def send(self) -> None:
        self.tx.set_gain(-20)
        self.tx.transmit(tone())


class Listener(Service):
    role = "rx"

    def spectrum(self) -> np.ndarray:
        return power_spectrum(self.rx.capture(32768).iq)


def is_corrected(rig, bench):
    """As the nodes' own services find it. Either all of the corrections hold, once, or none does."""
    rig.panel.set_pattern(PATTERN)
    rig.service(Sender).send()
    spectrum, truth = rig.service(Listener).spectrum(), hidden_truth(bench)
    others = spectrum[np.abs(np.arange(len(spectrum)) - spectrum.argmax()) > 200]
    signs = {
        spectrum.argmax() == len(spectrum) // 8,
        others.max() < 10 ** (-40 / 10) * spectrum.max(),
        (truth.air.pattern == PATTERN.T).all(),
    }
    assert len(signs) == 1
    return signs.pop()


def serve(bench, bind="tcp://127.0.0.1:0"):
    return Node({"tx": bench.tx, "rx": bench.rx, "panel": bench.panel}, bench.clock, bind)


def behind(node, rig_file):
    return load_rig(rig_file).with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})


def rewrite(rig_file, profile):
    rig_file.with_name("profile.json").write_bytes(profile.to_json())


def test_thread_nodes_see_the_corrections_and_the_record_proves_which(rig_file, poor):
    with open_rig(rig_file) as rig:
        assert is_corrected(rig, rig)
        record, air = json.loads(json.dumps(rig.describe()))["profile"], hidden_truth(rig).air
    assert not air.tx.lo_on
    stored = rig_file.with_name("profile.json").read_bytes()
    assert record == {"sha256": hashlib.sha256(stored).hexdigest(), "content": json.loads(stored)}
    with open_rig(poor) as rig:
        assert not is_corrected(rig, rig) and rig.describe()["profile"] is None


def test_a_node_applies_each_coordinators_own_profile_once(rig_file, poor, profile):
    with open_rig(poor) as bench, serve(bench) as node:
        remote = behind(node, rig_file)
        for settings in (remote, remote, replace(remote, profile=None), remote):
            with open_rig(settings) as rig:
                assert is_corrected(rig, bench) == (settings.profile is not None)
        with open_rig(replace(remote, profile=None)) as rig:
            again = measure_profile(rig, CalibrationPlan(only=["clock", "iq"]))
    assert again.clock.value == pytest.approx(profile.clock.value, abs=0.01)
    assert again.iq.rx_image.value == pytest.approx(profile.iq.rx_image.value, abs=2e-3)


def test_a_restarted_node_is_corrected_again(rig_file, poor):
    with open_rig(poor) as bench, serve(bench) as first, open_rig(behind(first, rig_file)) as rig:
        rig.panel.set_pattern(PATTERN)
        first.close()
        bench.panel.set_pattern(~PATTERN)
        with serve(bench, first.address):
            with pytest.raises(DeviceError, match="restarted"):
                rig.check_nodes()
            assert (bench.panel.read_pattern() == PATTERN.T).all() and is_corrected(rig, bench)
            rig.close()


def test_a_corrected_rig_is_not_measured(rig_file):
    with open_rig(rig_file) as rig, pytest.raises(InputError, match="open it without one"):
        measure_profile(rig, CalibrationPlan())


@pytest.mark.parametrize(
    ("keys", "words"), [({"sim.seed": 2}, 'tx "sim-tx-1-.{8}", not "sim-tx-2-.{8}"'), ({"panel.rows": 9}, "9, 8")]
)
def test_a_profile_for_other_devices_is_refused(rig_file, keys, words):
    with pytest.raises(InputError, match=f"for other devices.*{words}.*calibrate"):
        open_rig(load_rig(rig_file).with_keys(keys))


@pytest.mark.parametrize(
    "keys",
    [{"sim.tx.iq_gain_db": 0}, {"sim.rx.clock_ppm": 0}, {"sim.panel.wiring": []}, {"sim.switched_off": ["dc_offset"]}],
)
def test_simulated_devices_with_other_faults_are_other_devices(rig_file, keys):
    other = load_rig(rig_file).with_keys(keys)
    with pytest.raises(InputError, match="for other devices"):
        open_rig(other)
    with (
        open_rig(replace(other, profile=None)) as bench,
        serve(bench) as node,
        pytest.raises(InputError, match="for other devices"),
    ):
        open_rig(behind(node, rig_file))


def test_the_same_devices_keep_their_profile_in_other_surroundings(rig_file, profile):
    keys = {"sim.rx.position_m": [0.1, 0, 0.6], "sim.room.scatterers": 2, "sim.tx.external_gain_db": -15}
    with open_rig(load_rig(rig_file).with_keys(keys)) as rig:
        assert rig.describe()["profile"]["sha256"] == profile.digest


def test_emulated_devices_with_other_faults_are_other_devices(libiio, tmp_path):
    bench = load_rig("emulated").with_keys({"profile": str(tmp_path / "profile.json")})
    calibrate_rig(bench, tmp_path / "calibration", only=["speed"])
    open_rig(bench.with_keys({"sim.room.obstruction_db": 3})).close()
    with pytest.raises(InputError, match='for other devices: tx "emulated-0001", not "emulated-0001-'):
        open_rig(bench.with_keys({"sim.panel.wiring": ["reversed"]}))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sim.tx.clock_ppm": 20}, r"a clock offset of 47\.0 ppm, not 43\.0"),
        ({"sim.tx.iq_phase_deg": 5}, "another tx image"),
        ({"sim.tx.lo_leakage": [0.03, -0.03]}, "another LO leakage"),
        ({"sim.rx.iq_gain_db": -1}, "another rx image"),
        ({"sim.rx.dc_offset": [0.01, 0.015]}, "another DC offset"),
        ({"sim.panel.wiring": []}, "a panel wired flipped_left_right, not straight"),
        ({"sim.seed": 2}, 'tx "sim-tx-1", not "sim-tx-2"'),
    ],
)
def test_a_released_profile_is_told_from_other_devices_by_what_it_measured(keys, words):
    with pytest.raises(InputError, match=f"for other devices: {words}"):
        open_rig(load_rig(RELEASED_RIG).with_keys(keys))


def test_a_released_profile_keeps_its_digest_and_is_checked_behind_a_node_where_that_can_be(caplog):
    with open_rig("sim") as bench, serve(bench) as node, pytest.raises(InputError, match="a clock offset of 47"):
        open_rig(behind(node, RELEASED_RIG))
    settings = load_rig(RELEASED_RIG)
    uncorrected = replace(settings, profile=None)
    with open_rig(uncorrected) as bench, serve(bench) as node, open_rig(behind(node, RELEASED_RIG)) as rig:
        assert rig.describe()["profile"]["sha256"] == hashlib.sha256(Path(settings.profile).read_bytes()).hexdigest()
    assert "cannot be checked" in caplog.text


def test_calibrating_again_keeps_a_released_profiles_results_only_on_its_own_devices(tmp_path):
    released = load_profile(load_rig(RELEASED_RIG).profile)
    for name, rig, kept in (("own", RELEASED_RIG, released.iq), ("other", "sim", None)):
        (path := tmp_path / f"{name}.json").write_bytes(released.to_json())
        again = calibrate_rig(load_rig(rig).with_keys({"profile": str(path)}), tmp_path / name, only=["clock"]).profile
        assert again.iq == kept and again.devices.serials_cover_faults


def test_its_level_serves_where_the_rig_file_states_none_and_the_carrier_is_near(rig_file, profile, caplog):
    rewrite(rig_file, replace(profile, level=Level(Estimate(13.1, 0.1), 20.0, -20, 40)))
    for keys, expected in (({}, 33.1), ({"level_reference_db": 0}, 0), ({"frequency_hz": 5.2e9}, None)):
        with open_rig(load_rig(rig_file).with_keys(keys)) as rig:
            assert rig.settings.level_reference_db == expected
    assert "its level is for 5530 MHz" in caplog.text


def test_an_old_profile_is_used_with_a_warning(rig_file, profile, caplog):
    rewrite(rig_file, replace(profile, measured_at={"clock": datetime(2020, 1, 2, tzinfo=UTC)}))
    open_rig(rig_file).close()
    assert "from 2020-01-02" in caplog.text


def test_a_profile_resaved_by_an_editor_is_the_same(profile, tmp_path):
    path = tmp_path / "profile.json"
    path.write_text(json.dumps(json.loads(profile.to_json()), indent=4), "utf-8-sig", newline="\r\n")
    assert load_profile(path).digest == profile.digest


def test_a_folder_is_told_from_a_missing_profile(rig_file):
    with pytest.raises(InputError, match=r"is a folder.*profile\.json"):
        load_profile(rig_file.parent)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "damaged"),
        (lambda text: '{"kind": "run"}', "of kind 'run', and a calibration profile"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*upgrade"),
        (lambda text: text.replace('"rows": 8', '"rows": 4'), "do not match"),
        (lambda text: text.replace('"value": 47.', '"value": 4700.'), "clock_offset_ppm"),
        (lambda text: text.replace('"transposed"', '"sideways"'), "sideways"),
        (lambda text: text.replace('"version": 2,', ""), "no format version"),
        (lambda text: text.replace('Z"', '"'), "timezone.*measured_at"),
        (lambda text: text.replace('"value": 155.', '"value": -155.'), "speed must be above 0"),
        (lambda text: '{"kind": ' + "[" * 100_000, "damaged"),
        (None, "no profile.*calibrate"),
    ],
)
def test_a_bad_profile_is_refused_by_name(rig_file, spoil, words):
    path = rig_file.with_name("profile.json")
    path.write_text(spoil(path.read_text())) if spoil else path.unlink()
    with pytest.raises(InputError, match=words) as refusal:
        open_rig(rig_file)
    assert str(path) in str(refusal.value)
