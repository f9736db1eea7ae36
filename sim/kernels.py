"""How the simulator's loops are compiled, and elementary functions in forms that vectorise, good to 1e-6."""

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler

Floats = NDArray[np.float32]
f32, i32, u64 = np.float32, np.int32, np.uint64

# No reassociation: results must not depend on where a vectorised loop ends and its scalar tail begins.
_COMPILER = LoopCompiler(fastmath={"contract", "nsz", "arcp", "nnan", "ninf"})
kernel, inner, called_once = _COMPILER.kernel, _COMPILER.inner, _COMPILER.called_once


@inner
def unit_phasor(turns: np.float32) -> tuple[np.float32, np.float32]:
    """Cosine and sine of `turns` whole turns."""
    half = f32(np.pi) * (turns - np.rint(turns))
    x = half * half
    # Taylor series of the half angle, which is within a quarter turn; then the double-angle formulas.
    sine = f32(1 / 362880) - x * f32(1 / 39916800)
    sine = half * (f32(1) + x * (f32(-1 / 6) + x * (f32(1 / 120) + x * (f32(-1 / 5040) + x * sine))))
    cosine = f32(1 / 40320) + x * (f32(-1 / 3628800) + x * f32(1 / 479001600))
    cosine = f32(1) + x * (f32(-1 / 2) + x * (f32(1 / 24) + x * (f32(-1 / 720) + x * cosine)))
    return (cosine - sine) * (cosine + sine), f32(2) * sine * cosine


@inner
def log(value: np.float32) -> np.float32:
    """Split off the exponent, then sum the series of 2 artanh over [sqrt(1/2), sqrt(2))."""
    bits = f32(value).view(i32)
    exponent = i32(i32(bits - i32(0x3F3504F3)) >> i32(23))
    mantissa = i32(bits - (exponent << i32(23))).view(f32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    x = ratio * ratio
    return f32(exponent) * f32(np.log(2.0)) + ratio * (f32(2) + x * (f32(2 / 3) + x * (f32(2 / 5) + x * f32(2 / 7))))


@inner
def exp(value: np.float32) -> np.float32:
    """For `value` up to 0. It stops falling at -60, well clear of the slow subnormal numbers."""
    value = value if value > f32(-60) else f32(-60)
    exponent = np.rint(value * f32(1 / np.log(2.0)))
    x = value - exponent * f32(np.log(2.0))
    series = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720)))
    return (f32(1) + x * (f32(1) + x * (f32(1 / 2) + x * series))) * i32((i32(exponent) + i32(127)) << i32(23)).view(
        f32
    )
