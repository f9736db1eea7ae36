"""The receiver's side of a channel measurement. Only small results leave it, so it can run in a node."""

from abc import ABC
from dataclasses import dataclass

import numpy as np

from calibration.measure.channel.blocks import CombBlocks, mean_power
from calibration.measure.channel.clocks import measure_wander, remove_clock_offset
from calibration.measure.channel.comb import Comb
from calibration.measure.channel.departures import level_noise
from calibration.measure.channel.showings import Pace, Showings, read_showings
from calibration.measure.channel.stretches import FEWEST_BLOCKS, Stretch
from calibration.measure.listener import SwitchingListener, gapless_capture
from firmware_interface.switching import Switching


@dataclass(frozen=True)
class Steady:
    """The comb through a panel that stands still."""

    response: np.ndarray
    """At an arbitrary phase and delay."""
    noise: float
    """The power of its error at each tone."""
    amplitude: float
    """Rms over the tones, without the noise."""
    level_noise: float
    """Within a capture, noise hides a change of the amplitude by less than this."""
    carrier_offset_hz: float


class CombListener(SwitchingListener, ABC):
    def hear_comb(self, comb: Comb, carriers: list[float], samples: int) -> Steady | None:
        """None if it clips."""
        blocks = CombBlocks.of(gapless_capture(self.rx, samples), comb, carriers)
        clean = np.flatnonzero(blocks.is_clean)
        if blocks.clips or len(clean) < FEWEST_BLOCKS:
            return None
        noise = float(np.median(blocks.noise[clean]))
        amplitude = max(float(mean_power(blocks.gains)[clean].mean() - blocks.noise[clean].mean()), 0) ** 0.5
        carrier_offset_hz = remove_clock_offset(blocks, blocks.is_clean)
        response, error = Stretch.over(blocks, measure_wander(blocks, blocks.is_clean), clean).response()
        return Steady(response, error, amplitude, level_noise(blocks, amplitude, noise), carrier_offset_hz)

    def finish_showings(
        self, comb: Comb, carriers: list[float], requests_s: np.ndarray, starting_s: float, pace: Pace
    ) -> Showings:
        """`requests_s` and `starting_s` are those of a `Switching`."""
        capture = self._finish_capture()
        if capture is None or capture.overflowed:
            return Showings(["lost samples"] * (len(requests_s) // 2))
        windows_s = Switching(requests_s, starting_s).windows_s(capture)
        return read_showings(CombBlocks.of(capture, comb, carriers), windows_s, pace)
