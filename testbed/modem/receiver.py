"""The receiver's steps in order, from a capture to equalised payload symbols."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.modem import framing
from testbed.modem.acquisition import MIN_COHERENCE, level_and_offset, read_header
from testbed.modem.carrier import follow_decisions, follow_pilots, uncover
from testbed.modem.decisions import expect_frame, take_payload
from testbed.modem.detection import find_preambles
from testbed.modem.equaliser import equalise
from testbed.modem.framing import PREFIX_SYMBOLS
from testbed.modem.pulse import matched_taps
from testbed.modem.timing import PAD_SYMBOLS, mix_down, sample_symbols

_MAX_DECISION_PASSES = 4
_SETTLED = 0.004  # the phase error left, as a share of the noise, at which another pass is not worth its time


class Lock(NamedTuple):
    """What a preamble and header tell of a burst."""

    start: int
    """The sample nearest the first symbol's centre."""
    delay: float
    """From `start` to that centre, in symbols."""
    offset: float
    """The carrier offset, in turns a symbol."""
    scale: float
    """Gives the samples unit power."""
    noise: float
    """The rough noise-to-signal ratio."""
    words: NDArray[np.int64]
    """The header, not yet checked."""


class Reception(NamedTuple):
    symbols: IQ
    """(messages, uses)"""
    noise: float
    """The noise-to-signal ratio."""
    offset: float
    """The mean carrier offset over the frame, in turns a symbol."""


def find_bursts(iq: IQ, peak: float, sps: int) -> Iterator[Lock]:
    """Lock to every preamble in `iq`, in order. `peak` is the largest I or Q."""
    taps, cover, code = matched_taps(sps), framing.blank_cover(PREFIX_SYMBOLS), framing.word_code()
    starts, offsets = find_preambles(iq, 1 / peak, sps)
    for start, rough_offset in zip(starts.tolist(), offsets.tolist(), strict=True):
        scale, offset = level_and_offset(iq, start, rough_offset, 1 / peak, sps)
        planes = mix_down(iq, start, PREFIX_SYMBOLS, offset, scale, sps)
        filtered, delays = sample_symbols(planes, taps, PREFIX_SYMBOLS, 0.0, 0.3)
        words = np.zeros(framing.HEADER_WORDS, np.int64)
        coherence, offset_left = read_header(filtered, cover, code, words)
        if coherence > MIN_COHERENCE:
            yield Lock(start, delays[0], offset + offset_left, scale, max(1 / coherence - 1, 0.0), words)


def receive(iq: IQ, lock: Lock, messages: int, points: IQ, sps: int) -> Reception | None:
    """Recover the `messages` rows of payload symbols after `lock`, or None if the capture ends before they do."""
    symbols = np.empty((messages, points.shape[1]), np.complex64)
    count = framing.frame_symbols(symbols.size)
    planes = mix_down(iq, lock.start, count, lock.offset, lock.scale, sps)
    filtered, delays = sample_symbols(planes, matched_taps(sps), count, lock.delay, lock.noise)
    if lock.start + (count + delays[-1]) * sps > len(iq):
        return None

    cover = framing.frame_cover(count, lock.words)
    phases, wander = follow_pilots(filtered[PAD_SYMBOLS:], cover)
    equalised, fitted = equalise(filtered, cover, phases, lock.offset, delays)
    if fitted:  # what the equaliser removed had disturbed the phases it was fitted with
        phases, wander = follow_pilots(equalised, cover)
        equalised, fitted = equalise(filtered, cover, phases, lock.offset, delays)

    values, expected = np.empty(count, np.complex64), np.ones(count, np.complex64)
    noise = uncover(equalised, cover, phases, values)
    take_payload(values, symbols.ravel())
    for _ in range(_MAX_DECISION_PASSES):
        error = expect_frame(symbols.view(np.float32), points.view(np.float32), noise, expected)
        moved = follow_decisions(values, expected, max(noise, error), wander, phases)
        noise = uncover(equalised, cover, phases, values)
        take_payload(values, symbols.ravel())
        # Soft decisions follow the share of the noise that they cannot resolve, and each pass leaves that share.
        if moved * (1 - error / noise) ** 2 < _SETTLED * noise:
            break

    known = PREFIX_SYMBOLS + (count - PREFIX_SYMBOLS) // framing.GROUP_SYMBOLS
    offset = lock.offset + float(phases[-1] - phases[0]) / (count - 1)
    return Reception(symbols, noise * known / (known - fitted), offset)
