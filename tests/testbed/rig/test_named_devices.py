import numpy as np
import pytest

import testbed
from testbed import InputError
from testbed.rig import RigSettings
from testbed.rig.hosting import host_roles

NONE = {"device": "none"}
EVE = {"receivers.eve.position_m": [-0.6, 0.0, 2.5]}
PLUTO = {"device": "pluto", "uri": "ip:127.0.0.1:1"}


def rig_with(keys, base="sim"):
    return testbed.load_rig(base).with_keys(keys)


def decibels(power):
    return 10 * np.log10(power)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"tx": NONE, "rx": NONE, "panel": NONE}, 'every device is "none"'),
        ({"receivers": {"rx": {}}}, r"main receiver: state it as \[rx\]"),
        ({"receivers": {"a b": {}}}, "'a b' cannot name a device"),
        ({"receivers": {"a": {}}, "instruments": {"a": {}}}, "two devices are named a"),
        ({"receivers": {"device": "sim"}}, r"receivers.device is not a table: write \[receivers.NAME\]"),
        ({"receivers": {"bob": {}, "eve": {"gain": 3}}}, "unknown key receivers.eve.gain. Did you mean gain_db"),
        ({"receivers": {"bob": {}, "eve": {"position_m": [1, 2]}}}, r"receivers.eve.position_m = \[1, 2\] is not"),
        ({"receivers": {"bob": {}, "eve": {"position_m": [0, 0, -1]}}}, "in receivers.eve, position_m .* not in front"),
        ({"receivers": {"eve": {"gain_db": 70}}}, "receivers.eve.gain_db = 70 is outside -10 to 62"),
        ({"transmitters": {"jam": {"gain_db": -5}}}, "transmitters.jam.gain_db = -5 is above max_tx_gain_db = -10"),
        ({"rx": {"position_m": [0, 0, 1]}}, "for rx, use bench.rx_m"),
        ({"receivers": {"eve": PLUTO}}, "eve: pluto, but simulated or emulated radios and panels share one air"),
        ({"tx": PLUTO, "rx": NONE, "panel": NONE, "instruments": {"turntable": {}}}, "turntable is simulated"),
        ({"frequency_hz": 28e9}, "a Pluto's range. For a carrier beyond it, give the radio a `converter`"),
        ({"frequency_hz": 28e9, "tx": {"converter": {"lo_hz": 30e9}}}, 'or sideband = "lower"'),
        ({"frequency_hz": 28e9, "tx": {"converter": {"lo_hz": 10e9}}}, "tx's own frequency = 1.8e.10 is outside"),
        ({"panel": {"tiles": [{"position_m": [180, 0, 0]}]}}, "give it in metres"),
        ({"panel": {"states": 9}}, "states = 9 is not valid"),
    ],
)
def test_a_rig_that_makes_no_sense_is_refused_by_name(table, message):
    with pytest.raises(InputError, match=message):
        RigSettings.from_table(table, "rig")


def test_a_named_radio_of_an_emulated_rig_is_emulated_too():
    assert rig_with(EVE, "emulated").to_table()["receivers"]["eve"]["device"] == "emulated"


def test_a_view_has_the_place_and_gain_of_its_radio_and_records_the_whole_rig():
    with testbed.open_rig(rig_with(EVE | {"receivers.eve.gain_db": 30})) as rig:
        view = rig.using(rx="eve")
        assert view.rx is rig.receivers["eve"] and rig.rx is rig.receivers["rx"]
        assert (view.settings.bench.rx_m, view.settings.rx_gain_db) == ((-0.6, 0.0, 2.5), 30)
        assert view.describe() == rig.describe() | {"using": {"tx": "tx", "rx": "eve"}}
        view.set_frequency(5.6e9)
        assert rig.settings.frequency_hz == rig.rx.settings().frequency_hz == 5.6e9
        with pytest.raises(InputError, match="no receiver `bob`: use rx or eve"):
            rig.using(rx="bob")


@pytest.mark.parametrize("eves_clock_ppm", [-30, 40])
def test_one_showing_gives_each_receivers_true_power(eves_clock_ppm):
    keys = EVE | {"sim.receivers.eve.clock_ppm": eves_clock_ppm, "tx_gain_db": -10}
    with testbed.open_rig(rig_with(keys)) as rig:
        patterns = rig.panel.layout.random_patterns(np.random.default_rng(0), 12)
        with testbed.PowerMeter(rig, receivers=["eve", "rx"]) as meter:
            measured = np.array([meter(pattern) for pattern in patterns])
            assert meter.noise_power.shape == (2,)
        truths = [testbed.hidden_truth(rig.using(rx=name)) for name in ("eve", "rx")]
        true = np.array([[abs(truth.channel(pattern)) ** 2 for truth in truths] for pattern in patterns])
        assert not rig.tx.is_transmitting()
    errors_db = decibels(measured / true)
    assert np.median(abs(errors_db - np.median(errors_db, axis=0))) < 0.15
    assert abs(np.median(errors_db[:, 0]) - np.median(errors_db[:, 1])) < 1


def test_a_second_receiver_costs_a_capture_and_no_new_waveform():
    with testbed.open_rig(rig_with(EVE)) as rig, testbed.PowerMeter(rig, receivers=["rx", "eve"]) as meter:
        start_s = rig.clock.now_s()
        for _ in range(10):
            meter.read()
        capture_s = 2e-3 + 4096 / 4e6
        assert (rig.clock.now_s() - start_s) / 10 < 2 * capture_s


def test_an_analyser_stands_in_for_the_radios():
    with testbed.open_rig("sim") as rig:
        true = abs(testbed.hidden_truth(rig).channel()) ** 2
    settings = rig_with({"tx": NONE, "rx": NONE, "instruments.vna": {"model": "analyser"}})
    with testbed.open_rig(settings) as rig, testbed.PowerMeter(rig) as meter:
        assert decibels(meter(rig.panel.layout.plain_reflector()) / true) == pytest.approx(0, abs=0.3)
        with pytest.raises(InputError, match="no receiver or analyser `rx`: use vna"):
            testbed.PowerMeter(rig, receivers=["rx"])


def test_powers_and_frames_need_no_panel():
    with testbed.open_rig(rig_with({"panel": NONE, "tx_gain_db": -10})) as rig:
        with testbed.PowerMeter(rig) as meter:
            assert meter.read() > 100 * meter.noise_power
            with pytest.raises(InputError, match="no panel"):
                meter(np.zeros((16, 16), bool))
        assert rig.describe()["layout"] is None


@pytest.mark.parametrize("receiver", ["Eve", "vna"])
def test_a_search_on_any_reader_is_saved(receiver, tmp_path):
    with testbed.open_rig(rig_with(EVE | {"instruments.vna.model": "analyser"})) as rig:
        found = testbed.search_rig(rig, receiver=receiver, budget=32, out=tmp_path / "search")
    assert np.array_equal(testbed.load_search(tmp_path / "search").pattern, found.pattern)


def test_a_default_gain_gives_way_to_a_nodes_lower_ceiling():
    with host_roles(rig_with({"max_tx_gain_db": -30}), ["tx", "rx", "panel"], "tcp://127.0.0.1:0") as node:
        remote = rig_with({name: {"node": node.address} for name in ("tx", "rx", "panel")})
        with testbed.open_rig(remote) as rig:
            assert rig.settings.tx_gain_db == -30
