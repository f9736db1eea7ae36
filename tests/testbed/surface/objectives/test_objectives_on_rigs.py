import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError


@pytest.mark.parametrize("readings", ["power", "complex"])
def test_eve_is_nulled_with_the_noise_that_the_rig_measures(readings):
    with testbed.open_rig("bob-and-eve") as rig:
        found = testbed.search_rig(rig, objective="secrecy-rate", readings=readings, budget=40)
        truths = [testbed.hidden_truth(rig.using(rx=name)) for name in ("rx", "eve")]
        bob, eve = (abs(truth.channel()) ** 2 for truth in truths)
        sent_power = 0.5**2 if readings == "complex" else 1  # a channel is what is received over what is sent
        assert found.noise_power == pytest.approx([truth.noise_power() / sent_power for truth in truths], rel=0.1)
    assert bob > 100 * eve and found.scores["plain"].value < 0 < 6 < found.score
    assert found.record()["eve_gain_db"] < -15 < 5 < found.record()["rx_gain_db"]


def test_the_capacity_of_a_band_is_the_true_one_and_beats_the_narrowband_choice():
    with testbed.open_rig("hall") as rig:
        found = testbed.search_rig(rig, objective="capacity", bandwidth_hz=40e6, budget=32)
        truth, offsets_hz = testbed.hidden_truth(rig), np.array(found.settings.objective.offsets_hz)
        powers = abs(truth.channels(np.array([found.pattern]), offsets_hz)[0]) ** 2
        with testbed.PowerMeter(rig):
            gain = truth.power_gain(found.pattern) / abs(truth.channel(found.pattern)) ** 2
            noise = truth.noise_power() * 40e6 / rig.settings.sample_rate_hz
    assert found.score == pytest.approx(np.log2(1 + 0.5**2 * gain * powers / noise).mean(), abs=0.15)
    assert found.score > found.scores["narrowband"].value > found.scores["plain"].value


@pytest.mark.parametrize(
    ("rig_name", "options", "message"),
    [
        ("sim", {"objective": "weakest"}, "two or more receivers"),
        ("bob-and-eve", {"receiver": ["rx", "eve"]}, "needs an objective"),
        ("bob-and-eve", {"objective": "capacity", "receiver": ["rx", "eve"]}, "name one receiver"),
        ("bob-and-eve", {"objective": "weakest", "bandwidth_hz": 5e6}, "tones of one receiver"),
    ],
)
def test_an_objective_that_does_not_suit_the_rig_is_refused(rig_name, options, message):
    with testbed.open_rig(rig_name) as rig, pytest.raises(InputError, match=message):
        testbed.search_rig(rig, **options)


def test_objectives_are_patterns_of_a_sweep(tmp_path):
    def eve_over_bob(powers):
        return powers[..., 1] / (powers[..., 0] + 1e-5)

    experiment = {"rig": "bob-and-eve", "measure": "power", "receivers": ["rx", "eve"], "search_budget": 32}
    experiment["grid"] = {"pattern": ["search:secrecy-rate", eve_over_bob]}
    results = testbed.run_experiment(experiment, tmp_path / "run", workers=1, report=False).results
    first, second = results.rx_power_dbfs - results.eve_power_dbfs
    assert first > 15 and second < -15
    with pytest.raises(InputError, match="two or more receivers"):
        testbed.run_experiment({"grid": {"pattern": "search:weakest"}}, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def test_with_each_receivers_stated_place_a_few_readings_serve_both():
    with testbed.open_rig("bob-and-eve") as rig:
        found = testbed.search_rig(rig, objective="weakest", budget=12)
    assert found.score > found.scores["plain"].value + 8
