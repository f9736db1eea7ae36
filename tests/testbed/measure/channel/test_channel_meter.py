"""The channel meter against the simulator's truth, on rigs of every shape."""

import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pytest

import testbed
from calibration.corrections import Corrections, corrected
from calibration.measure.channel.comb import Comb
from calibration.measure.channel.link import ChannelLink
from calibration.measure.channel.listener import CombListener
from calibration.measure.hold import Hold
from calibration.measure.listener import DirectListener
from firmware_interface.devices import Devices
from testbed import ChannelMeter, InputError, MeasurementError
from testbed.measure.channel.stitching import carriers_for
from testbed.rig.hosting import host_roles
from tests.channels import error_db, rig_with, some_patterns, true_channels
from tests.shapes import CONVERTERS, CROWDED, PANEL_AND_ANALYSER, emulated

NARROW_HZ = 2e6
OWN_CLASSES = Path(testbed.__file__).parents[1] / "tests/testbed/apps/contract/faulty.py"
ON_A_TONE_HZ = NARROW_HZ / 8 * (1 + 1 / 3) + 21e-6 * 5.53e9


class DirectCombListener(DirectListener, CombListener):
    """Works in the test's own thread, without a node."""


def measure(settings, count=12, bandwidth_hz=NARROW_HZ, **options):
    with testbed.open_rig(settings) as rig, ChannelMeter(rig, bandwidth_hz, **options) as meter:
        patterns = some_patterns(rig, count)
        return meter, patterns, meter(patterns)


@pytest.mark.parametrize(("bandwidth_hz", "tones"), [(1e6, 8), (20e6, 64), (40e6, 128)])
def test_random_patterns_come_out_right_in_absolute_level(bandwidth_hz, tones):
    settings = rig_with({"sim.tx.clock_ppm": 25, "sim.rx.clock_ppm": -25})
    meter, patterns, h = measure(settings, 6, bandwidth_hz)
    assert h.shape == (6, tones) and np.ptp(meter.offsets_hz) == pytest.approx(bandwidth_hz * (1 - 1 / tones))
    assert error_db(h, true_channels(settings, patterns, meter.offsets_hz)) < -28


def test_a_room_with_echoes_is_right_at_every_tone():
    settings = testbed.load_rig("hall").with_keys({"tx_gain_db": -10})
    meter, patterns, h = measure(settings, 6, 10e6)
    true = true_channels(settings, patterns, meter.offsets_hz)
    assert np.std(np.abs(true), axis=1).mean() > 0.1 * np.abs(true).mean()
    assert error_db(h, true) < -25


HARD_RIGS = {
    "drift": {"sim.tx.drift_ppm_per_hour": 100, "sim.tx.clock_ppm": -50, "sim.rx.clock_ppm": 50},
    "mixers": {
        "sim.tx.iq_gain_db": 0.5,
        "sim.tx.iq_phase_deg": 4,
        "sim.tx.lo_leakage": [0.05, 0.03],
        "sim.rx.iq_gain_db": -0.5,
        "sim.rx.iq_phase_deg": 4,
        "sim.rx.dc_offset": [0.05, 0.02],
    },
    "compression": {"sim.tx.saturation_dbm": -12},
    "clipping at an inexact gain": {"rx_gain_db": 60, "sim.rx.gain_errors_db": [[40, 0], [60, 1]]},
    "an open direct path": {"sim.room.obstruction_db": 0},
    "a wrong bench": {"sim.rx.position_m": [-0.9, 0.6, 1.5]},
    "a carrier on a tone": {"sim.interference.carriers": [{"offset_hz": ON_A_TONE_HZ, "power_dbm": -55}]},
    "a carrier that starts": {"sim.interference.carriers": [{"offset_hz": 7e5, "power_dbm": -55, "start_s": 0.6}]},
    "bursts that clip": {"sim.interference.bursts": [{"power_dbm": -25, "duty": 0.1}]},
    "faint bursts": {"sim.interference.bursts": [{"power_dbm": -85, "duty": 0.3}]},
    "long bursts": {"sim.interference.bursts": [{"power_dbm": -55, "duty": 0.2, "duration_s": 5e-3}]},
    "an instant panel": {"sim.panel.update_s": 0},
    "converters": CONVERTERS,
    "tiles of four states": CROWDED,
}


