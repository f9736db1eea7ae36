"""What fine-tuning found, and the rule that decides which model is kept."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from firmware_interface.errors import check_whole_number
from firmware_interface.samples import IQ
from testbed.measure.trains import Tally
from testbed.phy.models import LinkModel
from testbed.phy.models.error_rate import check_seed

Role = Literal["start", "start_retrained", "qam", "qam_retrained", "learned"]
DEFAULT_ROUNDS = 300
MAX_ROUNDS = 100_000


@dataclass(frozen=True)
class Settings:
    """See `finetune_model`."""

    seed: int = 0
    rounds: int = DEFAULT_ROUNDS
    tx_gain_db: float | None = None
    baselines: bool = True

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_whole_number("rounds", self.rounds, 1, MAX_ROUNDS)


@dataclass(frozen=True)
class Round:
    tx_gain_db: float
    symbols: int
    symbol_errors: int
    nudged: bool
    """Whether the encoder was learning. Its nudges add errors of their own."""


@dataclass
class Contender:
    """A link at its own best drive."""

    label: str
    model: LinkModel
    tx_gain_db: float
    rx_gain_db: float
    """The rig file's, or the highest below it that does not clip."""
    drive_search: dict[float, float] = field(default_factory=dict)
    """SER by transmit gain, as seen while choosing the gain."""
    tally: Tally = field(default_factory=Tally)
    """From fresh captures, which neither training nor the choice of gain saw. Empty until judged."""
    received: IQ = field(default_factory=lambda: np.empty(0, np.complex64), repr=False)
    """Some equalised symbols from those captures, (n, uses)."""


@dataclass
class Finetuning:
    contenders: dict[Role, Contender]
    rig: dict[str, Any]
    """`Rig.describe`, with the panel's pattern if it has a panel."""
    settings: Settings = Settings()
    history: list[Round] = field(default_factory=list)
    interrupted: bool = False
    kept: Role | None = None
    """Of a loaded result: the link that its folder holds, which today's intervals must not overrule."""

    @property
    def winner(self) -> Contender:
        """The start, unless a trained link's whole 95% interval lies below the start's."""
        if self.kept is not None:
            return self.contenders[self.kept]
        start = self.contenders["start"]
        trained = [entry for role, entry in self.contenders.items() if role in ("start_retrained", "learned")]
        judged = [entry for entry in trained if entry.tally.symbols and start.tally.symbols]
        better = [entry for entry in judged if entry.tally.ser_interval[1] < start.tally.ser_interval[0]]
        return min(better, key=lambda entry: entry.tally.ser, default=start)

    @property
    def model(self) -> LinkModel:
        """The model to use from now on, at `winner.tx_gain_db`."""
        return self.winner.model

    @property
    def improved(self) -> bool:
        return self.winner is not self.contenders["start"]

    @property
    def verdict(self) -> str:
        start, winner = self.contenders["start"], self.winner
        cut_short = "Interrupted. " if self.interrupted else ""
        if self.improved:
            return (
                f"{cut_short}The new model has SER {winner.tally.ser:.3g} at tx gain {winner.tx_gain_db:g} dB, where "
                f"{start.label} has {start.tally.ser:.3g} at {start.tx_gain_db:g} dB. "
                f"Use it with tx_gain_db = {winner.tx_gain_db:g} and rx_gain_db = {winner.rx_gain_db:g}."
            )
        if not start.tally.symbols:
            return "Interrupted before anything was judged, so the starting model is kept."
        if len(self.contenders) == 1 and not self.interrupted:
            return (
                f"The starting model is kept: with {start.tally.symbol_errors} errors in {start.tally.symbols} symbols "
                f"at tx gain {start.tx_gain_db:g} dB, there is nothing to learn from. "
                "Fine-tune into a new folder at a lower --tx-gain-db, or with more bits."
            )
        return (
            f"{cut_short}The starting model is kept: on fresh captures, nothing trained was clearly better than its "
            f"SER of {start.tally.ser:.3g} at tx gain {start.tx_gain_db:g} dB."
        )

    def rows(self) -> dict[Role, dict[str, Any]]:
        """The gains and counts of each link that was judged."""
        return {
            role: {"label": entry.label, "tx_gain_db": entry.tx_gain_db, "rx_gain_db": entry.rx_gain_db}
            | entry.tally.as_row()
            for role, entry in self.contenders.items()
            if entry.tally.symbols
        }

    def summary(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        return {
            "improved": self.improved,
            "interrupted": self.interrupted,
            "verdict": self.verdict,
            "backend": self.rig["backend"],
            "digest": self.model.digest,
            "tx_gain_db": self.winner.tx_gain_db,
            "rx_gain_db": self.winner.rx_gain_db,
            "links": self.rows(),
        }
