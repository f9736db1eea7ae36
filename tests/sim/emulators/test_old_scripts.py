"""Unmodified pyadi-iio and libiio's tools, meeting the faults that they meet on a real radio."""

import subprocess
import time

import numpy as np
import pytest

from sim.emulators.bench import EmulatedBench
from sim.emulators.process import BenchSpec

pytestmark = pytest.mark.usefixtures("libiio")

TONE = 2**14 * np.exp(2j * np.pi * np.arange(1024) / 8)
OFFSET_HZ = 21e-6 * 5.53e9


def open_pluto(uri):
    import adi

    sdr = adi.Pluto(uri)
    sdr.sample_rate = 4_000_000
    sdr.rx_buffer_size = 4096
    return sdr


@pytest.fixture
def pair(bench):
    tx, rx = open_pluto(bench.tx.uri), open_pluto(bench.rx.uri)
    tx.tx_lo = rx.rx_lo = 5_530_000_000
    tx.tx_hardwaregain_chan0, tx.tx_cyclic_buffer = -20, True
    rx.gain_control_mode_chan0 = "manual"
    rx.rx_hardwaregain_chan0 = 30
    yield tx, rx
    tx.tx_destroy_buffer()
    rx.rx_destroy_buffer()


def fresh(sdr):
    sdr.rx_destroy_buffer()
    return sdr.rx()


def power_db(iq):
    return 10 * np.log10(np.mean(np.abs(iq) ** 2))


def peak(iq):
    """Frequency in Hz, and height above the median bin in dB."""
    spectrum = np.abs(np.fft.fft((iq - iq.mean()) * np.hanning(iq.size)))
    return np.fft.fftfreq(iq.size, 1 / 4e6)[spectrum.argmax()], 20 * np.log10(spectrum.max() / np.median(spectrum))


def test_four_queued_blocks_are_stale_and_one_is_not(pair):
    tx, rx = pair
    tx.tx(TONE)
    loud_db = power_db(fresh(rx))
    time.sleep(0.01)
    tx.tx_hardwaregain_chan0 = -30
    assert [round((power_db(rx.rx()) - loud_db) / 10) for _ in range(5)] == [0, 0, 0, -1, -1]
    rx.rx_destroy_buffer()
    rx._rxadc.set_kernel_buffers_count(1)
    rx.rx()
    tx.tx_hardwaregain_chan0 = -20
    assert power_db(rx.rx()) == pytest.approx(loud_db, abs=0.3)


def test_agc_hides_a_change_of_level(pair):
    tx, rx = pair
    rx.gain_control_mode_chan0 = "slow_attack"
    tx.tx(TONE)
    before_db, rssi_db = power_db(fresh(rx)), rx._get_iio_attr("voltage0", "rssi", False)
    tx.tx_hardwaregain_chan0 = -30
    assert power_db(fresh(rx)) == pytest.approx(before_db, abs=1.1)
    assert rx._get_iio_attr("voltage0", "rssi", False) == pytest.approx(rssi_db + 10, abs=1)


def test_the_lo_leaks_until_it_is_powered_down(pair):
    tx, rx = pair
    tx.tx_hardwaregain_chan0, rx.rx_hardwaregain_chan0 = -10, 50
    frequency_hz, height_db = peak(fresh(rx))
    assert frequency_hz == pytest.approx(OFFSET_HZ, abs=1e3)
    assert height_db > 20
    tx._set_iio_attr("altvoltage1", "powerdown", True, 1)
    assert peak(fresh(rx))[1] < 15


def test_tone_generators_and_crystal_correction(pair):
    tx, rx = pair
    tx.dds_single_tone(300_000, 0.5)
    assert peak(fresh(rx))[0] == pytest.approx(300e3 + OFFSET_HZ, abs=1e3)
    tx._set_iio_dev_attr_str("xo_correction", 40_000_000 + 21 * 40)
    assert peak(fresh(rx))[0] == pytest.approx(300e3, abs=1e3)


def test_the_link_works_backwards(pair):
    rx, tx = pair
    tx.tx_lo = rx.rx_lo = 5_300_000_000
    tx.dds_single_tone(300_000, 0.5)
    assert peak(fresh(rx))[0] == pytest.approx(300e3 - 21e-6 * 5.3e9, abs=1e3)
    rx.rx_destroy_buffer()


def test_a_block_that_is_not_cyclic_plays_once(bench, pair):
    tx, _ = pair
    tx.tx_cyclic_buffer = False
    start_s = time.monotonic()
    tx.tx(np.tile(TONE, 8))
    heard = np.abs(bench.air.hear("rx", start_s, round((time.monotonic() - start_s) * 4e6) + 20_000))
    assert np.sum(heard > heard.max() / 2) == pytest.approx(8192, abs=20)


def test_a_late_reply_is_handed_to_the_next_read(bench, pair):
    tx, _ = pair
    tx.ctx.set_timeout(300)
    bench.tx.faults.inject("late_reply", "frequency", delay_s=60)
    with pytest.raises(OSError, match="32"):
        _ = tx.tx_lo
    bench.tx.closing.set()  # ends the delay
    assert tx.sample_rate == pytest.approx(5.53e9)
    bench.tx.closing.clear()


def test_iio_info_and_iio_readdev(bench):
    info = subprocess.run(["iio_info", "-u", bench.rx.uri], capture_output=True, text=True, check=True)
    assert "hw_serial: emulated-0002" in info.stdout
    assert "gain_control_mode value: slow_attack" in info.stdout
    assert "ERROR" not in info.stdout + info.stderr
    command = ["iio_readdev", "-u", bench.rx.uri, "-b", "1024", "-s", "5000", "cf-ad9361-lpc"]
    for channels, size in (([], 20_000), (["voltage1"], 10_000)):
        codes = np.frombuffer(subprocess.run(command + channels, capture_output=True, check=True).stdout, "<i2")
        assert codes.nbytes == size
        assert 0 < np.abs(codes).max() <= 2048


def test_the_standard_port_serves_clients_whose_uris_take_none():
    with EmulatedBench(BenchSpec(standard_port=True)) as bench:
        assert bench.rx.uri.count(":") == 1
        assert open_pluto(bench.rx.uri).ctx.attrs["hw_serial"] == "emulated-0002"


def test_a_script_for_two_chains_drives_both():
    import adi

    with EmulatedBench(BenchSpec(two_chains=True)) as bench:
        sdr, emissions = adi.ad9361(bench.tx.uri), bench.tx.pluto.emissions
        sdr.tx_hardwaregain_chan1 = -5
        sdr.dds_single_tone(300_000, 0.5, channel=1)
        assert (emissions[-1].source, emissions[-1].chain, emissions[-1].gain_db) == ("tones", 1, -5)
        sdr.tx_cyclic_buffer, sdr.loopback = True, 1
        sdr.tx([np.full(1024, 1600 + 3200j), TONE])
        assert [(each.source, each.chain) for each in list(emissions)[-2:]] == [("waveform", 0), ("waveform", 1)]
        first, second = sdr.rx()
        assert (first == 100 + 200j).all()
        assert not second.any()
        with pytest.raises(OSError, match="22"):
            sdr.sample_rate = 31_000_000
        sdr.tx_destroy_buffer()
        sdr.rx_destroy_buffer()
