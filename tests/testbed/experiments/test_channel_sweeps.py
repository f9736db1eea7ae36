"""`measure = "channel"`, and the batches and sets that it is measured in."""

import numpy as np
import pytest
import scipy.io
import xarray as xr

import testbed
from calibration.measure.channel.rounds import Rounds
from firmware_interface.errors import DeviceError, InputError, MeasurementError
from testbed.experiments.channel_measurement import Channel
from testbed.experiments.channel_sets import RadioStart, scale_to_continue
from testbed.measure.channel.meter import ChannelMeter
from tests.channels import error_db, rig_with, true_channels
from tests.shapes import PANEL_AND_ANALYSER, shaped

RIG = rig_with()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(Channel, "batch_points", 4)


@pytest.fixture
def entries(monkeypatch):
    entered, enter = [], ChannelMeter.__enter__
    monkeypatch.setattr(ChannelMeter, "__enter__", lambda meter: entered.append(meter) or enter(meter))
    return entered


def measure(out, grid=None, rig=RIG, workers=1, progress=lambda *_: None, **keys):
    experiment = {"measure": "channel", "bandwidth_hz": 2e6, "grid": {"pattern": "random:1-10"} | (grid or {})} | keys
    return testbed.run_experiment(experiment, out, rig=rig, workers=workers, report=False, progress=progress)


def interrupted(out, after, **options):
    def progress(step, done, total):
        if step == "Measuring points" and done == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure(out, progress=progress, **options)


def truth_of(run, settings=RIG, rx="rx"):
    patterns = [run.layout.pattern_from_hex(text) for text in run.dataset.pattern_hex.values]
    return true_channels(settings, patterns, run.dataset.offset_hz.values, rx)


def test_batches_form_one_set_in_absolute_level_whatever_the_workers_and_interruptions(tmp_path):
    run = measure(tmp_path / "whole")
    channel, true = run.dataset.channel, truth_of(run)
    assert channel.dims == ("pattern", "offset_hz") and channel.units == "FS/FS" and channel.offset_hz.units == "Hz"
    assert error_db(channel.values, true) < -25
    assert np.allclose(run.results.channel_db, 10 * np.log10(np.mean(abs(true) ** 2, axis=1)), atol=0.5)
    stated = np.average(10 ** (run.results.channel_error_db / 10), weights=10 ** (run.results.channel_db / 10))
    assert abs(10 * np.log10(stated) - error_db(channel.values, true)) < 6
    for after in (2, 6):
        interrupted(tmp_path / "broken", after)
    assert measure(tmp_path / "broken").dataset.channel.equals(channel)
    assert measure(tmp_path / "shared", workers=2).dataset.channel.equals(channel)


def test_a_batch_that_finds_no_record_of_its_set_works_it_out(tmp_path):
    """As on a worker that begins while another has the set's first batch."""
    grid = {"pattern": "random:1-3", "tx_gain_db": [-89, -10, -13]}
    whole = measure(tmp_path / "whole", grid)
    assert whole.missing_points == 3 and set(whole.results.channel_set) == {0}
    interrupted(tmp_path / "broken", 6, grid=grid)
    (record,) = (tmp_path / "broken" / "sets").iterdir()
    record.unlink()
    assert measure(tmp_path / "broken", grid).dataset.channel.equals(whole.dataset.channel)
    louder, quieter = whole.dataset.channel.values[1:]
    assert np.linalg.norm(quieter * 10 ** (3 / 20) - louder) < 0.1 * np.linalg.norm(louder)


def test_real_devices_keep_their_meter_and_continue_the_set_after_a_fault(tmp_path, monkeypatch, entries):
    calls, call = [], ChannelMeter.__call__

    def failing_once(meter, patterns, **options):
        calls.append(len(patterns))
        if len(calls) == 3:
            raise DeviceError("unplugged")
        return call(meter, patterns, **options)

    monkeypatch.setattr(ChannelMeter, "__call__", failing_once)
    monkeypatch.setattr("testbed.experiments.bench.FIRST_RETRY_WAIT_S", 0)
    run = measure(tmp_path, rig=testbed.load_rig("emulated").with_keys({"tx_gain_db": -10}))
    assert calls == [4, 4, 2, 2] and len(entries) == 2 and run.faults.recovered.tolist() == [1]
    assert error_db(run.dataset.channel.values, truth_of(run)) < -25


