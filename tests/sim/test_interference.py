import numpy as np
import pytest
from scipy.signal import welch

from sim.emulators.process import BenchSpec
from sim.emulators.shared_air import SharedAir
from sim.radios import RadioState
from testbed import load_rig, open_rig

DBFS_OVER_DBM = 50  # at rx gain 40 dB, with full scale at -10 dBm
EXACT = ["gain_error", "gain_drift", "dc_offset", "iq_imbalance"]


def settings_with(**sources):
    return load_rig("sim").with_keys({"sim.interference": sources, "sim.switched_off": EXACT})


def line_dbfs(iq, offset_hz, rate_hz=4e6):
    return 20 * np.log10(abs(np.mean(iq * np.exp(-2j * np.pi * offset_hz / rate_hz * np.arange(len(iq))))))


def test_a_carrier_stays_on_the_air_and_a_spur_stays_with_the_receiver():
    carrier, spur = {"offset_hz": 700e3, "power_dbm": -78}, {"offset_hz": -300e3, "level_dbfs": -40}
    with open_rig(settings_with(carriers=[carrier], spurs=[spur])) as rig:
        iq = rig.rx.capture(4000).iq
        assert (line_dbfs(iq, 700e3), line_dbfs(iq, -300e3)) == pytest.approx((-28, -40), abs=0.1)
        rig.rx.set_gain(30)
        rig.rx.set_frequency(5.531e9 - 200e3)
        iq = rig.rx.capture(4000).iq
        assert (line_dbfs(iq, -100e3), line_dbfs(iq, -300e3)) == pytest.approx((-38, -40), abs=0.1)
        rig.rx.set_frequency(5.54e9)
        assert 10 * np.log10(np.var(rig.rx.capture(4000).iq)) == pytest.approx(-40, abs=0.1)


def test_a_carrier_starts_when_told_and_does_not_follow_the_transmitters_gain():
    with open_rig(settings_with(carriers=[{"offset_hz": -1e6, "power_dbm": -78, "start_s": 1}])) as rig:
        assert line_dbfs(rig.rx.capture(4000).iq, -1e6) < -70
        rig.clock.sleep(1)
        rig.tx.set_gain(-15)
        rig.tx.transmit(np.full(64, 0.5))
        assert line_dbfs(rig.rx.capture(4000).iq, -1e6) == pytest.approx(-28, abs=0.1)


def test_bursts_have_their_duty_density_and_band():
    bursts = {"power_dbm": -65, "duty": 0.25, "duration_s": 100e-6, "offset_hz": 8.3e6}
    with open_rig(settings_with(bursts=[bursts])) as rig:
        iq = rig.rx.capture(1 << 20).iq
    in_band = 10 ** ((-65 + DBFS_OVER_DBM) / 10) * 2e6 / 16.6e6
    powers = np.mean(np.abs(iq.reshape(-1, 32)) ** 2, axis=1)
    assert np.mean(powers > in_band / 3) == pytest.approx(0.25, abs=0.04)
    assert np.median(powers[powers > in_band / 3]) == pytest.approx(in_band, rel=0.1)
    offsets, density = welch(iq, return_onesided=False)
    assert density[offsets > 0.05].mean() > 50 * density[offsets < -0.05].mean()


def test_interference_leaves_every_other_draw_as_it_was():
    far_away = settings_with(carriers=[{"offset_hz": 50e6, "power_dbm": -30}])
    with open_rig(far_away) as disturbed, open_rig(settings_with()) as quiet:
        assert np.array_equal(disturbed.rx.capture(4096).iq, quiet.rx.capture(4096).iq)


def test_an_emulated_radio_hears_it_once_even_while_it_transmits():
    sim = settings_with(carriers=[{"offset_hz": 700e3, "power_dbm": -78}]).sim
    air = SharedAir(BenchSpec(sim=sim))
    now_s = air._started_s + 1
    air.set_tx("rx", now_s, RadioState(5.53e9, 4e6, -60))
    assert line_dbfs(air.hear("rx", now_s + 1, 4000), 700e3) == pytest.approx(-28, abs=0.1)