@pytest.mark.parametrize("keys", HARD_RIGS.values(), ids=HARD_RIGS)
def test_it_copes_with(keys):
    meter, patterns, h = measure(rig_with(keys), 20)
    assert error_db(h, true_channels(rig_with(keys), patterns, meter.offsets_hz)) < -25


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"tx_gain_db": -38},
        {"sim.tx.linewidth_hz": 3, "sim.rx.linewidth_hz": 3},
        {"sim.panel.row_delay_s": 2e-5},
        {"sim.panel.settling_s": 6e-4, "sim.panel.settling_shape": "exponential"},
    ],
    ids=str,
)
def test_the_stated_error_is_the_true_one(keys):
    meter, patterns, h = measure(rig_with(keys), 96, 1e6)
    true_db = error_db(h, true_channels(rig_with(keys), patterns, meter.offsets_hz))
    assert true_db < -25 and true_db - 1.5 < meter.error_db < true_db + 3


def test_patterns_that_hardly_differ_from_either_reference_come_out_right():
    with testbed.open_rig(rig_with()) as rig, ChannelMeter(rig, NARROW_HZ) as meter:
        layout, reference = rig.panel.layout, meter.reference
        near = [layout.pattern_from_hex(text) for text in (reference.pattern_hex, reference.second_pattern_hex)]
        flips = [np.arange(256).reshape(16, 16) < count for count in (0, 1, 4, 10, 20, 256)]
        patterns = [*(pattern ^ flip for pattern in near for flip in flips), *some_patterns(rig, 4)]
        h = meter(patterns)
    true = true_channels(rig_with(), patterns, meter.offsets_hz)
    assert error_db(h, true) < -27 and error_db(h / np.abs(true), true / np.abs(true)) < -27


def test_one_set_spans_calls_other_measurements_retunings_and_a_resume():
    parts = []
    with testbed.open_rig(rig_with()) as rig, ChannelMeter(rig, NARROW_HZ) as meter:
        patterns = some_patterns(rig, 16)
        parts.append(meter(patterns[:4]))
        with testbed.PowerMeter(rig) as other:
            other(patterns[0])
            assert rig.rx.settings().sample_rate_hz == 4e6
        rig.rx.set_gain(30)
        parts.append([meter(pattern) for pattern in patterns[4:8]])
        rig.set_frequency(5.6e9)
        meter(patterns[:1])
        rig.set_frequency(5.53e9)
        rig.clock.sleep(100)
        parts.append(meter(patterns[8:12]))
        stored = msgspec.json.encode(meter.reference)
    with testbed.open_rig(rig_with()) as rig:
        rig.begin_point(7, 3000.0)
        with ChannelMeter(
            rig, NARROW_HZ, reference=msgspec.json.decode(stored, type=testbed.ChannelReference)
        ) as later:
            parts.append(later(patterns[12:]))
    assert error_db(np.vstack(parts), true_channels(rig_with(), patterns, meter.offsets_hz)) < -28


def test_it_puts_back_what_it_borrowed_and_needs_its_signal():
    with testbed.open_rig(rig_with({"rx_gain_db": 60})) as rig:
        rig.panel.set_pattern(pattern := some_patterns(rig, 1)[0])
        before = rig.tx.settings(), rig.rx.settings(), rig.settings
        with ChannelMeter(rig, NARROW_HZ) as meter:
            assert np.array_equal(rig.panel.read_pattern(), pattern) and meter.read().shape == (8,)
            assert np.array_equal(rig.panel.read_pattern(), pattern) and meter([]).shape == (0, 8)
            rig.tx.stop()
            with pytest.raises(MeasurementError, match="no longer on the air"):
                meter(pattern)
        assert (rig.tx.settings(), rig.rx.settings(), rig.settings) == before and not rig.tx.is_transmitting()
        with pytest.raises(MeasurementError, match="outside its `with` block"):
            meter(pattern)


