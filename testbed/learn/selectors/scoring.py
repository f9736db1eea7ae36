"""How close a selector comes to a noiseless sweep of its whole codebook."""

import numpy as np
from numpy.typing import NDArray

from testbed.learn.selectors.scenes import Scenes, responses
from testbed.surface.codebooks import element_factors
from testbed.surface.selector import ChannelSelector, ProbeSelector


def sweep_losses_db(
    selector: ProbeSelector | ChannelSelector, scenes: Scenes, count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """The chosen beam's power below the best beam's, in each of `count` fresh scenes."""
    selector.check_fits(scenes.codebook.layout, scenes.codebook.frequency_hz, scenes.codebook)
    channels, gains = scenes.draw(rng, count)
    static = scenes.draw_static(rng, count)
    if isinstance(selector, ProbeSelector):
        received = responses(channels, element_factors(selector.probes, selector.codebook.layout)) + static[:, None]
        powers = abs(received + scenes.draw_noise(rng, *received.shape)) ** 2
        chosen = list(map(selector.choose, powers))
    else:
        chosen = list(map(selector.choose, channels, static))
    amplitudes = abs(gains + static[:, None]).astype(float)
    return 20 * np.log10(amplitudes.max(axis=1) / np.maximum(amplitudes[np.arange(count), chosen], 1e-5))
