"""Axes of the user's, settings as axes, and patterns that follow them or are held."""

import builtins
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pexpect
import pytest

from testbed import (
    DeviceError,
    InputError,
    MeasurementError,
    estimate_experiment,
    load_rig,
    load_run,
    open_rig,
    run_experiment,
)
from testbed.experiments.job import load_job
from testbed.experiments.summary import summarise

SIM = load_rig("sim")
WITH_TABLE = SIM.with_keys({"instruments.turntable.device": "sim", "instruments.positioner.device": "sim"})
WITH_EVE = SIM.with_keys({"receivers.eve": {"position_m": [-0.6, 0, 2.5]}})
PLACES = [[-0.6, 0, 2], [0.2, 0, 2], [1.0, 0, 2]]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.experiments.bench.FIRST_RETRY_WAIT_S", 0)

    def run_into(experiment, name="run", **options):
        experiment = {"measure": "power", "search_budget": 32} | experiment
        return run_experiment(experiment, tmp_path / name, **{"workers": 1, "report": False} | options)

    return run_into


def stop_after(points):
    def progress(task, done, total):
        if (task, done) == ("Measuring points", points):
            raise KeyboardInterrupt

    return progress


def test_a_slow_axis_is_set_on_a_change_and_again_after_a_fault_a_reopening_and_a_resume(run):
    turns, faults = [], [DeviceError("unplugged")]

    def measure(rig, point):
        if point.number == 1 and faults:
            raise faults.pop()
        return {"at_deg": rig.instruments["turntable"].angle_deg()}

    def turn(rig, angle_deg):
        assert not rig.tx.is_transmitting()
        turns.append(angle_deg)
        rig.instruments["turntable"].turn(angle_deg)

    grid = {"tx_gain_db": [-30, -20], "angle_deg": [10, 20]}
    experiment = {"measure": measure, "grid": grid, "set": {"angle_deg": turn}}
    with pytest.raises(KeyboardInterrupt):
        run(experiment, rig=WITH_TABLE, progress=stop_after(3))
    done = run(experiment, rig=WITH_TABLE)
    assert turns == [10, 10, 20, 20] and list(done.faults.recovered) == [1]
    rooms = experiment | {"grid": {"angle_deg": [10, 20], "sim.seed": [1, 2]}, "slowest": ["angle_deg"]}
    for rows in (done.results, run(rooms, "rooms", rig=WITH_TABLE).results):
        assert list(rows.at_deg) == list(rows.angle_deg) == [10, 10, 20, 20]


def test_a_search_follows_the_turntable_unless_it_is_held(run):
    experiment = {"grid": {"angle_deg": [-20, 0, 20], "pattern": "search"}, "set": {"angle_deg": "turntable.turn"}}
    following = run(experiment, "following", rig=WITH_TABLE)
    held = run(experiment | {"hold": {"angle_deg": 0}}, "held", rig=WITH_TABLE)
    assert [choice.conditions["angle_deg"] for choice in following.choices] == [-20, 0, 20]
    assert len(held.choices) == held.results.pattern_hex.nunique() == 1
    losses_db = following.results.power_dbfs - held.results.power_dbfs
    assert abs(losses_db[1]) < 1.5 and losses_db[[0, 2]].min() > 3


def test_what_a_setter_does_to_the_radios_and_the_panel_holds_at_each_of_its_points(run):
    def steer(rig, value):
        rig.panel.set_pattern(np.arange(256).reshape(16, 16) < value)
        rig.tx.set_gain(-20 - value)
        rig.rx.set_frequency(rig.settings.frequency_hz + 1e3 * value)

    def found(rig, point):
        offset_hz = rig.rx.settings().frequency_hz - rig.tx.settings().frequency_hz
        return {"on": rig.panel.read_pattern().sum(), "offset_khz": round(offset_hz / 1e3)}

    experiment = {"measure": found, "grid": {"n": [5, 0, 9], "repeats": 2}, "set": {"n": steer}}
    rows = run(experiment).results
    assert list(rows.on) == list(rows.offset_khz) == list(-20 - rows.tx_gain_db) == [5, 5, 0, 0, 9, 9]
    assert "pattern" not in rows and rows.pattern_hex.nunique() == 3
    with pytest.raises(InputError, match="the setter of n shows a pattern, and so does grid"):
        run(experiment | {"grid": {"n": [1], "pattern": "bench"}}, "both")


