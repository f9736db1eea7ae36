"""Converters as the bare radios behind them see the air."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from sim.truth import hidden_truth
from tests.sim.benches import CABLE, RATE_HZ, WAVELENGTH_M, line, line_hz, open_named, settings_with, tone

AIR_HZ = 28e9
UPPER, LOWER = {"lo_hz": 24e9}, {"lo_hz": 31e9, "sideband": "lower"}
PAIRS = [(UPPER, UPPER), (UPPER, LOWER), (LOWER, UPPER), (LOWER, LOWER)]


def sign(converter):
    return -1 if converter is LOWER else 1


def converted(settings, up, down, sender="tx"):
    rig = open_named(settings, {sender: {"converter": up}}, {"rx": {"converter": down}}, frequency_hz=AIR_HZ)
    return rig.using(tx=sender)


@pytest.mark.parametrize("sender", ["tx", "other"])
@pytest.mark.parametrize(("up", "down"), PAIRS)
def test_a_tone_lands_where_four_oscillators_put_it(up, down, sender):
    tx = {"clock_ppm": 12, "converter_lo_ppm": 2}
    tables = {"tx": tx} if sender == "tx" else {"transmitters": {sender: tx}}
    settings = settings_with("clock_offset", channel=CABLE, rx={"clock_ppm": -9, "converter_lo_ppm": -3}, **tables)
    rig = converted(settings, up, down, sender)
    rig.tx.transmit(tone())
    tx_hz, rx_hz = abs(AIR_HZ - up["lo_hz"]), abs(AIR_HZ - down["lo_hz"])
    assert (rig.tx.settings().frequency_hz, rig.rx.settings().frequency_hz) == (tx_hz, rx_hz)

    def heard_hz(sent_hz):
        on_air_hz = up["lo_hz"] * (1 + 2e-6) + sign(up) * (tx_hz + sent_hz) * (1 + 12e-6)
        return abs(on_air_hz - down["lo_hz"] * (1 - 3e-6)) / (1 - 9e-6) - rx_hz

    assert line_hz(rig.rx.capture(20_000).iq) == pytest.approx(heard_hz(RATE_HZ / 16), abs=0.5)
    assert hidden_truth(rig).carrier_offset_hz() == pytest.approx(sign(down) * heard_hz(0), abs=0.01)


@pytest.mark.parametrize(("up", "down"), PAIRS)
def test_an_echo_shapes_the_band_on_the_air(up, down):
    rig = converted(
        settings_with("scatterers", channel={"static_path": [0.02, 0], "echoes": [[3e-7, 0, 0.01]]}), up, down
    )
    rig.tx.transmit(tone(512))
    on_air_hz = sign(up) * RATE_HZ / 8
    channel = 0.02 + 0.01j * np.exp(-2j * np.pi * on_air_hz * 3e-7)
    heard = line(rig.rx.capture(4096).iq, sign(down) * on_air_hz / RATE_HZ)
    assert abs(heard) == pytest.approx(0.5 * 10**1.5 * abs(channel), rel=0.003)


@pytest.mark.parametrize("down", [UPPER, LOWER])
def test_interference_is_stated_on_the_air(down):
    carriers = {"carriers": [{"offset_hz": 500e3, "power_dbm": -67}]}
    rig = converted(settings_with("interference", "clock_offset", interference=carriers), UPPER, down)
    assert abs(line(rig.rx.capture(4096).iq, sign(down) / 8)) == pytest.approx(0.1, rel=0.003)


def test_the_converters_add_their_phase_noise():
    radio = {"phase_noise_deg": 1, "linewidth_hz": 0, "converter_lo_phase_noise_deg": 7, "converter_lo_linewidth_hz": 0}
    rig = converted(settings_with("phase_noise", channel=CABLE, tx=radio, rx=radio), UPPER, LOWER)
    rig.tx.transmit(np.full(64, 0.5))
    assert np.angle(rig.rx.capture(100_000).iq, deg=True).std() == pytest.approx(10, rel=0.04)


def test_path_loss_is_that_of_the_carrier_on_the_air():
    settings = settings_with("direct_path", panel={"present": False})
    low, high = hidden_truth(open_named(settings, {"tx": {}}, {})), hidden_truth(converted(settings, UPPER, LOWER))
    assert abs(high.channel() / low.channel()) == pytest.approx(299_792_458 / AIR_HZ / WAVELENGTH_M)


def test_a_carrier_that_the_radio_cannot_reach_is_refused():
    with pytest.raises(InputError, match=r"rx: the frequency behind its converter = 1\.8e\+10 is outside.*lo_hz"):
        converted(settings_with(), UPPER, {"lo_hz": 10e9})
