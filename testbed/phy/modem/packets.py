"""The bits of a frame, on any waveform: its header, and its payload with a CRC, scrambled and cut into messages."""

import binascii
import hashlib
import zlib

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


def identity_of(bits: int, uses: int, names: str) -> bytes:
    """What the header's CRC covers but no burst sends, so that a frame which this modem would misread is no frame.

    `names` are those of a waveform and a code other than the defaults.
    """
    return bytes((FORMAT_VERSION, bits, uses)) + names.encode()


def _header_crc(fields: int, identity: bytes) -> int:
    return binascii.crc_hqx(identity + fields.to_bytes(6), 0xFFFF)


def pack_header(header: Header, identity: bytes) -> int:
    """28 bits of sequence number, 16 of length and 16 of CRC."""
    fields = header.sequence << 16 | header.payload_bytes
    return fields << 16 | _header_crc(fields, identity)


def parse_header(header_bits: int, identity: bytes) -> Header | None:
    """None if the CRC fails."""
    fields, crc = divmod(header_bits, 1 << 16)
    return Header(*divmod(fields, 1 << 16)) if crc == _header_crc(fields, identity) else None


def message_count(payload_bytes: int, bits: int) -> int:
    return -(-8 * (payload_bytes + CRC_BYTES) // bits)


def _scrambler(sequence: int, count: int) -> Bytes:
    return pseudo_random_bytes(f"scramble {sequence}", count)


def _payload_crc(payload: bytes, sequence: int) -> bytes:
    return zlib.crc32(payload, sequence).to_bytes(CRC_BYTES)


def to_messages(payload: bytes, sequence: int, bits: int) -> NDArray[np.int32]:
    """Payload and CRC, scrambled and cut into messages of `bits` bits, most significant first."""
    content = payload + _payload_crc(payload, sequence) + b"\0"  # the zero fills a message
    messages = np.empty(message_count(len(payload), bits), np.int32)
    _unpack_bits(np.frombuffer(content, np.uint8), _scrambler(sequence, len(content)), bits, messages)
    return messages


def from_messages(messages: NDArray[np.int32], header: Header, bits: int) -> tuple[bytes, bool]:
    """The payload, and whether its CRC holds."""
    sequence, payload_bytes = header.sequence, header.payload_bytes
    packed = np.empty(payload_bytes + CRC_BYTES, np.uint8)
    _pack_bits(messages, _scrambler(sequence, len(packed)), bits, packed)
    content = packed.tobytes()
    payload = content[:payload_bytes]
    return payload, content[payload_bytes:] == _payload_crc(payload, sequence)


@kernel
def _pack_bits(messages: NDArray[np.int32], scrambler: Bytes, bits: int, packed: Bytes) -> None:
    register = held = taken = 0
    for index in range(len(packed)):
        while held < 8:
            register = register << bits | messages[np.uint64(taken)]
            held += bits
            taken += 1
        held -= 8
        packed[index] = register >> held & 0xFF ^ scrambler[index]


@kernel
def _unpack_bits(packed: Bytes, scrambler: Bytes, bits: int, messages: NDArray[np.int32]) -> None:
    register = held = taken = 0
    for index in range(len(messages)):
        if held < bits:
            register = register << 8 | packed[np.uint64(taken)] ^ scrambler[np.uint64(taken)]
            held += 8
            taken += 1
        held -= bits
        messages[index] = register >> held & (1 << bits) - 1