def test_another_receiver_and_an_analyser():
    meter, patterns, h = measure(rig_with(CROWDED), receiver="eve")
    assert error_db(h, true_channels(rig_with(CROWDED), patterns, meter.offsets_hz, "eve")) < -25
    with testbed.open_rig(rig_with(PANEL_AND_ANALYSER)) as rig, ChannelMeter(rig) as meter:
        h = meter(patterns := some_patterns(rig, 8))
        true = testbed.hidden_truth(rig).channels(patterns, meter.offsets_hz)
    true_db = 10 * np.log10(np.sum(np.abs(h - true) ** 2) / np.sum(np.abs(true) ** 2))
    assert true_db < -25 and meter.error_db == pytest.approx(true_db, abs=2) and meter.reference is None


def test_calibration_can_measure_without_nodes_and_behind_corrections():
    corrections = Corrections(5.53e9, clock_offset_ppm=20.0, tx_image=(0.002, 0.002), rx_dc=(0.0002, -0.00015))
    with testbed.open_rig(rig_with()) as rig:
        devices = Devices({name: corrected(device, corrections) for name, device in rig.devices.items()}, rig.clock)
        with Hold(devices, "test", -10) as hold:
            link = ChannelLink(devices, hold, DirectCombListener(devices.rx), comb := Comb(8), NARROW_HZ)
            link.begin()
            h = link.measure(patterns := some_patterns(rig, 8)).responses
    assert error_db(h, true_channels(rig_with(), patterns, comb.frequencies * link.signal.rate_hz)) < -27


def test_magnitudes_are_stitched_across_carriers():
    with testbed.open_rig(rig_with()) as rig, ChannelMeter(rig, 4e6) as meter:
        patterns = some_patterns(rig, 3)
        wide = meter.stitched(patterns, 5.524e9, 5.536e9)
        assert rig.settings.frequency_hz == 5.53e9
    assert (
        wide.frequencies_hz[0] <= 5.524e9 + 1 and wide.frequencies_hz[-1] >= 5.536e9 - 1 and len(wide.carriers_hz) > 3
    )
    true = np.abs(true_channels(rig_with(), patterns, wide.frequencies_hz - 5.53e9))
    assert np.abs(wide.magnitudes - true).max() < 0.02 * true.max()


def test_memory_does_not_grow_with_the_patterns():
    peaks = []
    with testbed.open_rig(rig_with({"sim.panel.update_s": 0})) as rig, ChannelMeter(rig, 1e6) as meter:
        for patterns in (some_patterns(rig, 49), some_patterns(rig, 200)):
            tracemalloc.start()
            meter(patterns)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("way", ["drivers", "own class", "three nodes", "tiles"])
def test_on_the_emulated_rig(libiio, way):
    simulated = rig_with({"panel": CROWDED["panel"]} if way == "tiles" else {})
    with ExitStack() as stack:
        bench, settings = stack.enter_context(emulated(simulated))
        if way == "own class":
            own = {"device": f"{OWN_CLASSES}:SoundReceiver", "uri": bench.addresses.rx_uri}
            settings = settings.with_keys({"rx": own})
        if way == "three nodes":
            hosts = {name: host_roles(settings, [name], "tcp://127.0.0.1:0") for name in ("tx", "rx", "panel")}
            settings = settings.with_keys({name: {"node": stack.enter_context(hosts[name]).address} for name in hosts})
        meter, patterns, h = measure(settings, 12, 1e6)
    # The stated error is below -28 dB, and these few patterns' noise differs from run to run.
    assert error_db(h, true_channels(simulated, patterns, meter.offsets_hz)) < -23 and meter.error_db < -25


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sim.tx.linewidth_hz": 50, "sim.rx.linewidth_hz": 50}, "coherence is lost.*linewidth of (9\\d|1[01]\\d)"),
        ({"sim.panel.settling_s": 12e-3}, "coherence is lost"),
        ({"sim.panel.row_delay_s": 1e-3}, "coherence is lost"),
        ({"tx_gain_db": -65}, "too weak"),
        ({"tx_gain_db": -89}, "no signal"),
        ({"sim.panel.present": False}, "the panel does nothing"),
        ({"sim.room.people": [{"at_s": 1.0}]}, "someone"),
        ({"sim.room.people": [{"at_s": 6.0, "walk_m": 6, "speed_m_per_s": 0.6}]}, "someone"),
        (PANEL_AND_ANALYSER | {"sim.panel.present": False}, "the panel does nothing"),
        (PANEL_AND_ANALYSER | {"sim.analyser.noise_floor_db": -50}, "too weak"),
    ],
    ids=str,
)
def test_what_cannot_be_measured_is_refused_with_its_cause(keys, cause):
    with pytest.raises(MeasurementError, match=cause):
        measure(rig_with(keys), 300, 1e6)


