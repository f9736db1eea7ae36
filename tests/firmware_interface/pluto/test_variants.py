"""The driver on every firmware and variant that the emulator knows, judged by what the radios put on the air."""

import numpy as np
import pytest

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.pluto.link import PlutoConnection
from firmware_interface.pluto.radios import silence_radio
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.pluto.transmit_guard import TransmitGuard
from firmware_interface.settings import TransmitLimits
from tests.tones import read_tone, tone

V029, V033, TWO_CHAINS = {"firmware": "v0.29"}, {"firmware": "v0.33"}, {"two_chains": True}
every_variant = pytest.mark.parametrize("variant", [V029, V033, {}, TWO_CHAINS], ids=["0.29", "0.33", "new", "2r2t"])

LIMITS = TransmitLimits(-30, (5.2e9, 5.6e9))
LOWEST_GAIN_DB = -89.75
SLOW_CRYSTAL_HZ = 39_999_872


def sent(*servers):
    """All but the leakage that a radio boots with."""
    return [each for server in servers for each in list(server.pluto.emissions) if each.source != "boot"]


def assert_lawful(bench):
    low_hz, high_hz = LIMITS.allowed_band_hz
    emissions = sent(bench.tx, bench.rx)
    assert any(each.source == "calibration" for each in emissions)
    assert [each for each in emissions if not low_hz <= each.frequency_hz <= high_hz] == []
    assert [each for each in emissions if each.gain_db > LIMITS.max_gain_db] == []
    assert {each.gain_db for each in emissions if each.chain == 1 or each.source == "calibration"} == {LOWEST_GAIN_DB}


def send_tone(tx):
    tx.set_gain(-30)
    tx.transmit(tone())


@every_variant
def test_nothing_leaves_outside_the_limits_from_opening_to_closing(bench, radios):
    tx, rx = radios(limits=LIMITS)
    assert bench.tx.pluto.is_silent
    assert bench.rx.pluto.is_silent
    send_tone(tx)
    for radio in (tx, rx):
        radio.tune(5.25e9, 1e6)
    for server in (bench.tx, bench.rx):
        server.reboot()
    tx.interruptions()
    assert read_tone(rx.capture(4096)).detected
    tx.stop()
    tx.set_frequency(5.55e9)
    assert bench.tx.pluto.chip.calibrated_at_hz == pytest.approx(5.55e9, abs=5)
    assert bench.tx.pluto.is_silent
    tx.close()
    rx.close()
    assert_lawful(bench)
    assert {each.gain_db for each in sent(bench.tx) if each.source == "waveform"} == {LOWEST_GAIN_DB, -30}
    assert {each.gain_db for each in sent(bench.rx)} == {LOWEST_GAIN_DB}


@pytest.mark.parametrize("variant", [V029, TWO_CHAINS])
@pytest.mark.parametrize("seed", range(2))
def test_nothing_leaves_outside_the_limits_whatever_happens(bench, radios, seed):
    rng = np.random.default_rng(seed)
    both_ends = bool(seed % 2)
    rx_server = bench.tx if both_ends else bench.rx
    tx, rx = radios(rx={"uri": rx_server.uri}, both_ends=both_ends, limits=LIMITS)
    actions = [
        lambda: tx.set_gain(rng.uniform(-60, -30)),
        lambda: tx.transmit(tone()),
        tx.stop,
        lambda: tx.set_frequency(rng.uniform(5.25e9, 5.55e9)),
        lambda: rx.set_frequency(rng.uniform(1e9, 6e9)),
        lambda: tx.set_sample_rate(rng.choice([521e3, 4e6, 20e6])),
        lambda: rx.set_sample_rate(rng.choice([521e3, 4e6, 20e6])),
        lambda: rx.capture(512),
    ]
    for _ in range(24):
        if rng.random() < 0.3:
            server = (bench.tx, rx_server)[rng.integers(2)]
            (server.reboot, server.drop_connections)[rng.integers(2)]()
        actions[rng.integers(len(actions))]()
    assert_lawful(bench)


@every_variant
def test_silence_sends_nothing_and_ends_every_chain(bench):
    pluto = bench.tx.pluto
    with pluto.changing():
        for generator in pluto.chip.tones:
            generator.scale = 0.25
    pluto.emissions.clear()
    silence_radio("tx", PlutoSettings(uri=bench.tx.uri, timeout_s=20))
    assert pluto.is_silent
    assert not any(generator.scale for generator in pluto.chip.tones)
    assert not pluto.emissions


def test_a_shared_radio_that_nobody_has_tuned_calibrates_in_the_band(bench, radios):
    radios(tx=None, both_ends=True, limits=LIMITS)
    assert_lawful(bench)


def test_a_receiver_that_cannot_calibrate_in_the_band_is_refused(bench, radios):
    bench.rx.pluto.unlocked = False
    bench.rx.reboot()
    with pytest.raises(InputError, match=r"rx .*calibrat.*allowed_band_hz"):
        radios(tx=None, frequency_hz=2.4e9, limits=LIMITS)
    assert not sent(bench.rx)


def test_a_carrier_that_another_program_moved_is_put_back_before_transmitting(bench, radios):
    tx, _ = radios(rx=None, limits=LIMITS)
    with bench.tx.pluto.changing():
        bench.tx.pluto.chip.tx.frequency_hz = 900_000_000
    bench.tx.pluto.emissions.clear()
    send_tone(tx)
    assert_lawful(bench)
    assert sent(bench.tx)[-1].frequency_hz == pytest.approx(5.53e9, abs=5)


