"""Waveforms and codes as axes: rows, figures, the kept copy, recordings and replay."""

import json

import pytest

import testbed
from testbed import InputError
from testbed.experiments.tallies import loss_against_theory_db
from tests.testbed.phy.modem.own_parts import write_own_parts

SMALL = {"payload_bytes": 60, "stop": {"symbols": 6000}}
LABELS = ["none", "ldpc-1/2", "Repetition(times=2)"]


def run_of(experiment, folder):
    return testbed.run_experiment(experiment, folder, workers=1, report=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coded")
    codes = [None, "LDPC-1/2", f"{write_own_parts(folder)}:Repetition(times=2)"]
    return run_of(SMALL | {"record": True, "grid": {"code": codes, "esn0_db": [4, 15]}}, folder / "run")


def recording(run, point):
    return run.folder / "recordings" / f"point-{point:06d}.sigmf-meta"


def test_a_code_wins_in_noise_and_costs_goodput_without_it(run):
    goodput = run.dataset.goodput_mbps
    assert goodput.code.values.tolist() == LABELS and goodput.attrs["units"] == "Mbit/s"
    noisy, clean = (goodput.sel(target_esn0_db=level).values for level in (4, 15))
    assert noisy[0] == 0 and noisy[1] == clean[1] < clean[0]
    assert (run.results.per_low <= run.results.per).all() and (run.results.per <= run.results.per_high).all()


def test_only_uncoded_points_stand_beside_theory(run, tmp_path):
    figures = run.figures()
    assert {"per", "ber", "goodput"} <= set(figures)
    assert sorted(figures["ser"].axes[0].get_legend_handles_labels()[1]) == [
        "No errors: bound",
        "QPSK theory",
        "no code, qpsk",
    ]
    assert loss_against_theory_db(run).dropna().index.tolist() == [0]
    ofdm = run_of(SMALL | {"waveform": "ofdm", "grid": {"esn0_db": 6}}, tmp_path)
    assert ofdm.figures()["ser"].axes[0].get_legend_handles_labels()[1] == ["qpsk"]
    assert ofdm.results.waveform.tolist() == ["ofdm"] and loss_against_theory_db(ofdm).isna().all()


def test_the_kept_copy_repeats_the_run(run, tmp_path):
    again = run_of(run.folder / "experiment.toml", tmp_path)
    assert again.results.drop(columns="finished_at").equals(run.results.drop(columns="finished_at"))


def test_a_recording_replays_to_its_row(run):
    for point, code in ((0, None), (2, None), (4, f"{run.folder.parent}/mine.py:Repetition(times=2)")):
        row = testbed.replay(recording(run, point), code=code).tally.as_row()
        assert row == pytest.approx(run.results.loc[point, list(row)].to_dict())
    described = [json.loads(recording(run, point).read_text())["global"] for point in (0, 2)]
    assert [each["core:extensions"][0]["version"] for each in described] == ["1.0.0", "2.0.0"]


def test_replay_runs_no_class_that_a_recording_names_and_refuses_another_code(run):
    with pytest.raises(InputError, match=r"Repetition\(times=2\), which is not built in.*--code"):
        testbed.replay(recording(run, 4))
    for point in (0, 2, 4):
        with pytest.raises(InputError, match="which those given do not receive"):
            testbed.replay(recording(run, point), code="ldpc-3/4")
    assert testbed.replay(recording(run, 2), code="ldpc-1/2(iterations=1)").frames_found


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"grid": {"code": ["ldpc-1/3"]}}, "no code 'ldpc-1/3'"),
        ({"grid": {"waveform": []}}, "grid.waveform is empty"),
        ({"measure": "power", "code": "ldpc-1/2"}, 'code applies to measure = "errors"'),
    ],
)
def test_a_wrong_part_is_refused_before_the_run(experiment, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_of(experiment, tmp_path)


def test_code_stays_free_as_the_name_of_a_users_axis(tmp_path):
    experiment = {"grid": {"code": [3, 4]}, "measure": lambda rig, point: {"twice": 2 * point["code"]}}
    assert run_of(experiment, tmp_path).results.twice.tolist() == [6, 8]
