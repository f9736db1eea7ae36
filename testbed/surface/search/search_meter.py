"""The `measure` that a search method is given: readings within a budget, and what else is known of the search."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from calibration.channel_fit import ChannelFit
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.plain_numbers import plain_number
from testbed.surface.objectives.named import LEAST_POWER
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search.blocks import Blocks
from testbed.surface.search.readings import Measure, SearchReading
from testbed.surface.search.result import SearchResult
from testbed.surface.search.returned_values import level_and_channel
from testbed.surface.search.summary_file import Note


class BudgetError(InputError):
    """A method asked for more readings than its budget."""


@dataclass
class Findings:
    """What a method has to tell besides its pattern."""

    channel: ChannelFit | None = None
    thorough: bool = False
    narrowband: Pattern | None = None
    notes: dict[str, Note] = field(default_factory=dict)
    predicts_readings: bool = False
    """The fit predicts each reading from the others, which noise would not allow: the panel has an effect."""
    shortfall: tuple[Pattern, float] | None = None
    """A pattern, and how many dB it is estimated to lie below the best one."""

    def warn(self, text: str) -> None:
        """Add `text` to the note "warning", which may already hold another warning."""
        earlier = str(self.notes.get("warning", ""))
        if text not in earlier:
            self.notes["warning"] = f"{earlier}. Also, {text}" if earlier else text


@dataclass(frozen=True, eq=False)
class SearchMeter:
    """The `measure` of a method `(measure, layout, frequency_hz, budget, rng) -> pattern`.

    Call it with a pattern for a score, of which more is better: the linear power, whatever the instrument's unit, or
    its reciprocal in a search for a null. A rejected reading scores 0. A method needs nothing else, and may use
    `power`, `read`, `left`, `powers`, `minimise`, `blocks`, `bench`, `start` and `keep`.

    With an objective, the score is the objective's value, and that of a rejected reading is minus infinity. `read`
    then gives each receiver's or tone's power, and `objective` scores any powers without a reading.
    """

    _read: Callable[[Sequence[Pattern], bool], list[SearchReading]]
    budget: int
    blocks: Blocks
    """What switches as one. A pattern that splits a block is shown with the block in its commonest state."""
    minimise: bool = False
    bench: BenchGeometry | None = None
    """The antennas' positions, if the rig file or the caller states them."""
    start: SearchResult | None = None
    """An earlier search to go on from, with its `pattern`, `readings` and `channel`."""
    reserved: int = 0
    """The readings beyond `budget` with which the search will verify the method's pattern."""
    findings: Findings = field(default_factory=Findings)
    powers: list[float] = field(default_factory=list)
    """The powers of the readings so far, as `power` returns them."""
    least: int | None = None
    """If `budget` is only a cap: the readings after which the default method stops as soon as little is left."""
    objective: Scoring | None = field(default=None, kw_only=True)
    """From linear powers, (..., receivers or tones), to scores, (...). None in a search for one power."""
    other_benches: tuple[BenchGeometry | None, ...] = field(default=(), kw_only=True)
    """With an objective on a rig: as `bench`, which is the first receiver's, for each further one."""

    @classmethod
    def within(cls, measure: Measure, layout: PanelLayout, budget: int) -> "SearchMeter":
        """A meter for `budget` readings of `measure`, which is a search's meter or a function of powers or channels."""
        if isinstance(measure, SearchMeter):
            return replace(measure, _read=measure.read, budget=min(budget, measure.left), powers=[])

        def reading(pattern: Pattern) -> SearchReading:
            power, channel = level_and_channel(measure(pattern))
            return SearchReading(pattern, power, "search", "" if math.isfinite(power) else "not finite", channel)

        return cls(lambda patterns, _: list(map(reading, patterns)), budget, Blocks(layout, (1, 1)))

    @property
    def left(self) -> int:
        """How many readings are left. Asking for one more raises InputError."""
        return self.budget - len(self.powers)

    def __call__(self, pattern: ArrayLike) -> float:
        (reading,) = self.read([pattern])
        if reading.fault:
            return -math.inf if self.objective else 0.0
        if self.objective:
            return reading.score
        return 1 / max(reading.power, LEAST_POWER) if self.minimise else reading.power

    def power(self, pattern: ArrayLike) -> float:
        """Take a reading. Returns its linear power whatever the aim, or NaN if it was rejected."""
        return self.read([pattern])[0].usable_power

    def read(self, patterns: Iterable[ArrayLike], or_earlier: bool = False) -> list[SearchReading]:
        """Take a reading of each pattern, as one batch if the instrument is faster that way.

        Each has `pattern`, `power`, `fault`, and `channel`, which is (tones,) if the instrument is complex and
        otherwise None. With an objective it also has `powers` and `score`. With `or_earlier`, a resumed search may
        answer with its earlier readings of other patterns.
        """
        if len(patterns := list(patterns)) > self.left:
            raise BudgetError(
                f"the method asked for more than its budget of {self.budget} readings, which leaves out those that "
                "verify the gain: call `measure` at most `budget` times, or while `measure.left` is above 0"
            )
        readings = self._read(
            [self.blocks.allowed(self.blocks.layout.check_pattern(each)) for each in patterns], or_earlier
        )
        self.powers.extend(reading.usable_power for reading in readings)
        return readings

    def keep(
        self,
        *,
        channel: ChannelFit | None = None,
        thorough: bool | None = None,
        narrowband: ArrayLike | None = None,
        **notes: Note,
    ) -> None:
        """Store diagnostics with the result and in its report.

        Args:
            channel: a fit of `fit_channel`'s kind, which becomes `result.channel`.
            thorough: this search is sure to raise a working panel well above the noise, so a result that does not
                stand out is to be refused as a panel without effect.
            narrowband: the best pattern at the carrier alone. With an objective, it is read with 2 or 3 readings
                that the method leaves over, and shown beside the pattern found.
            notes: numbers or text by name, which become `result.notes`. A `warning` is shown in the summary too.
        """
        if channel is not None:
            if not isinstance(channel, ChannelFit) or channel.weights.shape != self.blocks.layout.shape:
                raise InputError(f"channel must be what fit_channel returns for this panel, not {channel!r:.60}")
            self.findings.channel = channel
        if thorough is not None:
            self.findings.thorough = bool(thorough)
        if narrowband is not None:
            self.findings.narrowband = self.blocks.allowed(self.blocks.layout.check_pattern(narrowband))
        for name, value in notes.items():
            if not isinstance(note := plain_number(value), Note):
                raise InputError(f"the note {name} = {value!r:.60} cannot be kept: give a number or text")
            self.findings.notes[name] = str(note) if isinstance(note, float) and not math.isfinite(note) else note
