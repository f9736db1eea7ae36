import json
import time

import numpy as np
import pytest
import zmq

from firmware_interface.errors import InputError
from testbed.apps.monitor import view as view_module
from testbed.apps.monitor.panels import device_health, panel_html
from testbed.apps.monitor.plots import NO_ERRORS, SPECTRUM_BINS, plot_data
from testbed.apps.monitor.server import page_state
from testbed.apps.monitor.tap import open_tap
from testbed.apps.monitor.view import HISTORY_S, HISTORY_STEP_S, MAX_HISTORY, View
from testbed.rig.live.feed import dropping_socket
from testbed.rig.live.snapshot import Reading, Snapshot

RIG = {"devices": {"tx": {}, "rx": {}, "panel": {}}}


def show(view, age_s=HISTORY_STEP_S, **fields):
    view.update(Snapshot(rig=RIG, sample_rate_hz=4e6, reading=Reading(time.monotonic() - age_s, **fields)))
    return view.now()


@pytest.mark.parametrize("tone_mhz", [-1.5, 0.25])
def test_a_tone_shows_at_its_frequency_and_power(view, tone_mhz):
    tone = 0.1 * np.exp(2j * np.pi * tone_mhz / 4 * np.arange(16384))
    spectrum = plot_data(show(view, iq=tone.astype(np.complex64)))["sources"]["spectrum"]
    assert len(spectrum["x"]) == SPECTRUM_BINS
    assert spectrum["x"][np.argmax(spectrum["y"])] == tone_mhz
    assert np.sum(10 ** (np.array(spectrum["y"]) / 10)) == pytest.approx(0.01, rel=1e-3)
    assert show(view, iq=(tone + 0.2).astype(np.complex64)).history[-1, 1] == pytest.approx(-20, abs=0.01)


def test_the_peak_holds_for_a_minute_and_only_trusted_levels(view):
    show(view, HISTORY_S + 1, power_dbfs=-10.0)
    show(view, 5, power_dbfs=-31.0, esn0_db=20.0)
    show(view, 4.5, power_dbfs=-3.0, esn0_db=9.0, clipped=True)
    show(view, 4, power_dbfs=-15.0, esn0_db=np.nan)
    moment = show(view, power_dbfs=-36.0, esn0_db=15.0)
    assert (moment.peak_dbfs, moment.status.kind) == (-31.0, "live")
    assert all(text in panel_html(moment)["reading"] for text in (">−36.0<", ">−31.0<", ">5.0<", "75.0%"))


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"frames_sent": 80, "frames_lost": 1, "per": 0.0125}, "Live"),
        ({"frames_sent": 80, "frames_lost": 67, "esn0_db": 3.0}, "Frames are being lost"),
        ({"frames_sent": 80, "frames_lost": 80, "esn0_db": np.nan}, "No frames found"),
        ({"frames_sent": 80, "per": 0.8}, "Frames arrive with errors"),
        ({"clipped": True}, "The receiver clips"),
    ],
)
def test_only_a_sound_link_is_green(view, fields, text):
    status = show(view, **fields).status
    assert (status.text, status.kind) == (text, "live" if text == "Live" else "warning")


def test_a_link_on_the_edge_has_one_steady_status(view, monkeypatch):
    monkeypatch.setattr(view_module, "STALE_S", 1000.0)
    losses = [67, *np.random.default_rng(0).choice([0, 67, 80], 159)]
    texts = {show(view, 20 - n / 20, frames_sent=80, frames_lost=lost).status.text for n, lost in enumerate(losses)}
    assert texts == {"Frames are being lost"}
    assert show(view, frames_sent=80).status.text == "Live"


def test_a_warning_does_not_outlast_its_point(view):
    view.update(Snapshot(points=2).updated(point={"x": 1}, clipped=True))
    view.update(Snapshot(points=2).updated(point={"x": 2}, clipped=False))
    assert view.now().status.text == "Live"


def test_an_old_reading_is_stale_however_lately_it_arrived(view):
    moment = show(view, 30, power_dbfs=-30.0)
    assert (moment.status.kind, moment.is_fresh) == ("stale", False)
    assert {node.state for node in device_health(moment)} == {"not known"}


def test_history_is_bounded_and_counts_a_reading_once(view):
    snapshot = Snapshot(reading=Reading(time.monotonic() - 1, power_dbfs=-30.0))
    for _ in range(3):
        view.update(snapshot)
    assert len(view.now().history) == 1
    for number in range(2 * MAX_HISTORY):
        view.update(Snapshot(reading=Reading(snapshot.reading.time_s + number * 1e-6, power_dbfs=-30.0)))
    assert len(view.now().history) == MAX_HISTORY


@pytest.mark.parametrize(
    ("ser", "text", "height"), [(0.0, "0", NO_ERRORS), (1.0, "1.0", 0), (1.04e-3, "1.0e−3", -2.98)]
)
def test_error_rates(view, ser, text, height):
    moment = show(view, ser=ser)
    assert f"<b>{text}</b>" in panel_html(moment)["counts"]
    assert plot_data(moment)["sources"]["errors"]["y"] == [height]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"iq": np.zeros(16384, np.complex64), "symbols": np.empty((0, 1), np.complex64), "esn0_db": np.nan},
        {"iq": np.ones(7, np.complex64)},
        {"power_dbfs": np.nan},
        {"symbols": np.ones((1000, 8), np.complex64), "ideal_symbols": np.ones((256, 8), np.complex64)},
    ],
)
def test_odd_readings_still_make_a_page(view, fields):
    show(view, **fields)
    state = json.loads(page_state(view))
    assert all(limits["start"] < limits["end"] for limits in state["ranges"].values())
    assert "nan" not in "".join(state["html"].values())


def test_an_unknown_scenario_shows_no_probabilities(view):
    html = panel_html(show(view, scenario={"los": 0.9, "nlos": 0.1}, scenario_label="unknown"))["scenario"]
    assert "unknown" in html and "90%" not in html


@pytest.mark.parametrize(
    ("fault", "device", "names"),
    [
        ("tx is heard no more", "rx", {"rx"}),
        ("it lost its pattern", "panel", {"panel"}),
        ("tx and rx came back as other devices", None, set()),
        ("", "tx", set()),
    ],
)
def test_a_fault_marks_the_device_that_it_carries_whatever_its_text(view, fault, device, names):
    view.update(Snapshot(rig=RIG, fault=fault, failed_device=device))
    assert names == {node.name for node in device_health(view.now()) if node.state == "failed"}


def test_the_tap_sends_each_capture_once_as_one_frame_of_complex64():
    with open_tap(0) as (address, tap), dropping_socket(zmq.SUB, 1000) as listener:
        view = View(tap)
        listener.subscribe(b"")
        listener.connect(address)
        while not listener.poll(10):
            show(view, iq=np.zeros(1, np.complex64))
        captures = np.random.default_rng(0).normal(size=(2, 2000)).view(complex)
        for iq in captures:
            snapshot = Snapshot().updated(iq=iq)
            view.update(snapshot)
            view.update(snapshot.updated(points_done=1))
        while len((message := listener.recv_multipart())[0]) == 8:
            pass
        assert [message, listener.recv_multipart()] == [[iq.astype(np.complex64).tobytes()] for iq in captures]
        with pytest.raises(InputError, match="--iq-tap"), open_tap(int(address.rpartition(":")[2])):
            pass
