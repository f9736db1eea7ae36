"""What a burst holds: preamble, header, then groups of payload symbols that each end in a pilot.

Every symbol goes on the air multiplied by its *cover*, a unit phasor that the receiver knows once it has the
header. Preamble, header and pilots are the cover alone. Over the payload the cover is a pseudo-random quarter turn,
so that any constellation has zero mean and no preferred axis on the air.
"""

import binascii
import hashlib
import zlib
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.modem.kernels import inner, kernel

FORMAT_VERSION = 1

# The steps from each preamble symbol to the next are a Golay sequence, which correlates in eight additions a sample.
# These delays and signs give low sidelobes to both the steps and the symbols.
GOLAY_DELAYS = (128, 1, 8, 32, 4, 2, 16, 64)
GOLAY_SIGNS = (-1, 1, 1, 1, -1, 1, -1, -1)
PREAMBLE_SYMBOLS = 256

HEADER_WORDS = 10
WORD_BITS = 6
WORD_SYMBOLS = 16
PREFIX_SYMBOLS = PREAMBLE_SYMBOLS + HEADER_WORDS * WORD_SYMBOLS

GROUP_SYMBOLS = 32
GROUP_PAYLOAD = GROUP_SYMBOLS - 1
FIRST_PILOT = PREFIX_SYMBOLS + GROUP_PAYLOAD

MAX_SEQUENCE = (1 << 28) - 1
MAX_PAYLOAD_BYTES = (1 << 16) - 1
CRC_BYTES = 4

_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)
_WORD_SHIFTS = WORD_BITS * np.arange(HEADER_WORDS, dtype=np.int64)[::-1]


class Header(NamedTuple):
    sequence: int
    payload_bytes: int


def _pseudo_random_bytes(key: str, count: int) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(count), np.uint8)


def _preamble() -> IQ:
    steps = np.eye(1, PREAMBLE_SYMBOLS)[0]
    partner = steps
    for delay, sign in zip(GOLAY_DELAYS, GOLAY_SIGNS, strict=True):
        delayed = sign * np.roll(partner, delay)
        steps, partner = steps + delayed, steps - delayed
    return np.cumprod(1j * steps).astype(np.complex64)


@lru_cache(maxsize=8)
def blank_cover(symbols: int) -> IQ:
    """The cover before the header is written into it. Shared: do not change it."""
    cover = _QUARTER_TURNS[_pseudo_random_bytes("cover", symbols) % 4]
    cover[:PREAMBLE_SYMBOLS] = _preamble()
    return cover


@cache
def word_code() -> IQ:
    """(64, 16): the Reed-Muller (32, 6) code on QPSK. Word 32 + n is the negative of word n."""
    rows: NDArray[np.floating] = np.ones((1, 1))
    while len(rows) < 2 * WORD_SYMBOLS:
        rows = np.kron([[1, 1], [1, -1]], rows)
    return (np.vstack([rows, -rows]) / np.sqrt(2)).astype(np.float32).view(np.complex64)


def frame_cover(symbols: int, words: NDArray[np.int64]) -> IQ:
    """The cover of a frame of `symbols` symbols whose header is `words`."""
    cover = blank_cover(symbols).copy()
    cover[PREAMBLE_SYMBOLS:PREFIX_SYMBOLS] *= word_code().take(words, axis=0).ravel()
    return cover


def _header_crc(fields: int, bits: int, uses: int) -> int:
    # Version and model size are checked but not sent, so that a frame this modem would misread is no frame.
    return binascii.crc_hqx(bytes((FORMAT_VERSION, bits, uses)) + fields.to_bytes(6), 0xFFFF)


def header_words(header: Header, bits: int, uses: int) -> NDArray[np.int64]:
    """28 bits of sequence number, 16 of length and 16 of CRC, as ten words."""
    fields = header.sequence << 16 | header.payload_bytes
    checked = fields << 16 | _header_crc(fields, bits, uses)
    return checked >> _WORD_SHIFTS & (1 << WORD_BITS) - 1


def parse_header(words: NDArray[np.int64], bits: int, uses: int) -> Header | None:
    """None if the CRC fails."""
    fields, crc = divmod(sum((words << _WORD_SHIFTS).tolist()), 1 << 16)
    return Header(*divmod(fields, 1 << 16)) if crc == _header_crc(fields, bits, uses) else None


def message_count(payload_bytes: int, bits: int) -> int:
    return -(-8 * (payload_bytes + CRC_BYTES) // bits)


def frame_symbols(payload_symbols: int) -> int:
    return PREFIX_SYMBOLS + GROUP_SYMBOLS * -(-payload_symbols // GROUP_PAYLOAD)


@inner
def known_count(symbols: int) -> int:
    """How many of a frame's symbols are preamble, header or pilot."""
    return PREFIX_SYMBOLS + (symbols - PREFIX_SYMBOLS) // GROUP_SYMBOLS


@inner
def gather_known(frame: IQ, known: IQ) -> None:
    """Copy preamble, header and pilots out of `frame`."""
    for index in range(PREFIX_SYMBOLS):
        known[index] = frame[index]
    for pilot in range(len(known) - PREFIX_SYMBOLS):
        known[PREFIX_SYMBOLS + pilot] = frame[FIRST_PILOT + pilot * GROUP_SYMBOLS]


def payload_slots(frame: IQ) -> IQ:
    """(groups, GROUP_PAYLOAD): a view of where the payload lies in `frame`. The last group is filled up with ones."""
    return frame[PREFIX_SYMBOLS:].reshape(-1, GROUP_SYMBOLS)[:, :GROUP_PAYLOAD]


def _scramble(content: NDArray[np.uint8], sequence: int) -> NDArray[np.uint8]:
    return content ^ _pseudo_random_bytes(f"scramble {sequence}", len(content))


def _payload_crc(payload: bytes, sequence: int) -> bytes:
    return zlib.crc32(payload, sequence).to_bytes(CRC_BYTES)


def to_messages(payload: bytes, sequence: int, bits: int) -> NDArray[np.int32]:
    """Payload and CRC, scrambled and cut into messages of `bits` bits, most significant first."""
    count = message_count(len(payload), bits)
    content = np.frombuffer(payload + _payload_crc(payload, sequence) + b"\0", np.uint8)  # the zero fills a message
    messages = np.empty(count, np.int32)
    _unpack_bits(_scramble(content, sequence), bits, messages)
    return messages


def from_messages(messages: NDArray[np.int32], header: Header, bits: int) -> tuple[bytes, bool]:
    """The payload, and whether its CRC holds."""
    sequence, payload_bytes = header
    scrambled = np.empty(payload_bytes + CRC_BYTES, np.uint8)
    _pack_bits(messages, bits, scrambled)
    content = _scramble(scrambled, sequence).tobytes()
    payload = content[:payload_bytes]
    return payload, content[payload_bytes:] == _payload_crc(payload, sequence)


@kernel
def _pack_bits(messages: NDArray[np.int32], bits: int, packed: NDArray[np.uint8]) -> None:
    register = held = taken = 0
    for index in range(len(packed)):
        while held < 8:
            register = register << bits | messages[np.uint64(taken)]
            held += bits
            taken += 1
        held -= 8
        packed[index] = register >> held & 0xFF


@kernel
def _unpack_bits(packed: NDArray[np.uint8], bits: int, messages: NDArray[np.int32]) -> None:
    register = held = taken = 0
    for index in range(len(messages)):
        if held < bits:
            register = register << 8 | packed[np.uint64(taken)]
            held += 8
            taken += 1
        held -= bits
        messages[index] = register >> held & (1 << bits) - 1
