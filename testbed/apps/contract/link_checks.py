"""What a transmitter and a receiver must do, as shown by a tone between them."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import cast

import numpy as np

from calibration.measure.tone import read_tone
from firmware_interface.contract import Radio, Receiver
from testbed.apps.contract.probe_tone import GAIN_STEP_DB, SAMPLES, TONE_SHARE, ProbeTone, probe_tone
from testbed.apps.contract.radio_checks import other_carrier_hz
from testbed.apps.contract.timed_change import expect_timed_change
from testbed.apps.contract.trial import CannotCheckError, CheckedRig, expect, expect_near
from testbed.apps.gain_keys import tx_gain_key
from testbed.phy.modem import Modem
from testbed.rig.backends import open_devices

LEVEL_TOLERANCE_DB = 1.5
GONE_DB = -15
FRAME_SNR_DB = 17
"""At this SNR of the tone, a QPSK burst has an Es/N0 of 14 dB, and loses under one frame in a thousand."""
TOP_CODE_OF_12_BITS, TOP_CODE_OF_8_BITS = 2047 / 2048, 127 / 128
_STALE = "Captures are stale, or a setter returns before the change has been made."


def keeps_the_spectrum_upright(trial: CheckedRig) -> None:
    tone, rate_hz = ProbeTone(trial.rig), trial.settings.sample_rate_hz
    moved_hz = (tone.frequency_hz - tone.moved_from_hz + rate_hz / 2) % rate_hz - rate_hz / 2
    remedy = "A wrong sign means that I and Q are swapped, or a converter's sideband; a wrong size, the sample rate."
    expect_near(moved_hz, 2 * TONE_SHARE * rate_hz, 1e-3 * rate_hz, "the move of a tone, in hertz as heard,", remedy)


def shows_each_change_at_once(trial: CheckedRig) -> None:
    tone, tx = ProbeTone(trial.rig), trial.rig.tx
    for _ in range(2):
        _expect_gain_to_show(tone, tx)
        _expect_gain_to_show(tone, trial.rig.rx)
        tx.transmit(probe_tone(0.25))
        expect_near(tone.level_db(), -6, LEVEL_TOLERANCE_DB, "the level in dB of a halved waveform", _STALE)
        tx.transmit(probe_tone())


def times_a_change_during_a_capture(trial: CheckedRig) -> None:
    """The change is of the transmitter's gain, so that a rig without a panel is checked too."""
    tone, tx = ProbeTone(trial.rig), trial.rig.tx
    gain_db = tx.settings().gain_db
    lower_db = tx.ranges().gain_db.nearest(gain_db - 2 * GAIN_STEP_DB)
    remedy = f"The `time_s` of {trial.rig.rx.key}'s captures must be that of their first sample, on `setup.clock`."
    expect_timed_change(trial.rig, tone, partial(tx.set_gain, gain_db), partial(tx.set_gain, lower_db), remedy)


def retunes_on_the_air(trial: CheckedRig) -> None:
    """A radio that only notes a new carrier would pass every check of its read-back."""
    tone, rig = ProbeTone(trial.rig), trial.rig
    wanted_hz = other_carrier_hz(trial) - trial.settings.frequency_hz
    step_hz = np.clip(wanted_hz, *np.multiply((-1, 1), trial.settings.sample_rate_hz / 32))
    shift_hz = 0.0
    for radio, sign in ((rig.tx, 1), (rig.rx, -1)):
        before_hz = radio.settings().frequency_hz
        shift_hz += sign * (radio.set_frequency(radio.ranges().frequency_hz.nearest(before_hz + step_hz)) - before_hz)
        expect(tone.level_db(shift_hz) > -6, f"the tone did not move when {radio.key} was retuned by {step_hz:g} Hz")


