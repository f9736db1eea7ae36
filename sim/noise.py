"""Fast, seeded Gaussian noise.

Sample `n` of the stream `key` is a pure function of the two: SplitMix64 (Steele, Lea and Flood, 2014) gives 64 bits,
and the Box-Muller transform turns them into one complex sample. With no state to carry and no branch, the loop
vectorises, which numpy's ziggurat cannot. The radius takes 40 of the bits, so the tails are right out to 7.5 sigma.
"""

import numpy as np

from firmware_interface.samples import IQ
from sim.kernels import Floats, called_once, f32, i32, kernel, log, u64, unit_phasor


@called_once
def box_muller(bits: np.uint64) -> tuple[np.float32, np.float32]:
    """64 uniform bits to the I and Q of a complex Gaussian sample of unit power."""
    coarse, fine = f32(i32(bits >> u64(40))), f32(i32((bits >> u64(24)) & u64(0xFFFF)))
    radius = np.sqrt(abs(log(coarse * f32(2.0**-24) + (fine + f32(0.5)) * f32(2.0**-40))))
    cosine, sine = unit_phasor(f32(i32(bits & u64(0xFFFFFF))) * f32(2.0**-24))
    return radius * cosine, radius * sine


@kernel
def fill_noise(out: Floats, key: np.uint64, first: int, rms: float | np.float32) -> None:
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