def test_a_setter_that_retunes_the_rig_gives_the_rows_of_that_carrier(run):
    setter = {"channel": lambda rig, channel: rig.set_frequency(5e9 + 5e6 * channel)}
    own = run({"grid": {"channel": [40, 160], "pattern": "bench"}, "set": setter}).results
    ours = run({"grid": {"frequency_hz": [5.2e9, 5.8e9], "pattern": "bench"}}, "ours").results
    assert own.drop(columns=["channel", "finished_at"]).equals(ours.drop(columns="finished_at"))


def test_a_setter_may_start_a_jammer_for_a_built_in_measurement(run):
    def jam(rig, is_on):
        if is_on:
            rig.transmitters["jammer"].transmit(0.2 * np.random.default_rng(0).normal(size=(8192, 2)) @ [1, 1j])

    rig = SIM.with_keys({"transmitters.jammer": {"position_m": [0.4, 0, 1.5], "gain_db": -40}})
    grid = {"jammed": [True, False], "repeats": 2, "pattern": "bench"}
    experiment = {"measure": "errors", "stop": {"symbols": 8000}, "grid": grid, "set": {"jammed": jam}}
    esn0_db = run(experiment, rig=rig).results.esn0_db.fillna(0)
    assert esn0_db[:2].max() < esn0_db[2:].min() - 3


def test_a_person_is_asked_once_for_each_value_in_silence_and_again_after_a_resume(run, monkeypatch):
    asked = []
    grid = {"tx_gain_db": [-30, -20], "door": ["open", "shut"]}
    experiment = {"grid": grid, "ask": {"door": "Leave the door {value}"}}
    with open_rig("sim") as rig:
        monkeypatch.setattr(builtins, "input", lambda text: asked.append((text[:19], rig.tx.is_transmitting())))
        with pytest.raises(KeyboardInterrupt):
            run(experiment, rig=rig, progress=stop_after(3))
        assert list(run(experiment, rig=rig).results.door) == ["open", "open", "shut", "shut"]
    assert asked == [(f"Leave the door {state}", False) for state in ("open", "shut", "shut")]


def test_a_terminal_waits_for_each_answer_and_without_one_the_run_says_so(tmp_path):
    (tmp_path / "x.toml").write_text('measure = "power"\ngrid.height_m = [1, 2]\nask.height_m = "Raise it"')
    program = "import testbed; testbed.run_experiment('x.toml', report=False)"
    terminal = pexpect.spawn(sys.executable, ["-c", program], cwd=tmp_path, timeout=120)
    terminal.expect(r"Raise it \(height_m = 1\)")
    terminal.send("\n\n")
    terminal.expect(r"height_m = 2")
    assert terminal.expect([pexpect.EOF, pexpect.TIMEOUT], timeout=0.5) == 1
    terminal.sendeof()
    terminal.expect("nobody can answer here")
    terminal.expect(pexpect.EOF)
    assert list(load_run(tmp_path / "runs/x").results.height_m) == [1]


def test_a_bench_axis_steers_the_beam_and_moves_nothing_on_any_rig(run):
    steering = {"grid": {"bench.rx_m": PLACES, "pattern": ["bench", "plain"]}}
    with open_rig("sim") as rig:
        rows = run(steering, rig=rig).results
        assert rig.settings.bench == SIM.bench
    steered, plain = rows.power_dbfs[::2].to_numpy(), rows.power_dbfs[1::2].to_numpy()
    assert np.ptp(plain) < 0.5 and steered[1] > steered[[0, 2]].max() + 6
    following = run(steering | {"set": {"bench.rx_m": "positioner.move"}}, "following", rig=WITH_TABLE).results
    assert following.power_dbfs[::2].min() > steered[1] - 5


def test_a_released_run_that_swept_the_bench_resumes_with_its_antenna_moving(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("released-bench-sweep"), tmp_path / "run")
    released = load_run(folder).results
    lines = (folder / "results.csv").read_bytes().splitlines(True)
    for kept in (2, 3):  # the second time, this release has written to the folder
        (folder / "results.csv").write_bytes(b"".join(lines[:kept]))
        rows = run_experiment(folder / "experiment.toml", folder, workers=1, report=False).results
        assert list(rows.power_dbfs) == pytest.approx(list(released.power_dbfs), abs=0.5)
    assert np.ptp(released.power_dbfs) > 6


