import os
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

import testbed
from testbed.apps.monitor import view as view_module
from testbed.apps.monitor.server import serve_page
from testbed.apps.monitor.sweep_curves import Curve
from testbed.experiments.live_feed import Reading, Snapshot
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


@pytest.fixture
def page():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=90_000)
    with open_page() as page:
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
        view.curves = [Curve(MARKUP, "angle_deg", "", np.array([[0.0, 1], [1, 3]]), np.empty((0, 2)))]
        show(-25.0)
        expect(page.locator(".level b")).to_have_text("−25.0")
        page.wait_for_timeout(500)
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
