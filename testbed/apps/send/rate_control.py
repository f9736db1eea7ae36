"""Chooses each round's mode, packet length and duration from what became of the rounds before."""

from dataclasses import dataclass

import numpy as np

from testbed.apps.send.modes import Mode

MARGIN_DB = 0.3
"""On a steady link, a mode is used this far above the SNR at which it loses a tenth of its packets."""
FALL_MEMORY, MOST_FALL_DB = 0.7, 3.0
"""The SNR's latest fall between two rounds is added to the margin, up to a limit, and fades by this factor a round."""
LOSS_MEMORY = 0.9
"""What is left of a remembered loss after a round, so that a mode which failed is tried again."""
HEAVY_LOSS = 0.5
"""A mode that loses this share of a round has failed."""
SHORTENING_LOSS, LENGTHENING_LOSS = 0.15, 0.05
"""Packets are halved after a round that loses more than the first share, and doubled below the second."""
FEWEST_PACKET_SYMBOLS, MOST_PACKET_SYMBOLS = 512, 8192
"""Short packets fit between another's bursts, and long ones spend less on their headers."""
SHORTEST_ROUND_SAMPLES, LONGEST_ROUND_SAMPLES = 1 << 17, 1 << 21
LONGEST_ROUND_S = 0.55
"""Long rounds hide the radios' set-up times, and short ones follow a changing link."""
ROUND_GROWTH = 4
"""Rounds grow by this factor on a steady link, and shrink by it on a changing one."""
STEADY_DB = 1.0
"""A link whose SNR moves by more from one round to the next is changing."""


@dataclass(frozen=True)
class RoundPlan:
    mode: Mode
    packet_bytes: int
    samples: int


class RateControl:
    """Takes the mode with the best expected goodput among those that the last SNR allows.

    An SNR does not show distortion or bursts of interference, so a loss that it does not explain is held against the
    mode, and against the faster ones. A mode that has failed so is tried again only in short rounds.
    """

    def __init__(self, modes: list[Mode], full_scale_snr_db: np.ndarray | None) -> None:
        """`modes` are slowest first. An SNR is None where no frame was found."""
        self._modes, self._snr_db = modes, full_scale_snr_db
        self._rates = np.array([mode.bits_per_use for mode in modes])
        self._losses = np.zeros(len(modes))
        self._has_failed = np.zeros(len(modes), bool)
        self._fall_db = 0.0
        self._packet_symbols = MOST_PACKET_SYMBOLS
        self._longest_samples = min(LONGEST_ROUND_SAMPLES, int(LONGEST_ROUND_S * modes[0].modem.sample_rate_hz))
        self._samples = SHORTEST_ROUND_SAMPLES

    def plan(self) -> RoundPlan:
        snr_db, margin_db = self._snr_db, MARGIN_DB + self._fall_db
        allowed = [snr_db is not None and mode.works_at(snr_db - margin_db) for mode in self._modes]
        goodputs = np.where(allowed, self._rates * (1 - self._losses), 0)
        place = int(goodputs.argmax())  # if all are 0, this is the slowest
        mode = self._modes[place]
        samples = SHORTEST_ROUND_SAMPLES if self._has_failed[place] else self._samples
        return RoundPlan(mode, mode.packet_bytes(self._packet_symbols), samples)

    def note(self, mode: Mode, lost_share: float, full_scale_snr_db: np.ndarray | None) -> None:
        """Learn from a round in `mode` that lost this share of its packets."""
        before_db, snr_db, place = self._snr_db, full_scale_snr_db, self._modes.index(mode)
        was_retry = self._has_failed[place]
        self._snr_db = snr_db
        self._losses *= LOSS_MEMORY
        if snr_db is not None and mode.works_at(snr_db - MARGIN_DB):
            self._remember(place, lost_share)
        fall_db = MOST_FALL_DB if before_db is None or snr_db is None else float(np.mean(before_db - snr_db))
        self._fall_db = min(max(fall_db, FALL_MEMORY * self._fall_db), MOST_FALL_DB)
        is_steady = abs(fall_db) < STEADY_DB
        if is_steady and lost_share < HEAVY_LOSS:
            self._samples = min(self._samples * ROUND_GROWTH, self._longest_samples)
        elif not (is_steady and was_retry):
            self._samples = max(self._samples // ROUND_GROWTH, SHORTEST_ROUND_SAMPLES)

    def _remember(self, place: int, lost_share: float) -> None:
        if lost_share < HEAVY_LOSS:
            self._has_failed[: place + 1] = False
        else:
            self._has_failed[place:] = True
        self._losses[:place] = np.minimum(self._losses[:place], lost_share)
        self._losses[place] = lost_share
        self._losses[place:] = np.maximum(self._losses[place:], lost_share)
        if lost_share > SHORTENING_LOSS:
            self._packet_symbols = max(self._packet_symbols // 2, FEWEST_PACKET_SYMBOLS)
        elif lost_share < LENGTHENING_LOSS:
            self._packet_symbols = min(self._packet_symbols * 2, MOST_PACKET_SYMBOLS)
