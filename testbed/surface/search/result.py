"""A search's outcome, and how it is saved and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from calibration.channel_fit import ChannelFit
from calibration.wiring_faults import Wiring, rewired
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern, check_same_panel
from testbed.measure.pattern_gain import Gain
from testbed.rig.found_pattern import FoundPattern
from testbed.store.folders import check_unused
from testbed.store.own_code import CODE_FOLDER
from testbed.store.run_folder import RunFolder
from testbed.store.versions import versions
from testbed.surface.search.files import (
    READINGS_FILE,
    SUMMARY_FILE,
    read_readings,
    read_sources,
    reading_row,
    restore_channel,
    store_channel,
)
from testbed.surface.search.outcomes import Score, ScoredPattern, described, outcomes_of
from testbed.surface.search.readings import SearchReading, Stage
from testbed.surface.search.settings import SearchSettings
from testbed.surface.search.summary_file import SUMMARY_FORMAT, Note, StoredSummary

if TYPE_CHECKING:
    from testbed.rig import Rig

CONVERGED_DB = 0.75
"""With more than this left to gain by the fit's estimate, the pattern may well be 1 dB short."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    settings: SearchSettings
    pattern: Pattern = field(repr=False)
    """The pattern found, (rows, columns), or, if the search stopped early, the best one read.

    A rig's panel converts it if the wiring correction has changed since the search.
    """
    readings: tuple[SearchReading, ...] = field(repr=False)
    """Every call of `measure`, in order."""
    gain: Gain | None = None
    """The gain over the plain reflector, or None if the search stopped early."""
    channel: ChannelFit | None = field(default=None, repr=False)
    """What the method fitted, if it kept that."""
    stopped: str = ""
    """Why the search did not finish, or empty."""
    rig: dict[str, Any] | None = field(default=None, repr=False)
    """The rig's own record, if the search ran on one."""
    notes: dict[str, Note] = field(default_factory=dict)
    """What the method kept besides its pattern."""
    sources: dict[str, str] = field(default_factory=dict, repr=False)
    """The text of a method of the user's, by file name."""
    resumption: str = ""
    """If the search went on after a stop: what became of its earlier readings."""
    patterns_shown: int | None = None
    """Through a `ChannelMeter`: how often the panel was set, the meter's references and repeats included."""
    left_db: float | None = None
    """How far the pattern is estimated to lie below the best one. The default method states it, but not for a null.

    With an objective, it is the change of every receiver's or tone's level that would be worth as much score.
    """
    scores: dict[Stage, Score] = field(default_factory=dict, kw_only=True, repr=False)
    """The objective's scores of the pattern "found", the "plain" reflector, and in a band the "narrowband" choice."""
    noise_power: tuple[float, ...] | None = field(default=None, kw_only=True, repr=False)
    """The objective's linear noise power, as stated or measured: one for all receivers or tones, or one for each."""
    objective_sources: dict[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    """The text of an objective of the user's, by file name."""

    def __post_init__(self) -> None:
        if self.settings.wiring is not None:
            object.__setattr__(self, "pattern", FoundPattern.of(self.pattern, self.settings.origin))

    @property
    def gain_db(self) -> float:
        """The gain over the plain reflector. Raises MeasurementError if the search stopped early."""
        return self._finished_gain().db

    @property
    def gain_uncertainty_db(self) -> float:
        """Half the width of the gain's 95% interval."""
        return self._finished_gain().uncertainty_db

    @property
    def converged(self) -> bool | None:
        """Whether little is left to gain. None if there is no estimate."""
        return None if self.left_db is None else self.left_db <= CONVERGED_DB

    @property
    def score(self) -> float:
        """The objective's value with the pattern found."""
        return self._found().score.value

    @property
    def powers(self) -> np.ndarray:
        """With an objective: each receiver's or tone's linear power with the pattern found."""
        return self._found().powers

    @property
    def merit(self) -> Score | Gain | None:
        """What searches are compared by: the score if there is an objective, and otherwise the gain."""
        return self.scores.get("found") or self.gain

    @cached_property
    def outcomes(self) -> dict[Stage, ScoredPattern]:
        """For each of `scores`: its `pattern` and `score`, and each receiver's or tone's `powers` and `gains`."""
        return outcomes_of(self.readings, self.scores)

    @property
    def tones(self) -> int:
        """The number of tones in each complex reading, or 0 if the readings are powers."""
        return next((len(each.channel) for each in self.readings if each.channel is not None and not each.fault), 0)

    @property
    def rejected(self) -> list[SearchReading]:
        return [reading for reading in self.readings if reading.fault]

    def summary(self) -> str:
        taken = f"{len(self.readings)} {'complex ' if self.tones else ''}readings"
        if self.rejected:
            taken += f" ({len(self.rejected)} rejected: {', '.join(sorted({r.fault for r in self.rejected}))})"
        if self.gain is None:
            return f"The search stopped after {taken}, and states no gain: {self.stopped}"
        found = f"{self.gain} over a plain reflector (95% interval), by {self.settings.method} in {taken}."
        if self.settings.objective and self.outcomes:
            found = described(self.settings.objective, self.outcomes, f"by {self.settings.method} in {taken}")
        warning = f"Warning: {self.notes['warning']}." if "warning" in self.notes else ""
        shown = ""
        if self.patterns_shown:
            when = "since the search was resumed" if self.resumption else "in all"
            shown = f"With the meter's own references, the panel showed {self.patterns_shown} patterns {when}."
        return " ".join(filter(None, [found, self.what_is_left(), self.resumption, shown, warning]))

    def what_is_left(self, remedy: str = "Raise the budget, or give none") -> str:
        """`left_db` and `converged` as a sentence, which is empty if there is no estimate."""
        if self.left_db is None:
            return ""
        if self.converged:
            return f"About {max(self.left_db, 0.01):.2f} dB is left to gain."
        if self.settings.least_readings and len(self.readings) >= self.settings.budget:
            remedy = f"It reached its cap of {self.settings.budget} readings: give a larger budget, or more signal"
        elif self.settings.least_readings:
            remedy = f"Check that the link is steady, or give a budget above {len(self.readings)} readings"
        return f"The search has not converged: {self.left_db:.1f} dB is left to gain, or perhaps more. {remedy}."

    def record(self) -> dict[str, Any]:
        """The outcome as one row of plain values."""
        row = {
            "method": self.settings.method,
            "budget": self.settings.budget,
            "readings": len(self.readings),
            "rejected": len(self.rejected),
            "gain_db": self.gain and self.gain.db,
            "gain_uncertainty_db": self.gain and self.gain.uncertainty_db,
            "left_db": self.left_db,
            "converged": self.converged,
            "pattern": self.settings.layout.pattern_to_hex(self.pattern),
        }
        if self.patterns_shown is not None:
            row["patterns_shown"] = self.patterns_shown
        if aim := self.settings.objective:
            row["objective"] = aim.name
            for stage, score in self.scores.items():
                name = "score" if stage == "found" else f"{stage}_score"
                row |= {name: score.value, f"{name}_uncertainty": score.uncertainty}
            if self.outcomes and aim.receivers and not aim.is_band:
                gains = zip(aim.receivers, self._found().gains, strict=True)
                row |= {f"{receiver}_gain_db": gain.db for receiver, gain in gains}
        return row

    def for_rig(self, rig: "Rig") -> Self:
        """The same search with its pattern, readings and channel in the order in which `rig` addresses the panel.

        That order changes when a profile that corrects the wiring is added or removed. Raises InputError for another
        panel or carrier.
        """
        rig.require("a search's pattern", "panel")
        check_same_panel(self.settings.layout, rig.panel.layout, "the search")
        self.settings.origin.check_carriers([rig.settings.frequency_hz])
        return self.with_wiring(rig.wiring)

    def with_wiring(self, wiring: Wiring | None) -> Self:
        """The same search, as it would have been recorded under that wiring correction."""
        if (change := self.settings.origin.wiring_change(wiring)) is None:
            return self

        def moved(values: np.ndarray) -> np.ndarray:
            return rewired(values, self.settings.layout, *change)

        fit = self.channel
        return replace(
            self,
            settings=msgspec.structs.replace(self.settings, wiring=wiring),
            pattern=moved(self.pattern),
            readings=tuple(replace(reading, pattern=moved(reading.pattern)) for reading in self.readings),
            channel=fit and fit.rearranged(moved),
        )

    def save(self, folder: str | Path) -> Path:
        """Write a new folder that `load_search` reads."""
        with RunFolder.open(check_unused(folder), "search", self.settings) as saved:
            saved.save({"rig": self.rig})
            write_sources(saved, self)
            rows = [reading_row(n, reading, self.settings.layout) for n, reading in enumerate(self.readings, 1)]
            if rows:
                saved.write_table(READINGS_FILE, rows)
            write_summary(saved, self)
            if not self.stopped:
                saved.finish()
        return saved.path

    def _found(self) -> ScoredPattern:
        if self.settings.objective is None:
            raise InputError("this search had no objective, so it has no score and only one power: use gain_db")
        if "found" not in self.outcomes:
            raise MeasurementError(self.summary())
        return self.outcomes["found"]

    def _finished_gain(self) -> Gain:
        if self.gain is None:
            raise MeasurementError(self.summary())
        return self.gain


def best_pattern_read(readings: Sequence[SearchReading], settings: SearchSettings) -> Pattern:
    """The choice of a search that stopped, if it had made one, and otherwise the pattern of its best reading."""
    if chosen := [reading for reading in readings if reading.stage == "found"]:
        return chosen[0].pattern
    usable = [reading for reading in readings if not reading.fault]
    if not usable:
        return settings.layout.plain_reflector()
    if settings.objective:
        return max(usable, key=lambda reading: reading.score).pattern
    return (min if settings.minimise else max)(usable, key=lambda reading: reading.power).pattern


def write_sources(folder: RunFolder, result: SearchResult) -> None:
    aim = result.settings.objective
    for code, sources in ((result.settings.code, result.sources), (aim and aim.code, result.objective_sources)):
        if code:
            for name, text in sources.items():
                folder.write(f"{CODE_FOLDER}/{code.version}/{name}", text.encode())


def write_summary(folder: RunFolder, result: SearchResult) -> None:
    channel = store_channel(result.channel) if result.channel else None
    rows = ["".join(map(str, row)) for row in result.pattern.astype(int).tolist()] if result.readings else None
    summary = StoredSummary(
        settings=result.settings,
        stopped=result.stopped,
        gain=result.gain,
        pattern=rows,
        channel=channel,
        rig=result.rig,
        versions=versions(),
        notes=result.notes,
        resumption=result.resumption,
        patterns_shown=result.patterns_shown,
        left_db=result.left_db,
        scores=result.scores,
        noise_power=result.noise_power,
    )
    folder.write(SUMMARY_FILE, SUMMARY_FORMAT.encode(summary))


def load_search(path: str | Path) -> SearchResult:
    """Read a search's folder, or its `search.json`. That of a killed search gives the best pattern it had read."""
    path = Path(path).expanduser()
    path = path / SUMMARY_FILE if path.is_dir() else path
    stored = SUMMARY_FORMAT.read(path)
    layout = stored.settings.layout
    readings = read_readings(RunFolder.read(path.parent, "search"), layout) if RunFolder.is_one(path.parent) else ()
    try:
        if stored.pattern is None:
            pattern = best_pattern_read(readings, stored.settings)
        else:
            pattern = layout.check_pattern([[int(state) for state in row] for row in stored.pattern])
        channel = None if stored.channel is None else restore_channel(stored.channel, layout)
    except ValueError as error:
        raise InputError(f"{path.parent} cannot be read as a search: {error}") from None
    return SearchResult(
        settings=stored.settings,
        # It has an origin even if the wiring is unknown, since a saved search may be older than the rig's profile.
        pattern=FoundPattern.of(pattern, stored.settings.origin),
        readings=readings,
        gain=stored.gain,
        channel=channel,
        stopped=stored.stopped,
        rig=stored.rig,
        notes=stored.notes,
        sources=read_sources(path.parent, stored.settings.code),
        resumption=stored.resumption,
        patterns_shown=stored.patterns_shown,
        left_db=stored.left_db,
        scores=stored.scores,
        noise_power=stored.noise_power,
        objective_sources=read_sources(path.parent, aim.code if (aim := stored.settings.objective) else None),
    )
