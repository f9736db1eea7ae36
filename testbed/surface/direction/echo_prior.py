"""Where a room's echoes may be, before anything is measured."""

import numpy as np

from calibration.estimates import Real
from testbed.surface.direction.wavefronts import Wavefronts, place_of, unit_vectors

BY_FLOOR_AFTER, BY_FLOOR_BEFORE, NEARBY, ANYWHERE = 300, 150, 250, 400
"""How many of each kind are drawn, which is also how likely each kind is. A ceiling counts as a floor."""
STEEPEST_DEG = 70.0
"""The highest and lowest elevation of an antenna's image in a floor or ceiling."""
LEAST_LEVEL_PART = 0.1
"""An antenna straight above the panel has no azimuth, so the level part of a direction counts as at least this."""
NEARBY_SPREAD = 0.2
"""The standard deviation of nearby echoes' direction cosines from the main path's."""


def likely_echoes(place: Real, waves: Wavefronts, rng: np.random.Generator) -> Real:
    """Places, (count, 3), of echoes beside a main path to `place`."""
    tx = place_of(waves.tx_m)
    nearby = place + rng.normal(0, NEARBY_SPREAD, (NEARBY, 3))
    anywhere = np.column_stack([rng.uniform(-1, 1, (ANYWHERE, 2)), rng.uniform(0, 1, ANYWHERE) * place[2]])
    # The panel sees only the sum of both legs' cosines, so an image of the transmitter acts as a shifted receiver.
    before = place + _images(tx, BY_FLOOR_BEFORE) - tx
    return np.vstack([_images(place, BY_FLOOR_AFTER), before, nearby, anywhere])


def _images(place: Real, count: int) -> Real:
    """`count` places straight above and below an antenna, where level surfaces mirror it."""
    right, _, out = unit_vectors(place)
    ups = np.sin(np.radians(STEEPEST_DEG)) * np.linspace(-1, 1, count)
    shrinking = np.sqrt(1 - ups**2) / max(np.hypot(right, out), LEAST_LEVEL_PART)
    return np.column_stack([right * shrinking, ups, place[2] * shrinking])
