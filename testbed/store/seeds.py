"""Seeds for the parts of a job, derived from the one that its record holds."""

import zlib

import numpy as np


def derived_seed(seed: int, *labels: object) -> int:
    """An independent seed for each purpose, the same on every host."""
    entropy = [seed, *(label if isinstance(label, int) else zlib.crc32(str(label).encode()) for label in labels)]
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0] >> 1)
