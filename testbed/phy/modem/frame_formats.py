"""Which format carries a payload, and the search for the bursts of both.

A block code keeps all its parity for a payload of a few bytes, which then stands far more noise than the code's rate
says. Such a payload goes in a second format, for its own rate, so that the header is not what loses it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from msgspec import structs

from firmware_interface.samples import IQ
from testbed.phy.codes import Code
from testbed.phy.models import LinkModel
from testbed.phy.modem.kernels import peak
from testbed.phy.modem.packets import CRC_BYTES, Header, parse_header
from testbed.phy.modem.waveform import Burst, LinkFormat, Waveform

SHORT_PAYLOAD_BYTES = 15  # from 16, the usual header outlasts every LDPC code
SILENCE = 1e-25  # below this, single precision would overflow

# The short format is made for the rate of this many bits, twice those of an empty payload, since so small a block needs
# 3 dB more than Shannon's limit.
_SHORT_FRAME_BITS = 2 * 8 * CRC_BYTES
# The search between two bursts reaches this far into each, for their echoes and the error of the clock.
_OVERLAP_SAMPLES, _OVERLAP_SHARE = 64, 1e-3


class FrameFormats:
    """The lengths and formats of one modem's frames. `identity` is what their headers' CRC covers."""

    def __init__(
        self, waveform: Waveform, model: LinkModel, code: Code | None, sample_rate_hz: float, identity: bytes
    ) -> None:
        self._waveform, self._model, self._code, self._identity = waveform, model, code, identity
        self._lengths: dict[int, int] = {}  # a user's waveform counts a burst by making one
        self._symbol_counts: dict[int, int] = {}  # a receiver asks twice for each burst
        self.usual = self.short = LinkFormat(
            model,
            coded=code is not None,
            sample_rate_hz=sample_rate_hz,
            rms_level=waveform.rms_level(model),
            payload_symbols=partial(self._symbols_after, is_short=False),
            code_rate=code.rate if code else 1.0,
        )
        if code and (rate := _SHORT_FRAME_BITS / code.coded_bits(_SHORT_FRAME_BITS)) < code.rate:
            short = replace(self.usual, code_rate=rate, payload_symbols=partial(self._symbols_after, is_short=True))
            symbols = self.payload_symbols(0)
            if waveform.burst_samples(symbols, short) > waveform.burst_samples(symbols, self.usual):
                self.short = short

    def format_for(self, payload_bytes: int) -> LinkFormat:
        return self.short if payload_bytes <= SHORT_PAYLOAD_BYTES else self.usual

    def message_count(self, payload_bytes: int) -> int:
        bits = 8 * (payload_bytes + CRC_BYTES)
        return -(-int(self._code.coded_bits(bits) if self._code else bits) // self._model.bits)

    def payload_symbols(self, payload_bytes: int) -> int:
        if payload_bytes not in self._symbol_counts:
            self._symbol_counts[payload_bytes] = self.message_count(payload_bytes) * self._model.uses
        return self._symbol_counts[payload_bytes]

    def burst_samples(self, payload_bytes: int) -> int:
        if payload_bytes not in self._lengths:
            symbols, link = self.payload_symbols(payload_bytes), self.format_for(payload_bytes)
            self._lengths[payload_bytes] = int(self._waveform.burst_samples(symbols, link))
        return self._lengths[payload_bytes]

    def bursts(self, iq: IQ) -> Iterator[tuple[Header, Burst]]:
        """The bursts in order. Short ones are sought only where the usual ones leave room, to spare a busy link."""
        free_from = 0
        for header, burst in self._bursts_of(iq, self.usual):
            if self.short is not self.usual:
                start, length = int(burst.start_sample), self.burst_samples(header.payload_bytes)
                yield from self._short_bursts(iq, free_from, start + _OVERLAP_SAMPLES)
                free_from = max(start + round(length * (1 - _OVERLAP_SHARE)) - _OVERLAP_SAMPLES, 0)
            yield header, burst
        if self.short is not self.usual:
            yield from self._short_bursts(iq, free_from, len(iq))

    def _short_bursts(self, iq: IQ, first: int, stop: int) -> Iterator[tuple[Header, Burst]]:
        stretch = iq[first:stop]
        if len(stretch) >= self.burst_samples(0) * (1 - _OVERLAP_SHARE) and peak(stretch) >= SILENCE:
            for header, burst in self._bursts_of(stretch, self.short):
                yield header, structs.replace(burst, start_sample=first + burst.start_sample)

    def _bursts_of(self, iq: IQ, link: LinkFormat) -> Iterator[tuple[Header, Burst]]:
        for burst in self._waveform.demodulate(iq, link):
            if header := parse_header(int(burst.header), self._identity):
                yield header, burst

    def _symbols_after(self, header_bits: int, is_short: bool) -> int | None:
        header = parse_header(int(header_bits), self._identity)
        if header and self.format_for(header.payload_bytes) is (self.short if is_short else self.usual):
            return self.payload_symbols(header.payload_bytes)
        return None