def test_any_setting_is_an_axis(run):
    def found(rig, point):
        told = {"rate_hz": rig.rx.settings().sample_rate_hz, "rows": rig.panel.layout.rows, "name": rig.rx.key}
        return told | {"eve_db": rig.receivers["eve"].settings().gain_db, "asked": point.experiment.stop.readings}

    grid = {"sample_rate_hz": [2e6, 8e6], "panel.rows": [8, 16], "receiver": ["rx", "eve"], "stop.readings": [1, 3]}
    grid |= {"receivers.eve.gain_db": [30, 35]}
    rows = run({"measure": found, "grid": grid}, rig=WITH_EVE).results
    for axis, column in zip(grid, ["rate_hz", "rows", "name", "asked", "eve_db"], strict=True):
        assert list(rows[axis]) == list(rows[column]) and rows[axis].nunique() == 2
    searched = run({"grid": {"pattern": "search:random", "search_budget": [16, 24]}}, "budgets")
    assert [choice.readings for choice in searched.choices] == [16, 24]
    frames = {"measure": "errors", "grid": {"payload_bytes": [100, 400], "stop.symbols": 1}}
    short, long = run(frames, "frames").results.symbols
    assert long == pytest.approx(4 * short, rel=0.05)


def test_no_panel_is_a_pattern_that_all_off_beats(run):
    done = run({"grid": {"repeats": 2, "pattern": ["no-panel", "plain"]}, "compare": ["no-panel"]})
    without, plain = done.results.groupby("pattern").power_dbfs.mean()
    assert plain - without > 3 and done.choices[0].over_plain.db == pytest.approx(without - plain, abs=1)
    assert list(done.results.pattern_hex.isna()) == [True, True, False, False]


def test_without_a_simulated_bench_a_person_carries_the_panel(run, monkeypatch):
    asked = []
    with open_rig("sim") as rig:
        stage, rig.stage = rig.stage, None

        def carry(request):
            asked.append(request.split()[0])
            stage.set_panel_present(asked[-1] == "Put")

        monkeypatch.setattr(builtins, "input", carry)
        rows = run({"grid": {"frequency_hz": [5.5e9, 5.6e9], "pattern": ["plain", "no-panel"]}}, rig=rig).results
    assert asked == ["Put", "Take"] and rows.power_dbfs[:2].min() > rows.power_dbfs[2:].max()


OWN_RECEIVER = """
import numpy as np
from testbed import Capture, RadioRanges, RadioSettings, Range, Receiver

class Stick(Receiver):
    def __init__(self, setup):
        super().__init__(setup.name)
        self.now = {"frequency_hz": setup.frequency_hz, "sample_rate_hz": setup.sample_rate_hz, "gain_db": 0}

    def settings(self): return RadioSettings(**self.now)
    def ranges(self): return RadioRanges(Range(24e6, 60e6), Range(1e5, 3e6), Range(80, 100))
    def _set_gain(self, value): self.now["gain_db"] = value
    def _set_frequency(self, value): self.now["frequency_hz"] = value
    def _set_sample_rate(self, value): self.now["sample_rate_hz"] = value

    def _capture(self, samples):
        iq = np.random.default_rng(0).normal(0, 0.01, (samples, 2)) @ [1, 1j]
        return Capture(iq.astype(np.complex64), False, False, self.settings(), 0.0)
"""


def test_a_lone_receiver_of_the_users_is_swept_within_its_own_ranges(run, tmp_path):
    (tmp_path / "stick.py").write_text(OWN_RECEIVER)
    devices = {"tx": {"device": "none"}, "panel": {"device": "none"}, "rx": {"device": f"{tmp_path}/stick.py:Stick"}}
    rig = SIM.with_keys(devices | {"frequency_hz": 30e6, "sample_rate_hz": 2e6})
    experiment = {"measure": lambda rig, point: {"tuned_hz": rig.rx.settings().frequency_hz}}
    rows = run(experiment | {"grid": {"frequency_hz": [25e6, 50e6], "rx_gain_db": 90}}, rig=rig).results
    assert list(rows.tuned_hz) == [25e6, 50e6] and set(rows.rx_gain_db) == {90}
    for grid in ({"frequency_hz": [25e6, 100e6]}, {"rx_gain_db": 40}):
        with pytest.raises(InputError, match="That is the range of rx"):
            run(experiment | {"grid": grid}, "outside", rig=rig)
    with pytest.raises(InputError, match="needs a transmitter"):
        run({"measure": "errors"}, "outside", rig=rig)
    assert not (tmp_path / "outside").exists()