def test_a_band_to_stitch_in_gigahertz_is_named():
    with pytest.raises(InputError, match=r"5\.5 is outside.*in hertz"):
        carriers_for(5.5, 5.6, np.linspace(-1e6, 1e6, 8))


def test_someone_who_hurries_through_is_waited_out():
    meter, patterns, h = measure(
        rig_with({"sim.room.people": [{"at_s": 2.0, "walk_m": 8, "speed_m_per_s": 3}]}), 98, 1e6
    )
    assert meter.rig.clock.now_s() > 3 and error_db(h, true_channels(rig_with(), patterns, meter.offsets_hz)) < -25


def test_a_changed_room_ends_the_set_and_a_dead_panel_is_named(monkeypatch):
    with testbed.open_rig(rig_with()) as rig:
        with ChannelMeter(rig, 1e6) as meter:
            patterns, reference = some_patterns(rig, 4), meter.reference
            rig.stage.move_antenna("rx", (0.23, 0.0, 2.0))
            with pytest.raises(MeasurementError, match="room has changed"):
                meter(patterns)
            meter.new_set()
            moved = rig_with({"sim.rx.position_m": [0.23, 0.0, 2.0]})
            assert error_db(meter(patterns), true_channels(moved, patterns, meter.offsets_hz)) < -25
            with monkeypatch.context() as patch, pytest.raises(MeasurementError, match="switches no longer show"):
                patch.setattr(rig.panel, "_set_pattern", lambda _: rig.clock.sleep(6e-3))
                meter(patterns)
        with pytest.raises(MeasurementError, match="room has changed"), ChannelMeter(rig, 1e6, reference=reference):
            pass
        with pytest.raises(InputError, match="reference is of a set"):
            ChannelMeter(rig, NARROW_HZ, reference=reference)


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ({}, {"bandwidth_hz": 50e6}, "bandwidth_hz"),
        ({}, {"bandwidth_hz": 20}, "bandwidth_hz"),
        ({"frequency_hz": 5.865e9}, {}, "needs 30 MS/s.*allowed_band_hz"),
        ({}, {"tones": 63}, "even"),
        ({}, {"bandwidth_hz": 1e6, "tones": 64}, "from 8 to 24"),
        ({}, {"max_error_db": 25}, "max_error_db"),
        ({}, {"receiver": "bob"}, "bob"),
        ({}, {"reference": np.eye(3)}, "pattern"),
        ({"panel": {"device": "none"}}, {}, "needs a panel"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_sent(keys, options, cause):
    with testbed.open_rig(rig_with(keys)) as rig, pytest.raises(InputError, match=cause):
        ChannelMeter(rig, **options)


def test_a_bad_pattern_or_band_is_refused_before_any_is_measured():
    with testbed.open_rig(rig_with()) as rig, ChannelMeter(rig, 1e6) as meter:
        before_s = rig.clock.now_s()
        with pytest.raises(InputError, match="pattern 2"):
            meter([*some_patterns(rig, 2), np.full((16, 16), 7)])
        with pytest.raises(InputError, match="allowed_band_hz"):
            meter.stitched(some_patterns(rig, 2), 5.86e9, 5.88e9)
        assert rig.clock.now_s() == before_s
