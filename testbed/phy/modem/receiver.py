"""The receiver's steps in order, from a capture to equalised payload symbols."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem import framing
from testbed.phy.modem.acquisition import MIN_COHERENCE, level_and_offset, read_header, search_phasors
from testbed.phy.modem.carrier import descramble, follow_decisions, follow_pilots
from testbed.phy.modem.decisions import SoftDecider
from testbed.phy.modem.detection import find_preambles
from testbed.phy.modem.equaliser import equalise
from testbed.phy.modem.framing import PREFIX_SYMBOLS
from testbed.phy.modem.kernels import TINY
from testbed.phy.modem.pulse import TAIL_SYMBOLS
from testbed.phy.modem.timing import MAX_CLOCK_ERROR, PAD_SYMBOLS, Sampler

# The clock tells the delay only to a whole symbol. An echo can pull it so far that a neighbour seems the first.
_DOUBTFUL_DELAY = 0.4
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
    """The header as it was read. Its CRC has not been checked."""
    header_margin: float
    """The least lead of a header's word over the next best, as `read_header` gives it."""


class BurstEstimates(msgspec.Struct, frozen=True):
    noise: float
    """The noise-to-signal ratio."""
    offset: float
    """The mean carrier offset over the frame, in turns a symbol."""
    start_sample: int
    """Where the burst's leading tail begins."""


def find_bursts(iq: IQ, peak: float, sps: int, repeats: int) -> Iterator[Lock]:
    """Lock to every preamble in `iq`, in order. `peak` is the largest I or Q."""
    prefix, phasors = PREFIX_SYMBOLS * repeats, search_phasors(repeats)
    sampler = Sampler(prefix, sps, repeats)
    scrambling, code = framing.blank_scrambling(prefix, repeats), framing.word_code()

    def lock_near(start: int, offset: float, scale: float, delay: float) -> Lock:
        sampler.sample(iq, start, offset, scale, delay, 0.3)
        header_bits, margin, coherence, offset_left = read_header(sampler.filtered, scrambling, code, repeats, phasors)
        noise = max(1 / (coherence + TINY) - 1, 0.0)
        return Lock(start, sampler.delays.item(0), offset + offset_left, scale, noise, header_bits, margin)

    for position, rough_offset in find_preambles(iq, 1 / peak, sps, framing.BARKER_CODES[repeats]).tolist():
        start = int(position)
        scale, offset = level_and_offset(iq, start, rough_offset, 1 / peak, sps, repeats)
        lock = lock_near(start, offset, scale, 0.0)
        if abs(lock.delay) > _DOUBTFUL_DELAY:
            other = lock_near(start, offset, scale, lock.delay - math.copysign(1.0, lock.delay))
            lock = other if other.noise < lock.noise else lock
        if lock.noise < repeats / MIN_COHERENCE - 1 and lock.header_bits >= 0:
            yield lock


def may_be_whole(iq: IQ, lock: Lock, frame_symbols: int, sps: int) -> bool:
    """Whether the capture is long enough for this burst, at the fastest clock."""
    return frame_symbols * (1 - MAX_CLOCK_ERROR) - 1 <= (len(iq) - lock.start) / sps


class BurstReceiver:
    """For bursts of one length, one at a time. Its arrays are made once, which saves short bursts a tenth."""

    def __init__(self, payload_symbols: int, decider: SoftDecider, sps: int, repeats: int) -> None:
        self.payload_symbols, self._repeats, self._prefix = payload_symbols, repeats, PREFIX_SYMBOLS * repeats
        count = framing.frame_symbols(payload_symbols, self._prefix)
        self._decider, self._sps, self._sampler = decider, sps, Sampler(count, sps, repeats)
        self._scrambling, self._equalised, self._values, self._expected = np.empty((4, count), np.complex64)
        self._phases = np.empty(count, np.float32)

    def receive(self, iq: IQ, lock: Lock, payload: IQ) -> BurstEstimates | None:
        """Fill `payload`, flat, with the symbols after `lock`. None if the capture ends before they do."""
        sampler, scrambling, phases, equalised = self._sampler, self._scrambling, self._phases, self._equalised
        sampler.sample(iq, lock.start, lock.offset, lock.scale, lock.delay, lock.noise)
        if lock.start + (len(scrambling) + sampler.delays.item(-1)) * self._sps > len(iq):
            return None

        framing.write_scrambling(lock.header_bits, self._repeats, scrambling)
        for measured in (sampler.filtered[PAD_SYMBOLS:], equalised):
            wander = follow_pilots(measured, scrambling, self._prefix, phases)
            fitted, removed = equalise(
                sampler.filtered, scrambling, self._prefix, phases, lock.offset, sampler.delays, equalised
            )
            if removed <= _REFIT:
                break
        # The fit takes this share of the noise off the known symbols, and adds as much to the payload.
        noise = self._settle_phases(wander, payload) * (1 + fitted) / (1 - fitted)
        offset = lock.offset + (phases.item(-1) - phases.item(0)) / (len(scrambling) - 1)
        return BurstEstimates(noise, offset, lock.start + round((lock.delay - TAIL_SYMBOLS) * self._sps))

    def _settle_phases(self, wander: float, payload: IQ) -> float:
        """Refine the phases by expectation-maximisation, and fill `payload`. Returns the noise."""
        noise = descramble(self._equalised, self._scrambling, self._prefix, self._phases, self._values, payload)
        for _ in range(_MAX_DECISION_PASSES):
            self._decider.decide(payload, noise)
            framing.lay_out(payload, self._prefix, self._expected)
            left = follow_decisions(self._values, self._expected, noise, wander, self._phases)
            noise = descramble(self._equalised, self._scrambling, self._prefix, self._phases, self._values, payload)
            if left < _SETTLED:
                break
        return noise