@pytest.mark.parametrize("variant", [V029])
def test_gains_are_in_db_on_firmware_that_lists_attenuation(radios):
    tx, _ = radios(rx=None)
    assert (tx.ranges().gain_db.low, tx.highest_gain_db(), tx.set_gain(-20)) == (LOWEST_GAIN_DB, -10, -20)
    assert tx.status() == {"firmware": "v0.29"}


def test_the_write_itself_refuses_a_gain_above_the_ceiling(bench):
    link, guard = PlutoConnection("tx", PlutoSettings(uri=bench.tx.uri, timeout_s=20)), TransmitGuard("tx", LIMITS)
    assert link.run(lambda session: guard.set_gain(session, -30)) == -30
    with pytest.raises(InputError, match="max_tx_gain_db"):
        link.run(lambda session: guard.set_gain(session, -29.75))
    link.close()
    assert bench.tx.pluto.chip.tx.gain_db == -30


@pytest.mark.parametrize("variant", [V033])
def test_captures_of_changing_size_wait_for_old_firmware_to_free_its_buffer(bench, radios, caplog):
    _, rx = radios(tx=None)
    bench.rx.pluto.freeing_s = 0.02
    for samples in range(1000, 1020):
        assert rx.capture(samples).iq.size == samples
    rx.close()
    assert bench.rx.pluto.block_counts["cf-ad9361-lpc"] == 4
    assert "reconnecting" not in caplog.text


def test_a_block_count_that_new_firmware_drops_in_silence_leaves_no_stale_capture(bench, radios):
    tx, rx = radios()
    send_tone(tx)
    bench.rx.pluto.freeing_s = 0.15
    bench.rx.pluto.block_counts["cf-ad9361-lpc"] = 8  # as a long capture leaves it
    loud = read_tone(rx.capture(1024)).power
    tx.set_gain(-40)
    assert 10 * np.log10(read_tone(rx.capture(1024)).power / loud) == pytest.approx(-10, abs=1.5)


def test_a_distant_radio_is_not_taken_for_a_busy_one(bench):
    link = PlutoConnection("rx", PlutoSettings(uri=bench.rx.uri, timeout_s=20))
    bench.rx.faults.inject("late_reply", delay_s=0.15, times=1000)
    link.run(lambda session: session.read("voltage0", False, "rf_bandwidth"))
    link.run(lambda session: session.start_receiving(1024, 2, 1e-3))
    assert (link.connections, bench.rx.pluto.block_counts["cf-ad9361-lpc"]) == (1, 2)
    link.close()


@pytest.mark.parametrize("variant", [TWO_CHAINS])
def test_a_rate_above_the_radios_limit_names_the_limit_and_its_cause(radios):
    explanation = r"stops at 30.72 MS/s.*2r2t"
    for closed_end in ("rx", "tx"):
        with pytest.raises(InputError, match=explanation):
            radios(sample_rate_hz=40e6, **{closed_end: None})
    for radio in radios(sample_rate_hz=30.72e6):
        with pytest.raises(InputError, match=explanation):
            radio.set_sample_rate(40e6)


def test_a_refused_setting_is_named_and_the_uri_is_not_blamed(bench):
    link = PlutoConnection("tx", PlutoSettings(uri=bench.tx.uri, timeout_s=20))
    with pytest.raises(DeviceError, match="refused rx_lo = 1") as raised:
        link.run(lambda session: session.set("rx_lo", 1))
    link.close()
    assert "uri" not in str(raised.value)


def test_each_tuning_write_may_outlast_the_usual_time_out(bench, radios):
    tx, _ = radios(rx=None, timeout_s=1.0)
    connections = tx.interruptions()
    bench.tx.faults.inject("late_reply", "WRITE iio:device0 INPUT out voltage_filter_fir_en", delay_s=1.3, times=2)
    assert tx.set_sample_rate(5e6) == 5e6
    assert not bench.tx.faults.pending
    assert tx.interruptions() == connections


@pytest.mark.parametrize("rate_hz", [521e3, 4e6])
def test_a_rate_that_reads_back_low_is_kept_and_survives_reconnection(bench, radios, rate_hz):
    for server in (bench.tx, bench.rx):
        server.pluto.chip.xo_correction_hz = SLOW_CRYSTAL_HZ
    tx, rx = radios(sample_rate_hz=rate_hz)
    assert bench.rx.pluto.chip.reported_rate_hz == rate_hz - 1
    send_tone(tx)
    for server in (bench.tx, bench.rx):
        server.drop_connections()
    tx.interruptions()
    assert rx.capture(4096).settings.sample_rate_hz == tx.settings().sample_rate_hz == rate_hz
    assert bench.rx.pluto.chip.rate_hz == bench.tx.pluto.chip.rate_hz == rate_hz


@pytest.mark.parametrize("frequency_hz", [70e6, 6e9])
def test_a_carrier_at_the_end_of_the_range_survives_reconnection(bench, radios, frequency_hz):
    _, rx = radios(tx=None, frequency_hz=frequency_hz)
    bench.rx.drop_connections()
    assert rx.set_frequency(rx.settings().frequency_hz) == pytest.approx(frequency_hz, abs=5)


def test_errors_carry_their_device(bench, radios):
    tx, rx = radios()
    bench.tx.close()
    bench.rx.close()
    for device, call in [("rx", lambda: rx.capture(512)), ("tx", tx.close), ("tx", radios)]:
        with pytest.raises(DeviceError) as raised:
            call()
        assert raised.value.device == device
