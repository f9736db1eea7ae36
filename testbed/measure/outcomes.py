"""What became of each frame: its errors, how near it came to being lost, and whether a burst of noise struck it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainccinv, gammaincinv

from firmware_interface.compiling import LoopCompiler
from firmware_interface.samples import IQ
from testbed.phy.models import LinkModel
from testbed.phy.models.error_rate import count_errors
from testbed.phy.modem import Frame
from testbed.phy.modem.loss_risk import risk_in_white_noise

STRETCH_SYMBOLS = 64
_FALSE_ALARMS = 1e-9  # for each stretch, in white noise
_HEADROOM = 1.5  # the radios' distortion and phase noise are less even than white noise
_LEAST_NOISE = 1e-12

_OUTCOME = np.dtype(
    [
        *((name, np.int64) for name in ("symbols", "symbol_errors", "bits", "bit_errors", "payload_bits")),
        *((name, np.float64) for name in ("noise_to_signal", "cfo_hz", "loss_risk", "struck_ser", "air_time_s")),
        *((name, np.bool_) for name in ("lost", "bad_crc", "struck", "coded")),
    ],
    align=True,
)
Outcomes = NDArray[np.void]
"""A record for each frame, whose fields a `Tally` sums. What a lost frame cannot tell is zero."""


def frame_outcomes(model: LinkModel, sent: NDArray[np.int32], frames: Sequence[Frame | None]) -> Outcomes:
    """`sent` is (frames, messages), and `frames` has None for each that was lost."""
    outcomes = np.zeros(len(frames), _OUTCOME)
    outcomes["symbols"] = outcomes["symbol_errors"] = sent.shape[1]
    outcomes["bits"] = outcomes["bit_errors"] = sent.shape[1] * model.bits
    outcomes["lost"] = [frame is None for frame in frames]
    pairs = [(row, frame) for row, frame in zip(sent, frames, strict=True) if frame is not None]
    if not pairs:
        return outcomes
    found = outcomes[~outcomes["lost"]]
    found["symbol_errors"], found["bit_errors"] = np.transpose([count_errors(row, f.messages) for row, f in pairs])
    found["bad_crc"] = [not frame.crc_ok for _, frame in pairs]
    found["cfo_hz"] = [frame.cfo_hz for _, frame in pairs]

    noise, ser = _stretches(model, pairs)
    symbols = sent.shape[1] // noise.shape[1] * model.uses
    # From the quietest quarter, since a strong burst misleads the equaliser and so spoils its whole frame.
    usual_noise = np.quantile(noise, 0.25) / (gammaincinv(symbols, 0.25) / symbols)
    noisiest = np.arange(len(pairs)), noise.argmax(axis=1)
    limit = _HEADROOM * usual_noise * gammainccinv(symbols, _FALSE_ALARMS) / symbols
    noise, ser = noise[noisiest], ser[noisiest]
    struck = (noise > limit) & (ser > 0)
    # One burst can outweigh the noise of all other frames, so Es/N0 is that between the bursts.
    own_noise = np.array([10 ** (-frame.snr_db / 10) for _, frame in pairs])
    is_disturbed = (np.maximum(noise, own_noise) > limit) & (own_noise > _HEADROOM * usual_noise)
    found["noise_to_signal"] = np.where(is_disturbed, usual_noise, own_noise)
    found["struck"], found["struck_ser"] = struck, np.where(struck, ser, 0.0)
    risks = np.array([frame.loss_risk for _, frame in pairs])
    # A burst that struck a payload might as well have struck the header.
    risks[struck] = np.maximum(risks[struck], [risk_in_white_noise(level) for level in noise[struck]])
    found["loss_risk"] = risks
    outcomes[~outcomes["lost"]] = found
    return outcomes


def _stretches(
    model: LinkModel, pairs: Sequence[tuple[NDArray[np.int32], Frame]]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The noise and the symbol error rate of each short stretch, both (frames, stretches)."""
    messages = len(pairs[0][0])
    stretches = max(messages * model.uses // STRETCH_SYMBOLS, 1)
    noise, ser = np.empty((2, len(pairs), stretches))
    for index, (sent, frame) in enumerate(pairs):
        _measure_stretches(
            model.points, sent, _in_even_noise(model, sent, frame), frame.messages, noise[index], ser[index]
        )
    return noise, ser


def _in_even_noise(model: LinkModel, sent: NDArray[np.int32], frame: Frame) -> IQ:
    """The frame's symbols as if each had its mean SNR, so that a faded subcarrier is not taken for a burst."""
    if not np.ndim(frame.noise):
        return frame.symbols
    ideal, scales = model.points[sent], np.sqrt(10 ** (-frame.snr_db / 10) / np.maximum(frame.noise, _LEAST_NOISE))
    return (ideal + (frame.symbols - ideal) * scales).astype(np.complex64)


@LoopCompiler(fastmath=True).kernel
def _measure_stretches(
    points: IQ,
    sent: NDArray[np.int32],
    symbols: IQ,
    decided: NDArray[np.int32],
    noise: NDArray[np.float64],
    ser: NDArray[np.float64],
) -> None:
    """Fill in each stretch's mean squared distance from what was sent, and its share of wrong messages."""
    uses, received, table = points.shape[1], symbols.ravel(), points.ravel()
    for stretch in range(len(noise)):
        first, stop = stretch * len(sent) // len(noise), (stretch + 1) * len(sent) // len(noise)
        power, errors = np.float32(0), 0
        for message in range(np.uint64(first), np.uint64(stop)):
            errors += sent[message] != decided[message]
        for use in range(uses):
            for message in range(first, stop):
                miss = received[np.uint64(message * uses + use)] - table[np.uint64(sent[message] * uses + use)]
                power += miss.real * miss.real + miss.imag * miss.imag
        noise[stretch], ser[stretch] = power / ((stop - first) * uses), errors / (stop - first)