def stops_and_starts_again(trial: CheckedRig) -> None:
    tone, tx = ProbeTone(trial.rig), trial.rig.tx
    rate_hz = trial.settings.sample_rate_hz
    to_carrier_hz = -TONE_SHARE * rate_hz
    leakage = tone.read(to_carrier_hz)
    tx.stop()
    tx.stop()
    expect(not tone.read().detected, f"the tone is still heard after stop: {tx.key} must go silent in `_stop`")
    is_clear_of_dc = abs(tone.frequency_hz + to_carrier_hz) > 16 * rate_hz / SAMPLES
    if is_clear_of_dc and leakage.power > 100 * leakage.noise_power:
        still_leaks = tone.read(to_carrier_hz).power > leakage.power / 4
        expect(not still_leaks, f"the carrier is still heard after stop: {tx.key} must power its LO down in `_stop`")
    tx.transmit(probe_tone())
    expect_near(tone.level_db(), 0, LEVEL_TOLERANCE_DB, "the level in dB after a stop", "The gain must return.")


def pauses_and_resumes(trial: CheckedRig) -> None:
    tone, tx = ProbeTone(trial.rig), trial.rig.tx
    tx.owner = owner = object()
    choices = tx.gain_choices
    tx.pause()
    expect(tone.level_db() < GONE_DB, f"the tone is still heard after pause: {tx.key} must go silent in `_stop`")
    tx.resume()
    expect_near(tone.level_db(), 0, 1, "the level in dB after a pause")
    expect((tx.owner, tx.gain_choices, tx.is_transmitting()) == (owner, choices, True), "a pause lost the owner")
    tx.pause()
    tx.stop()
    tx.resume()
    expect(tone.level_db() < GONE_DB, "resume brought back a waveform that had been stopped")
    expect((tx.owner, tx.is_transmitting()) == (None, False), "a stop left the transmitter its owner")


def flags_clipping(trial: CheckedRig) -> None:
    rx = trial.rig.rx
    ProbeTone(trial.rig)
    for gain_db in (rx.settings().gain_db, rx.ranges().gain_db.high):
        rx.set_gain(gain_db)
        capture = rx.capture(SAMPLES)
        peak = np.abs(capture.iq.view(np.float32)).max()
        expect(
            peak >= TOP_CODE_OF_8_BITS if capture.clipped else peak < TOP_CODE_OF_12_BITS,
            f"a capture that peaks at {peak:.4f} has clipped = {capture.clipped}: set it when I or Q is at full scale",
        )


def carries_a_frame(trial: CheckedRig) -> None:
    rig, payload = trial.rig, b"an odd length"
    modem = Modem("qpsk", sample_rate_hz=trial.settings.sample_rate_hz)
    burst = modem.modulate(payload, sequence=7)
    if (snr_db := ProbeTone(rig).snr_db) < FRAME_SNR_DB:
        raise CannotCheckError(
            f"the link's SNR is {snr_db:z.1f} dB, and frames need {FRAME_SNR_DB}: raise {tx_gain_key(rig)}"
        )
    rig.tx.transmit(np.r_[burst, np.zeros(101)])
    frames = modem.demodulate(rig.rx.capture(5 * len(burst)).iq)
    intact = sum((frame.payload, frame.sequence, frame.crc_ok) == (payload, 7, True) for frame in frames)
    expect(
        intact == len(frames) >= 2,
        f"{intact} of about 4 frames arrived intact, of {len(frames)} found: samples are lost or distorted",
    )


def closes_silent_after_an_error(trial: CheckedRig) -> None:
    with suppress(ZeroDivisionError), trial.rig as rig:
        tone = ProbeTone(rig)
        gain_db = rig.rx.settings().gain_db
        raise ZeroDivisionError
    rig.close()
    with ExitStack() as stack:
        # Opening the transmitter would silence it. A simulated air ends with its rig, and opens only whole.
        names = None if trial.settings.is_simulated else [rig.rx.key]
        rx = cast(Receiver, open_devices(trial.settings, stack, names).devices[rig.rx.key])
        rx.set_gain(gain_db)
        heard = read_tone(rx.capture(SAMPLES), tone.frequency_hz)
        expect(not heard.detected, f"the tone outlasted the rig: {rig.tx.key} must close silent")


def _expect_gain_to_show(tone: ProbeTone, radio: Radio) -> None:
    gain_db = radio.settings().gain_db
    for asked_db in (radio.ranges().gain_db.nearest(gain_db - GAIN_STEP_DB), gain_db):
        change_db = radio.set_gain(asked_db) - gain_db
        what = f"the level in dB of the first capture after a change of {radio.key}'s gain"
        expect_near(tone.level_db(), change_db, LEVEL_TOLERANCE_DB, what, _STALE)
