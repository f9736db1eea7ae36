import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from testbed import InputError, load_model, load_run, overlay_runs, run_experiment
from testbed.apps.rebuilding import rebuild_report
from testbed.experiments.estimate import estimate_experiment
from testbed.experiments.job import load_job
from testbed.experiments.report import figures_of
from testbed.experiments.summary import summarise
from testbed.experiments.tallies import loss_against_theory_db
from testbed.rig import load_rig
from testbed.rig.hosting import host_roles
from testbed.surface.pattern_files import load_pattern_source

BRIEF = {"symbols": 8000}


@pytest.fixture
def run(tmp_path):
    def run_into(experiment, name="run", **options):
        return run_experiment(experiment, tmp_path / name, **{"workers": 1, "report": False} | options)

    return run_into


def test_the_demo_meets_theory_and_is_an_experiment_that_its_folder_repeats(cli, tmp_path, run):
    result = json.loads(cli("demo", "--out", "demo", "--json").stdout)
    demo = load_run(tmp_path / "demo")
    rows = demo.results.assign(loss_db=loss_against_theory_db(demo))
    assert (result["backend"], result["missing_points"], rows.frames_lost.sum()) == ("simulated", 0, 0)
    for scheme in ("qpsk", "learned"):
        telling = rows[(rows.scheme == scheme) & rows.esn0_db.between(3, 13) & (rows.symbol_errors >= 100)]
        assert len(telling) >= 3 and telling.loss_db.abs().max() < 0.4
    assert [choice.label for choice in demo.choices] == ["selector", "search"]
    assert all(choice.over_plain.db > 6 and choice.over_random.db > 10 for choice in demo.choices)
    page = (demo.folder / "report.html").read_text()
    assert all(f'alt="{name}"' in page for name in ("ser", "gains", "patterns", "constellations"))
    before = (demo.folder / "results.csv").read_bytes()
    assert "never overwritten" in cli("demo", "--out", "demo", status=2).stderr
    assert (demo.folder / "results.csv").read_bytes() == before
    again = run(demo.folder / "experiment.toml").results
    assert again.drop(columns="finished_at").equals(demo.results.drop(columns="finished_at"))


@pytest.mark.filterwarnings("ignore:The search has not converged")  # its budget is small, to be quick
def test_a_point_gives_the_same_counts_in_any_order_and_another_seed_does_not(run):
    grid = {"frequency_hz": [5.5e9, 5.53e9], "scheme": ["qpsk", "16qam"], "pattern": ["search", "plain"], "esn0_db": 7}
    experiment = {"grid": grid, "stop": BRIEF, "simulated_point_s": 0, "search_budget": 24}
    in_order, shuffled, reseeded = (
        run(experiment | change, name).results.drop(columns=["point", "finished_at"])
        for name, change in (("a", {}), ("b", {"order": "random"}), ("c", {"seed": 1}))
    )
    keys = ["frequency_hz", "pattern", "scheme"]
    assert not in_order.equals(shuffled)
    assert in_order.sort_values(keys, ignore_index=True).equals(shuffled.sort_values(keys, ignore_index=True))
    assert (in_order.symbol_errors != reseeded.symbol_errors).any()


@pytest.mark.parametrize("every", [1, 2, 3, 7, 50])
def test_references_surround_the_grid_and_displace_none_of_it(every):
    _, plan = load_job({"reference_every": every, "order": "random", "grid": {"tx_gain_db": range(-36, -30)}})
    points = [plan[number] for number in range(len(plan))]
    assert points[0].is_reference and points[-1].is_reference and not points[-2].is_reference
    assert sorted(p.values["tx_gain_db"] for p in points if not p.is_reference) == list(range(-36, -30))
    assert len({point.seed for point in points}) == len(points)


