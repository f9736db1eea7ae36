"""Turns what a user gives as `code=` into a code."""

import math
from numbers import Real
from pathlib import Path

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.user_code import anchored, load_reference
from testbed.phy.codes.code import Code
from testbed.phy.codes.ldpc import RATES, LdpcCode
from testbed.phy.parts import make_part, split_settings
from testbed.store.own_code import is_reference

CODE_NAMES = tuple(f"ldpc-{rate}" for rate in RATES)

_TRIAL_FRAMES, _TRIAL_BITS = 2, 96
_TRIAL_NATS = 8.0
_LONG_TRIAL_BITS = 2**19  # about the longest frame's
_RATE_TOLERANCE = 0.2  # for a last block that is padded


def load_code(source: str | Code | type[Code], folder: Path = Path()) -> Code:
    """The code that "ldpc-1/2", "ldpc-2/3", "ldpc-3/4", "ldpc-5/6" or "file.py:Name" names, or a `Code` of your own.

    Settings follow in brackets, as in "ldpc-1/2(iterations=20)". A file is relative to `folder`. Your own code is tried
    once without noise, and refused if it fails.
    """
    found, settings = split_settings(source) if isinstance(source, str) else (source, {})
    if isinstance(found, str) and found.lower() in CODE_NAMES:
        return make_part(LdpcCode, settings | {"nominal_rate": found.partition("-")[2]})
    if isinstance(found, str) and is_reference(found):
        found = load_reference(anchored(found, folder), "code")
    if isinstance(found, type) and issubclass(found, Code):
        found, settings = make_part(found, settings), {}
    if not isinstance(found, Code) or settings:
        raise InputError(
            f"no code {str(source)[:80]!r}: give one of {', '.join(CODE_NAMES)}, with any settings as in "
            '"ldpc-1/2(iterations=20)", or a subclass of testbed.Code, itself or as "file.py:Name"'
        )
    if type(found) is not LdpcCode:
        _try_without_noise(found)
        _check_rate(found)
    return found


def _check_rate(code: Code) -> None:
    """A class may keep a setting under this name, and the modem sizes its header by it."""
    counted = _LONG_TRIAL_BITS / code.coded_bits(_LONG_TRIAL_BITS)
    if not (isinstance(code.rate, Real) and math.isclose(code.rate, counted, rel_tol=_RATE_TOLERANCE)):
        raise InputError(
            f"code {code.name} has rate = {code.rate!r}, but its long frames have {counted:.3g} data bits for each "
            "coded bit: correct it, or give that attribute another name"
        )


def _try_without_noise(code: Code) -> None:
    """A wrong shape or sign would otherwise show only as frames that are all lost."""
    bits = np.random.default_rng(0).integers(2, size=(_TRIAL_FRAMES, _TRIAL_BITS), dtype=np.uint8)
    coded, shape = np.asarray(code.encode(bits.copy())), (_TRIAL_FRAMES, code.coded_bits(_TRIAL_BITS))
    if coded.shape != shape or not np.isin(coded, (0, 1)).all():
        raise InputError(
            f"code {code.name}: for bits of shape {bits.shape}, encode must give zeros and ones of shape {shape}, "
            f"as coded_bits says, but it gave {coded.dtype} of shape {coded.shape}"
        )
    decoded = np.asarray(code.decode(np.where(coded, -_TRIAL_NATS, _TRIAL_NATS).astype(np.float32), _TRIAL_BITS))
    if not np.array_equal(decoded, bits):
        raise InputError(
            f"code {code.name}: decode does not give back the bits of shape {bits.shape} that were encoded, even "
            f"without noise (it gave shape {decoded.shape}). A positive soft bit means 0"
        )
