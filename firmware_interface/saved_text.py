"""Text as users' programs save it. On Windows it often begins with a byte-order mark, and may be UTF-16."""

import io
import json

from firmware_interface.errors import InputError


def encoding_of(start: bytes) -> str:
    """The codec that a file's first four bytes call for. It is UTF-8 by default, and it drops a byte-order mark."""
    return json.detect_encoding(start)


def decode_text(content: bytes, source: str) -> str:
    """The text, with every line ending in LF. `source` names it in the error."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding_of(content)).read()
    except UnicodeError:
        raise InputError(f"{source} is not UTF-8 text: save it as UTF-8") from None
