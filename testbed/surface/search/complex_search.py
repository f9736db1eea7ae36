"""The adaptive search on complex readings. Each one says more than a power, so it refits after every few."""

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit import ChannelFit
from calibration.channel_fit.field_posterior import FieldPosterior
from calibration.channel_fit.main_path import Candidates
from calibration.channel_fit.posterior import Posterior
from calibration.estimates import Complex
from firmware_interface.layout import Pattern
from testbed.surface.search.adaptive import NULL_SHARE, READINGS_PER_PROBE, AdaptiveSearch
from testbed.surface.search.readings import SearchReading

OPENING_PROBES = 4
"""This many probes are read at a time until the readings differ."""
LEAST_READINGS = 3
"""No path is ranked on fewer usable readings."""
COMPLEX_PATH_READINGS_PER_DOUBLING = 3
"""The search for the main path gets this many readings for each doubling of the number of elements."""
LIKELY = 0.8
"""The probability of the main path at which probes turn from finding it to refining it."""
TRIAL_PROBES, TRIAL_CHANNELS = 6, 24
"""A probe is chosen among this many patterns, by how much their fields differ over this many plausible channels."""
MOST_READINGS_REFITTED = 32
"""Up to this many, each fit starts afresh from the likeliest path."""
STEPS_AFRESH, STEPS_OF_LAST_FIT, STEPS_ONWARD = 4, 8, 3
"""The steps of a fit that starts afresh, of such a fit if no reading follows it, and of one that goes on."""


class ComplexSearch(AdaptiveSearch):
    """The adaptive search for the most, or the least, mean power over the tones of a complex channel."""

    def run(self, opening: list[SearchReading]) -> tuple[Pattern, ChannelFit | None]:
        self._channels: list[Complex] = []
        self._tone_shape: Complex | None = None
        self._keep(opening)
        with threadpool_limits(1):
            while len(self._channels) < LEAST_READINGS or not np.any(np.array(self._channels) != self._channels[0]):
                if not self._meter.left:
                    return self._layout.plain_reflector(), None
                self._read(self._blind_probes(OPENING_PROBES))
            self._unit_power = float(self._powers.mean())
            if self._meter.minimise:
                posterior = self._explore(leave=int(NULL_SHARE * self._meter.budget))
                pattern = self._descend(posterior)
            else:
                posterior = self._explore(leave=0)
                pattern = self._strongest(posterior.grid(posterior.mean))
                self._state_what_is_left(posterior, pattern)
            return pattern, posterior.channel(self._unit_power)

    def _keep(self, readings: list[SearchReading]) -> None:
        super()._keep(readings)
        self._channels += [each.channel for each in readings if each.channel is not None and not each.fault]

    @property
    def _amplitudes(self) -> np.ndarray:
        """Each channel as one complex number: its part along the shape over the tones in which the patterns differ.

        If the panel's paths have one delay, the rest of the mean power is the same for every pattern.
        """
        channels = np.array(self._channels) / np.sqrt(self._unit_power * len(self._channels[0]))
        if self._tone_shape is None or len(channels) <= MOST_READINGS_REFITTED:
            shape = np.linalg.svd(channels - channels.mean(axis=0), full_matrices=False)[2][0]
            earlier = shape if self._tone_shape is None else self._tone_shape
            self._tone_shape = shape * np.exp(1j * np.angle(np.vdot(shape, earlier)))
        return channels @ self._tone_shape.conj()

    def _explore(self, leave: int) -> Posterior:
        """Probe for the main path, and then where the fit is most in doubt, until only `leave` readings are left."""
        most_for_path = COMPLEX_PATH_READINGS_PER_DOUBLING * np.log2(2 + self._layout.size)
        posterior = None
        while True:
            taken = len(self._channels)
            count = min(1 + taken // READINGS_PER_PROBE, self._meter.left - leave)
            if posterior is None or taken <= MOST_READINGS_REFITTED:
                candidates = self._finder.rank_by_fields(self._shown, self._amplitudes)
                if count > 0 and taken < most_for_path and candidates.agreement() < LIKELY:
                    waves, shares = candidates.waves(), np.sqrt(candidates.probability)
                    self._read([self._blend(waves, shares) for _ in range(count)])
                    continue
                posterior = self._fit(candidates, STEPS_AFRESH if count > 0 else STEPS_OF_LAST_FIT)
            else:
                posterior.refine(self._shown, self._amplitudes, STEPS_ONWARD)
            if (count := self._probes_wanted(posterior, count, leave)) <= 0:
                return posterior
            self._read(self._telling_probes(posterior, count), or_earlier=True)

    def _telling_probes(self, posterior: Posterior, count: int) -> list[Pattern]:
        """Of the best patterns for some plausible channels, those whose readings are most in doubt."""
        trials = self._new_probes(posterior, count + TRIAL_PROBES - 1)
        fields = np.array(
            [posterior.grid(draw).fields(np.array(trials)) for draw in posterior.draw(TRIAL_CHANNELS, self._rng)]
        )
        return [trials[index] for index in np.argsort(-fields.var(axis=0))[:count]]

    def _fit(self, candidates: Candidates, steps: int = STEPS_AFRESH) -> Posterior:
        fields = self._amplitudes
        posterior = FieldPosterior(self._aperture, candidates, self._shown, fields)
        posterior.refine(self._shown, fields, steps)
        return posterior
