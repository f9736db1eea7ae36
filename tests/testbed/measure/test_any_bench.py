"""Powers, frames and soundings behind converters, at several receivers, and beside a second transmitter."""

import numpy as np
import pytest

from calibration.measure.tone import TONE_AMPLITUDE, tone
from testbed import FrameLink, MeasurementError, PowerMeter, Sounder, hidden_truth, load_rig, open_rig

MORE_RADIOS = {"receivers.eve.position_m": [-0.6, 0, 2.5], "transmitters.jam.position_m": [0.9, 0.3, 2]}
UPPER, LOWER = {"lo_hz": 24e9}, {"lo_hz": 32e9, "sideband": "lower"}


def rig_with(keys):
    return open_rig(load_rig("sim").with_keys(keys))


def at_28_ghz(tx, rx, lo_ppm):
    cable = {"panel": {"device": "none"}, "sim.channel.cable_loss_db": 50, "rx_gain_db": 30, "frequency_hz": 28e9}
    return rig_with(cable | {"tx.converter": tx, "rx.converter": rx, "sim.tx.converter_lo_ppm": lo_ppm})


@pytest.mark.parametrize(("tx", "rx", "lo_ppm"), [(LOWER, LOWER, 20), (LOWER, UPPER, -15), (UPPER, LOWER, 20)])
def test_frames_and_soundings_keep_the_carriers_offset_apart_from_the_clocks(tx, rx, lo_ppm):
    with at_28_ghz(tx, rx, lo_ppm) as rig:
        offset_hz = hidden_truth(rig).carrier_offset_hz()
        tally = FrameLink(rig, "16qam").count(max_symbols=5000)
        with Sounder(rig) as sounder:
            snapshot = sounder.snapshot()
    assert abs(offset_hz) > 450e3 and tally.symbol_errors == 0
    assert (tally.cfo_hz, snapshot.cfo_hz) == pytest.approx((offset_hz, offset_hz), abs=100)
    assert snapshot.clock_offset_ppm == pytest.approx(21, abs=0.5)


def test_an_offset_that_leaves_the_band_is_named(caplog):
    with at_28_ghz(UPPER, UPPER, 45) as rig:
        with Sounder(rig, bandwidth_hz=2e6) as sounder, pytest.raises(MeasurementError, match=r"0\.39 of the sample"):
            sounder.snapshot()
        FrameLink(rig, "qpsk").count(max_symbols=1000)
    assert "set sample_rate_hz to 7.3e6" in caplog.text


def test_another_transmitters_copy_of_the_signal_is_not_measured():
    with rig_with(MORE_RADIOS) as rig:
        with FrameLink(rig.using(tx="jam"), "qpsk", tx_gain_db=-10) as loud:
            assert loud.count(max_symbols=10_000).frames_lost == 0
            assert FrameLink(rig, "qpsk", tx_gain_db=-80).count(max_symbols=10_000).frames_found == 0
        with Sounder(rig.using(tx="jam")), Sounder(rig) as sounder, pytest.raises(MeasurementError, match="jam is"):
            sounder.snapshot()


@pytest.mark.parametrize(
    "keys",
    [
        {"sim.receivers.eve.external_gain_db": 45},
        {"sample_rate_hz": 1e6, "sim.tx.clock_ppm": 0, "sim.rx.clock_ppm": 50, "sim.receivers.eve.clock_ppm": -50},
        {"sim.interference.bursts": [{"power_dbm": -45, "duty": 0.3}]},
    ],
    ids=["one clips", "clocks 100 ppm apart", "bursts"],
)
def test_each_receiver_reads_its_own_power_beside_a_jammers_tone(keys):
    with rig_with(MORE_RADIOS | keys) as rig:
        patterns = rig.panel.layout.random_patterns(np.random.default_rng(0), 8)
        rig.tx.set_gain(-20)
        truths = [hidden_truth(rig.using(rx=name)) for name in ("rx", "eve")]
        expected = [[TONE_AMPLITUDE**2 * truth.power_gain(pattern) for truth in truths] for pattern in patterns]
        rig.transmitters["jam"].set_gain(-20)
        rig.transmitters["jam"].transmit(tone())
        with PowerMeter(rig, receivers=["rx", "eve"]) as meter:
            powers = [meter(pattern) for pattern in patterns]
            # Near a null, the channel at the tone differs from that at the carrier.
            tones_hz = [[0, one.link.sent_hz] for one in meter.meters]
            channels = np.stack([truth.channels(patterns, hz) for truth, hz in zip(truths, tones_hz, strict=True)], 1)
    tilts = np.abs(channels[..., 1] / channels[..., 0]) ** 2
    assert np.abs(10 * np.log10(np.divide(powers, expected * tilts))).max() < 0.3
