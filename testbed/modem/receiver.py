"""The receiver's steps in order, from a capture to equalised payload symbols."""

from collections.abc import Iterator

import msgspec
import numpy as np

from firmware_interface.samples import IQ
from testbed.modem import framing
from testbed.modem.acquisition import MIN_COHERENCE, level_and_offset, read_header
from testbed.modem.carrier import follow_decisions, follow_pilots, uncover
from testbed.modem.decisions import SoftDecider
from testbed.modem.detection import find_preambles
from testbed.modem.equaliser import equalise
from testbed.modem.framing import PREFIX_SYMBOLS
from testbed.modem.kernels import Singles
from testbed.modem.pulse import TAIL_SYMBOLS
from testbed.modem.timing import MAX_CLOCK_ERROR, PAD_SYMBOLS, sample_symbols

_REFIT = 0.5  # distortion above this share of the noise has disturbed the phases that the equaliser was fitted with
_MAX_DECISION_PASSES = 4
_SETTLED = 0.004  # the phase error left, as a share of the noise, at which another pass is not worth its time


class Lock(msgspec.Struct, frozen=True):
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
    header_bits: int
    """Not yet checked."""


class Reception(msgspec.Struct, frozen=True):
    symbols: IQ
    """(messages, uses)"""
    noise: float
    """The noise-to-signal ratio."""
    offset: float
    """The mean carrier offset over the frame, in turns a symbol."""
    start_sample: int
    """Of the burst's leading tail."""


def find_bursts(iq: IQ, peak: float, sps: int) -> Iterator[Lock]:
    """Lock to every preamble in `iq`, in order. `peak` is the largest I or Q."""
    cover, code = framing.blank_cover(PREFIX_SYMBOLS), framing.word_code()
    for position, rough_offset in find_preambles(iq, 1 / peak, sps).tolist():
        start = int(position)
        scale, offset = level_and_offset(iq, start, rough_offset, 1 / peak, sps)
        filtered, delays = sample_symbols(iq, start, PREFIX_SYMBOLS, offset, scale, 0.0, 0.3, sps)
        header_bits, coherence, offset_left = read_header(filtered, cover, code)
        if coherence > MIN_COHERENCE:
            yield Lock(start, delays.item(0), offset + offset_left, scale, max(1 / coherence - 1, 0.0), header_bits)


def receive(iq: IQ, lock: Lock, messages: int, decider: SoftDecider, sps: int) -> Reception | None:
    """Recover the symbols of the `messages` messages after `lock`, or None if the capture ends before they do."""
    count, available = framing.frame_symbols(messages * decider.uses), (len(iq) - lock.start) / sps
    if count * (1 - MAX_CLOCK_ERROR) - 1 > available:
        return None
    filtered, delays = sample_symbols(iq, lock.start, count, lock.offset, lock.scale, lock.delay, lock.noise, sps)
    if count + delays.item(-1) > available:
        return None

    cover = framing.frame_cover(count, lock.header_bits)
    phases, equalised = np.empty(count, np.float32), np.empty(count, np.complex64)
    for measured in (filtered[PAD_SYMBOLS:], equalised):
        wander = follow_pilots(measured, cover, phases)
        fitted, removed = equalise(filtered, cover, phases, lock.offset, delays, equalised)
        if removed <= _REFIT:
            break
    symbols, noise = _settle_phases(equalised, cover, phases, wander, messages * decider.uses, decider)

    # The fit takes this share of the noise off the known symbols, and adds as much to the payload.
    noise *= (1 + fitted) / (1 - fitted)
    offset = lock.offset + (phases.item(-1) - phases.item(0)) / (count - 1)
    start_sample = lock.start + round((lock.delay - TAIL_SYMBOLS) * sps)
    return Reception(symbols.reshape(messages, decider.uses), noise, offset, start_sample)


def _settle_phases(
    equalised: IQ, cover: IQ, phases: Singles, wander: float, size: int, decider: SoftDecider
) -> tuple[IQ, float]:
    """Refine `phases` by expectation-maximisation. Returns the `size` payload symbols and the noise."""
    values, expected = np.empty(len(cover), np.complex64), np.empty(len(cover), np.complex64)
    payload = np.empty(size, np.complex64)
    noise = uncover(equalised, cover, phases, values, payload)
    for _ in range(_MAX_DECISION_PASSES):
        decider.decide(payload, noise)
        framing.lay_out(payload, expected)
        left = follow_decisions(values, expected, noise, wander, phases)
        noise = uncover(equalised, cover, phases, values, payload)
        if left < _SETTLED:
            break
    return payload, noise
