"""A code between a frame's bytes and its messages, with the interleaver that spreads a fade over all its blocks."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from testbed.phy.codes import Code, LdpcCode, load_code
from testbed.phy.modem.packets import Bytes, pseudo_random_bytes, to_messages
from testbed.phy.parts import NO_CODE, settings_of, settings_text

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
_FINGERPRINT_BYTES = 12


def load_optional_code(code: str | Code | type[Code] | None) -> Code | None:
    """As `load_code`, but also None or "none"."""
    return None if code is None or (isinstance(code, str) and code.lower() == NO_CODE) else load_code(code)


def code_name(code: Code | None) -> str:
    """The name, with the settings that differ from their defaults. `load_code` takes that of a built-in code."""
    if code is None:
        return NO_CODE
    return code.name if type(code) is LdpcCode else type(code).__name__ + settings_text(settings_of(code))


def fingerprint(code: Code) -> bytes:
    """The code's encoding of some fixed bits. Two decoders of one code share it, and so hear the same bursts."""
    bits = np.unpackbits(pseudo_random_bytes("fingerprint", _FINGERPRINT_BYTES))
    return np.asarray(code.encode(bits[None]), np.uint8).tobytes()


def coded_messages(code: Code, contents: Bytes, bits: int) -> NDArray[np.int32]:
    """Each row of `contents` coded, interleaved and cut into messages of `bits` bits."""
    count = int(code.coded_bits(8 * contents.shape[1]))
    coded = _of_shape(code.encode(np.unpackbits(contents, axis=1)), (len(contents), count), code, "encode")
    on_air = coded.take(_sources(count), axis=1)
    return to_messages(np.packbits(on_air, axis=1), -(-count // bits), bits)


def decoded_contents(code: Code, soft_bits: NDArray[np.float32], content_bytes: int) -> Bytes:
    """(frames, content_bytes) from the soft bits of each frame's messages, (frames, bits on the air)."""
    in_order = soft_bits.take(_places(int(code.coded_bits(8 * content_bytes))), axis=1)
    decoded = _of_shape(code.decode(in_order, 8 * content_bytes), (len(in_order), 8 * content_bytes), code, "decode")
    return np.packbits(decoded, axis=1)


@lru_cache(8)
def _places(count: int) -> NDArray[np.intp]:
    """Where each coded bit goes on the air. Steps of the golden section spread any run of them most evenly."""
    step = round(count * _GOLDEN_SECTION)
    while math.gcd(step, count) != 1:
        step += 1
    return np.arange(count) * step % count


@lru_cache(8)
def _sources(count: int) -> NDArray[np.intp]:
    """Which coded bit each place on the air holds."""
    return np.argsort(_places(count))


def _of_shape(bits: Bytes, shape: tuple[int, int], code: Code, method: str) -> Bytes:
    if np.shape(bits) != shape:
        raise InputError(f"{code.name}.{method} gave bits of shape {np.shape(bits)}: it has to give {shape} here")
    return np.asarray(bits, np.uint8)
