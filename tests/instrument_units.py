"""Meters for a simulated room that read in each unit."""

import numpy as np


def in_unit(room, unit):
    """Its numbers lie where those of any unit might, which is the hardest case to tell apart."""
    convert = {
        "power": lambda share: 80 * share,
        "amplitude": lambda share: 80 * share**0.5,
        "db": lambda share: 80 + 10 * np.log10(share),
        "loss-db": lambda share: 50 - 10 * np.log10(share),
    }[unit]
    return lambda pattern: convert(room(pattern) / room.best_power)
