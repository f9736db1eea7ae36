"""Each state's reflection, in the form that a rig file's `reflections` takes."""

import math
from typing import NamedTuple

import numpy as np

from calibration.elements import ElementResponses
from calibration.estimates import Estimate
from firmware_interface.layout import PanelLayout


class Reflection(NamedTuple):
    level_db: Estimate
    phase_deg: Estimate


def measured_reflections(responses: ElementResponses, layout: PanelLayout) -> list[Reflection]:
    """Empty for two states, since powers give only how three or more lie to one another.

    What all states reflect alike is part of the static path, and a common scale is part of the weights. So the mean and
    the spread are those of the layout's own reflections, and the states are turned to lie nearest to those.
    """
    if not responses.state_factors:
        return []
    stated, factors = layout.state_reflections(), responses.factors
    values = stated.mean() + stated.std() * factors * np.exp(1j * np.angle(np.vdot(factors, stated)))
    sizes = np.maximum(np.abs(values), 1e-5)
    shares = stated.std() * np.array([factor.margin for factor in responses.state_factors]) / sizes
    return [
        Reflection(
            Estimate(20 * math.log10(size), 20 * math.log10(1 + share)), Estimate(phase_deg, math.degrees(share))
        )
        for size, phase_deg, share in zip(sizes, np.angle(values, deg=True).tolist(), shares, strict=True)
    ]
