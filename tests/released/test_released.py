"""What release 0.1.0 stored opens whole, and can still be used. New measurements are not pinned: see README.md."""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import testbed
from calibration.iq import measure_iq
from calibration.profile import load_profile
from testbed.apps.rebuilding import rebuild_report
from testbed.rig.released_panel import as_begun
from testbed.store.marker import MARKER_FORMAT, RELEASED_MARKERS
from testbed.store.run_folder import RunFolder
from tests.released.read_back import READERS, expected_file, read_back

RELEASED = Path(__file__).with_name("0.1.0")
SOURCE = Path(testbed.__file__).parents[1]
UNRELEASED_KINDS = {"arrays", "set of points", "pattern origin", "transmitter"}
"""Kinds of record that no release has written yet."""
WITH_REPORTS = [name for name in READERS if RunFolder.is_one(RELEASED / name)]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy to work in, in another place than where it was written."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "stored"))
    return Path.cwd()


def losses(expected, read, place=""):
    """Each value of `expected` that `read` lacks or has otherwise. Fields that were added since are no loss."""
    if isinstance(expected, dict) and isinstance(read, dict):
        for key, value in expected.items():
            yield from losses(value, read[key], f"{place}.{key}") if key in read else [f"{place}.{key} is gone"]
    elif isinstance(expected, list) and isinstance(read, list) and len(expected) == len(read):
        for index, pair in enumerate(zip(expected, read, strict=True)):
            yield from losses(*pair, f"{place}[{index}]")
    elif expected != read:
        yield f"{place} was {expected!r:.200} and is now {read!r:.200}"


def defined_kinds():
    packages = ("calibration", "firmware_interface", "sim", "testbed")
    texts = (path.read_text("utf-8") for package in packages for path in (SOURCE / package).rglob("*.py"))
    nodes = (node for text in texts if "Format(" in text for node in ast.walk(ast.parse(text)))
    return {marker.kind for marker in (MARKER_FORMAT, *RELEASED_MARKERS.values())} | {
        node.args[0].value
        for node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("JsonFormat", "ModelFormat")
        and isinstance(node.args[0], ast.Constant)
    }


def test_every_kind_of_record_has_an_example_of_its_first_version():
    records = [path for pattern in ("*.json", ".live") for path in RELEASED.rglob(pattern)]
    tables = [json.loads(path.read_bytes()) for path in records if path.parent.name != "expected"]
    assert {table["kind"] for table in tables if table.get("version") == 1} == defined_kinds() - UNRELEASED_KINDS


def test_every_example_is_read():
    assert {expected_file(RELEASED, name) for name in READERS} == set((RELEASED / "expected").iterdir())
    assert {path.name for path in RELEASED.iterdir()} - set(READERS) == {"expected", "pattern.csv"}


@pytest.mark.parametrize("name", READERS)
def test_it_opens_with_every_value_that_the_release_read(name):
    expected = json.loads(expected_file(RELEASED, name).read_bytes())
    # A rig file that leaves this key out gets today's default, which the changelog says. A run keeps its recorded one.
    for file, rig in (expected if name == "twin" else {name: expected}).items():
        if file.endswith(".toml") and "sim" in rig:
            assert "static_reflection" not in (RELEASED / ("twin" if name == "twin" else "") / file).read_text()
            del rig["sim"]["panel"]["static_reflection"]
    assert not list(losses(expected, read_back(RELEASED, name)))


def test_a_twins_channel_does_not_depend_on_the_default_panel():
    twin, channels = testbed.load_rig(RELEASED / "twin" / "twin.toml"), []
    table = twin.to_table()
    table["sim"]["panel"]["static_reflection"] = [0, 0.5]
    for settings in (twin, twin.from_table(table, "as released")):
        with testbed.open_rig(settings) as rig:
            patterns = rig.panel.layout.random_patterns(np.random.default_rng(0), 4)
            channels.append([testbed.hidden_truth(rig).channel(pattern) for pattern in patterns])
    assert channels[0] == channels[1]


@pytest.mark.parametrize("name", WITH_REPORTS)
def test_its_report_is_rebuilt_and_its_data_is_left_alone(name, stored, monkeypatch):
    # Each figure is built from the data. Rendering it would take ten times as long, and has its own tests.
    monkeypatch.setattr(Figure, "get_layout_engine", lambda figure: None)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: Path(path).touch())
    assert "<img" in rebuild_report(stored / name).read_text("utf-8")
    for path in (RELEASED / name).rglob("*"):
        assert path.is_dir() or path.read_bytes() == (stored / path.relative_to(RELEASED)).read_bytes()


