"""A link whose frames stay on the air, so that one capture gives both a power reading and a count of frames."""

from dataclasses import dataclass

import numpy as np

from calibration.measure.gain import UNCLIPPED, PeakLevel, clipping_error, step_gain
from calibration.measure.listener import gapless_capture
from firmware_interface.samples import IQ
from testbed.measure.frame_link import FrameLink
from testbed.measure.frame_services import Reception

FRAMES = 2
"""In the cycle that repeats, and so in each look. More would slow the tracker."""
BLOCK_SAMPLES = 256
NOISE_SAMPLES = 16384
LEAST_SHARE_OF_NOISE = 0.01
"""A signal that is weaker than the noise's estimate is good for reads as this share of the noise."""


@dataclass(frozen=True)
class Look:
    reception: Reception
    power: float
    """Of the frames without the receiver's noise, against full scale at the receiver's first gain."""

    @property
    def clipped(self) -> bool:
        return bool(self.reception.tally.clipped_captures)


class RunningLink(FrameLink):
    """Transmits throughout its `with` block."""

    def _begin(self) -> None:
        self._first_rx_gain_db = self.hold.rx_gain_db
        self._start()
        self.look()  # the first decoding loads compiled code, which would hold the tracker up for seconds

    def _start(self) -> None:
        self.hold.fall_silent()
        self._noise_power = _steady_power(gapless_capture(self.rig.rx, NOISE_SAMPLES).iq)
        self._cycle = self.repeat_frames(FRAMES)

    def look(self) -> Look:
        """Receive each frame of the cycle once. If that clips, later looks have less gain."""
        reception = self.receive_repeated(self._cycle)
        power = max(_steady_power(reception.snippet) - self._noise_power, LEAST_SHARE_OF_NOISE * self._noise_power)
        look = Look(reception, power * 10 ** ((self._first_rx_gain_db - self.hold.rx_gain_db) / 10))
        if look.clipped:
            if not step_gain(self.hold, PeakLevel.of(reception.snippet, clipped=True), UNCLIPPED):
                raise clipping_error(self.hold)
            self._start()
        return look


def _steady_power(iq: IQ) -> float:
    """The median over short blocks, which leaves out DC, the gaps between frames and bursts of interference."""
    count = max(len(iq) // BLOCK_SAMPLES, 1)
    blocks = iq[: count * BLOCK_SAMPLES].reshape(count, -1)
    return max(float(np.median(np.var(blocks, axis=1))), 1e-20)
