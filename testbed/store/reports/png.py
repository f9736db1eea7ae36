"""Writes pixels as a PNG file.

Pillow, which matplotlib uses, tries several filters on every row. That suits photographs. On a figure's flat colours it
takes four times as long as this, for a file that is only a tenth smaller.
"""

import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BITS, _RGB, _PER_METRE = 8, 2, 1
"""The format's codes for the depth of a colour, the kind of pixel, and the unit of the resolution."""
_METRES_PER_IN = 0.0254
_COMPRESSION = 3
"""The highest of zlib's quick levels."""


def write_png(path: Path, pixels: NDArray[np.uint8], dots_per_in: float) -> None:
    """`pixels` is (height, width, 4), and opaque: its alpha channel is left out."""
    height, width, _ = pixels.shape
    rows = np.zeros((height, 1 + 3 * width), np.uint8)  # a row starts with its filter, and 0 is none
    for colour in range(3):
        rows[:, 1 + colour :: 3] = pixels[..., colour]
    dots_per_m = round(dots_per_in / _METRES_PER_IN)
    chunks = [
        _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, _BITS, _RGB)),
        _chunk(b"pHYs", struct.pack(">IIB", dots_per_m, dots_per_m, _PER_METRE)),
        _chunk(b"IDAT", zlib.compress(rows.data, _COMPRESSION)),
        _chunk(b"IEND", b""),
    ]
    path.write_bytes(_SIGNATURE + b"".join(chunks))


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
