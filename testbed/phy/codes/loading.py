"""Turns what a user gives as `code=` into a code."""

import inspect
from pathlib import Path

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.user_code import anchored, load_reference
from testbed.phy.codes.code import Code
from testbed.phy.codes.ldpc import RATES, LdpcCode
from testbed.store.own_code import is_reference

CODE_NAMES = tuple(f"ldpc-{rate}" for rate in RATES)

_TRIAL_FRAMES, _TRIAL_BITS = 2, 96
_TRIAL_NATS = 8.0


def load_code(source: str | Code | type[Code], folder: Path = Path()) -> Code:
    """The code that "ldpc-1/2", "ldpc-2/3", "ldpc-3/4", "ldpc-5/6" or "file.py:Name" names, or a `Code` of your own.

    A file is relative to `folder`. Your own code is tried once without noise, and refused if it fails.
    """
    if isinstance(source, str) and source.lower() in CODE_NAMES:
        return LdpcCode(source.partition("-")[2])
    found: object = source
    if isinstance(source, str) and is_reference(source):
        found = load_reference(anchored(source, folder), "code")
    if isinstance(found, type) and issubclass(found, Code):
        found = _instance_of(found)
    if not isinstance(found, Code):
        raise InputError(
            f"no code {str(source)[:80]!r}: give one of {', '.join(CODE_NAMES)}, or a subclass of testbed.Code, "
            'itself or as "file.py:Name"'
        )
    if type(found) is not LdpcCode:
        _try_without_noise(found)
    return found


def _instance_of(kind: type[Code]) -> Code:
    if inspect.isabstract(kind):
        raise InputError(f"code {kind.__name__} lacks {' and '.join(sorted(kind.__abstractmethods__))}: write that too")
    try:
        inspect.signature(kind).bind()
    except TypeError as error:
        raise InputError(f"code {kind.__name__} needs arguments ({error}): give an instance of it") from None
    return kind()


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
