"""The autoencoder paper's set-up, and the record of reproducing it. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from testbed.apps.reproduce.autoencoder_curves import OBSTRUCTIONS_DB, TOP_K, Curves

HISTORY_FILE = "training.safetensors"
LINK_FOLDER, SELECTOR_FOLDER = "link", "selector"

RECEIVER_DEG = 110.0
INSERTION_LOSS_DB = 3.0
TRAINING_SNR_DB = 6.0
DEFAULT_STEPS = 600
PAPER_GAINS_DB = {1e-1: (2, 4, 10), 1e-2: (6, 8, 13), 1e-3: (8, 10, 16), 1e-4: (9, 11, 17), 1e-5: (10, 12, 18)}
"""The paper's Table IV, by SER and then by obstruction loss. It is only ever printed beside ours."""


def power_of_ten(rate: float) -> str:
    """Such as 1e-5."""
    return f"{rate:.0e}".replace("e-0", "e-")


@dataclass(frozen=True)
class Widths:
    """Hidden layers. The defaults are the paper's Tables I to III."""

    encoder: tuple[int, ...] = (256, 256)
    selector: tuple[int, ...] = (400, 400, 400, 400)
    decoder: tuple[int, ...] = (1024, 1024, 1024)


PAPER_WIDTHS = Widths()


class ReproductionSettings(msgspec.Struct, frozen=True):
    widths: Widths
    steps: int
    lowest_ser: float


class GainRow(msgspec.Struct, frozen=True):
    """The SNR that each link needs for `ser`, and the learned link's gain over each obstructed direct path."""

    ser: float
    learned_snr_db: float
    qpsk_snr_db: float
    obstruction_db: list[int]
    gain_db: list[float]
    paper_gain_db: tuple[int, ...]


class AutoencoderRecord(msgspec.Struct, frozen=True):
    seed: int
    settings: ReproductionSettings
    digests: dict[str, str]
    codeword: int
    """The one that the selector learned."""
    beam_levels_db: list[float]
    """Each codeword's power at the receiver, relative to the best one's."""
    curves: Curves

    @property
    def best_codeword(self) -> int:
        return int(np.argmax(self.beam_levels_db))

    @property
    def gains(self) -> list[GainRow]:
        return [self._gain_row(ser) for ser in PAPER_GAINS_DB if ser >= self.settings.lowest_ser]

    @property
    def loss_against_qpsk_db(self) -> float:
        return float(np.max([row.learned_snr_db - row.qpsk_snr_db for row in self.gains]))

    @property
    def distance_from_paper_db(self) -> float:
        """The largest difference between one of our gains and Table IV's."""
        return float(np.max([np.abs(np.subtract(row.gain_db, row.paper_gain_db)) for row in self.gains]))

    @property
    def top_k_snr_db(self) -> dict[int, float]:
        """By K, the SNR that SER 1e-2 needs."""
        return {k: curve.needed_db(1e-2) for k, curve in zip(TOP_K, self.curves.top, strict=True)}

    @property
    def headline(self) -> str:
        return (
            f"The selector learned codeword {self.codeword}, and the best is {self.best_codeword}. Down to a symbol "
            f"error rate of {power_of_ten(self.settings.lowest_ser)}, the learned link needs at most "
            f"{self.loss_against_qpsk_db:z.2f} dB more than QPSK on the best beam. Its gains over the obstructed "
            f"direct link differ from the paper's by up to {self.distance_from_paper_db:.0f} dB."
        )

    def summary(self) -> dict[str, Any]:
        """The findings, for JSON."""
        return {
            "codeword": self.codeword,
            "best_codeword": self.best_codeword,
            "loss_against_qpsk_db": self.loss_against_qpsk_db,
            "gains": self.gains,
            "top_k_snr_db_at_ser_1e-2": self.top_k_snr_db,
            "digests": self.digests,
        }

    def _gain_row(self, ser: float) -> GainRow:
        curves = self.curves
        learned_db, qpsk_db = curves.learned.needed_db(ser), curves.best_beam_qpsk.needed_db(ser)
        gains_db = [curve.needed_db(ser) - learned_db for curve in curves.direct]
        return GainRow(ser, learned_db, qpsk_db, list(OBSTRUCTIONS_DB), gains_db, PAPER_GAINS_DB[ser])
