"""A run's summary says when its reference points drifted, and seldom when they did not."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from testbed import run_experiment
from testbed.experiments.drift import FALSE_ALARMS, DriftSeries, reference_tracks
from testbed.experiments.summary import summarise
from testbed.phy.statistics import rate_interval
from testbed.rig import load_rig

STEADY = load_rig("sim").with_keys({"level_reference_db": 33, "sim.switched_off": ["gain_drift"]})
DRIFTING = load_rig("sim").with_keys(
    {"level_reference_db": 33, "sim.tx.gain_drift_db": 1.5, "sim.tx.gain_drift_period_s": 8}
)
BRIEF = {"symbols": 40_000}
EXPERIMENTS = {
    "the power": {"measure": "power", "grid": {"repeats": 3}},
    "Es/N0": {"grid": {"repeats": 3, "tx_gain_db": -15}, "stop": BRIEF},
    "Es/N0 at equal gain": {"grid": {"repeats": 3, "esn0_db": 8}, "stop": BRIEF},
    "the path loss": {"measure": "scenario", "grid": {"repeats": 3}, "stop": {"readings": 1}},
}


def run_with_references(experiment, folder, rig):
    return run_experiment(experiment | {"reference_every": 1}, folder, rig=rig, workers=1, report=False)


@pytest.mark.parametrize("quantity", EXPERIMENTS)
def test_the_summary_states_a_drift_and_its_size(quantity, tmp_path):
    steady = run_with_references(EXPERIMENTS[quantity], tmp_path / "steady", STEADY)
    assert "The 4 reference points agree within their intervals." in summarise(steady)
    drifted = run_with_references(EXPERIMENTS[quantity], tmp_path / "drifted", DRIFTING)
    stated = re.search(
        f"drifted beyond their intervals: {quantity} (rose|fell) by (.*?) dB", " ".join(summarise(drifted))
    )
    assert 1.9 < float(stated[2]) < 3.3  # four samples of a sine of 1.5 dB, a quarter turn apart
    assert drifted.figures()["reference"].axes[0].get_ylabel() == f"Change in {quantity} (dB)"


def test_a_reference_that_lost_every_frame_is_a_drift(tmp_path):
    schedule = [{"start_s": 1.5, "scenario": "uma_nlos", "distance_m": 500}]
    outdoors = {"sim.channel": {"scenario": "rma_los", "distance_m": 35, "schedule": schedule}, "bench": None}
    run = run_with_references({"stop": BRIEF}, tmp_path / "run", STEADY.with_keys(outdoors))
    assert "to 1.0e+00 between points 0 and 2" in " ".join(summarise(run))
    assert "reference" not in run.figures()


def test_single_readings_and_runs_without_references_claim_nothing(tmp_path):
    run = run_with_references({"measure": "power", "stop": {"readings": 1}}, tmp_path / "single", DRIFTING)
    assert "One reading has no interval" in summarise(run)[-1] and "reference" in run.figures()
    run = run_experiment({"measure": "power"}, tmp_path / "none", workers=1, report=False)
    assert "reference" not in " ".join(summarise(run))


class Powers:
    """As much of a run as the references need, with four normal readings at each."""

    record = SimpleNamespace(axes={})

    def __init__(self, rng, references):
        readings = rng.normal(1, 0.02, (references, 4))
        power, margin = readings.mean(axis=1), 3.182 * readings.std(axis=1, ddof=1) / 2
        powers = {"power_dbfs": power, "power_low_dbfs": power - margin, "power_high_dbfs": power + margin}
        levels = {name: 10 * np.log10(values) for name, values in powers.items()}
        self.results = pd.DataFrame({"point": range(references), "reference": 1, "readings": 4, **levels})


@pytest.mark.parametrize("references", [2, 10, 300])
def test_false_alarms_stay_rare_however_many_references_there_are(references):
    rng, repeats = np.random.default_rng(references), 300
    power_alarms = count_alarms = 0
    for _ in range(repeats):
        power_alarms += reference_tracks(Powers(rng, references))[0].drift(FALSE_ALARMS) is not None
        errors, places = np.unique(rng.poisson(10 ** rng.uniform(-1, 3), references), return_inverse=True)
        low, high = 1e6 * np.transpose([rate_interval(count, 10**6) for count in errors])[:, places]
        track = DriftSeries(
            "errors", "", np.arange(references), errors[places], errors[places] - low, high - errors[places]
        )
        count_alarms += track.drift(FALSE_ALARMS) is not None
    assert rate_interval(max(power_alarms, count_alarms), repeats)[0] <= FALSE_ALARMS


def test_steady_bursts_of_interference_are_no_drift_and_hide_none(tmp_path):
    bursts = {"sim.interference.bursts": [{"power_dbm": -60}]}
    experiment = {"grid": {"repeats": 3, "tx_gain_db": -25}, "stop": {"symbols": 100_000}}
    steady = run_with_references(experiment, tmp_path / "steady", STEADY.with_keys(bursts))
    assert steady.results.frames_lost.any() and "agree within their intervals" in " ".join(summarise(steady))
    drifted = run_with_references(experiment, tmp_path / "drifted", DRIFTING.with_keys(bursts))
    assert "drifted beyond their intervals: Es/N0" in " ".join(summarise(drifted))
