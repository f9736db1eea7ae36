"""A search's pattern reaches the same elements, or is refused, whatever has changed on the rig since."""

import copy
import pickle
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import testbed
from calibration.corrections import CorrectedPanel, Corrections
from calibration.wiring_faults import WIRINGS
from firmware_interface.errors import InputError
from sim.truth import hidden_truth
from testbed.experiments.job import load_job
from testbed.rig.found_pattern import FoundPattern, Origin, for_panel
from testbed.rig.released_panel import as_begun
from testbed.surface.named_patterns import pattern_on_rig, pattern_source
from testbed.surface.rooms import Room

RELEASED = Path(__file__).parents[3] / "released" / "0.1.0"
UNCORRECTED, CORRECTED = RELEASED / "poor-radios.toml", RELEASED / "poor-radios-corrected.toml"
RIG_OF_SEARCH = {RELEASED / "search": UNCORRECTED, RELEASED / "corrected-search": CORRECTED}
every_search_on_every_rig = pytest.mark.parametrize(
    ("folder", "rig_file"), list(product(RIG_OF_SEARCH, (UNCORRECTED, CORRECTED))), ids=lambda path: path.stem
)


def commands(rig_file, pattern):
    """What the panel's controller receives."""
    with testbed.open_rig(rig_file) as rig:
        rig.panel.set_pattern(pattern)
        return hidden_truth(rig).air.pattern.tolist()


def commands_found(folder):
    return commands(RIG_OF_SEARCH[folder], np.array(testbed.load_search(folder).pattern))


def commands_of_experiment(rig_file, pattern, **grid):
    job, plan = load_job({"grid": {"pattern": pattern, **grid}}, rig_file)
    with testbed.open_rig(rig_file) as rig:
        return commands(rig_file, np.array(job.rule_at(plan[0].values).pattern(rig, job.view(plan[0]))))


def run(rig_file, pattern, out, **keys):
    experiment = {"measure": "power", "grid": {"pattern": pattern}, **keys}
    return testbed.run_experiment(experiment, out, rig=rig_file, workers=1, report=False)


@every_search_on_every_rig
def test_a_commands_pattern_option_converts_as_an_experiment_does(folder, rig_file):
    with testbed.open_rig(rig_file) as rig:
        shown = pattern_on_rig(pattern_source(str(folder)), rig, seed=0)
    assert np.array_equal(commands(rig_file, shown), commands_of_experiment(rig_file, str(folder)))


def test_every_change_of_wiring_keeps_the_commands():
    keys = {"panel.rows": 3, "panel.columns": 5}
    with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)) as rig:
        layout, rng = rig.panel.layout, np.random.default_rng(0)

        def sent(pattern, wiring):
            CorrectedPanel(rig.panel, Corrections(5.53e9, wiring=wiring)).set_pattern(np.array(pattern))
            return rig.panel.read_pattern().tolist()

        for before, after in product(WIRINGS, repeat=2):
            found = FoundPattern.of(rng.random(layout.shape) < 0.5, Origin(layout, 5.53e9, before))
            assert sent(for_panel(found, layout, after), after) == sent(found, before)


@every_search_on_every_rig
def test_an_experiment_converts_a_folder_and_a_loaded_pattern(folder, rig_file):
    for pattern in (folder, testbed.load_search(folder).pattern):
        assert commands_of_experiment(rig_file, pattern) == commands_found(folder)


def test_a_search_from_before_calibration_keeps_its_gain_in_a_run(tmp_path):
    found = testbed.load_search(RELEASED / "search")
    as_searched = as_begun(testbed.load_rig(CORRECTED), RELEASED / "search")
    plain, shown = run(as_searched, ["plain", RELEASED / "search"], tmp_path).results["power_dbfs"]
    assert shown - plain == pytest.approx(found.gain_db, abs=0.5)


@every_search_on_every_rig
def test_a_result_is_converted_whole_and_saved_so(folder, rig_file, tmp_path):
    found = testbed.load_search(folder)
    with testbed.open_rig(rig_file) as rig:
        converted = testbed.load_search(found.for_rig(rig).save(tmp_path)).for_rig(rig)
    assert commands(rig_file, np.array(converted.pattern)) == commands_found(folder)
    assert commands(rig_file, converted.readings[0].pattern) == commands(
        RIG_OF_SEARCH[folder], found.readings[0].pattern
    )
    assert converted.channel.power(converted.pattern) == pytest.approx(found.channel.power(found.pattern))


@pytest.mark.parametrize(("folder", "rig_file"), [("search", CORRECTED), ("corrected-search", UNCORRECTED)])
@pytest.mark.parametrize("method", ["channel-fit", "greedy"])
def test_a_start_is_converted(folder, rig_file, method):
    earlier = testbed.load_search(RELEASED / folder)
    with testbed.open_rig(rig_file) as rig:
        found = testbed.search_rig(rig, start=earlier, budget=16, method=method)
    assert found.gain_db > earlier.gain_db - 1


def test_a_search_with_the_rigs_meter_records_the_rig():
    with testbed.open_rig(CORRECTED) as rig, testbed.PowerMeter(rig) as meter:
        found = testbed.search_pattern(meter, rig.panel.layout, 5.53e9, budget=16, method="random")
    assert commands_of_experiment(UNCORRECTED, found.pattern) == commands(CORRECTED, np.array(found.pattern))


def test_a_search_of_unknown_wiring_is_refused_only_where_a_correction_is_involved(tmp_path):
    room = Room()
    found = testbed.search_pattern(room, room.layout, 5.53e9, budget=16, method="random", out=tmp_path)
    assert commands_of_experiment(UNCORRECTED, tmp_path) == found.pattern.tolist()
    with pytest.raises(InputError, match="does not record whether it ran with that correction"):
        commands_of_experiment(CORRECTED, tmp_path)
    with pytest.raises(InputError, match="rig_record"):
        testbed.search_pattern(room, room.layout, 5.53e9, start=RELEASED / "corrected-search")


