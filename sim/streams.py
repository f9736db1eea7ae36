"""One random stream for each purpose, so that changing one key leaves every other draw as it was."""

import zlib

import numpy as np


def random_stream(purpose: str, *entropy: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *entropy])
