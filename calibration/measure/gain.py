"""The one gain control: keeps what the receiver hears inside a window of peak levels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from calibration.measure.hold import Hold
from calibration.measure.spectra import CaptureBlocks
from firmware_interface.errors import MeasurementError
from firmware_interface.samples import IQ
from firmware_interface.settings import Range

LARGEST_STEP_DB = 20
CLIPPED_STEP_DB = 10
"""A clipped capture does not show by how much."""
MOST_STEPS = 24
MOST_ROUNDED_UP_DB = 0.5
_SURELY_UNCLIPPED_DBFS = -3.0  # with room for a profile's corrections


class ClippingError(MeasurementError):
    """The receiver clips, and the measurement cannot lower its gain."""


@dataclass(frozen=True)
class PeakLevel:
    peak_dbfs: float
    """The peak of I or Q, whichever is larger."""
    clipped: bool

    @classmethod
    def of(cls, iq: IQ, clipped: bool) -> "PeakLevel":
        return cls(20 * math.log10(max(np.abs(iq.view(np.float32)).max(), 2.0**-12)), clipped)

    @classmethod
    def between_bursts(cls, blocks: CaptureBlocks, clipped: bool) -> "PeakLevel":
        """The level of a steady signal, without DC. A burst that is left out of a reading may clip and do no harm."""
        kept = blocks.iq
        if not blocks.clean.all() and (is_clean := blocks.gate() > 0.99).any():
            kept = kept[is_clean]
            clipped = clipped and is_near_full_scale(kept)
        return cls.of(kept - kept.mean(), clipped)


def is_near_full_scale(iq: IQ) -> bool:
    """Whether these samples may be the ones that made a capture clip."""
    return PeakLevel.of(iq, clipped=False).peak_dbfs > _SURELY_UNCLIPPED_DBFS


@dataclass(frozen=True)
class PeakWindow:
    """A peak outside `low_dbfs` to `high_dbfs` is brought to `aim_dbfs`."""

    aim_dbfs: float
    low_dbfs: float = -math.inf
    high_dbfs: float = math.inf

    def change_db(self, level: PeakLevel) -> int:
        if level.clipped:
            return min(math.floor(self.aim_dbfs), -CLIPPED_STEP_DB)
        if self.low_dbfs <= level.peak_dbfs <= self.high_dbfs:
            return 0
        return min(math.floor(self.aim_dbfs - level.peak_dbfs), LARGEST_STEP_DB)


def headroom(headroom_db: float) -> PeakWindow:
    """Only lowers the gain, until peaks stay this far below full scale."""
    return PeakWindow(-headroom_db, high_dbfs=-headroom_db)


UNCLIPPED = PeakWindow(-CLIPPED_STEP_DB)
"""Only lowers the gain, and only after a capture has clipped."""


@dataclass(frozen=True)
class TxShare:
    """Lets the control move the transmitter's gain too, up to `ceiling_db`.

    That gain is what beats noise, so it rises first, while the receiver stays `spare_db` above its lowest gain. It
    falls only when the receiver can go no lower.
    """

    ceiling_db: float
    spare_db: float


def lowered(gains_db: Range, gain_db: float, by_db: float) -> float:
    """The setting about `by_db` lower, and at least one step lower while there is one."""
    return gains_db.nearest(gain_db - max(by_db, gains_db.step))


def gain_settings(gains_db: Range, first_db: float, last_db: float) -> list[float]:
    """From one setting towards `last_db`, a decibel apart or as little more as the radio's step allows."""
    stride_db = gains_db.step * math.ceil(1 / gains_db.step - 1e-9) if gains_db.step else 1.0
    strides = range(int(abs(last_db - first_db) / stride_db + 1e-9) + 1)
    return [gains_db.nearest(first_db + math.copysign(stride * stride_db, last_db - first_db)) for stride in strides]


def _nearest_below(gains_db: Range, gain_db: float) -> float:
    """A coarse step is never rounded up by much, since it could clip."""
    nearest_db = gains_db.nearest(gain_db)
    return lowered(gains_db, nearest_db, 0) if nearest_db > gain_db + MOST_ROUNDED_UP_DB else nearest_db


def step_gain(
    hold: Hold, level: PeakLevel, window: PeakWindow, highest_rx_db: float = math.inf, tx_share: TxShare | None = None
) -> bool:
    """Move the gains once for what was just heard. Returns whether they moved."""
    change_db = window.change_db(level)
    if not (change_db or tx_share):
        return False
    rx_gains_db = hold.rx.ranges().gain_db
    rx_gains_db = replace(rx_gains_db, high=min(rx_gains_db.high, highest_rx_db))
    tx_db, rx_db = hold.tx_gain_db, hold.rx_gain_db
    new_tx_db = tx_db
    if tx_share:
        above_lowest_db = rx_db + change_db - rx_gains_db.low
        rise_db = 0 if level.clipped else min(max(above_lowest_db - tx_share.spare_db, 0), LARGEST_STEP_DB)
        wanted_db = tx_db + round(rise_db + min(above_lowest_db, 0))
        new_tx_db = _nearest_below(hold.tx.ranges().gain_db, min(wanted_db, tx_share.ceiling_db))
    new_rx_db = _nearest_below(rx_gains_db, rx_db + change_db - (new_tx_db - tx_db))
    if (new_tx_db, new_rx_db) == (tx_db, rx_db):
        return False
    hold.set_rx_gain(new_rx_db)  # first, since it may be falling to make room
    hold.set_tx_gain(new_tx_db)
    return (hold.tx_gain_db, hold.rx_gain_db) != (tx_db, rx_db)  # a radio with a table of gains may have stayed


def fit_gain(hold: Hold, hear: Callable[[], PeakLevel], window: PeakWindow, tx_share: TxShare | None = None) -> float:
    """Listen and step until the level is inside `window`, or as near as the gains allow. Returns the rx gain in dB."""
    for _ in range(MOST_STEPS):
        if not step_gain(hold, level := hear(), window, tx_share=tx_share):
            break
    if level.clipped:
        raise clipping_error(hold)
    return hold.rx_gain_db


def clipping_error(hold: Hold) -> ClippingError:
    return ClippingError(
        f"{hold.rx.name} clips even at its lowest gain, with the transmitter at {hold.tx_gain_db:g} dB: lower "
        "tx_gain_db, put an attenuator before the receiver, or switch off whatever else is on the air"
    )