def test_the_order_of_a_grids_keys_changes_nothing():
    axes = [("sim.seed", [1, 2]), ("sim.rx.position_m", [[0, 0, 1], [0, 0, 2]]), ("bench.rx_m", [[0, 0, 1]])]
    first, second = (load_job({"grid": dict(order)})[1] for order in (axes, axes[::-1]))
    assert [list(point.values.items()) for point in first] == [list(point.values.items()) for point in second]


def test_inputs_with_one_name_stay_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_model("qpsk").save("old/net")
    load_model("16qam").save("net")
    job, plan = load_job({"grid": {"scheme": [replace(load_model("bpsk"), name="net"), "old/net", "net", "./net"]}})
    assert [job.inputs.model(scheme).bits for scheme in plan.axes["scheme"]] == [1, 2, 4, 4]
    assert job.inputs.sources == {"net-2": "old/net", "net-3": "net"}


def test_a_point_without_signal_is_recorded_and_the_others_are_measured(run):
    grid = {"pattern": "search", "sim.tx.external_gain_db": [-150, 0]}
    found = run({"measure": "power", "grid": grid, "search_budget": 16})
    assert (list(found.results.point), found.missing_points) == ([1], 1)
    assert "hears no tone" in found.faults.fault.iloc[-1]


def test_a_nodes_own_limits_are_checked_before_the_first_point(run, tmp_path):
    with host_roles("sim", ["tx", "rx", "ris"], "tcp://127.0.0.1:0") as node:
        nodes = {key: {"node": node.address} for key in ("tx", "rx", "panel")}
        rig = load_rig("sim").with_keys(nodes | {"max_tx_gain_db": 0, "allowed_band_hz": [5e9, 6e9]})
        for grid in ({"tx_gain_db": [-30, -5]}, {"frequency_hz": [5.53e9, 5.95e9]}):
            with pytest.raises(InputError, match="tx node's own"):
                run({"grid": grid}, rig=rig)
    assert not (tmp_path / "run/run.json").exists()


def test_figures_keep_a_curve_per_run_and_own_up_to_points_without_frames(run):
    aimed = run({"grid": {"esn0_db": [5, 8, 60]}, "stop": BRIEF}, "aimed")
    stepped = run({"grid": {"tx_gain_db": [-89, -33, -30]}, "stop": BRIEF}, "stepped")
    axes = figures_of([aimed, stepped])["ser"].axes[0]
    assert axes.get_legend_handles_labels()[1] == [
        "QPSK theory",
        "No errors: bound",
        "qpsk, aimed (simulated)",
        "qpsk, stepped (simulated)",
    ]
    assert axes.get_title() == "Not shown: 1 point that lost every frame"
    assert "within 1.5 dB of the target" in " ".join(summarise(aimed))


def test_patterns_keep_the_grids_order_in_a_figure_and_a_codebook_is_numbered(run):
    def drawn(patterns, name):
        found = run({"measure": "power", "order": "random", "grid": {"pattern": patterns}}, name)
        axes = found.figures()["level"].axes[0]
        in_grid_order = found.results.set_index("pattern").power_dbfs[found.record.axes["pattern"]]
        assert list(axes.lines[0].get_ydata()) == list(in_grid_order)
        return axes

    names = ["plain", "bench", "all-on", "stripes:4"]
    assert [label.get_text() for label in drawn(names, "named").get_xticklabels()] == names
    assert len(drawn(np.random.default_rng(0).random((30, 16, 16)) < 0.5, "codebook").get_xticks()) < 12


def test_thousands_of_patterns_get_their_own_labels():
    _, plan = load_job({"grid": {"pattern": np.zeros((4096, 16, 16), bool)}})
    assert plan.axes["pattern"] == ["pattern", *(f"pattern-{number}" for number in range(2, 4097))]


def test_references_expose_drift(run):
    drifting = load_rig("sim").with_keys({"sim.tx.gain_drift_db": 1.0, "sim.tx.gain_drift_period_s": 12})
    experiment = {"measure": "power", "reference_every": 1, "grid": {"pattern": "bench", "repeats": 6}}
    steady, drifted = run(experiment, "steady"), run(experiment, "drifted", rig=drifting)
    spreads = [np.ptp(each.results.query("reference == 1").power_dbfs) for each in (steady, drifted)]
    assert spreads[0] < 0.2 and spreads[1] > 1.5
    assert "reference" in drifted.figures()