def test_patterns_may_be_functions_methods_and_codebooks_and_the_folder_repeats_them(run, tmp_path):
    def stripes(rig, point):
        rig.tx.set_gain(-60)
        return np.tile(np.arange(16) % point["period"] == 0, (16, 1))

    def best_of_few(measure, layout, frequency_hz, budget, rng):
        return max(layout.random_patterns(rng, budget), key=measure)

    np.save(tmp_path / "book.npy", book := np.random.default_rng(0).random((3, 16, 16)) < 0.5)
    done = run({"grid": {"pattern": [stripes, best_of_few, tmp_path / "book.npy"], "period": [2, 4]}})
    assert done.record.axes["pattern"] == ["stripes", "best_of_few", "book", "book-2", "book-3"]
    hexes = list(done.results.pattern_hex)
    assert hexes[:2] == ["0x" + "A" * 64, "0x" + "8" * 64] and hexes[2] == hexes[3]
    assert hexes[4::2] == [SIM.layout.pattern_to_hex(pattern) for pattern in book]
    assert set(done.results.tx_gain_db) == {SIM.tx_gain_db}
    again = run_experiment(done.folder / "experiment.toml", tmp_path / "again", workers=1, report=False)
    assert again.results.drop(columns="finished_at").equals(done.results.drop(columns="finished_at"))


@pytest.mark.parametrize(
    ("keys", "experiment"),
    [
        ({"panel": {"device": "none"}}, {"grid": {"tx_gain_db": [-16, -10]}}),
        (
            {"panel": {"device": "none"}},
            {"measure": "errors", "grid": {"tx_gain_db": [-16, -10]}, "stop": {"symbols": 1}},
        ),
        ({"panel.states": 4}, {"grid": {"pattern": [np.eye(16, dtype=int), "search"]}}),
        (
            {"panel.rows": 8, "panel.tiles": [{"position_m": [0, up_m, 0]} for up_m in (0.06, -0.06)]},
            {"grid": {"pattern": ["plain", "bench"]}},
        ),
        (
            {"tx.device": "none", "rx.device": "none", "instruments.analyser.device": "sim"},
            {"grid": {"pattern": ["plain", "search"], "frequency_hz": 5.6e9}},
        ),
        (
            {
                "frequency_hz": 28e9,
                "tx.converter.lo_hz": 24e9,
                "rx.converter.lo_hz": 24e9,
                "sim.channel.cable_loss_db": 60,
            },
            {"grid": {"frequency_hz": 28.01e9, "tx_gain_db": [-26, -20]}},
        ),
    ],
    ids=["no panel", "errors without a panel", "four states", "tiles", "an analyser", "converters"],
)
def test_a_sweep_runs_on_any_bench_and_its_folder_repeats_it(run, tmp_path, keys, experiment):
    done = run(experiment, rig=SIM.with_keys(keys))
    power = "s21_db" if "instruments.analyser.device" in keys else "power_dbfs"
    level_db = done.results["esn0_db" if "stop" in experiment else power]
    assert level_db[1] > level_db[0] + 3
    again = run_experiment(done.folder / "experiment.toml", tmp_path / "again", workers=1, report=False)
    assert again.results.drop(columns="finished_at").equals(done.results.drop(columns="finished_at"))


def test_a_recording_names_a_pattern_of_four_states_and_none_without_a_panel(run):
    experiment = {"measure": "errors", "record": True, "stop": {"symbols": 1}, "slowest": ["repeats"]}
    done = run(
        experiment | {"grid": {"pattern": ["random", "no-panel"], "repeats": 2}}, rig=SIM.with_keys({"panel.states": 4})
    )
    recorded = [json.loads(path.read_text()) for path in sorted(done.folder.glob("recordings/*.sigmf-meta"))]
    assert [each["captures"][0]["ris:pattern_hex"] for each in recorded] == [done.results.pattern_hex[0], ""] * 2


def test_several_receivers_are_read_from_one_showing_as_each_is_alone(run):
    grid = {"pattern": "bench", "tx_gain_db": -10}
    both = run({"receivers": ["rx", "eve"], "grid": grid}, rig=WITH_EVE).results.iloc[0]
    alone = run(
        {"grid": grid | {"receiver": ["rx", "eve"]}, "hold": {"receiver": "rx"}}, "alone", rig=WITH_EVE
    ).results.power_dbfs
    assert [both.rx_power_dbfs, both.eve_power_dbfs] == pytest.approx(list(alone), abs=0.5)
    assert alone[0] > alone[1] + 6


def test_own_axes_keep_their_order_through_the_stored_file(run, tmp_path):
    grid = {"z_m": {"start": 1, "stop": 2, "step": 1}, "a": ["x", "y"], "place_m": PLACES[:2]}
    done = run({"measure": lambda rig, point: {"right_m": point["place_m"].pop(0)}, "grid": grid})
    assert list(done.record.axes)[-3:] == list(grid)
    assert list(done.results.right_m) == [json.loads(place)[0] for place in done.results.place_m]
    assert list(load_job(done.folder / "experiment.toml")[1].axes.items()) == list(done.record.axes.items())