def test_a_drawn_pattern_is_never_converted():
    drawn = np.tri(16, dtype=bool)
    assert commands_of_experiment(CORRECTED, drawn) == np.fliplr(drawn).tolist()


def test_the_copy_in_a_released_run_is_converted_if_it_came_from_a_search(tmp_path):
    for name, label, from_search in (("recorded-run", "search-2", True), ("killed-power-run", "pattern", False)):
        path = shutil.copytree(RELEASED / name, tmp_path / name) / "inputs" / f"{label}.csv"
        stored = np.loadtxt(path, delimiter=",").astype(bool)
        rig = testbed.load_rig(CORRECTED).with_keys(
            dict(zip(("panel.rows", "panel.columns"), stored.shape, strict=True))
        )
        job, _ = load_job({"grid": {"pattern": path}}, rig)
        assert not np.array_equal(stored, np.fliplr(stored))
        assert np.array_equal(job.inputs.items[label], np.fliplr(stored) if from_search else stored)


def test_another_carrier_is_refused_unless_a_sweep_spans_the_searchs_own():
    folder = RELEASED / "search"
    assert commands_of_experiment(UNCORRECTED, folder, frequency_hz=[5.4e9, 5.7e9]) == commands_found(folder)
    with pytest.raises(InputError, match="another carrier, 5530 MHz, not 5400 MHz"):
        commands_of_experiment(UNCORRECTED, folder, frequency_hz=[5.3e9, 5.4e9])
    with testbed.open_rig(UNCORRECTED) as rig, pytest.raises(InputError, match="another carrier"):
        rig.set_frequency(5.4e9)
        testbed.load_search(folder).for_rig(rig)
    with pytest.raises(InputError, match="too far from 2400 MHz"):
        testbed.search_pattern(Room(), testbed.PanelLayout(), 2.4e9, start=folder)


def test_another_pitch_is_refused():
    wider = testbed.load_rig(UNCORRECTED).with_keys({"panel.pitch_x_m": 0.025})
    with pytest.raises(InputError, match="another panel"):
        commands_of_experiment(wider, RELEASED / "search")
    with testbed.open_rig(wider) as rig, pytest.raises(InputError, match="another panel"):
        testbed.load_search(RELEASED / "search").for_rig(rig)


def test_a_found_pattern_is_an_array_whose_copies_convert_and_whose_changes_are_refused():
    pattern = testbed.load_search(RELEASED / "search").pattern
    plain = np.array(pattern)
    assert type(pattern.sum()) is type(plain.sum()) and (pattern == plain).all() is np.True_
    for duplicate in (pattern.copy(), copy.deepcopy(pattern), pickle.loads(pickle.dumps(pattern))):
        assert commands_of_experiment(CORRECTED, duplicate) == plain.tolist()
    for changed in (np.fliplr(pattern), ~pattern):
        assert commands_of_experiment(UNCORRECTED, changed) == changed.tolist()
        with pytest.raises(InputError, match="for_rig"):
            commands_of_experiment(CORRECTED, changed)


@every_search_on_every_rig
def test_a_script_shows_a_loaded_pattern_on_the_same_elements(folder, rig_file):
    assert commands(rig_file, testbed.load_search(folder).pattern) == commands_found(folder)


@pytest.mark.parametrize(("first", "second"), [(UNCORRECTED, CORRECTED), (CORRECTED, UNCORRECTED)])
def test_a_run_repeated_under_another_wiring_converts_only_what_was_found(first, second, tmp_path):
    folder, drawn = RELEASED / "search", np.tri(16, dtype=bool)
    run(first, [testbed.load_search(folder).pattern, drawn], tmp_path / "first")
    options = {"rig": second, "workers": 1, "report": False}
    again = testbed.run_experiment(tmp_path / "first" / "experiment.toml", tmp_path / "second", **options)
    found, same = map(testbed.PanelLayout().pattern_from_hex, again.results["pattern_hex"])
    assert commands(second, found) == commands_found(folder)
    assert np.array_equal(same, drawn)
    assert commands_of_experiment(first, tmp_path / "second" / "inputs" / "pattern.csv") == commands_found(folder)


@pytest.mark.parametrize(("before", "after"), [(UNCORRECTED, CORRECTED), (CORRECTED, UNCORRECTED)], ids=["on", "off"])
def test_a_search_through_the_users_own_function_learns_its_rigs_wiring(before, after):
    with testbed.open_rig(before) as rig, testbed.PowerMeter(rig) as meter:
        found = testbed.search_pattern(lambda pattern: meter(pattern), rig.panel.layout, 5.53e9, budget=32)
    with testbed.open_rig(after) as rig, testbed.PowerMeter(rig) as meter:
        gain_db = 10 * np.log10(meter(found.pattern) / meter(rig.panel.layout.plain_reflector()))
    assert gain_db == pytest.approx(found.gain_db, abs=0.5)


def test_a_drawn_pattern_from_a_file_without_a_suffix_is_still_drawn_when_its_run_is_repeated(tmp_path):
    drawn = np.tri(16, dtype=bool)
    np.savetxt(tmp_path / "wedge", drawn, "%d", ",")
    run(UNCORRECTED, [tmp_path / "wedge"], tmp_path / "first")
    assert commands_of_experiment(CORRECTED, tmp_path / "first" / "inputs" / "wedge.csv") == np.fliplr(drawn).tolist()