def test_a_beam_pattern_peaks_where_the_panel_points(run):
    """The paper's line of elements, half a wavelength apart: stripes of period 4 steer to asin(1/2)."""
    angles = np.radians(np.arange(10, 51, 5))
    positions_m = 50 * np.c_[np.sin(angles), 0 * angles, np.cos(angles)]
    grid = {"pattern": "stripes:4", "sim.rx.position_m": positions_m, "tx_gain_db": -10}
    rows = run({"measure": "power", "grid": grid}, rig="paper").results
    assert rows.power_dbfs.idxmax() == 4
    assert (rows.power_low_dbfs.dropna() <= rows.power_dbfs[rows.power_low_dbfs.notna()]).all()


def test_scenario_points_follow_the_channel(run):
    keys = {"frequency_hz": 3.5e9, "sim.channel.scenario": "uma_los", "sim.channel.redraw": True}
    rig = load_rig("sim").with_keys(keys | {"sim.tx.external_gain_db": 60, "bench": None})
    grid = {"sim.channel.scenario": ["uma_los", "uma_nlos"], "sim.channel.distance_m": 100, "repeats": 6}
    found = run({"measure": "scenario", "grid": grid, "stop": {"readings": 1}}, rig=rig)
    assert (("uma_" + found.results.predicted) == found.results["sim.channel.scenario"]).sum() >= 10
    assert "scenario" in found.figures()
    assert any("outdoors = true" in sentence for sentence in summarise(found))


def test_carriers_that_no_one_classifier_covers_are_refused_before_the_first_point(run, tmp_path):
    rig = load_rig("sim").with_keys({"level_reference_db": 10, "allowed_band_hz": [3e8, 6e9], "outdoors": True})
    with pytest.raises(InputError, match="split the grid"):
        run({"measure": "scenario", "grid": {"frequency_hz": [3.5e9, 4e8]}}, rig=rig)
    assert not (tmp_path / "run").exists()


def test_a_point_stops_on_errors_or_budget_and_zero_errors_is_a_bound(run):
    noisy, clean, dead = run(
        {"grid": {"tx_gain_db": [-33, -18, -89]}, "stop": {"symbols": 300_000}}
    ).results.itertuples()
    assert noisy.symbol_errors >= 100 and noisy.symbols < 300_000
    assert (clean.symbol_errors, clean.ser, clean.ser_low) == (0, 0, 0) and 300_000 <= clean.symbols < 305_000
    assert clean.ser_high == pytest.approx(3.689 / clean.symbols, rel=1e-3)
    assert dead.frames_lost == dead.frames_sent > 0 and dead.ser == 1 and np.isnan(dead.esn0_db)


