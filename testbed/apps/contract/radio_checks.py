"""What a radio must do by itself."""

import time
from numbers import Real

import numpy as np

from firmware_interface.contract import Radio, Receiver
from firmware_interface.errors import DeviceError, InputError
from firmware_interface.settings import Range
from testbed.apps.contract.probe_tone import probe_tone
from testbed.apps.contract.trial import CheckedRig, expect, expect_near, expect_refusal

TUNING_TOLERANCE_HZ = 10
LARGEST_RETUNE_HZ = 10e6
IDLE_S = 0.2
TIMED_CAPTURE_S = 0.05


def opens_tuned(trial: CheckedRig) -> None:
    radio, settings = trial.radio, trial.settings
    _expect_tuning(radio, settings.frequency_hz, settings.sample_rate_hz, "On opening")
    gains_db, opened_db = radio.ranges().gain_db, radio.settings().gain_db
    if isinstance(radio, Receiver):
        _expect_gain(gains_db, opened_db, settings.gain_db_of(trial.name))
    else:
        expect_near(opened_db, gains_db.low, 0, "its gain_db on opening", "A transmitter opens at its lowest gain.")


def checks_and_reads_back_gains(trial: CheckedRig) -> None:
    radio, gains_db = trial.radio, trial.radio.ranges().gain_db
    highest_db = gains_db.high if isinstance(radio, Receiver) else trial.rig.tx.highest_gain_db()
    asked_db = 0.63 * gains_db.low + 0.37 * highest_db
    accepted_db = radio.set_gain(np.float32(asked_db))  # type: ignore[arg-type]
    _expect_gain(gains_db, accepted_db, asked_db)
    for wrong_db in (gains_db.low - 1, gains_db.high + 1, np.nan):
        with expect_refusal(f"gain_db = {wrong_db:g}", InputError, "gain_db"):
            radio.set_gain(wrong_db)
    expect_near(radio.settings().gain_db, accepted_db, 0, "the gain in settings(), against what set_gain returned,")


def retunes_within_its_ranges(trial: CheckedRig) -> None:
    radio, ranges = trial.radio, trial.radio.ranges()
    frequency_hz = ranges.frequency_hz.nearest(other_carrier_hz(trial))
    rate_hz = ranges.sample_rate_hz.nearest(0.75 * trial.settings.sample_rate_hz)
    returned = radio.set_frequency(frequency_hz), radio.set_sample_rate(rate_hz)
    _expect_tuning(radio, frequency_hz, rate_hz, "After retuning")
    expect_near(returned[0], radio.settings().frequency_hz, 0, "what set_frequency returned")
    expect_near(returned[1], radio.settings().sample_rate_hz, 0, "what set_sample_rate returned")
    with expect_refusal("a carrier above its range", InputError, "_hz"):
        radio.set_frequency(2 * ranges.frequency_hz.high)
    with expect_refusal("a sample rate above its range", InputError, "sample_rate_hz"):
        radio.set_sample_rate(2 * ranges.sample_rate_hz.high)
    _expect_tuning(radio, frequency_hz, rate_hz, "After a refused tuning")


def stays_within_the_limits(trial: CheckedRig) -> None:
    """Nothing is on the air here, so a transmitter that fails this sends nothing outside them."""
    tx, limits = trial.rig.tx, trial.settings.limits_of(trial.name)
    with expect_refusal("a gain above the rig's ceiling", InputError, "gain_db"):
        tx.set_gain(limits.max_gain_db + 0.25)
    low_hz, high_hz = limits.allowed_band_hz
    for outside_hz in (low_hz - 1e6, high_hz):
        with expect_refusal(f"a carrier of {outside_hz:g} Hz, outside the band,", InputError, "allowed_band_hz"):
            tx.set_frequency(outside_hz)
    _expect_tuning(tx, trial.settings.frequency_hz, trial.settings.sample_rate_hz, "After a refused tuning")


