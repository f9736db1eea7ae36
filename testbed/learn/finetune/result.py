"""What fine-tuning found, and the rule that decides which model is kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from calibration.estimates import Estimate
from firmware_interface.errors import check_whole_number
from firmware_interface.samples import IQ
from testbed.measure.frame_services import Reception
from testbed.measure.tally import Tally
from testbed.phy.models import LinkModel
from testbed.phy.models.error_rate import check_seed
from testbed.phy.parts import DEFAULT_WAVEFORM

Role = Literal["start", "start_retrained", "qam", "qam_retrained", "learned"]
DEFAULT_ROUNDS = 300
MAX_ROUNDS = 100_000


@dataclass(frozen=True)
class FinetuneSettings:
    """See `finetune_model`."""

    seed: int = 0
    rounds: int = DEFAULT_ROUNDS
    tx_gain_db: float | None = None
    baselines: bool = True
    waveform: str = DEFAULT_WAVEFORM
    code: str | None = None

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
    information: float | None = None
    """Under a code: the bits per symbol that the soft bits carried."""

    def shortfall(self, bits: int) -> float:
        """The SER, or under a code the share of a message's `bits` that the soft bits did not carry."""
        return self.symbol_errors / self.symbols if self.information is None else 1 - self.information / bits


@dataclass
class Contender:
    """A link at its own best transmit gain."""

    label: str
    model: LinkModel
    tx_gain_db: float
    rx_gain_db: float
    """The receive gain that the user set, or the highest below it that does not clip."""
    shortfall_by_gain: dict[float, float] = field(default_factory=dict)
    """SER by transmit gain, as seen while choosing the gain. Under a code, the share of the bits not carried."""
    tally: Tally = field(default_factory=Tally)
    """From fresh captures, which neither training nor the choice of gain saw. Empty until judged."""
    received: IQ = field(default_factory=lambda: np.empty(0, np.complex64), repr=False)
    """Some equalised symbols from those captures, (n, uses)."""
    frame_information: list[float] = field(default_factory=list, repr=False)
    """Under a code: the bits per symbol that the soft bits of each frame of those captures carried."""

    def add(self, reception: Reception, information: Sequence[float] = ()) -> None:
        self.tally, self.received = self.tally + reception.tally, reception.symbols
        self.frame_information += information

    @property
    def information(self) -> Estimate:
        """The mean over the frames, with its 95% interval."""
        if len(self.frame_information) < 2:
            return Estimate(sum(self.frame_information), self.model.bits)
        return Estimate.mean_of(self.frame_information)

    @property
    def shortfall(self) -> float:
        """What links are ranked by: the SER, or under a code the share of the bits that the soft bits do not carry."""
        return 1 - self.information.value / self.model.bits if self.frame_information else self.tally.ser

    @property
    def standing(self) -> str:
        if self.frame_information:
            return f"{self.information.value:.3f} bits of information a symbol and PER {self.tally.per:.3g}"
        return f"SER {self.tally.ser:.3g}"

    def clearly_beats(self, other: "Contender") -> bool:
        """Whether the 95% intervals lie apart. Under a code they are the information's, and the PER has a veto."""
        if not self.frame_information:
            return self.tally.ser_interval[1] < other.tally.ser_interval[0]
        lead = self.information.value - other.information.value
        loses_more_packets = self.tally.per_interval[0] > other.tally.per_interval[1]
        return lead > self.information.margin + other.information.margin and not loses_more_packets

    def row(self) -> dict[str, Any]:
        row = {"label": self.label, "tx_gain_db": self.tx_gain_db, "rx_gain_db": self.rx_gain_db} | self.tally.as_row()
        if self.frame_information:
            row["information_bits"] = round(self.information.value, 4)
            row["information_margin_bits"] = round(self.information.margin, 4)
        return row


@dataclass
class Finetuning:
    contenders: dict[Role, Contender]
    rig: dict[str, Any]
    """`Rig.describe`, with the panel's pattern if it has a panel."""
    settings: FinetuneSettings = FinetuneSettings()
    history: list[Round] = field(default_factory=list)
    interrupted: bool = False
    kept: Role | None = None
    """Of a loaded result: the link that its folder holds, which today's intervals must not overrule."""

    @property
    def winner(self) -> Contender:
        """The start, unless a trained link is clearly better."""
        if self.kept is not None:
            return self.contenders[self.kept]
        start = self.contenders["start"]
        trained = [entry for role, entry in self.contenders.items() if role in ("start_retrained", "learned")]
        judged = [entry for entry in trained if entry.tally.symbols and start.tally.symbols]
        better = [entry for entry in judged if entry.clearly_beats(start)]
        return min(better, key=lambda entry: entry.shortfall, default=start)

    @property
    def model(self) -> LinkModel:
        """The model to use from now on: at `winner.tx_gain_db`, or under a code at a higher gain."""
        return self.winner.model

    @property
    def improved(self) -> bool:
        return self.winner is not self.contenders["start"]

    @property
    def verdict(self) -> str:
        start, winner = self.contenders["start"], self.winner
        cut_short = "Interrupted. " if self.interrupted else ""
        if self.improved and self.settings.code:
            return (
                f"{cut_short}Under {self.settings.code}, the new model has {winner.standing} at tx gain "
                f"{winner.tx_gain_db:g} dB, where {start.label} has {start.standing} at {start.tx_gain_db:g} dB. "
                f"It was trained with rx_gain_db = {winner.rx_gain_db:g}, at a transmit gain at which the code "
                "may only just work, so sweep tx_gain_db upwards from there."
            )
        if self.improved:
            return (
                f"{cut_short}The new model has SER {winner.tally.ser:.3g} at tx gain {winner.tx_gain_db:g} dB, where "
                f"{start.label} has {start.tally.ser:.3g} at {start.tx_gain_db:g} dB. "
                f"Use it with tx_gain_db = {winner.tx_gain_db:g} and rx_gain_db = {winner.rx_gain_db:g}."
            )
        if not start.tally.symbols:
            return "Interrupted before anything was judged, so the starting model is kept."
        if len(self.contenders) == 1 and not self.interrupted:
            errors = f"{start.tally.symbol_errors} errors in {start.tally.symbols} symbols"
            evidence = f"far more information than {self.settings.code} needs" if self.settings.code else errors
            return (
                f"The starting model is kept: with {evidence} "
                f"at tx gain {start.tx_gain_db:g} dB, there is nothing to learn from. "
                "Fine-tune into a new folder at a lower --tx-gain-db, or with more bits."
            )
        return (
            f"{cut_short}The starting model is kept: on fresh captures, nothing trained was clearly better than its "
            f"{start.standing} at tx gain {start.tx_gain_db:g} dB."
        )

    def rows(self) -> dict[Role, dict[str, Any]]:
        """The gains and counts of each link that was judged."""
        return {role: entry.row() for role, entry in self.contenders.items() if entry.tally.symbols}

    def summary(self) -> dict[str, Any]:
        """Return the result as plain data.

        Under a code the link was turned down until it lost packets, so its gains are not named as ones to use.
        """
        prefix = "training_" if self.settings.code else ""
        gains = {f"{prefix}tx_gain_db": self.winner.tx_gain_db, f"{prefix}rx_gain_db": self.winner.rx_gain_db}
        return {
            "improved": self.improved,
            "interrupted": self.interrupted,
            "verdict": self.verdict,
            "backend": self.rig["backend"],
            "digest": self.model.digest,
            **gains,
            "links": self.rows(),
        }
