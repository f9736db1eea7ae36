import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

import testbed
from firmware_interface.errors import DeviceError
from testbed.apps.monitor import view as view_module
from testbed.apps.monitor.following import Follower
from testbed.apps.monitor.server import serve_page
from testbed.apps.monitor.sweep_curves import LiveCurve
from testbed.rig import unconfirmed
from testbed.rig.live.snapshot import Reading, Snapshot
from testbed.store.reports.page import write_report
from tests.testbed.apps.monitor.browser import CHROMIUM, open_page

MARKUP = "<img src=x onerror=alert(1)>&amp;{{ 7*7 }}"
COUNT_PIXELS = """([id, colour]) => {
  const plot = Bokeh.index.roots.find((view) => document.getElementById(id).contains(view.el));
  const {canvas} = plot.canvas_view.primary.ctx, pixels = canvas.getContext("2d").getImageData(0, 0, 999, 999).data;
  return pixels.filter((red, at) => at % 4 == 0 && colour.every((c, k) => Math.abs(pixels[at + k] - c) < 8)).length;
}"""
FILLED_CELLS = """([rows, columns]) => {
  const on = document.querySelector("#pattern .state"), range = (n) => [...Array(n).keys()];
  return range(rows).map((y) => range(columns).map((x) => on.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))));
}"""


@pytest.fixture(scope="module")
def first_page():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=90_000)
    with open_page() as page:
        yield page


@pytest.fixture
def page(first_page):
    with first_page.context.browser.new_page(viewport=first_page.viewport_size) as page:
        page.set_default_timeout(90_000)
        yield page