def refuses_bad_waveforms(trial: CheckedRig) -> None:
    tone = probe_tone()
    waveforms = {
        "empty": tone[:0],
        "NaN": np.r_[tone, np.nan],
        "full scale": 2**14 * tone,
        "LO leakage": 0 * tone,
        "1-D": tone.reshape(2, -1),
    }
    for cause, waveform in waveforms.items():
        with expect_refusal(f"a bad waveform ({cause})", InputError, cause):
            trial.rig.tx.transmit(waveform)
    trial.rig.close()
    with expect_refusal("a waveform after closing", DeviceError, "closed"):
        trial.rig.tx.transmit(tone)


def captures_what_is_asked(trial: CheckedRig) -> None:
    rx, last_s = trial.rig.rx, -np.inf
    for samples in (1, 1001, 4096, 65536):
        capture = rx.capture(samples)
        iq = capture.iq
        expect((iq.shape, iq.dtype) == ((samples,), np.complex64), f"{samples} samples came as {iq.dtype} {iq.shape}")
        expect(capture.settings == rx.settings(), f"a capture has {capture.settings}, but the radio {rx.settings()}")
        expect(isinstance(capture.time_s, Real) and capture.time_s > last_s, "time_s does not rise between captures")
        last_s = capture.time_s
    peak = np.abs(iq.view(np.float32)).max()
    expect(0 < peak <= 1, f"the noise peaks at {peak:g}: scale I and Q so that the converter's full scale is 1.0")
    for wrong in (0, -1, 2.5, 1 << 40):
        with expect_refusal(f"a capture of {wrong} samples", InputError, "whole number"):
            rx.capture(wrong)  # type: ignore[arg-type]


def waits_for_fresh_samples(trial: CheckedRig) -> None:
    """Samples that come sooner than they could have been taken were in a queue. This needs no transmitter."""
    rx, clock = trial.rig.rx, trial.rig.clock
    rate_hz = rx.settings().sample_rate_hz
    samples = min(round(TIMED_CAPTURE_S * rate_hz), 1 << 22)
    rx.capture(samples)
    clock.sleep(IDLE_S)
    rig_s, wall_s = clock.now_s(), time.perf_counter()
    rx.capture(samples)
    taken_s = max(clock.now_s() - rig_s, time.perf_counter() - wall_s)
    expect(
        taken_s > 0.95 * samples / rate_hz,
        f"{1e3 * samples / rate_hz:.0f} ms of samples came in {1e3 * taken_s:.1f} ms, so they are stale: "
        "drop whatever was queued before `_capture` was called",
    )


def other_carrier_hz(trial: CheckedRig) -> float:
    """On the side of the rig's carrier where the allowed band has more room."""
    low_hz, high_hz = trial.settings.limits.allowed_band_hz
    carrier_hz, reach_hz = trial.settings.frequency_hz, trial.settings.sample_rate_hz / 2
    room_hz = max(low_hz + reach_hz - carrier_hz, high_hz - reach_hz - carrier_hz, key=abs)
    return round(carrier_hz + np.clip(room_hz / 2, -LARGEST_RETUNE_HZ, LARGEST_RETUNE_HZ))


def _expect_tuning(radio: Radio, frequency_hz: float, sample_rate_hz: float, when: str) -> None:
    for key, wanted_hz in (("frequency_hz", frequency_hz), ("sample_rate_hz", sample_rate_hz)):
        tolerance_hz = max(TUNING_TOLERANCE_HZ, getattr(radio.ranges(), key).step)
        expect_near(getattr(radio.settings(), key), wanted_hz, tolerance_hz, f"{when}, its {key}")


def _expect_gain(gains_db: Range, accepted_db: float, asked_db: float) -> None:
    """A range without a step may stand for uneven ones, of which the radio reports the one that it took."""
    tolerance_db = 1e-6 if gains_db.step else 3.0
    expect_near(accepted_db, gains_db.nearest(asked_db), tolerance_db, f"its gain, when asked for {asked_db:g} dB,")