def test_a_dry_run_calls_no_setter_and_says_what_it_left_out():
    experiment = {"measure": lambda rig, point: {"h": np.zeros(10**5)}, "grid": {"n": [1, 2]}}
    estimate = estimate_experiment(experiment | {"set": {"n": lambda rig, value: 1 / 0}})
    assert estimate.left_out == ("setting n",) and 3e6 < estimate.disk_bytes[0] < 3.2e6
    assert estimate_experiment(experiment, rig="emulated").left_out == ("measuring with function",)


def own(rig, point):
    return {}


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"grid": {"angle_deg": [0, 1]}}, "unknown key grid.angle_deg.*needs a function in `set`"),
        ({"measure": own, "grid": {"tx_gain": [0, 1]}}, "Did you mean tx_gain_db"),
        ({"measure": own, "grid": {"n": [1, np.nan]}}, "grid.n holds a value that a run cannot store"),
        ({"measure": own, "grid": {"n": [own]}}, "sweep its name"),
        ({"measure": own, "grid": {"point": [1]}}, "other than point"),
        ({"measure": lambda rig: {}}, r"has to take \(rig, point\)"),
        ({"measure": "evm"}, "measure = 'evm' is not valid"),
        ({"measure": "nowhere.py:evm"}, "cannot be loaded"),
        ({"measure": own, "beside": "eve"}, "needs a device `eve`"),
        ({"grid": {"pattern": lambda layout: 0}}, "or as a search method"),
        ({"set": {"angle_deg": own}}, "`set` names angle_deg, which is not an axis"),
        ({"grid": {"n": [1]}, "set": {"n": "turntable.turn"}}, r"add \[instruments.turntable\]"),
        ({"grid": {"tx_gain_db": [-20]}, "set": {"tx_gain_db": own}}, "set by the run itself"),
        ({"hold": {"tx_gain_db": -20}}, "hold.tx_gain_db is not needed"),
        ({"grid": {"payload_bytes": [10, 20]}}, 'applies to measure = "errors"'),
        ({"grid": {"search_budget": [16, 32]}}, "no pattern is searched for"),
        ({"grid": {"stop.readings": [1, 0]}}, "stop.readings = 0 is not valid"),
        ({"grid": {"sample_rate_hz": [4e6, 1e8]}}, "grid.sample_rate_hz"),
        ({"grid": {"receiver": ["rx", "bob"]}}, "'bob' is no receiver"),
        ({"receivers": ["rx", "bob"]}, "no receiver or analyser `bob`"),
        ({"grid": {"profile": ["a", "b"]}}, "profile cannot be swept"),
    ],
)
def test_a_mistake_is_named_before_a_folder_is_made(run, tmp_path, experiment, message):
    with pytest.raises(InputError, match=message):
        run(experiment)
    assert not (tmp_path / "run").exists()


def test_the_summary_says_where_each_pattern_was_chosen(run):
    grid = {"angle_deg": [-5, 5], "pattern": "search:random"}
    experiment = {"grid": grid, "set": {"angle_deg": "turntable.turn"}, "search_budget": 16}
    each = " ".join(summarise(run(experiment, rig=WITH_TABLE)))
    assert "(16 readings, at angle −5°) gains" in each and "(16 readings, at angle 5°) gains" in each
    held = " ".join(summarise(run(experiment | {"hold": {"angle_deg": 0}}, "held", rig=WITH_TABLE)))
    assert "(16 readings, at angle 0°) gains" in held


def test_an_axis_whose_setter_was_forgotten_is_named(run, caplog):
    def measure(rig, point):
        return {"twice_m": 2 * point["read_m"]}

    run({"grid": {"angle_deg": [0, 10], "read_m": [1, 2], "trial": [1, 2]}, "measure": measure})
    (message,) = caplog.messages
    assert message.startswith("Nothing sets angle_deg")


def test_the_first_point_that_fails_is_told_at_once(run, caplog):
    def measure(rig, point):
        raise MeasurementError("the cable is out")

    assert run({"grid": {"repeats": 3}, "measure": measure}).missing_points == 3
    (message,) = caplog.messages
    assert message.startswith("point 0 failed") and "the cable is out" in message


def test_a_range_without_a_step_is_refused_as_a_range(run):
    with pytest.raises(InputError, match=r"num.*step"):
        run({"grid": {"angle_deg": {"start": 0, "stop": 9, "num": 3}}, "set": {"angle_deg": "turntable.turn"}})