@pytest.mark.parametrize("keys", [{}, PANEL_AND_ANALYSER], ids=["radios", "analyser"])
def test_a_room_that_changed_during_a_pause_is_named_and_never_mixed_in(tmp_path, keys):
    rig = rig_with(keys | {"instruments.positioner.device": "sim"})
    with testbed.open_rig(rig) as opened:
        interrupted(tmp_path, 4, rig=opened)
        opened.instruments["positioner"].move([0.6, 0.2, 1.4])
        run = measure(tmp_path, rig=opened)
    assert len(run.results) == 4 and len(run.faults) == 6
    assert run.faults.fault.str.contains("has changed").all()


def hide(monkeypatch, patterns):
    """Their switches never show, as if they had the level of both references."""
    capture, hidden = Rounds._capture, {np.asarray(pattern, bool).tobytes() for pattern in patterns}

    def capture_without(rounds, shown, anchor):
        outcomes = zip(shown, capture(rounds, shown, anchor), strict=True)
        return ["unseen" if np.asarray(each, bool).tobytes() in hidden else outcome for each, outcome in outcomes]

    monkeypatch.setattr(Rounds, "_capture", capture_without)


def test_a_refused_pattern_costs_only_its_own_point_and_an_export_has_each_patterns_states(tmp_path, monkeypatch):
    grid = {"pattern": ["random:1", "all-on", "random:2", "random:3"]}
    hide(monkeypatch, [np.ones((16, 16))])
    run = measure(tmp_path / "run", grid)
    assert run.results.point.tolist() == [0, 2, 3] and run.faults.point.tolist() == [1]
    assert "too near" in run.faults.fault[0]
    stored = scipy.io.loadmat(run.export(tmp_path / "set.mat"))
    states, channels = (np.delete(stored[name], 1, axis=0) for name in ("states", "channel"))
    assert error_db(channels, true_channels(RIG, states.astype(bool), stored["offset_hz"].ravel())) < -25
    with xr.open_dataset(run.export(tmp_path / "set.nc"), engine="h5netcdf") as opened:
        assert np.array_equal(opened.states, stored["states"], equal_nan=True) and opened.states[1].isnull().all()


def test_refusals_are_skipped_only_on_request_and_only_while_they_are_few(monkeypatch):
    with testbed.open_rig(RIG) as rig, ChannelMeter(rig, 1e6) as meter:
        patterns = rig.panel.layout.random_patterns(np.random.default_rng(7), 12)
        hide(monkeypatch, patterns[1:])
        channels = meter(patterns[:2], skip_refused=True)
        assert np.isfinite(channels).all(axis=1).tolist() == [True, False]
        assert list(meter.refusals) == [1] and meter.error_db < -25
        for arguments in ([patterns[:2]], [patterns, True]):
            with pytest.raises(MeasurementError, match="too near"):
                meter(*arguments)


def test_a_small_change_of_level_is_taken_out_as_drift_and_a_large_one_is_refused():
    def start(amplitude, tx_gain_db=-10):
        response = ((amplitude, 0.0),) * 8
        reference = testbed.ChannelReference(5.5e9, 2e6, "0x0", response, "0x1", response, 0.0)
        return RadioStart(reference, tx_gain_db, 40)

    assert scale_to_continue(start(1.0), start(1.05), 0) == pytest.approx(1 / 1.05)
    assert scale_to_continue(start(1.0), start(0.5, tx_gain_db=-16), 0) == 1
    with pytest.raises(MeasurementError, match=r"changed by -6\.0 dB"):
        scale_to_continue(start(1.0), start(0.5), 0)


