"""The driver through real libiio. "Report n" is that row of docs/reference/field-reports.md."""

import logging
import re
import time

import numpy as np
import pytest

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.pluto import receiver
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.pluto.transmitter import dac_bytes
from firmware_interface.settings import TransmitLimits
from sim.emulators import pluto as emulated_pluto
from sim.emulators import pluto_buffers
from tests.tones import read_tone, tone


def level_db(rx):
    return 10 * np.log10(read_tone(rx.capture(4096)).power)


def send_tone(tx, gain_db=-20):
    tx.set_gain(gain_db)
    tx.transmit(tone())


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def largest_phase_jump(iq):
    """Of a tone, in radians, between stretches of 64 samples."""
    step = np.angle(np.vdot(iq[:-1], iq[1:]))
    stretches = (iq * np.exp(-1j * step * np.arange(iq.size)))[: iq.size // 64 * 64].reshape(-1, 64).mean(axis=1)
    return np.abs(np.angle(stretches[2:] / stretches[:-2])).max()


def test_floats_are_scaled_and_rounded_and_never_wrap():
    """Report 1."""
    iq = np.resize(np.array([1 - 1j, 0.9 + 0.5j, -0.0003 + 0.0002j, 0], np.complex64), 1024)
    assert np.frombuffer(dac_bytes(iq), "<i2")[:6].tolist() == [32752, -32768, 29488, 16384, -16, 0]


@pytest.mark.parametrize("samples", [17, 1023, 1024, 1025, 4097])
def test_a_waveform_of_any_length_repeats_whole_in_an_even_buffer(bench, radios, samples):
    """Report 4: no frame waits for a buffer to fill."""
    tx, _ = radios(rx=None)
    iq = np.random.default_rng(0).uniform(-1, 1, 2 * samples).view(complex)
    tx.transmit(iq)
    played = bench.tx.pluto.waveform
    assert played.size % 2 == 0
    assert np.abs(played.reshape(-1, samples) - iq).max() < 1 / 2048 * 1.5


def test_gain_is_manual_and_levels_follow_both_gains(bench, radios):
    """Reports 2 and 3. The radio boots under AGC, and refuses a gain until that is off."""
    tx, rx = radios()
    assert bench.rx.pluto.chip.gain_control_mode == "manual"
    send_tone(tx)
    reference_db = level_db(rx)
    tx.set_gain(-30)
    assert level_db(rx) - reference_db == pytest.approx(-10, abs=0.4)
    rx.set_gain(rx.settings().gain_db + 7)
    assert level_db(rx) - reference_db == pytest.approx(-3, abs=0.5)


def test_what_an_earlier_script_left_behind_is_undone(bench, radios):
    for pluto in (bench.tx.pluto, bench.rx.pluto):
        with pluto.changing():
            pluto.chip.loopback, pluto.chip.tx.fpga_factor, pluto.chip.rx.fpga_factor = 1, 8, 8
            pluto.chip.tones[0].scale, pluto.chip.rx.powerdown = 0.9, 1
    tx, rx = radios()
    assert bench.tx.pluto.is_silent
    assert bench.rx.pluto.is_silent
    send_tone(tx)
    assert read_tone(rx.capture(4096)).frequency_hz == pytest.approx(500e3 + 21e-6 * 5.53e9, abs=1e3)


def test_the_gain_range_follows_the_band(radios):
    _, rx = radios(tx=None, frequency_hz=2.4e9)
    assert rx.set_gain(71) == 71
    assert rx.set_frequency(5.53e9) == pytest.approx(5.53e9, abs=5)
    assert (rx.settings().gain_db, rx.ranges().gain_db.low) == (62, -10)


def test_every_kind_of_sample_rate_is_reached_from_every_other(bench, radios):
    tx, rx = radios()
    for rate_hz in (521e3, 61.44e6, 1e6, 2e6, 30e6, 2.1e6, 50e6, 600e3):
        assert tx.set_sample_rate(rate_hz) == rx.set_sample_rate(rate_hz) == rate_hz
        assert bench.rx.pluto.chip.rx.bandwidth_hz == min(rate_hz, 56e6)


def test_no_capture_is_stale_whatever_its_size(bench, radios):
    tx, rx = radios()
    send_tone(tx)
    reference_db, rng = level_db(rx), np.random.default_rng(0)
    for samples in rng.choice([512, 512, 512, 4097, 40_000], 40):
        gain_db = tx.set_gain(rng.choice([-20, -26, -32]))
        iq = rx.capture(samples).iq
        assert iq.size == samples
        assert 10 * np.log10(np.mean(np.abs(iq[:64]) ** 2)) - reference_db == pytest.approx(gain_db + 20, abs=1.5)


def test_clipping_is_flagged(radios):
    tx, rx = radios()
    send_tone(tx, -10)
    assert not rx.capture(4096).clipped
    rx.set_gain(62)
    assert rx.capture(4096).clipped


@pytest.mark.parametrize(("rate_hz", "one_block"), [(4e6, False), (20e6, True)])
def test_a_capture_has_no_gaps_even_over_a_slow_usb(bench, radios, monkeypatch, rate_hz, one_block):
    """Report 9."""
    tx, rx = radios(sample_rate_hz=rate_hz)
    send_tone(tx)
    monkeypatch.setattr(pluto_buffers, "USB_BYTES_PER_S", 8e6)
    capture = rx.capture(300_001)
    assert (bench.rx.pluto.block_counts["cf-ad9361-lpc"] == 1) == one_block
    assert not capture.overflowed
    assert largest_phase_jump(capture.iq) < 0.2


def test_a_capture_of_more_than_32_usual_blocks_loses_nothing_over_a_slow_usb(radios, monkeypatch):
    tx, rx = radios()
    send_tone(tx)
    monkeypatch.setattr(receiver, "MAX_STREAM_BLOCK_SAMPLES", 4096)
    monkeypatch.setattr(pluto_buffers, "USB_BYTES_PER_S", 4e6)
    capture = rx.capture(600_000)
    assert not capture.overflowed
    assert largest_phase_jump(capture.iq) < 0.2


def test_a_radio_that_grants_too_few_blocks_says_so_and_the_next_capture_loses_nothing(radios, monkeypatch):
    tx, rx = radios(sample_rate_hz=1e6)
    send_tone(tx)
    monkeypatch.setattr(receiver, "SURELY_GRANTED_SAMPLES", 1 << 17)
    monkeypatch.setattr(pluto_buffers, "USB_BYTES_PER_S", 2e6)
    with monkeypatch.context() as short_of_memory:
        short_of_memory.setattr(emulated_pluto, "MEMORY_SAMPLES", 1 << 17)
        broken = rx.capture(400_000)
    whole = rx.capture(400_000)
    assert (broken.overflowed, whole.overflowed) == (True, False)
    assert largest_phase_jump(whole.iq) < 0.2 < largest_phase_jump(broken.iq)


def test_close_leaves_the_four_blocks_that_other_programs_expect(bench, radios):
    _, rx = radios(tx=None)
    rx.close()
    assert bench.rx.pluto.block_counts["cf-ad9361-lpc"] == 4
    wait_for(lambda: not bench.rx.clients)


def test_silent_at_open_after_stop_and_at_close(bench, radios):
    """Report 6."""
    pluto = bench.tx.pluto
    assert not pluto.is_silent
    tx, _ = radios(rx=None)
    assert pluto.is_silent
    for end in (tx.stop, tx.close):
        send_tone(tx)
        assert (pluto.chip.tx.gain_db, pluto.chip.tx.powerdown) == (-20, 0)
        end()
        assert pluto.is_silent


def test_tuning_is_done_muted_and_a_capture_is_thrown_away(bench, radios, caplog):
    """Report 8."""
    states = []
    bench.air.watchers.append(lambda: states.append(bench.air.tx_state("tx")))
    caplog.set_level(logging.DEBUG, "firmware_interface")
    tx, _ = radios()
    assert len(re.findall(r"received \d+ bytes", caplog.text)) == 1
    send_tone(tx)
    tx.set_frequency(5.2e9)
    tx.set_sample_rate(1e6)
    tunings = [(state.frequency_hz, state.sample_rate_hz) for state in states]
    retuned = [state for state, before, now in zip(states[1:], tunings, tunings[1:], strict=False) if now != before]
    assert len(retuned) >= 4
    assert {state.gain_db for state in retuned} == {-89.75}
    assert (states[-1].gain_db, states[-1].lo_on) == (-20, True)


def test_limits_hold_at_open_and_afterwards(bench, radios):
    with pytest.raises(InputError, match="allowed_band_hz"):
        radios(frequency_hz=2.4e9)
    assert bench.tx.pluto.is_silent
    tx, _ = radios(limits=TransmitLimits(-30))
    with pytest.raises(InputError, match="max_tx_gain_db"):
        tx.set_gain(-29.9)
    assert bench.tx.pluto.is_silent


@pytest.mark.parametrize("end", ["tx", "rx"])
def test_a_stock_radio_gets_the_unlock_steps_and_nothing_stays_open(bench, radios, end):
    """Report 11."""
    server = getattr(bench, end)
    server.pluto.unlocked = False
    server.reboot()
    with pytest.raises(InputError, match=f"{end} .*325 to 3800 MHz.*fw_setenv attr_val ad9364"):
        radios()
    assert bench.tx.pluto.is_silent
    wait_for(lambda: not bench.tx.clients and not bench.rx.clients)
    tx, _ = radios(frequency_hz=2.4e9, limits=TransmitLimits(allowed_band_hz=(2.39e9, 2.48e9)))
    assert tx.settings().frequency_hz == pytest.approx(2.4e9, abs=5)


@pytest.mark.parametrize("uri", ["", "ip:", "usb:", "pluto", "192.0.2.1", "ip: 192.0.2.1"])
def test_a_uri_that_would_take_any_radio_is_refused(uri):
    with pytest.raises(InputError, match="does not name one radio"):
        PlutoSettings(uri=uri)


def test_the_wrong_radio_is_refused_untouched(bench, radios):
    with pytest.raises(InputError, match='"emulated-0002", not "emulated-0001"'):
        radios(rx={"serial": "emulated-0001"})
    assert bench.rx.pluto.chip.tx.powerdown == 0
    assert radios(rx={"serial": "EMULATED-0002"})[1].info().backend == "emulated"


@pytest.mark.parametrize("serial", ["emulated-0001", ""])
def test_two_uris_of_one_radio_are_refused_and_two_radios_are_not(bench, radios, serial):
    """Report 7. Some radios have no serial number."""
    for server in (bench.tx, bench.rx) if not serial else ():
        server.pluto.serial = ""
        server.reboot()
    for alias in (bench.tx.uri, bench.tx.uri.replace("127.0.0.1", "localhost")):
        with pytest.raises(InputError, match=r"same radio.*both_ends"):
            radios(rx={"uri": alias})
    with pytest.raises(InputError, match="two radios"):
        radios(both_ends=True)
    assert all(radios())


def test_one_radio_as_both_ends_shares_its_clock(bench, radios):
    tx, rx = radios(uri=bench.tx.uri, both_ends=True, frequency_hz=5.155e9)
    send_tone(tx)
    assert read_tone(rx.capture(4096)).frequency_hz == pytest.approx(500e3, abs=100)
    rx.set_sample_rate(2e6)
    assert tx.settings().sample_rate_hz == 2e6
    assert read_tone(rx.capture(4096)).frequency_hz == pytest.approx(250e3, abs=100)
    with pytest.raises(InputError, match="allowed_band_hz"):
        rx.set_sample_rate(20e6)
    tx.close()
    assert bench.tx.pluto.is_silent
    assert not read_tone(rx.capture(4096)).detected


def test_a_receiver_opened_elsewhere_leaves_a_shared_transmitter_on(bench, radios):
    tx, _ = radios(rx=None, both_ends=True)
    send_tone(tx)
    _, rx = radios(tx=None, uri=bench.tx.uri, both_ends=True)
    assert read_tone(rx.capture(4096)).detected


def test_a_buffer_that_another_program_holds_is_explained(bench, radios):
    first, second = radios(rx=None)[0], radios(rx=None)[0]
    send_tone(first)
    with pytest.raises(DeviceError, match="Another program"):
        second.transmit(tone())
