"""A pattern as the bytes between a frame's prefix and its terminator, and back."""

import re

import numpy as np

from firmware_interface.layout import Pattern
from firmware_interface.panel.settings import PanelDescription


class PayloadFormat:
    """The order and spelling of elements that a description asks for."""

    def __init__(self, description: PanelDescription) -> None:
        self._description = description
        self._separator = description.separator.encode("latin-1")
        order = np.arange(description.layout.size).reshape(description.layout.shape)
        order = order[:: -1 if description.flip_vertical else 1, :: -1 if description.flip_horizontal else 1]
        self._order = (order.T if description.transpose else order).ravel()
        self._bit_order = "big" if description.bit_order == "msb" else "little"

    def encode(self, pattern: Pattern) -> bytes:
        """Zeros fill the last byte. A separator stands between bits, or between pairs of hex digits."""
        bits = pattern.ravel()[self._order] ^ self._description.invert
        if self._description.payload == "bits":
            return self._separator.join(b"1" if bit else b"0" for bit in bits)
        packed = np.packbits(bits, bitorder=self._bit_order).tobytes()  # type: ignore[call-overload]
        if self._description.payload == "packed":
            return packed
        return self._separator.join(b"%02X" % byte for byte in packed)

    def expression(self) -> bytes:
        """A regular expression that matches any whole payload."""
        elements = self._order.size
        unit, count = {
            "bits": (rb"[01]", elements),
            "hex": (rb"[0-9A-Fa-f]{2}", -(-elements // 8)),
            "packed": (rb"[\x00-\xff]", -(-elements // 8)),
        }[self._description.payload]
        return b"%b(?:%b%b){%d}" % (unit, re.escape(self._separator), unit, count - 1)

    def decode(self, payload: bytes) -> Pattern:
        """`payload` must match `expression`."""
        kind = self._description.payload
        width = 2 if kind == "hex" else 1
        payload = b"".join(payload[i : i + width] for i in range(0, len(payload), width + len(self._separator)))
        values = np.frombuffer(bytes.fromhex(payload.decode()) if kind == "hex" else payload, np.uint8)
        bits = values == ord("1") if kind == "bits" else np.unpackbits(values, bitorder=self._bit_order)  # type: ignore[call-overload]
        pattern = np.empty(self._order.size, bool)
        pattern[self._order] = bits[: self._order.size] != self._description.invert
        return pattern.reshape(self._description.layout.shape)
