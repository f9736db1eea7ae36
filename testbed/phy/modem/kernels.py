"""What the receiver's compiled loops share.

The loops index only with loop counters, into slices taken beforehand, since numba's test for a negative index
stops vectorisation. A constant argument is wrapped in np.int64, or numba would compile the callee once for each value.
Phases are in turns, `sps` stands for samples per symbol, and `framing.py` explains a single carrier's `repeats`.
"""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler

Reals = NDArray[np.float64]
Singles = NDArray[np.float32]
Words = NDArray[np.uint64]  # a view of complex samples, which copies twice as fast

TURN = 2 * math.pi
TINY = 1e-30
MIN_NOISE = 1e-7  # the least noise-to-signal ratio that a receiver estimates

_COMPILER = LoopCompiler(fastmath=True)
inner, called_once = _COMPILER.inner, _COMPILER.called_once


@cache
def _changed_ns(folder: Path) -> int:
    """When this file or one that imports it last changed, in `folder` or the modem's. No other is compiled."""
    files = {*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")}
    return max(path.stat().st_mtime_ns for path in files if b"modem.kernels" in path.read_bytes())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that Python calls, and cache it on disk until compiled code in its package changes.

    numba itself watches only the function's own file, and would keep stale copies of helpers and constants.
    """
    function.__qualname__ += f"_{_changed_ns(Path(function.__code__.co_filename).parent):x}"
    return _COMPILER.kernel(function)


def peak(iq: NDArray[np.complex64]) -> float:
    """The largest I or Q, or NaN if there is one."""
    return float(np.int32(_largest_size(iq.ravel().view(np.int32))).view(np.float32))


@kernel
def _largest_size(floats: NDArray[np.int32]) -> np.int32:
    """Without its sign bit, a float's bits sort as its size does, with NaN on top. This takes one pass, not two."""
    largest = np.int32(0)
    for index in range(len(floats)):
        largest = max(largest, np.int32(floats[index] & 0x7FFFFFFF))
    return largest


@inner
def power(value: np.complex64) -> np.float32:
    return value.real * value.real + value.imag * value.imag


@inner
def angle_turns(value: complex) -> float:
    return math.atan2(value.imag, value.real) / TURN


@inner
def phasor(turns: np.float32) -> np.complex64:
    """exp(2πj turns) to 1e-5, by polynomials that vectorise."""
    half = (turns - np.rint(turns)) * np.float32(math.pi)
    square = half * half
    sine = half * (np.float32(0.9999966) + square * (
        np.float32(-0.16664824) + square * (np.float32(0.00830629) - square * np.float32(0.00018363))))  # fmt: skip
    cosine = np.float32(0.9999933) + square * (
        np.float32(-0.4999125) + square * (np.float32(0.0414877) - square * np.float32(0.0012712)))  # fmt: skip
    return np.complex64(complex(cosine * cosine - sine * sine, np.float32(2) * sine * cosine))


@inner
def clear(values: NDArray[Any]) -> None:
    for index in range(len(values)):
        values[index] = 0


@inner
def correlate(first: NDArray[np.complex64], second: NDArray[np.complex64]) -> np.complex64:
    """Sum of first * conj(second), over the length of `second`."""
    total = np.complex64(0)
    for index in range(len(second)):
        total += first[index] * second[index].conjugate()
    return total


@inner
def dot(first: Singles, second: Singles) -> np.float32:
    total = np.float32(0)
    for index in range(len(second)):
        total += first[index] * second[index]
    return total


@inner
def average(values: NDArray[np.complex64]) -> np.complex64:
    total = np.complex64(0)
    for index in range(len(values)):
        total += values[index]
    return total * np.float32(1 / len(values))


@inner
def rotate(values: NDArray[np.complex64], first: float, step: float) -> None:
    """Multiply values[n] by phasor(first + n * step). Single precision holds for a few hundred turns."""
    base, single_step = np.float32(first - np.rint(first)), np.float32(step)
    for index in range(len(values)):
        values[index] *= phasor(base + single_step * np.float32(np.int32(index)))


@inner
def add_scaled(target: NDArray[np.complex64], weight: np.complex64, source: NDArray[np.complex64]) -> None:
    for index in range(len(target)):
        target[index] += weight * source[index]


@kernel
def add_filtered(target: Singles, source: Singles, taps: Singles) -> None:
    """Add the sum of taps[k] * source[n + k] to target[n], on interleaved I and Q. `taps` come in eights."""
    for first in range(0, len(taps), 8):  # as many as stay in registers
        weights, x = taps[first:], source[2 * first :]
        a, b, c, d = weights[0], weights[1], weights[2], weights[3]
        e, f, g, h = weights[4], weights[5], weights[6], weights[7]
        for n in range(len(target)):
            early = a * x[n] + b * x[n + 2] + c * x[n + 4] + d * x[n + 6]
            target[n] += early + e * x[n + 8] + f * x[n + 10] + g * x[n + 12] + h * x[n + 14]
