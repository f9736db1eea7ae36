"""The bits of a frame, on any waveform: its header, and its payload with a CRC, scrambled and cut into messages."""

import binascii
import hashlib
import zlib
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from testbed.phy.modem.kernels import kernel

Bytes = NDArray[np.uint8]

FORMAT_VERSION = 1
MAX_SEQUENCE = (1 << 28) - 1
MAX_PAYLOAD_BYTES = (1 << 16) - 1
CRC_BYTES = 4


class Header(msgspec.Struct, frozen=True):
    sequence: int
    payload_bytes: int


def pseudo_random_bytes(key: str, count: int) -> Bytes:
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(count), np.uint8)


def identity_of(bits: int, uses: int, others: bytes) -> bytes:
    """What the header's CRC covers but no burst sends, so that a frame which this modem would misread is no frame.

    `others` stands for a waveform and a code other than the defaults.
    """
    return bytes((FORMAT_VERSION, bits, uses)) + (hashlib.shake_128(others).digest(4) if others else b"")


def _header_crc(fields: int, identity: bytes) -> int:
    return binascii.crc_hqx(identity + fields.to_bytes(6), 0xFFFF)


def pack_header(header: Header, identity: bytes) -> int:
    """28 bits of sequence number, 16 of length and 16 of CRC."""
    fields = header.sequence << 16 | header.payload_bytes
    return fields << 16 | _header_crc(fields, identity)


@lru_cache(8)  # the waveform asks first, and then the modem
def parse_header(header_bits: int, identity: bytes) -> Header | None:
    """The fields that `pack_header` packed, or None if the CRC fails."""
    fields, crc = divmod(header_bits, 1 << 16)
    return Header(*divmod(fields, 1 << 16)) if crc == _header_crc(fields, identity) else None


@lru_cache(256)  # the same frames are sent, received and then compared
def _scrambler(sequence: int, count: int) -> Bytes:
    return pseudo_random_bytes(f"scramble {sequence}", count)


def _payload_crc(payload: bytes, sequence: int) -> bytes:
    return zlib.crc32(payload, sequence).to_bytes(CRC_BYTES)


def to_contents(payloads: Sequence[bytes], first_sequence: int) -> Bytes:
    """A row for each payload: itself and its CRC, scrambled, and one more scrambled byte to fill the last message."""
    numbered, count = list(enumerate(payloads, first_sequence)), len(payloads[0]) + CRC_BYTES + 1
    plain = b"".join([payload + _payload_crc(payload, sequence) + b"\0" for sequence, payload in numbered])
    scramblers = np.concatenate([_scrambler(sequence, count) for sequence, _ in numbered])
    return (np.frombuffer(plain, np.uint8) ^ scramblers).reshape(-1, count)


def from_contents(contents: Bytes, sequences: Sequence[int]) -> list[tuple[bytes, bool]]:
    """Each row's payload, and whether its CRC holds. The rows end with the CRC."""
    count = contents.shape[1]
    scramblers = np.concatenate([_scrambler(sequence, count + 1) for sequence in sequences]).reshape(-1, count + 1)
    plain, checked = (contents ^ scramblers[:, :-1]).tobytes(), []
    for start, sequence in zip(range(0, len(plain), count), sequences, strict=True):
        end = start + count - CRC_BYTES
        payload = plain[start:end]
        checked.append((payload, plain[end : end + CRC_BYTES] == _payload_crc(payload, sequence)))
    return checked


def from_messages(messages: NDArray[np.int32], count: int, bits: int) -> Bytes:
    """(frames, count): the first bytes that each row of messages of `bits` bits holds."""
    contents = np.empty((len(messages), count), np.uint8)
    _join(messages, bits, contents)
    return contents


@kernel
def _join(messages: NDArray[np.int32], bits: int, contents: Bytes) -> None:
    for frame in range(len(contents)):
        packed, row = contents[frame], messages[frame]
        register = held = taken = 0
        for index in range(len(packed)):
            while held < 8:
                register = register << bits | row[np.uint64(taken)]
                held += bits
                taken += 1
            held -= 8
            packed[index] = register >> held & 0xFF


def to_messages(contents: Bytes, count: int, bits: int) -> NDArray[np.int32]:
    """(frames, count): each row cut into messages of `bits` bits, most significant first. Zeros follow its end."""
    messages = np.empty((len(contents), count), np.int32)
    _cut(contents, bits, messages)
    return messages


@kernel
def _cut(contents: Bytes, bits: int, messages: NDArray[np.int32]) -> None:
    for frame in range(len(contents)):
        packed, row = contents[frame], messages[frame]
        register = held = taken = 0
        for index in range(len(row)):
            if held < bits:
                register = register << 8 | (packed[np.uint64(taken)] if taken < len(packed) else 0)
                held += 8
                taken += 1
            held -= bits
            row[index] = register >> held & (1 << bits) - 1