def test_the_page_in_chromium(page, view, monkeypatch):
    monkeypatch.setattr(view_module, "STALE_S", 1000.0)
    monkeypatch.setattr(view_module, "HISTORY_S", 1000.0)
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("websocket", lambda socket: requested.append(socket.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: line.type in ("error", "warning") and errors.append(line.text))
    rng = np.random.default_rng(0)
    pattern, noise = rng.random((5, 9)) < 0.5, rng.normal(0, 0.05, 8192).view(complex)
    with testbed.open_rig("sim") as rig:
        snapshot = Snapshot(MARKUP, rig.describe(), 4e6, {MARKUP: MARKUP}, 7, 12, scenario_note=MARKUP, pattern=pattern)

    def show(level_dbfs, **fields):
        scenario = {"scenario": {MARKUP: 0.75, "nlos": 0.25}, "scenario_label": MARKUP}
        measured = {"iq": noise, "symbols": 10 * noise, "esn0_db": 17.25 + level_dbfs / 100, "ser": 0.002}
        view.update(snapshot.updated(power_dbfs=level_dbfs, **scenario, **measured, **fields))

    with serve_page(view, 0) as url:
        page.goto(url)
        expect(page.locator("#status")).to_have_text("Starting")
        expect(page.locator("#spectrum")).to_be_hidden()
        view.curves = [LiveCurve(MARKUP, "angle_deg", "", np.array([[0.0, 1], [1, 3]]), np.empty((0, 2)))]
        show(-25.0)
        expect(page.locator(".level b")).to_have_text("−25.0")
        page.wait_for_timeout(500)  # the plots need two readings that lie some pixels apart to draw a line
        show(-31.5)
        expect(page.locator(".level b")).to_have_text("−31.5")
        assert page.locator(".held b").all_inner_texts() == ["−25.0", "6.5"]
        assert page.locator("#devices .pill").all_inner_texts() == ["working"] * 3
        assert page.text_content(".backend") == "simulated rig"
        assert "7 of 12 points" in page.inner_text("#sweep")
        assert page.evaluate(FILLED_CELLS, list(pattern.shape)) == pattern.tolist()
        blue, green, amber, pink = [0x56, 0xB4, 0xE9], [0x3D, 0xDC, 0x97], [0xF5, 0xB9, 0x42], [0xE5, 0x8F, 0xC0]
        colours = {"spectrum": blue, "constellation": amber, "level": blue, "snr": green, "errors": pink}
        for plot in (colours | {"curve-0": green}).items():
            assert any(page.evaluate(COUNT_PIXELS, list(plot)) or page.wait_for_timeout(100) for _ in range(300)), plot

        show(-31.5, fault=f"rx {MARKUP}", failed_device="rx")
        expect(page.locator("#devices .pill")).to_have_text(["not known", "failed", "not known"])
        assert page.inner_text("body").count(MARKUP) == 8
        assert page.locator("img").count() == 0
        view.update(snapshot.updated(reading=Reading(-2000.0, power_dbfs=-30.0)))
        expect(page.locator("#status")).to_contain_text("Stale")
        expect(page.locator(".figures")).to_have_css("opacity", "0.3")
        assert [error for error in errors if "willReadFrequently" not in str(error)] == []

    expect(page.locator("#offline")).to_be_visible()
    with serve_page(view, urlsplit(url).port):
        expect(page.locator("#offline")).to_be_hidden()
    assert len(requested) > 6 and all(address.startswith(url) for address in requested)


def without_plots(page):
    """They take most of a page's CPU time."""
    page.route("**/bokeh.js", lambda route: None)


def test_a_phone_shows_progress_and_level_at_once_and_the_page_stands_still(page, view, monkeypatch):
    monkeypatch.setattr(view_module, "STALE_S", 1000.0)
    page.set_viewport_size({"width": 390, "height": 660})
    failed = set()

    def fail_once(route):
        is_first = route.request.url not in failed and not route.request.is_navigation_request()
        failed.add(route.request.url)
        route.abort() if is_first else route.continue_()

    page.route("**/*", fail_once)
    sweep = Snapshot("a" * 60, points=12, points_done=7, point={"pattern": "b" * 60})
    sound = {"power_dbfs": -30.0, "esn0_db": 20.0, "ser": 0.0, "frames_sent": 80}
    states = {
        "Live": sound,
        "No frames found": sound | {"esn0_db": np.nan, "ser": 1.0, "frames_lost": 80, "symbols_sent": 10**7},
        "Frames are being lost": sound | {"frames_lost": 67, "level_gain_db": 40, "rx_gain_db": 20},
        "Trying again after a fault": sound | {"fault": "rx does not answer. " * 20},
    }
    with serve_page(view, 0, "127.0.0.2") as url:
        page.goto(url, wait_until="commit")
        boxes = []
        for text, fields in states.items():
            view.update(sweep.updated(**fields))
            expect(page.locator("#status .pill")).to_have_text(text)
            boxes.append([page.locator(place).bounding_box() for place in ("#sweep", "#reading", "#counts")])
        expect(page.locator("#level canvas").first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(box == boxes[0] for box in boxes) and boxes[0][1]["y"] + boxes[0][1]["height"] < 660


def test_a_finished_run_shows_its_results_and_opens_its_report(page, view, watching, tmp_path):
    experiment = {"measure": "power", "grid": {"tx_gain_db": [-30, -25, -20]}}
    results = testbed.run_experiment(experiment, tmp_path, workers=1, report=False).results
    without_plots(page)
    with watching(Follower(tmp_path)), serve_page(view, 0) as url:
        page.goto(url, wait_until="commit")
        expect(page.locator("#rows tr")).to_have_count(4)
        cells = [row.replace("−", "-").split()[:2] for row in page.locator("#rows tr").all_inner_texts()]
        assert np.array(cells[1:], float) == pytest.approx(results[cells[0]].to_numpy(), abs=0.006)
        write_report(tmp_path, "Levels", "The power is <linear>.", [])
        expect(page.locator("#status")).to_have_text("Finished The power is <linear>.")
        assert "–" not in page.inner_text("body")
        with page.expect_popup() as opened:
            page.click("text=Open the report")
        expect(opened.value.locator("h1")).to_have_text("Levels")


def test_a_fault_keeps_its_cause_and_that_the_radio_may_still_transmit(page, view, watching, tmp_path, monkeypatch):
    monkeypatch.setattr(unconfirmed, "TRANSMITTERS", {})

    def die(task, done, total):
        if done == 1:
            unconfirmed.TRANSMITTERS["tx"] = "WARNING: tx may still be transmitting"
            raise DeviceError("tx does not answer", "tx")

    with pytest.raises(DeviceError):
        testbed.run_experiment(
            {"measure": "power", "grid": {"tx_gain_db": [-30, -25]}}, tmp_path, workers=1, progress=die
        )
    unconfirmed.TRANSMITTERS.clear()
    without_plots(page)
    with watching(Follower(tmp_path)), serve_page(view, 0) as url:
        page.goto(url, wait_until="commit")
        expect(page.locator("#status .pill.fault")).to_have_text("Stopped by a fault at 1 of 2 points")
        assert "tx does not answer" in page.inner_text("#status")
        assert page.inner_text(".alert") == "WARNING: tx may still be transmitting"


def test_the_manuals_own_script_shows_after_it_has_ended(page, view, watching, tmp_path, monkeypatch):
    manual = (Path(testbed.__file__).parents[1] / "docs" / "monitor.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names := {})
    without_plots(page)
    with watching(Follower("mine")), serve_page(view, 0) as url:
        page.goto(url, wait_until="commit")
        expect(page.locator("#status .pill")).to_have_text("Finished")
        assert "10 of 10" in page.inner_text("#sweep")
        level_dbfs = float(page.inner_text(".level b").replace("−", "-"))
    assert level_dbfs == pytest.approx(10 * np.log10(names["capture"].iq.var()), abs=0.06)
