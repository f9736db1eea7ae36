"""Several transmitters and receivers in one air."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from sim.named_radios import receiver_truth, transmitter_truth
from sim.settings import IMPAIRMENTS, SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import (
    CABLE,
    CARRIER_HZ,
    PANEL,
    RATE_HZ,
    best_pattern,
    db,
    line,
    line_hz,
    open_named,
    power,
    settings_with,
    tone,
)

TX, RX = {"tx": {}}, {"rx": {}}
EVE, JAMMER = {"eve": {"position_m": [-0.6, 0, 2.5]}}, {"jammer": {"position_m": [1, 0.2, 1.5]}}


def test_further_radios_change_no_sample_between_tx_and_rx():
    def captures(transmitters, receivers):
        rig = open_named(SimSettings(), transmitters, receivers)
        rig.tx.transmit(tone())
        opening = rig.rx.capture(2000).iq
        for name in receivers.keys() - RX:
            rig.receivers[name].capture(100)
        rig.clock.begin_point(3, 10.0)
        rig.tx.transmit(tone())
        return opening, rig.rx.capture(2000).iq

    alone = captures(TX, RX)
    assert np.array_equal(captures(TX, EVE | RX), alone)
    assert np.array_equal(captures(JAMMER | TX, EVE | RX)[1], alone[1])


@pytest.mark.parametrize("sender", ["tx", "jammer"])
@pytest.mark.parametrize("listener", ["rx", "eve"])
def test_each_pair_has_the_power_noise_and_clock_offset_of_its_truth(sender, listener):
    rig = open_named(SimSettings(), TX | JAMMER, RX | EVE).using(sender, listener)
    truth = hidden_truth(rig)
    assert np.var(rig.rx.capture(40_000).iq) == pytest.approx(truth.noise_power(), rel=0.03)
    rig.panel.set_pattern(best_pattern(truth))
    rig.tx.transmit(tone())
    iq = rig.rx.capture(40_000).iq
    assert db(power(iq) / (0.25 * truth.power_gain() + truth.noise_power())) == pytest.approx(0, abs=0.05)
    offset_hz = 1e-6 * truth.clock_offset_ppm() * CARRIER_HZ
    assert truth.carrier_offset_hz() == pytest.approx(offset_hz)
    assert line_hz(iq) == pytest.approx(RATE_HZ / 16 * (1 + offset_hz / CARRIER_HZ) + offset_hz, abs=15)


def test_a_named_radio_in_the_place_of_rx_has_its_channel():
    rig = open_named(SimSettings(), TX, RX | EVE | {"twin": {"position_m": [0.2, 0, 2]}})
    rx, eve, twin = (hidden_truth(rig.using(rx=name)).channel() for name in ("rx", "eve", "twin"))
    assert twin == pytest.approx(rx) and eve != pytest.approx(rx, rel=0.1)


def test_two_transmitters_add_in_power_and_keep_their_own_lines():
    rig = open_named(settings_with("clock_offset", "random_phase"), TX | JAMMER, RX)
    rig.tx.transmit(tone())
    rig.transmitters["jammer"].transmit(tone(-512))
    iq = rig.rx.capture(100_000).iq
    truths = {1 / 16: hidden_truth(rig), -1 / 8: hidden_truth(rig.using(tx="jammer"))}
    assert power(iq) == pytest.approx(0.25 * sum(truth.power_gain() for truth in truths.values()), rel=0.02)
    for cycles, truth in truths.items():
        heard = cycles * (1 + 1e-6 * truth.clock_offset_ppm()) + truth.carrier_offset_hz() / RATE_HZ
        assert abs(line(iq, heard)) ** 2 == pytest.approx(0.25 * truth.power_gain(), rel=0.03)


def test_a_transmitter_on_another_carrier_is_heard_only_where_the_bands_meet():
    rig = open_named(settings_with(channel=CABLE), {"jammer": {}}, RX).using(tx="jammer")
    rig.tx.transmit(tone(-512))
    rig.tx.set_frequency(CARRIER_HZ + 1.5e6)
    assert abs(line(rig.rx.capture(4096).iq, 1 / 4)) == pytest.approx(0.5, rel=0.003)
    rig.tx.set_frequency(CARRIER_HZ + 5e6)
    assert not rig.rx.capture(4096).iq.any()


def test_the_sum_of_two_transmitters_clips_where_neither_does():
    rig = open_named(settings_with(channel=CABLE), TX | {"jammer": {}}, RX)
    rig.transmitters["jammer"].transmit(tone(100, amplitude=0.6))
    assert not rig.rx.capture(4096).clipped
    rig.tx.transmit(tone(amplitude=0.6))
    assert rig.rx.capture(4096).clipped


def test_one_transmitters_phase_noise_stays_off_the_others_signal():
    def jitter_deg(sender):
        quiet = {"phase_noise_deg": 0, "linewidth_hz": 0}
        noise = {"tx": quiet | {"phase_noise_deg": 20}, "rx": quiet | {"phase_noise_deg": 3}}
        named = {"jammer": quiet | {"phase_noise_deg": 4}}
        settings = settings_with("phase_noise", channel=CABLE, transmitters=named, **noise)
        rig = open_named(settings, TX | {"jammer": {}}, RX)
        rig.transmitters[sender].transmit(np.full(64, 0.5))
        return np.angle(rig.rx.capture(100_000).iq, deg=True).std()

    assert [jitter_deg("tx"), jitter_deg("jammer")] == pytest.approx([np.hypot(20, 3), 5], rel=0.04)


def test_receivers_share_the_interference_but_not_their_noise():
    bursts = {"bursts": [{"power_dbm": -60, "duty": 0.5}]}
    rig = open_named(settings_with("noise", "interference", interference=bursts), {}, RX | EVE)
    rx, eve = (rig.clock.air.render(1.0, 48_000, name)[0] for name in ("rx", "eve"))
    assert abs(np.vdot(rx, eve)) < 0.03 * np.linalg.norm(rx) * np.linalg.norm(eve)
    slot_powers = [(np.abs(iq.reshape(40, -1)) ** 2).mean(axis=1) for iq in (rx, eve)]
    assert np.corrcoef(slot_powers)[0, 1] > 0.98


def test_faults_are_drawn_from_the_seed_and_the_name_unless_they_are_stated():
    clocks_ppm = [receiver_truth(SimSettings(seed), name).clock_ppm for seed in (1, 2) for name in ("eve", "bob")]
    assert len(set(clocks_ppm)) == 4 and np.abs(clocks_ppm).max() <= 25
    stated = receiver_truth(settings_with(*IMPAIRMENTS, receivers={"eve": {"iq_gain_db": 1}}), "eve")
    assert (stated.clock_ppm, stated.iq_gain_db) == (clocks_ppm[0], 1)


def test_switching_off_reaches_radios_with_and_without_a_table():
    table = {"eve": {"clock_ppm": 5}}
    for settings in (settings_with(receivers=table), SimSettings(switched_off=IMPAIRMENTS)):
        assert receiver_truth(settings, "eve") == receiver_truth(settings, "bob") == receiver_truth(settings, "rx")
        assert transmitter_truth(settings, "jammer") == transmitter_truth(settings, "tx")


def test_any_device_may_be_absent():
    rig = open_named(settings_with("direct_path"), JAMMER, EVE, layout=None).using("jammer", "eve")
    assert list(rig.devices) == ["jammer", "eve"]
    rig.tx.transmit(tone())
    assert power(rig.rx.capture(4096).iq) == pytest.approx(0.25 * hidden_truth(rig).power_gain(), rel=0.01)
    with pytest.raises(InputError, match="no panel"):
        hidden_truth(rig).linear_model()

    panel_alone = hidden_truth(open_named(SimSettings(), {}, {}))
    assert panel_alone.channel() == hidden_truth(open_named(SimSettings(), TX, RX)).channel()
    with pytest.raises(InputError, match="needs a transmitter `tx`"):
        panel_alone.power_gain()


def test_a_cable_joins_every_pair_and_a_scenario_draws_a_link_for_each():
    def channels(channel):
        rig = open_named(settings_with(channel=channel), TX, RX | {"eve": {}})
        return [hidden_truth(rig.using(rx=name)).channel() for name in ("rx", "eve")]

    assert channels(CABLE) == pytest.approx([10**-1.5] * 2)
    rx, eve = channels({"scenario": "uma_nlos", "distance_m": 100})
    assert 0 < abs(eve) != abs(rx)


@pytest.mark.parametrize(
    ("tables", "receivers", "message"),
    [
        ({}, {"eve": {}}, r"\[receivers.eve\] has no place.*position_m"),
        ({"receivers": {"evf": {}}}, EVE, r"\[sim.receivers.evf\] names no simulated radio.*are: eve"),
        ({"transmitters": {"eve": {}}}, EVE, r"\[sim.transmitters.eve\] names no simulated radio"),
        ({"receivers": {"rx": {}}}, EVE, r"write \[sim.rx\]"),
        ({"receivers": {"eve": {"position_m": [0, 0, 0]}}}, EVE, "eve antenna.*touches"),
        ({"channel": {"static_path": [1e-3, 0]}}, EVE, r"\[receivers.eve\] cannot be simulated"),
    ],
)
def test_a_radio_that_the_air_cannot_hold_is_refused(tables, receivers, message):
    with pytest.raises(InputError, match=message):
        open_named(settings_with(**tables), TX, RX | receivers, PANEL)
