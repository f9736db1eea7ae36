"""The table commands, as a user runs them."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from firmware_interface.errors import InputError
from testbed.apps.cli.commands.scenario import app
from testbed.learn.scenario.columns import LABEL_COLUMNS, choose_features, first_present, read_features, read_labels
from testbed.learn.scenario.responses import RESPONSE_FEATURES
from testbed.learn.scenario.training_report import write_classifier_report
from testbed.measure.sounding.features import PATH_FEATURES
from testbed.store.tables import read_table, write_table


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def column(path, name):
    return [row[name] for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenario")
    run("generate", "--out", folder / "train.csv", "--links", 400)
    run("generate", "--out", folder / "test.csv", "--links", 200, "--seed", 1)
    summary = run("train", folder / "train.csv", "--out", folder / "model")
    assert (summary["features"], list(summary["ignored_columns"])) == (list(PATH_FEATURES), ["distance_m"])
    return folder


def test_a_spreadsheets_copy_gets_the_same_predictions(folder, tmp_path):
    clean = run("predict", folder / "model", folder / "test.csv", "--out", tmp_path / "clean.csv")
    predicted = column(tmp_path / "clean.csv", "predicted")
    assert clean["accuracy"] == np.mean(np.equal(predicted, column(folder / "test.csv", "label"))) > 0.88

    lines = [
        ";".join(line.upper().replace(".", "#").split(",")[::-1]) for line in (folder / "test.csv").read_text().split()
    ]
    text = "\r\n".join(["Drive test, May", "", *lines[:50], ";;;", *lines[50:]]).replace("#", ",")
    (tmp_path / "saved.csv").write_text(text, encoding="utf-8-sig")
    saved = run("predict", folder / "model", tmp_path / "saved.csv", "--out", tmp_path / "again.csv")
    assert column(tmp_path / "again.csv", "predicted") == predicted
    assert (saved["blank_rows"], saved["accuracy"]) == (1, clean["accuracy"])
    assert column(tmp_path / "again.csv", "input_row")[48:50] == ["52", "54"]


def test_fused_rows_share_an_answer(folder, tmp_path):
    options = "--out", tmp_path / "fused.csv", "--fuse", "label", "--independent"
    assert run("predict", folder / "model", folder / "test.csv", *options)["accuracy"] == 1


def test_nothing_is_overwritten(folder):
    before = (folder / "test.csv").read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        run("predict", folder / "model", folder / "test.csv", "--out", folder / "test.csv")
    with pytest.raises(InputError, match="never overwritten"):
        run("train", folder / "train.csv", "--out", folder / "model")
    with pytest.raises(InputError, match="never overwritten"):
        run("generate", "--out", folder / "test.csv", "--links", 5_000_000)
    assert (folder / "test.csv").read_bytes() == before


def test_a_refused_table_leaves_no_folder(folder, tmp_path):
    with pytest.raises(InputError, match="no column room"):
        run("train", folder / "train.csv", "--label", "room", "--out", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_report_is_rebuilt_from_the_folder_alone(folder):
    page = (folder / "model/report.html").read_bytes()
    (folder / "model/report.html").unlink()
    assert write_classifier_report(folder / "model").read_bytes() == page
    confusion = np.array(json.loads((folder / "model/run.json").read_text())["confusion"])
    assert confusion.sum(axis=1).tolist() == [100] * 4
    assert f"Accuracy {np.trace(confusion) / 400:.1%}".encode() in page and b"hardly tell" not in page


def test_columns_that_give_the_answer_away_are_not_features(tmp_path):
    rng, rooms = np.random.default_rng(0), np.arange(40) // 20
    table = {
        "Unnamed: 0": np.arange(40),
        "n": np.arange(40),
        "Distance (m)": rng.random(40),
        "is_hall": rooms,
        "link_id": np.arange(40) // 5,
        "band": np.full(40, 5.5),
        "note": ["x"] * 40,
        "Rise time (ns)": rng.random(40),
        "taps": [f"1 {number}" for number in rng.integers(100, 999, 40)],
        "rssi": rng.integers(-90, -40, 40),
        "label": np.take(["Office", "hall"], rooms),
    }
    table["label"][:2] = "OFFICE", "ｏffice"
    write_table(tmp_path / "rooms.csv", table)
    table = read_table(tmp_path / "rooms.csv")
    labels = read_labels(table, "label")
    assert set(labels) == {"Office", "hall"}
    features, ignored = choose_features(table, labels, ["label"])
    assert features == ["rise_time_ns", "taps", "rssi"]
    assert ignored["note"] == "not numbers, such as 'x' in row 2"
    assert set(ignored) == {"unnamed_0", "n", "distance_m", "is_hall", "link_id", "band", "note"}


def test_a_table_of_responses_trains_by_link_and_keeps_odd_names_as_text(tmp_path):
    rng, link = np.random.default_rng(0), np.arange(80) // 10
    responses = rng.normal(0, 0.01, (80, 12, 2))
    responses[:, 2, 0] += 1
    responses[link % 2 == 1, 10, 1] += 1
    taps = {f"{part}{tap}": responses[:, tap, index] for index, part in enumerate("iq") for tap in range(12)}
    labels = np.take(["=1+1", "<b>$hall$"], link % 2)
    write_table(tmp_path / "cir.csv", {"label": labels, "link": link, **taps})

    trained = run("train", tmp_path / "cir.csv", "--out", tmp_path / "model")
    assert (trained["group"], trained["accuracy"]) == ("link", 1)
    assert "<b>$" not in (tmp_path / "model/report.html").read_text(encoding="utf-8")
    run("predict", tmp_path / "model", tmp_path / "cir.csv", "--out", tmp_path / "out.csv")
    assert set(column(tmp_path / "out.csv", "predicted")) == {"'=1+1", "<b>$hall$"}

    run("features", tmp_path / "cir.csv", "--out", tmp_path / "features.csv", "--sample-period-ns", 2)
    spreads_ns = read_table(tmp_path / "features.csv").numbers(["cir_ds_ns"])[:, 0]
    assert spreads_ns == pytest.approx(8 * (link % 2), abs=0.05)


def test_accuracy_is_stated_over_sites_in_training_and_in_predicting(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.training_report.write_classifier_report", lambda folder: None)
    site = np.arange(120) // 20
    level = 30 * (site % 2) + np.random.default_rng(0).normal(size=120)
    write_table(tmp_path / "rooms.csv", {"label": site % 2, "site": site, "level": level})
    trained = run("train", tmp_path / "rooms.csv", "--out", tmp_path / "model")
    predicted = run("predict", tmp_path / "model", tmp_path / "rooms.csv", "--out", tmp_path / "out.csv")
    six_of_six = pytest.approx([0.025 ** (1 / 6), 1])
    assert trained["accuracy_interval"] == six_of_six and predicted["accuracy_interval"] == six_of_six


@pytest.mark.parametrize(("heading", "first"), [("CIR{}", 0), ("cir_{:03d}", 0), ("Magnitude {}", 1)])
def test_magnitudes_give_the_features_of_the_complex_response(tmp_path, heading, first):
    parts = np.random.default_rng(0).normal(size=(20, 12, 2))
    taps = {f"{part}{first + tap}": parts[:, tap, index] for index, part in enumerate("iq") for tap in range(12)}
    write_table(tmp_path / "complex.csv", taps)
    magnitudes = {heading.format(first + tap): np.hypot(*parts[:, tap].T) for tap in reversed(range(12))}
    write_table(tmp_path / "magnitudes.csv", {"NLOS": np.arange(20) % 2, **magnitudes})
    table = read_table(tmp_path / "magnitudes.csv")
    assert first_present(table, LABEL_COLUMNS) == "nlos"
    features, ignored = choose_features(table, read_labels(table, "nlos"), ["nlos"])
    assert set(features) == set(RESPONSE_FEATURES) and not ignored
    expected = read_features(read_table(tmp_path / "complex.csv"), features)
    assert read_features(table, features) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cir3": [1, -62.5]}, r"row 3, column cir3: -62\.5 is no magnitude"),
        ({"cir3": [1, "3.00-"]}, r"row 3, column cir3: '3\.00-'"),
        ({"cir9": [1, 1]}, "no column cir8"),
    ],
)
def test_a_damaged_response_is_named(tmp_path, change, message):
    write_table(tmp_path / "cir.csv", {f"cir{tap}": [1, 2] for tap in range(8)} | change)
    with pytest.raises(InputError, match=message):
        read_features(read_table(tmp_path / "cir.csv"), RESPONSE_FEATURES)


@pytest.mark.parametrize("bad_rows", [[0], [17], [499], range(150)])
def test_a_bad_cell_is_named_and_does_not_cost_its_column(tmp_path, bad_rows):
    rise = ["3.00-" if row in bad_rows else f"{10 + row / 7:.2f}" for row in range(500)]
    write_table(tmp_path / "rooms.csv", {"label": ["a", "b"] * 250, "level": np.sin(np.arange(500)), "rise": rise})
    with pytest.raises(InputError, match=rf"row {bad_rows[0] + 2}, column rise: '3\.00-'"):
        run("train", tmp_path / "rooms.csv", "--out", tmp_path / "model")


def test_a_column_of_mostly_text_is_left_out_by_a_cell_that_is_text(tmp_path):
    write_table(tmp_path / "rooms.csv", {"level": [1.5, 2.5, 2.0], "rise": ["10.32", "n/a", "n/a"]})
    _, ignored = choose_features(read_table(tmp_path / "rooms.csv"), ["a", "a", "b"], [])
    assert ignored == {"rise": "not numbers, such as 'n/a' in row 3"}


def test_a_numbered_class_is_one_however_it_is_written_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("nlos,site\n1,1.1\n1,1.10\n1.0,2\n1.000e+00,2\n0,2\n")
    table = read_table(tmp_path / "t.csv")
    assert read_labels(table, "nlos") == list("11110") and len(set(read_labels(table, "site"))) == 3
    (tmp_path / "t.csv").write_text("nlos,level\n1,2\nNaN,3\n")
    with pytest.raises(InputError, match="row 3, column nlos: 'NaN' stands for a missing value"):
        read_labels(read_table(tmp_path / "t.csv"), "nlos")


def test_path_losses_of_another_carrier_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.learn.scenario.training_report.write_classifier_report", lambda folder: None)
    for gigahertz in ("3.5", "3.7", "1"):
        options = "--links", 80, "--bandwidth-hz", 20e6, "--frequency-hz", f"{gigahertz}e9"
        run("generate", "--out", tmp_path / f"{gigahertz}.csv", *options)
    run("train", tmp_path / "3.5.csv", "--out", tmp_path / "model")
    assert run("predict", tmp_path / "model", tmp_path / "3.7.csv", "--out", tmp_path / "near.csv")["rows"] == 80
    with pytest.raises(InputError, match=r"learnt path loss at 3.5 GHz, and .*1.csv is at 1 GHz"):
        run("predict", tmp_path / "model", tmp_path / "1.csv", "--out", tmp_path / "far.csv")
