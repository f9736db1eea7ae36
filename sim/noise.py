"""Fast, seeded Gaussian noise.

Sample `n` of the stream `key` is a pure function of the two: SplitMix64 (Steele, Lea and Flood, 2014) gives 64 bits,
and the Box-Muller transform turns them into one complex sample. With no state to carry and no branch, the loop
vectorises, which numpy's ziggurat cannot. The radius takes 40 of the bits, so the tails are right out to 7.5 sigma.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ

f32, i32, u64 = np.float32, np.int32, np.uint64

FAST_MATH = {"contract", "nsz", "arcp", "nnan", "ninf"}
"""No reassociation: results must not depend on where a vectorised loop ends and its scalar tail begins."""

_inlined = numba.njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy", forceinline=True)


@_inlined
def unit_phasor(turns: np.float32) -> tuple[np.float32, np.float32]:
    """Cosine and sine of `turns` whole turns, to 1e-6, in a form that vectorises. For use inside numba loops."""
    half = f32(np.pi) * (turns - np.rint(turns))
    x = half * half
    # Taylor series of the half angle, which is within a quarter turn; then the double-angle formulas.
    sine = f32(1 / 362880) - x * f32(1 / 39916800)
    sine = half * (f32(1) + x * (f32(-1 / 6) + x * (f32(1 / 120) + x * (f32(-1 / 5040) + x * sine))))
    cosine = f32(1 / 40320) + x * (f32(-1 / 3628800) + x * f32(1 / 479001600))
    cosine = f32(1) + x * (f32(-1 / 2) + x * (f32(1 / 24) + x * (f32(-1 / 720) + x * cosine)))
    return (cosine - sine) * (cosine + sine), f32(2) * sine * cosine


@_inlined
def _log(value: np.float32) -> np.float32:
    """Natural logarithm: split off the exponent, then sum the series of 2 artanh over [sqrt(1/2), sqrt(2))."""
    bits = f32(value).view(i32)
    exponent = i32(i32(bits - i32(0x3F3504F3)) >> i32(23))
    mantissa = i32(bits - (exponent << i32(23))).view(f32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    x = ratio * ratio
    return f32(exponent) * f32(np.log(2.0)) + ratio * (f32(2) + x * (f32(2 / 3) + x * (f32(2 / 5) + x * f32(2 / 7))))


@_inlined
def box_muller(bits: np.uint64) -> tuple[np.float32, np.float32]:
    """64 uniform bits to the I and Q of a complex Gaussian sample of unit power."""
    uniform = f32(i32(bits >> u64(40))) * f32(2.0**-24) + (f32(i32((bits >> u64(24)) & u64(0xFFFF))) + f32(0.5)) * f32(
        2.0**-40
    )
    radius = np.sqrt(abs(_log(uniform)))
    cosine, sine = unit_phasor(f32(i32(bits & u64(0xFFFFFF))) * f32(2.0**-24))
    return radius * cosine, radius * sine


@numba.njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")
def fill_noise(out: NDArray[np.float32], key: np.uint64, first: int, rms: float | np.float32) -> None:
    """Fill `out` with interleaved I and Q of samples `first`, `first + 1`, ... of stream `key`.

    Each complex sample has power `rms**2`, so each float has half of that as its variance. `out` has even length,
    and `key` comes from `noise_key`. Callable from numba loops; blocks of a few thousand stay in the cache.
    """
    for n in range(out.size // 2):
        bits = u64(key) + u64(first + n) * u64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
        in_phase, quadrature = box_muller(bits ^ (bits >> u64(31)))
        out[2 * n] = f32(rms) * in_phase
        out[2 * n + 1] = f32(rms) * quadrature


def noise_key(rng: np.random.Generator) -> np.uint64:
    """The key of a fresh stream: a random place in a cycle of 2**64 samples."""
    return rng.integers(2**64, dtype=u64)


def complex_noise(rng: np.random.Generator, samples: int, power: float = 1.0) -> IQ:
    """White circular Gaussian noise, complex64 (samples,), with mean |n|**2 = `power`."""
    noise = np.empty(samples, np.complex64)
    fill_noise(noise.view(f32), noise_key(rng), 0, f32(power**0.5))
    return noise