def test_a_strong_signal_lowers_the_receive_gain_unless_the_grid_states_it(run):
    rig = load_rig("sim").with_keys({"sim.channel.cable_loss_db": 20})
    automatic = run({"stop": BRIEF}, "automatic", rig=rig).results.iloc[0]
    stated = run({"stop": BRIEF, "grid": {"rx_gain_db": 40}}, "stated", rig=rig).results.iloc[0]
    assert automatic.rx_gain_db < 40 and automatic.clipped_captures == 0
    assert stated.rx_gain_db == 40 and stated.clipped_captures == 1


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"grid": {"tx_gain": -20}}, r"unknown key grid\.tx_gain\. Did you mean tx_gain_db"),
        ({"grid": {"tx_gain_db": [-20, -5]}}, r"grid\.tx_gain_db = -5 is outside .*max_tx_gain_db"),
        ({"grid": {"tx_gain_db": []}}, r"grid\.tx_gain_db = \[\] is not valid"),
        ({"grid": {"tx_gain_db": {"start": -20, "stop": -30, "step": 1}}}, r"does not lead from -20 to -30"),
        ({"grid": {"tx_gain_db": -20, "esn0_db": 5}}, r"not both"),
        ({"grid": {"frequency_hz": [5.53e9, 2.4e9]}}, r"allowed_band_hz"),
        ({"grid": {"scheme": "8psk"}}, r"scheme = '8psk' is not valid.*64qam"),
        ({"grid": {"pattern": "search:magic"}}, r"no search method 'magic'"),
        ({"grid": {"pattern": "0xFF"}}, r"64 hex digits"),
        ({"grid": {"pattern": np.zeros((4, 4), bool)}}, r"shape \(4, 4\)"),
        ({"grid": {"sim.rx.postion_m": [[0, 0, 1]]}}, r"Did you mean position_m"),
        ({"grid": {"sim.rx.position_m": [0, 0, 1]}}, r"a list of its values.*list of 3 values"),
        ({"grid": {"repeats": 10**6, "esn0_db": [1, 2]}}, r"limit is 1000000"),
        ({"grid": {"esn0_db": range(10**10)}}, r"limit is 1000000"),
        ({"measure": "power", "grid": {"scheme": "qpsk"}}, r'applies to measure = "errors"'),
    ],
)
def test_bad_experiments_are_refused_before_anything_is_measured(run, tmp_path, experiment, message):
    with pytest.raises(InputError, match=message):
        run(experiment)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "1,0,0\n0,1,1\n",
        "\ufeffMy pattern\r\n\r\n1;0;0\r\n0;1;1\r\n;;\r\n",
        "100\n011",
        "# pattern 1 of 1\n1 0 0  # top\n0 1 1\n",
        "Pattern 1\n[[1, 0, 0],\n [0, 1, 1]]",
        "1.000e+00 0.000e+00 0.000e+00\n0.000e+00 1.000e+00 1.000e+00\n",
        "TRUE\tFALSE\tFALSE\nFALSE\tTRUE\tTRUE\n",
    ],
)
def test_pattern_files_as_people_save_them(tmp_path, text):
    (tmp_path / "pattern.csv").write_bytes(text.encode())
    assert load_pattern_source(tmp_path / "pattern.csv").tolist() == [[True, False, False], [False, True, True]]


@pytest.mark.parametrize("cell", ["NaN", "#REF!", "8", "-1"])
def test_a_pattern_row_with_another_value_is_named_and_not_skipped(tmp_path, cell):
    (tmp_path / "pattern.csv").write_text(f"1,0,0\n{cell},1,1\n0,1,1\n")
    with pytest.raises(InputError, match=f"line 2, has '{cell.lower()}'"):
        load_pattern_source(tmp_path / "pattern.csv")


def test_comments_in_a_pattern_file_are_passed_over(tmp_path):
    (tmp_path / "pattern.txt").write_text("#0 1 0\n1 0 0 #top\n0 1 1 # bottom\n")
    assert load_pattern_source(tmp_path / "pattern.txt").tolist() == [[1, 0, 0], [0, 1, 1]]


def test_an_overlay_names_a_run_that_has_no_place_on_an_axis(run, tmp_path):
    moved = run({"measure": "power", "grid": {"sim.rx.position_m": [[0.6, 0, 2], [0.2, 0, 2]]}}, "moved")
    still = run({"measure": "power", "grid": {"tx_gain_db": [-30, -20]}}, "still")
    page = overlay_runs([moved.folder, still.folder], tmp_path / "both").read_text()
    assert "Left out, since they have no sim.rx.position_m: still (simulated)" in page


