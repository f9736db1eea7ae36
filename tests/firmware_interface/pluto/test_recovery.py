"""After any fault a call gives the right answer, or an error that names the radio."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from calibration.corrections import CorrectedTransmitter, Corrections
from firmware_interface.converters import ConvertedTransmitter
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.pluto.link import PlutoConnection
from firmware_interface.pluto.radios import PlutoEnd, open_radios, silence_radio
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.radio_keys import Converter
from firmware_interface.settings import TransmitLimits
from testbed.rig.guard import GuardedTransmitter
from testbed.rig.on_air import OnAirWatch, WatchedReceiver
from tests.tones import read_tone, tone

TIMEOUT_S = 0.8


def level_db(rx, samples=4096):
    return 10 * np.log10(read_tone(rx.capture(samples)).power)


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


@pytest.fixture
def link(radios, request):
    """A tone at tx gain -20, and its level. Only a test that waits for a time-out has a short one."""
    tx, rx = radios(timeout_s=TIMEOUT_S if "_reply" in request.node.name else 20)
    rx = WatchedReceiver(rx, OnAirWatch([tx]))
    tx.set_gain(-20)
    tx.transmit(tone())
    return tx, rx, level_db(rx)


@pytest.mark.parametrize(
    ("end", "kind", "command"),
    [
        ("rx", "dropped_connection", "READBUF"),
        ("rx", "dropped_connection", "OPEN"),
        ("rx", "short_read", ""),
        ("rx", "late_reply", "READBUF"),
        ("rx", "late_reply", "READ iio:device0 INPUT voltage0 hardwaregain"),
        ("rx", "reboot", "READBUF"),
        ("tx", "dropped_connection", "WRITEBUF"),
        ("tx", "dropped_connection", "hardwaregain"),
        ("tx", "lost_reply", "hardwaregain"),
        ("tx", "reboot", "WRITEBUF"),
    ],
)
def test_one_fault_changes_no_result(bench, link, end, kind, command):
    tx, rx, reference_db = link
    faults = getattr(bench, end).faults
    faults.inject(kind, command, delay_s=10 * TIMEOUT_S * (kind == "late_reply"))
    assert tx.set_gain(-26) == -26
    tx.transmit(tone() / 2)
    assert rx.set_gain(34) == 34
    assert level_db(rx, 8192) - reference_db == pytest.approx(-8, abs=0.5)
    assert not faults.pending
    assert bench.rx.pluto.is_silent


@pytest.mark.parametrize("fault", ["drop_connections", "reboot"])
def test_a_transmitter_that_fell_silent_is_not_measured_as_a_weak_link(bench, link, fault):
    _, rx, reference_db = link
    getattr(bench.tx, fault)()
    assert level_db(rx) == pytest.approx(reference_db, abs=0.3)


def test_the_heartbeat_restores_a_waveform_or_silence_without_any_call(bench, link):
    bench.tx.reboot()
    wait_for(lambda: bench.tx.pluto.sending and bench.tx.pluto.chip.tx.gain_db == -20)
    link[0].stop()
    bench.tx.reboot()
    wait_for(lambda: bench.tx.pluto.is_silent)


def test_the_silence_command_is_not_overruled(bench, link):
    tx, rx, _ = link
    silence_radio("tx", PlutoSettings(uri=bench.tx.uri))
    with pytest.raises(DeviceError, match="switched off by another program"):
        rx.capture(4096)
    bench.tx.drop_connections()
    tx.set_sample_rate(4e6)
    assert bench.tx.pluto.is_silent
    tx.stop()
    assert not read_tone(rx.capture(4096)).detected


CORRECTIONS = Corrections(frequency_hz=5.53e9, tx_image=(0.01, 0.0))


def test_retuning_out_of_a_profiles_band_ends_neither_a_pause_nor_a_silence(bench, radios):
    tx = CorrectedTransmitter(radios(rx=None)[0], CORRECTIONS)
    assert not CORRECTIONS.hold_at(5.8e9)
    tx.transmit(tone())
    tx.pause()
    tx.set_frequency(5.8e9)
    assert bench.tx.pluto.is_silent
    tx.resume()
    assert not bench.tx.pluto.is_silent
    silence_radio("tx", PlutoSettings(uri=bench.tx.uri))
    tx.set_frequency(5.53e9)
    assert bench.tx.pluto.is_silent and not tx.is_transmitting()


@pytest.mark.parametrize("wrapper", ["converter", "guard", "profile"])
def test_a_silenced_radio_stays_off_through_a_pause_of_what_stands_in_front(bench, radios, wrapper):
    radio, _ = radios(rx=None)
    if wrapper == "converter":
        tx = ConvertedTransmitter(radio, Converter(lo_hz=22e9), TransmitLimits(allowed_band_hz=(27e9, 28e9)))
    elif wrapper == "profile":
        tx = CorrectedTransmitter(radio, CORRECTIONS)
    else:
        tx = GuardedTransmitter(radio, None)
    tx.transmit(tone())
    tx.pause()
    assert bench.tx.pluto.is_silent and tx.is_transmitting()
    tx.resume()
    assert not bench.tx.pluto.is_silent
    silence_radio("tx", PlutoSettings(uri=bench.tx.uri))
    for _ in range(2):
        with pytest.raises(DeviceError, match="switched off by another program"):
            tx.interruptions()
        tx.pause()
        tx.resume()
        assert bench.tx.pluto.is_silent and not tx.is_transmitting()


def test_a_named_transmitter_is_blamed_by_its_own_name(bench):
    settings = PlutoSettings(uri=bench.tx.uri, timeout_s=20)
    with open_radios([PlutoEnd("jammer", settings, 5.53e9, TransmitLimits())], [], 4e6)["jammer"] as jammer:
        jammer.transmit(tone())
        silence_radio("jammer", settings)
        with pytest.raises(DeviceError, match="switched off by another program") as raised:
            jammer.interruptions()
    assert raised.value.device == "jammer"


def test_agc_switched_on_by_another_program_is_switched_off(bench, link):
    bench.rx.pluto.chip.gain_control_mode = "slow_attack"
    assert link[1].set_gain(20) == 20
    assert level_db(link[1]) - link[2] == pytest.approx(-10, abs=0.5)


def test_a_lasting_fault_names_the_radio_and_is_survived_once_it_ends(bench, link):
    _, rx, reference_db = link
    bench.rx.faults.inject("short_read", times=2)
    with pytest.raises(DeviceError, match=rf"rx \({bench.rx.uri}\).* sent \d+ of \d+ bytes"):
        rx.capture(4096)
    assert level_db(rx) == pytest.approx(reference_db, abs=0.3)


def test_an_unplugged_transmitter_fails_captures_and_is_not_called_silent(bench, link):
    tx, rx, _ = link
    bench.tx.close()
    with pytest.raises(DeviceError, match=rf"tx \({bench.tx.uri}\).*cable"):
        rx.capture(4096)
    with pytest.raises(DeviceError, match="may still be transmitting"):
        tx.close()
    assert tx.closed


def test_another_radio_at_the_same_address_is_refused(bench, link):
    bench.rx.pluto.serial = "someone-elses"
    bench.rx.reboot()
    with pytest.raises(InputError, match="another radio"):
        link[1].capture(4096)


def test_the_watchdog_ends_a_call_that_libiio_never_would(bench):
    """Report 12. The call that was given up on can do nothing when it does wake."""
    link, release, outcomes = (
        PlutoConnection("tx", PlutoSettings(uri=bench.tx.uri, timeout_s=TIMEOUT_S)),
        threading.Event(),
        [],
    )

    def stuck(session):
        if not outcomes:
            outcomes.append("stuck")
            release.wait()
            with pytest.raises(OSError, match="cancelled"):
                session.set("tx_hardwaregain_chan0", 0)
            outcomes.append("refused")
        return session.get("tx_hardwaregain_chan0")

    assert link.run(stuck) == -10
    release.set()
    wait_for(lambda: "refused" in outcomes)
    assert (link.connections, bench.tx.pluto.chip.tx.gain_db) == (2, -10)
    link.close()


def test_a_radio_that_never_answers_is_given_up_on(bench, radios):
    bench.rx.faults.inject("lost_reply", times=100)
    with pytest.raises(DeviceError, match=r"rx \(.*no answer within 0.2 s"):
        radios(tx=None, timeout_s=0.1)


@pytest.mark.parametrize("both_ends", [False, True])
def test_close_from_another_thread_does_not_wait_for_a_long_capture(bench, radios, both_ends):
    server = bench.tx if both_ends else bench.rx
    tx, rx = radios(rx={"uri": server.uri}, both_ends=both_ends, sample_rate_hz=521e3)
    tx.transmit(tone())
    before = list(server.pluto.receiving)
    with ThreadPoolExecutor() as pool:
        capture = pool.submit(rx.capture, 1 << 24)
        wait_for(lambda: server.pluto.receiving not in ([], before))
        time.sleep(0.3)
        tx.close()
        rx.close()
        assert bench.tx.pluto.is_silent
        with pytest.raises(DeviceError, match="closed"):
            capture.result()