@pytest.mark.parametrize("name", ["trained-model", "traced-model", "finetuned-model", "autoencoder-paper/link"])
def test_a_model_carries_a_frame(name):
    modem = testbed.Modem(RELEASED / name)
    (frame,) = modem.demodulate(np.pad(modem.modulate(b"still here"), 300))
    assert (frame.payload, frame.crc_ok) == (b"still here", True)


def test_each_recording_replays_to_the_counts_of_its_row():
    rows = testbed.load_run(RELEASED / "recorded-run").results
    assert rows["symbol_errors"].any()
    for row in rows.to_dict("records"):
        tally = testbed.replay(RELEASED / f"recorded-run/recordings/point-{row['point']:06}.sigmf-meta").tally
        counts = ("symbols", "symbol_errors", "bits", "bit_errors", "frames_sent", "frames_lost", "frames_bad_crc")
        assert {name: getattr(tally, name) for name in counts} == {name: row[name] for name in counts}


def gain_over_plain_db(rig_file, pattern):
    """Of anything that an experiment can name as its pattern."""
    experiment = {"measure": "power", "grid": {"pattern": ["plain", pattern]}}
    plain, shown = testbed.run_experiment(experiment, rig=rig_file, workers=1, report=False).results["power_dbfs"]
    return shown - plain


@pytest.mark.parametrize("search", ["search", "corrected-search"])
@pytest.mark.parametrize("rig_file", ["poor-radios.toml", "poor-radios-corrected.toml"])
def test_a_search_keeps_its_gain(stored, search, rig_file):
    stated_db = testbed.load_search(search).gain_db
    as_searched = as_begun(testbed.load_rig(rig_file), Path(search))
    assert gain_over_plain_db(as_searched, f"./{search}") == pytest.approx(stated_db, abs=1)


def test_the_selector_and_a_search_from_the_killed_one_find_as_good_a_beam(stored):
    with testbed.open_rig("small-panel.toml") as rig:
        found = testbed.search_rig(rig, start="killed-search", budget=16)
    assert found.gain_db > 1  # the direct path is open, and the panel small
    assert gain_over_plain_db("small-panel.toml", "selector") == pytest.approx(found.gain_db, abs=0.3)


def test_the_classifier_tells_its_scenes_apart(stored):
    for label, obstruction_db in (("open", 0), ("blocked", 30)):
        keys = {"sim.room.obstruction_db": obstruction_db}
        with (
            testbed.open_rig(testbed.load_rig("small-panel.toml").with_keys(keys)) as rig,
            testbed.Sounder(rig, "classifier") as sounder,
        ):
            assert sounder.snapshot().label == label


@pytest.mark.parametrize(
    ("plain", "corrected"),
    [("poor-radios.toml", "poor-radios-corrected.toml"), ("twin/twin.toml", "twin/twin-corrected.toml")],
)
def test_the_profile_removes_the_image_on_its_rig_and_on_its_twin(stored, plain, corrected):
    profile, images = load_profile("calibration/profile.json"), []
    for rig_file, is_corrected in ((plain, False), (corrected, True)):
        with testbed.open_rig(rig_file) as rig:
            rig.panel.set_pattern(profile.best_pattern(is_corrected))
            images.append(measure_iq(rig).rx_image.value)
    assert images[0] == pytest.approx(profile.iq.rx_image.value, rel=0.05)
    assert abs(images[1]) < 0.05 * abs(images[0])


@pytest.mark.parametrize("measure", ["errors", "power", "scenario"])
@pytest.mark.parametrize("experiment", ["{measure}.toml", "killed-{measure}-run/experiment.toml"])
def test_a_killed_run_resumes_and_keeps_its_rows_and_patterns(stored, measure, experiment):
    folder = Path(f"killed-{measure}-run")
    before, old_lines = testbed.load_run(folder), (folder / "results.csv").read_bytes()
    old_choices, waiting = before.choices, [json.loads(path.read_bytes()) for path in folder.glob(".waiting/*")]
    assert 0 < before.missing_points < before.record.points

    run = testbed.run_experiment(experiment.format(measure=measure), folder, workers=1, report=False)
    assert run.results["point"].tolist() == list(range(run.record.points)) and run.faults.empty
    assert (folder / "results.csv").read_bytes().startswith(old_lines)
    for row in waiting:
        assert run.results.loc[row["point"], list(row)].to_dict() == row
    assert all(choice in run.choices for choice in old_choices)
    if measure == "errors":
        assert set(run.results["pattern_hex"]) == {old_choices[0].pattern_hex}
        assert (abs(run.results["esn0_db"] - run.results["target_esn0_db"]) < 1).all()
    assert run.record.starts[:-1] == before.record.starts