def test_each_place_and_bandwidth_is_a_set_and_other_measurements_join_in(tmp_path):
    grid = {"pattern": ["plain", "random"], "angle_deg": [0, 10], "bandwidth_hz": [2e6, 3e6]}
    rig = rig_with({"instruments.turntable.device": "sim"})
    run = measure(tmp_path, grid, rig, measure=["channel", "power"], set={"angle_deg": "turntable.turn"})
    assert run.results.channel_set.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert np.ptp(run.results.power_dbfs - run.results.channel_db) < 1 < np.ptp(run.results.channel_db)


def test_named_receivers_each_have_their_channel(tmp_path):
    rig = rig_with({"receivers.eve.position_m": [0.5, 0, 1.8]})
    run = measure(tmp_path, {"pattern": "random:1-6"}, rig, receivers=["rx", "eve"])
    for name in ("rx", "eve"):
        assert error_db(run.dataset[f"{name}_channel"].values, truth_of(run, rig, name)) < -25


def test_an_analysers_carriers_are_stitched_and_drawn(tmp_path):
    rig, carriers_hz = shaped(PANEL_AND_ANALYSER), [5.53e9, 5.5e9, 5.515e9, 5.6e9]
    run = measure(
        tmp_path, {"pattern": ["plain", "random", "bench"], "frequency_hz": carriers_hz}, rig, bandwidth_hz=20e6
    )
    stitched = run.stitched()
    assert stitched.dims == ("pattern", "frequency_hz") and (np.diff(stitched.frequency_hz) > 0).all()
    assert not ((stitched.frequency_hz > 5.541e9) & (stitched.frequency_hz < 5.589e9)).any()
    assert stitched.sel(pattern="bench").isnull().all()  # it is aimed anew at each carrier
    with testbed.open_rig(rig) as opened:
        opened.panel.set_pattern(run.layout.plain_reflector())
        sweeps = [opened.instruments["analyser"].s21(stitched.frequency_hz.values) for _ in range(30)]
    true = abs(np.mean(sweeps, axis=0))
    noise = np.mean(10 ** ((run.results.channel_db + run.results.channel_error_db) / 20))  # the same at any level
    errors = stitched.sel(pattern="plain").values - true
    assert np.sqrt(np.mean(errors**2)) < noise < 0.02 * true.min() and abs(errors).max() < 4 * noise
    assert {"channel", "channel-delay", "channel-plane", "channel-stitched", "level"} <= run.figures().keys()


@pytest.mark.filterwarnings("ignore:The search has not converged")  # its budget is small, to be quick
def test_a_function_of_the_users_takes_batches(tmp_path):
    def ones(rig, points, patterns):
        return [{"ones": pattern.sum(), "batch": len(points)} for pattern in patterns]

    run = measure(tmp_path, {"pattern": ["plain", "all-on", "search"], "repeats": 2}, measure=ones, search_budget=16)
    assert run.results.batch.tolist() == [3] * 6 and run.results.ones.tolist()[:2] == [0, 256]
    assert run.results.pattern_hex[2] == run.results.pattern_hex[5] == run.choices[0].pattern_hex


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"pattern": ["plain", "no-panel"]}}, "cannot take the pattern no-panel"),
        ({"grid": {"pattern": "random:9-1"}}, "lowest first"),
        ({"grid": {"tones": [8, 9]}}, "even number"),
        ({"grid": {"frequency_hz": [5.5e9, 5.87e9]}, "bandwidth_hz": 20e6}, "lower bandwidth_hz or move the carrier"),
        ({"measure": "power"}, 'bandwidth_hz applies to measure = "channel"'),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        measure(tmp_path, **options)


def test_a_dry_run_counts_one_session_on_real_devices():
    experiment = {"measure": "channel", "grid": {"pattern": "random:1-10000"}}
    estimate = testbed.estimate_experiment(experiment, rig="emulated")
    assert estimate.points == 10_000 and 600 < estimate.seconds[0] < 900 and estimate.disk_bytes[0] > 10_000 * 64 * 16
