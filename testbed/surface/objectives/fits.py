"""The channels of several receivers or tones, all fitted to the same readings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.coupling import CoupledGrid
from calibration.channel_fit.field_posterior import FieldPosterior
from calibration.channel_fit.main_path import Candidates, PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.channel_fit.states import Factors
from calibration.estimates import Complex, Real
from testbed.surface.objectives.components import Components, components_for

FRESH_STEPS, STEPS_PER_BATCH = 8, 3
"""The steps that a fit takes when it is new, and after each batch of readings."""
RIVAL_ALLOWANCE = 0.9
"""A fresh fit replaces one that may be stuck if it has less than this times its misfit."""
LEAST_AMPLITUDE = 1e-60
"""A receiver that reads exactly zero is fitted as a constant that is too small to matter."""


class ChannelFits:
    """`shown` is the factor of each element, (readings, elements), and `values` has the fields or the linear powers,
    (readings, receivers or tones). Each call's must begin with the rows of the call before.

    `finders` has one for each of the first receivers, and its last serves all the others too.
    """

    def __init__(self, aperture: Aperture, finders: Sequence[PathFinder], shown: Factors, values: NDArray) -> None:
        self._aperture, self._finders, self._shown = aperture, finders, shown
        self._is_complex = np.iscomplexobj(values)
        self.components = components_for(values)
        observed = self.components.of(values) + LEAST_AMPLITUDE
        self._units = np.sqrt(np.mean(np.abs(observed) ** 2, axis=0))
        self._observed = observed / self._units
        self.posteriors: list[Posterior] = []

    @property
    def has_mixed_components(self) -> bool:
        """Whether the components were chosen from the readings so far, so that more readings may call for others."""
        return type(self.components) is not Components

    def main_paths(self) -> list[Candidates]:
        ranked = []
        for index, observed in enumerate(self._observed.T):
            finder = self._finders[min(index, len(self._finders) - 1)]
            ranked.append((finder.rank_by_fields if self._is_complex else finder.rank)(self._shown, observed))
        return ranked

    def fit_afresh(self) -> None:
        """Each channel keeps its earlier fit, unless the fresh one predicts the readings better."""
        fresh = []
        for candidates, observed in zip(self.main_paths(), self._observed.T, strict=True):
            fit = (FieldPosterior if self._is_complex else Posterior)(self._aperture, candidates, self._shown, observed)
            fit.refine(self._shown, observed, FRESH_STEPS)
            fresh.append(fit)
        pairs = zip(fresh, self.posteriors or fresh, strict=True)
        self.posteriors = [new if new.misfit < RIVAL_ALLOWANCE * old.misfit else old for new, old in pairs]

    def refine(self, shown: Factors, values: NDArray) -> None:
        self._shown, self._observed = shown, (self.components.of(values) + LEAST_AMPLITUDE) / self._units
        for posterior, observed in zip(self.posteriors, self._observed.T, strict=True):
            posterior.refine(shown, observed, STEPS_PER_BATCH)

    def means(self, block: tuple[int, int]) -> list[CoupledGrid]:
        """The fitted channel of each component, with one element for each `block` that switches as one."""
        return [posterior.grid(posterior.mean).in_blocks(block) for posterior in self.posteriors]

    def draws(self, count: int, block: tuple[int, int], rng: np.random.Generator) -> list[list[CoupledGrid]]:
        """For each component, `count` channels that the readings allow."""
        return [[each.grid(draw).in_blocks(block) for draw in each.draw(count, rng)] for each in self.posteriors]

    def powers(self, fields: Complex) -> Real:
        """From the fields of the grids, (..., components), to linear powers, (..., receivers or tones)."""
        return self.components.powers(fields * self._units)
