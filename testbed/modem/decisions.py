"""Soft decisions for any constellation, and the payload's place among the pilots."""

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.framing import GROUP_PAYLOAD, GROUP_SYMBOLS, PREFIX_SYMBOLS
from testbed.modem.kernels import Singles, inner, kernel

_TILE = 128  # messages decided together, so that the loops run across them


@kernel
def take_payload(values: IQ, payload: IQ) -> None:
    """Copy a frame's payload symbols into the flat `payload`."""
    for first in range(0, len(payload), GROUP_PAYLOAD):
        target = payload[first : first + GROUP_PAYLOAD]
        source = values[PREFIX_SYMBOLS + first // GROUP_PAYLOAD * GROUP_SYMBOLS :]
        for index in range(len(target)):
            target[index] = source[index]


@inner
def _posterior_mean(received: Singles, points: Singles, noise: float, weights: Singles, mean: Singles) -> None:
    """`received` and `mean` are (rails, _TILE); `weights` is scratch with a row a point and two more."""
    nearest, total = weights[len(points)], weights[len(points) + 1]
    for index in range(len(total)):
        nearest[index], total[index] = 1e30, 0
    for point in range(len(points)):
        for rail in range(0, len(received), 2):
            real, imag, kept = points[point, rail], points[point, rail + 1], rail > 0
            for index in range(len(total)):
                distance = (received[rail, index] - real) ** 2 + (received[rail + 1, index] - imag) ** 2
                weights[point, index] = distance + (weights[point, index] if kept else np.float32(0))
        for index in range(len(total)):
            nearest[index] = min(nearest[index], weights[point, index])
    scale = np.float32(1 / (16 * noise))
    for point in range(len(points)):
        for index in range(len(total)):
            # (1 - x/16)**16 is near enough to exp(-x). The floor keeps it clear of slow subnormal numbers.
            weight = max(np.float32(1) - (weights[point, index] - nearest[index]) * scale, np.float32(0.1))
            for _ in range(4):
                weight *= weight
            weights[point, index] = weight
            total[index] += weight
    for rail in range(len(received)):
        for index in range(len(total)):
            mean[rail, index] = 0
        for point in range(len(points)):
            coordinate = points[point, rail]
            for index in range(len(total)):
                mean[rail, index] += coordinate * weights[point, index]
        for index in range(len(total)):
            mean[rail, index] /= total[index]


@kernel
def expect_frame(payload: Singles, points: Singles, noise: float, expected: IQ) -> float:
    """Write the payload's posterior means into their places in `expected`. Returns their mean square error.

    `payload` (messages, rails) and `points` (2**bits, rails) hold I and Q side by side.
    """
    messages, rails = payload.shape
    received, mean = np.empty((rails, _TILE), np.float32), np.empty((rails, _TILE), np.float32)
    weights = np.empty((len(points) + 2, _TILE), np.float32)
    soft, error = np.empty((messages, rails), np.float32), 0.0
    for first in range(0, messages, _TILE):
        source, target = payload[first : first + _TILE], soft[first : first + _TILE]
        for rail in range(rails):
            for index in range(len(source)):
                received[rail, index] = source[index, rail]
            for index in range(len(source), _TILE):
                received[rail, index] = 0
        _posterior_mean(received, points, noise, weights, mean)
        for rail in range(rails):
            partial = np.float32(0)
            for index in range(len(source)):
                partial += (received[rail, index] - mean[rail, index]) ** 2
            for index in range(len(source)):
                target[index, rail] = mean[rail, index]
            error += partial
    flat = soft.reshape(messages * rails).view(np.complex64)
    for first in range(0, len(flat), GROUP_PAYLOAD):
        group = flat[first : first + GROUP_PAYLOAD]
        places = expected[PREFIX_SYMBOLS + first // GROUP_PAYLOAD * GROUP_SYMBOLS :]
        for index in range(len(group)):
            places[index] = group[index]
    return error / len(flat)
