"""A running search's folder: each reading as it is taken, and going on after a stop.

A method's choices follow from its seed and its readings. So a search resumes by running the method from its start, and
answering from the folder for as long as it asks for the patterns that are there.
"""

import warnings
from dataclasses import replace

import numpy as np

from firmware_interface.layout import PanelLayout, Pattern
from testbed.store.run_folder import RunFolder
from testbed.surface.search.files import READINGS_FILE, read_readings, reading_row
from testbed.surface.search.readings import SearchReading
from testbed.surface.search.recording_meter import RecordingMeter
from testbed.surface.search.result import SearchResult, write_sources, write_summary
from testbed.surface.search.same_link import CHECK_READINGS, scale_since, turns_since

SET_ASIDE_FILE = "set-aside.csv"


class Journal:
    def __init__(self, folder: RunFolder, layout: PanelLayout) -> None:
        self._folder, self._layout = folder, layout
        self._rows = folder.rows(sync=False)
        self._stored = read_readings(folder, layout) if folder.is_resumed else ()
        self._checks: list[SearchReading] = []
        self._count = 0
        """The number of this search's readings, recalled or new."""
        self._most_recalled = _count_reusable(self._stored)
        self._why_not = "they verified the gain, or were rejected just before the stop"
        self._scale_db = 0.0
        self._has_written = False
        self.resumption = ""
        """What became of the earlier readings, in words."""

    def take_up(self, meter: RecordingMeter) -> None:
        """Let `meter` recall the stored readings, if the link still reads as it did."""
        if not self._most_recalled:
            return
        checker = meter.another(CHECK_READINGS, self._checks.append)
        earlier = self._stored[: self._most_recalled]
        if (scale := scale_since(earlier, checker)) is None or (turns := turns_since(earlier, self._checks)) is None:
            self._give_up_recalling("the link no longer reads as it did")
        else:
            meter.recall, meter.scale, self._scale_db = self._recall, scale, 10 * np.log10(scale)
            meter.turns = turns

    def add(self, reading: SearchReading, unfinished: SearchResult) -> None:
        """A new reading. `unfinished` is what `search.json` says while the search runs."""
        if not self._has_written:
            self._begin(unfinished)
        self._count += 1
        self._rows.append(reading_row(self._count, reading, self._layout))

    def end(self, result: SearchResult) -> None:
        if self._has_written:
            write_summary(self._folder, result)
        if not result.stopped:
            self._folder.finish()

    def _recall(self, pattern: Pattern | None, stage: str) -> SearchReading | None:
        if self._count >= self._most_recalled:
            return None
        if stage != "search" or not (pattern is None or np.array_equal(pattern, self._stored[self._count].pattern)):
            self._give_up_recalling(
                "the method asks for other patterns than it did, as it will after a change to its code or its start, "
                "or if it draws from another generator than `rng`"
            )
            return None
        self._count += 1
        return self._stored[self._count - 1]

    def _give_up_recalling(self, why: str) -> None:
        self._most_recalled, self._why_not = self._count, why
        warnings.warn(
            f"the search in {self._folder.path} goes on with {self._count} of its {len(self._stored)} readings, since "
            f"{why}. The others move to {SET_ASIDE_FILE}",
            RuntimeWarning,
            stacklevel=1,
        )

    def _begin(self, result: SearchResult) -> None:
        """Until the first new reading, a folder stays as the earlier start left it."""
        folder = self._folder
        code = {result.settings.method: result.settings.code} if result.settings.code else {}
        folder.begin({"rig": result.rig}, code=code, finished_points=self._count)
        write_sources(folder, result)
        if self._stored:
            self._set_aside()
        write_summary(folder, replace(result, resumption=self.resumption))
        self._has_written = True

    def _set_aside(self) -> None:
        rows = [reading_row(number, reading, self._layout) for number, reading in enumerate(self._stored, 1)]
        kept, dropped = rows[: self._count], rows[self._count :]
        checks = [reading_row(number, reading, self._layout) for number, reading in enumerate(self._checks, 1)]
        aside = self._folder.rows(SET_ASIDE_FILE, sync=False)
        for row in [*dropped, *checks]:
            aside.append({"at_start": len(self._folder.starts), **row})
        if not kept:
            (self._folder.path / READINGS_FILE).unlink()
        elif dropped:
            self._folder.write_table(READINGS_FILE, kept)
        self.resumption = f"It was resumed with {len(kept)} of {len(rows)} earlier readings."
        if dropped:
            self.resumption += f" The others are in {SET_ASIDE_FILE}, since {self._why_not}."
        if self._scale_db:
            self.resumption += f" All powers had changed by {self._scale_db:+.2f} dB, which was taken off the new ones."


def _count_reusable(stored: tuple[SearchReading, ...]) -> int:
    """A gain needs all its readings from one sitting, and the rejected ones that stopped a search would again."""
    count = next((index for index, reading in enumerate(stored) if reading.stage != "search"), len(stored))
    while count and stored[count - 1].fault:
        count -= 1
    return count