def test_reports_come_from_the_folder_alone_overlay_and_keep_text_as_text(run, tmp_path, cli):
    np.savetxt(tmp_path / "=cmd.csv", np.eye(16), "%d")
    grid = {"pattern": tmp_path / "=cmd.csv", "tx_gain_db": [-30, -16]}
    first = run({"title": "<script>$\\x$", "grid": grid, "stop": BRIEF})
    (tmp_path / "=cmd.csv").unlink()
    moved = shutil.move(first.folder, tmp_path / "moved")
    cli("report", moved)
    page = (moved / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and 'src="data:' in page
    assert (moved / "figures/ser.pdf").read_bytes().startswith(b"%PDF")
    assert set(pd.read_csv(moved / "results.csv").pattern) == {"'=cmd"}
    assert set(load_run(moved).results.pattern) == {"=cmd"}
    setup = pd.read_csv(moved / "setup.csv", index_col=0).Value
    assert (setup["backend"], setup["rig.sim.tx.clock_ppm"]) == ("simulated", "12.0")
    second = run({"grid": {"esn0_db": [5, 8]}, "stop": BRIEF}, "second")
    assert "second (simulated)" in overlay_runs([moved, second.folder], tmp_path / "both").read_text()


def test_a_patterns_gain_shows_against_the_transmit_gain_in_a_figure_fit_for_a_journal(run, tmp_path):
    done = run({"grid": {"pattern": ["plain", "bench"], "tx_gain_db": [-60, -34, -30]}, "stop": BRIEF})
    figure = done.figures()["ser-swept"]
    lines = {bars.get_label(): bars[0].get_xydata() for bars in figure.axes[0].containers}
    drawn = {label: {x: rate for x, rate in points if rate > 0} for label, points in lines.items()}
    counted = done.results[done.results.ser > 0]
    assert drawn == {
        f"{name}, qpsk": dict(rows[["tx_gain_db", "ser"]].values) for name, rows in counted.groupby("pattern")
    }
    assert drawn["plain, qpsk"][-60] == 1  # a point that lost every frame has its place here
    figure.savefig(tmp_path / "own.pdf")
    assert b"/Type3" not in (tmp_path / "own.pdf").read_bytes()


def test_patterns_chosen_in_each_scene_are_read_back_in_grid_order(run):
    scenes = {"sim.rx.position_m": [[0.6, 0, 2], [0.2, 0, 2]], "sim.panel.reflection": ["ideal"]}
    done = run({"measure": "power", "search_budget": 16, "grid": {"pattern": "search:random", **scenes}}, report=True)
    assert [choice.conditions["sim.rx.position_m"] for choice in done.choices] == scenes["sim.rx.position_m"]
    assert "sim.panel.reflection = ideal" in (done.folder / "report.html").read_text()


def test_an_overlay_tells_namesakes_apart_and_is_rebuilt_where_it_moves(run, tmp_path):
    first = run({"stop": BRIEF}, "project/monday/sweep").folder
    overlay_runs([first, shutil.copytree(first, tmp_path / "project/friday/sweep")], tmp_path / "project/both")
    moved = shutil.move(tmp_path / "project", tmp_path / "archive")
    (moved / "both/report.html").unlink()
    page = rebuild_report(moved / "both").read_text()
    assert "monday/sweep (simulated)" in page and "friday/sweep (simulated)" in page and "project" not in page


def test_a_dry_run_touches_nothing_and_brackets_the_disk_used(run, tmp_path):
    experiment = {"record": True, "grid": {"esn0_db": [5, 14]}, "stop": {"symbols": 400_000}}
    remote = load_rig("sim").with_keys({key: {"node": "tcp://127.0.0.1:1"} for key in ("tx", "rx", "panel")})
    estimates = [estimate_experiment(experiment), estimate_experiment(experiment, rig=remote)]
    assert not list(tmp_path.iterdir())
    used = sum(path.stat().st_size for path in run(experiment, report=True).folder.rglob("*"))
    for estimate in estimates:
        assert estimate.points == 2 and 0 < estimate.seconds[0] <= estimate.seconds[1]
        assert 0.8 * estimate.disk_bytes[0] < used < 1.2 * estimate.disk_bytes[1]
