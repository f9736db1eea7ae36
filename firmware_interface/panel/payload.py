"""A pattern as the bytes between a frame's prefix and its terminator, and back."""

import re
from typing import Literal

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
        self._bit_order: Literal["big", "little"] = "big" if description.bit_order == "msb" else "little"
        codes = np.array([[bit == "1" for bit in code] for code in description.state_codes])
        self._codes = codes ^ description.invert
        self._bit_count = self._order.size * codes.shape[1]
        self._bit_values = 1 << np.arange(codes.shape[1], dtype=np.int64)
        self._code_numbers = self._codes @ self._bit_values
        self._layout = description.layout

    def encode(self, pattern: Pattern) -> bytes:
        """Zeros fill the last byte. A separator stands between bits, or between pairs of hex digits."""
        bits = self._codes.take(pattern.ravel()[self._order], axis=0).ravel()
        if self._description.payload == "bits":
            return self._separator.join(b"1" if bit else b"0" for bit in bits.tolist())
        packed = np.packbits(bits, bitorder=self._bit_order).tobytes()
        if self._description.payload == "packed":
            return packed
        return self._separator.join(b"%02X" % byte for byte in packed)

    def expression(self) -> bytes:
        """A regular expression that matches any whole payload."""
        unit, count = {
            "bits": (rb"[01]", self._bit_count),
            "hex": (rb"[0-9A-Fa-f]{2}", -(-self._bit_count // 8)),
            "packed": (rb"[\x00-\xff]", -(-self._bit_count // 8)),
        }[self._description.payload]
        return b"%b(?:%b%b){%d}" % (unit, re.escape(self._separator), unit, count - 1)

    def decode(self, payload: bytes) -> Pattern | None:
        """`payload` must match `expression`. None means that it holds a code that is no state's."""
        kind, layout = self._description.payload, self._layout
        width = 2 if kind == "hex" else 1
        if self._separator:
            payload = b"".join(payload[i : i + width] for i in range(0, len(payload), width + len(self._separator)))
        values = np.frombuffer(bytes.fromhex(payload.decode()) if kind == "hex" else payload, np.uint8)
        bits = values == ord("1") if kind == "bits" else np.unpackbits(values, bitorder=self._bit_order)
        is_state = self._code_numbers[:, None] == bits[: self._bit_count].reshape(layout.size, -1) @ self._bit_values
        if np.count_nonzero(is_state) < layout.size:
            return None
        pattern = np.empty(layout.size, layout.dtype)
        pattern[self._order] = is_state.argmax(axis=0)
        return pattern.reshape(layout.shape)
