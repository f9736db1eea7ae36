"""Figures follow the data, whoever's measurement made it."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import QuadMesh

from testbed import InputError, overlay_runs
from testbed.experiments.figures import arrays
from testbed.experiments.figures.axes import Kind, describe_axis
from testbed.experiments.report import figures_of
from testbed.experiments.summary import summarise
from tests.testbed.experiments.stored_runs import store_run


@pytest.fixture
def run(tmp_path):
    def store(grid, measure, name="run", **options):
        return store_run(tmp_path / name, grid, measure, **{"order": "random"} | options)

    return store


def lines(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines if not line.get_label().startswith("_")}


def cells(axes):
    (mesh,) = (each for each in axes.collections if isinstance(each, QuadMesh))
    return mesh.get_array().filled(np.nan)


def test_a_quantity_is_a_line_with_its_intervals_and_a_curve_for_each_name(run):
    def measure(point):
        evm_db = point["rate_hz"] / 1e6 + len(point["antenna"])
        return {"evm_db": evm_db, "evm_low_db": evm_db - 1, "evm_high_db": evm_db + 2, "frames": 10}

    figures = run({"rate_hz": [4e6, 1e6, 2e6], "antenna": ["horn", "_patch"]}, measure, reference_every=3).figures()
    assert list(figures) == ["evm_db", "reference"]
    (axes,) = figures["evm_db"].axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Rate (MHz)", "EVM (dB)")
    assert {label.strip(): xy.tolist() for label, xy in lines(axes).items()} == {
        "horn": [[1, 5], [2, 6], [4, 8]],
        "_patch": [[1, 7], [2, 8], [4, 10]],
    }
    assert axes.collections[0].get_segments()[0].tolist() == [[1, 4], [1, 7]]


def test_angles_make_a_polar_plot_that_a_null_does_not_turn_inside_out(run):
    figures = run(
        {"angle_deg": range(0, 360, 30)}, lambda p: {"gain_db": -200 if p["angle_deg"] == 90 else 3}
    ).figures()
    (axes,) = figures["gain_db"].axes
    angles, radii = axes.lines[0].get_data()
    assert axes.name == "polar" and np.allclose(np.degrees(angles), range(0, 361, 30))
    assert radii[3] == axes.get_ylim()[0] == -40
    assert figures["gain_db-line"].axes[0].lines[0].get_ydata()[3] == -200


@pytest.mark.parametrize(
    "grid",
    [
        {"y_m": [2, 3], "x_m": [0, 1, 2]},
        {"x_m": [2, 0, 1], "y_m": [3, 2]},
        {"rx_m": [[x, 0, y] for x in (2, 0, 1) for y in (2, 3)]},
    ],
)
def test_positions_make_a_map_with_a_blank_for_a_missing_point(run, grid):
    def measure(point):
        x, y = point["rx_m"][::2] if "rx_m" in point else (point["x_m"], point["y_m"])
        return {"level_db": np.nan if (x, y) == (1, 3) else x + 10 * y}

    axes = run(grid, measure).figures()["level_db"].axes[0]
    np.testing.assert_array_equal(cells(axes), [[20, 21, 22], [30, np.nan, 32]])
    assert (axes.get_aspect(), axes.get_xlim(), axes.get_ylim()) == (1, (-0.5, 2.5), (1.5, 3.5))


def test_a_map_has_panels_only_where_there_are_values(run):
    grid = {"pattern": list("abcdefgh"), "x_m": [0, 1], "y_m": [0, 1]}
    figure = run(grid, lambda point: {"p": 1e6 ** point["x_m"] if point["pattern"] == "h" else None}).figures()["p"]
    assert figure.axes[0].get_title() == "h" and cells(figure.axes[0]).tolist() == [[1, 1e6]] * 2


def test_what_a_list_of_positions_changes_decides_its_axis():
    def view(positions_m, key="rx_m"):
        axis = describe_axis(key, np.round(positions_m, 3).tolist())
        return axis.kind, [each.title.partition(": ")[2] for each in axis.components or [axis]]

    angles = np.radians([-40, 0, 20, 40])
    assert view(np.c_[2 * np.sin(angles), 0 * angles, 2 * np.cos(angles)]) == (Kind.ANGLE, ["azimuth"])
    assert view([[x, 0, 2] for x in (-1, 0, 1)]) == (Kind.LENGTH, ["to the right"])
    assert view([[x, 0, 2 * x] for x in (1, 2, 3)]) == (Kind.LENGTH, ["distance"])
    assert view([[x, y, 2] for x in (-1, 1) for y in (-1, 1)]) == (Kind.PLANE, ["to the right", "up"])
    assert view([[x, y, z] for x in (0, 1, 2) for y in (0, 1) for z in (1, 2, 3)]) == (
        Kind.PLANE,
        ["to the right", "out from the panel", "up"],
    )
    assert view([[0, turn, 0] for turn in (0, 30)], "sim.panel.rotation_deg") == (Kind.ANGLE, ["component 2"])
    assert describe_axis("sim.tx.phase_noise_deg", [0, 20, 40]).kind is Kind.NUMBER


@pytest.mark.parametrize("key", ["sim.seed", "room", "repeat"])
def test_samples_make_a_distribution_or_a_median(run, key):
    alone = run({key: range(5), "method": ["a", "b"]}, lambda point: {"loss_db": point[key] ** 2}).figures()["loss_db"]
    assert lines(alone.axes[0])["b"][1:].tolist() == [[0, 0.2], [1, 0.4], [4, 0.6], [9, 0.8], [16, 1]]
    swept = run({key: range(5), "budget": [1, 2]}, lambda point: {"loss_db": point[key] ** 2 / point["budget"]}, "b")
    assert swept.figures()["loss_db"].axes[0].lines[-1].get_xydata().tolist() == [[1, 4], [2, 2]]


def test_receivers_share_a_figure_and_a_codebook_over_angles_is_a_map(run):
    both = run({"n": [1, 2]}, lambda point: {"rx_power_dbfs": -point["n"], "eve_power_dbfs": -9 * point["n"]}).figures()
    assert {label: xy[1, 1] for label, xy in lines(both["level"].axes[0]).items()} == {"rx": -2, "eve": -18}
    grid = {"pattern": [f"p{number}" for number in range(30)], "angle_deg": range(14)}
    book = run(grid, lambda point: {"x": int(point["pattern"][1:]) + 100 * point["angle_deg"]}, "book").figures()
    np.testing.assert_array_equal(cells(book["x"].axes[0]), np.add.outer(range(30), range(0, 1400, 100)))


def test_arrays_are_drawn_along_their_own_coordinates(run):
    def measure(point):
        h = xr.DataArray(np.full(3, 1j * 10 ** point["n"]), {"offset_hz": np.arange(3e6, step=1e6) + 1e7 * point["n"]})
        return {"h": h, "symbols": np.full(9, 1 - 1j), "matrix": np.arange(30).reshape(5, 6), "names": ["a", "b"]}

    figures = run({"n": [0, 1, 2]}, measure, missing={1}, order="grid").figures()
    assert list(figures) == ["h", "h-phase", "symbols", "matrix"]
    assert lines(figures["h"].axes[0])["n = 2"].tolist() == [[20, 40], [21, 40], [22, 40]]
    assert lines(figures["h-phase"].axes[0])["n = 0"][0].tolist() == [0, 90]
    assert figures["symbols"].axes[0].lines[0].get_xydata()[0].tolist() == [1, -1]
    assert cells(figures["matrix"].axes[0])[1, 2] == 8 and figures["matrix"].axes[0].yaxis_inverted()


def test_a_figure_of_a_large_array_says_how_much_it_shows(run, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_DRAWN_VALUES", 1000)
    large = run({"n": range(40)}, lambda point: {"spectrum_db": np.full(50, point["n"])})
    (plot,) = arrays.array_plots([large], [large], 1)
    assert "1,000 of the 2,000 values" in plot.caption
    assert cells(plot.figure().axes[0])[:, 0].tolist() == list(range(0, 40, 2))


def test_a_users_names_stay_text_and_stay_in_the_folder(run):
    odd = run(
        {"$\\x$ <i>": ["$\\y$", "<u>"]}, lambda point: {"../$\\z$": point["number"], "../$\\Z$": -point["number"]}
    )
    page = odd.write_report().read_text()
    assert "<i>" not in page and "<u>" not in page and "&lt;u&gt;" in page
    assert sorted(path.name for path in (odd.folder / "figures").glob("*.png")) == ["_Z__2.png", "_z_.png"]


@pytest.mark.parametrize(
    "results", [{}, {"x": np.nan}, {"x_db": -np.inf}, {"x": 0.0, "h": [0j, 0j], "e": []}, {"x": True}]
)
@pytest.mark.parametrize("grid", [{}, {"angle_deg": [0, 20, 40]}, {"x_m": [0, 1], "y_m": [0, 1]}, {"seed": [1, 2, 3]}])
def test_flat_or_empty_results_still_draw(run, grid, results):
    stored = run(grid, lambda point: results, reference_every=2)
    assert ("x" in stored.figures()) == (results.get("x") in (0, 1))
    assert any(sentence.startswith(f"{len(stored.results)} of") for sentence in summarise(stored))


def test_runs_overlay_where_they_share_a_quantity(run, tmp_path):
    first = run({"antenna": ["a", "b"]}, lambda point: {"evm_db": ord(point["antenna"])}, "first")
    second = run({"antenna": ["c", "a"]}, lambda point: {"evm_db": ord(point["antenna"]), "more": 1}, "second")
    (axes,) = figures_of([first, second])["evm_db"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b", "c"]
    assert lines(axes)["second (simulated)"].round().tolist() == [[1, 97], [3, 99]]
    other = run({}, lambda point: {"snr_db": 1}, "other")
    with pytest.raises(InputError, match=r"cannot share axes.*snr_db"):
        overlay_runs([first.folder, other.folder], tmp_path / "both")


def test_the_summary_compares_with_no_panel_and_judges_drift_by_a_users_intervals(run):
    def measure(point):
        level = {"no-panel": -13, "plain": 0, "mine": 9}[point["pattern"]] + 3 * point["n"]
        return {
            "snr_db": level,
            "delay_ns": (delay := point["number"] * 2.0),
            "delay_low_ns": delay - 1,
            "delay_high_ns": delay + 1,
        }

    sentences = " ".join(
        summarise(run({"n": [0, 1], "pattern": ["plain", "no-panel", "mine"]}, measure, reference_every=6))
    )
    assert "snr_db changes by a median of +22.0 dB with 'mine', +13.0 dB with 'plain'" in sentences
    assert "delay_ns rose by 14 ns between points 0 and 7" in sentences
