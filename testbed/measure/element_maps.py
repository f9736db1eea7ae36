"""Maps of each element's magnitude and phase, from a `ChannelMeter`."""

from typing import TYPE_CHECKING

import numpy as np

from calibration.element_maps import MapFit, fit_maps, mapping_patterns
from calibration.estimates import decibels
from calibration.measure.borrowed_panel import borrowed_panel
from calibration.measure.channel.link import PATTERNS_BETWEEN_CHECKS
from firmware_interface.errors import check_whole_number
from firmware_interface.settings import Range
from testbed.measure.channel.meter import ChannelMeter
from testbed.store.progress import Progress, no_progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TASK = "Each element's response"


class ElementMaps(MapFit):
    """What `map_elements` returns, in the meter's units and with the phase and the delay of its set.

    `responses` is complex, (rows, columns, tones), at `offsets_hz`, and `errors` is the expected power of each one's
    error. `static` is the mean channel of all patterns. `coupling.in_column` and `coupling.in_row` each have a complex
    `value` and its `margin`. `channels(patterns)` predicts the meter's readings.
    """

    def figure(self, offset_hz: float = 0.0) -> "Figure":
        """The magnitudes and the phases at the tone nearest to `offset_hz` from the carrier."""
        from testbed.store.reports.element_plot import element_figure  # matplotlib is slow to load
        from testbed.store.reports.style import paper_style

        reach_hz = len(self.offsets_hz) * (self.offsets_hz[1] - self.offsets_hz[0]) / 2
        offset_hz = Range(-round(reach_hz), round(reach_hz)).check(offset_hz, "offset_hz")
        tone = np.abs(self.offsets_hz - offset_hz).argmin()
        responses = self.responses[..., tone]
        levels_db, error_db = decibels(np.abs(responses) ** 2), decibels(self.errors[..., tone].mean())
        figure = element_figure(
            self.layout,
            levels_db,
            np.angle(responses, deg=True),
            level_label="Magnitude (dB)",
            highest_db=levels_db.max(),
            dead=~self.is_coupled,
        )
        title = f"{self.offsets_hz[tone] / 1e6:+.2f} MHz from the carrier, with errors of {error_db:z.0f} dB"
        with paper_style():
            figure.suptitle(title.replace("-", "−"))
        return figure


def map_elements(meter: ChannelMeter, seed: int = 0, progress: Progress = no_progress) -> ElementMaps:
    """Measure each element's complex response at each of the meter's tones, and the coupling between neighbours.

    Call it inside the meter's block. It shows about two patterns an element, or four with more than two states, and
    leaves the pattern that it found.
    """
    panel = meter.rig.panel
    patterns = mapping_patterns(panel.layout, np.random.default_rng(check_whole_number("seed", seed, 0, 2**63 - 1)))
    channels = []
    with borrowed_panel(panel) as show:
        show(patterns[0])
        for first in range(0, len(patterns), PATTERNS_BETWEEN_CHECKS):
            progress(TASK, first, len(patterns))
            channels.append(meter(patterns[first : first + PATTERNS_BETWEEN_CHECKS]))
    progress(TASK, len(patterns), len(patterns))
    return ElementMaps(**vars(fit_maps(panel.layout, patterns, np.concatenate(channels), meter.offsets_hz)))
