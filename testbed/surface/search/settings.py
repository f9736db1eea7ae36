"""What a search was asked for. It resumes in its folder only under the same settings."""

import msgspec

from calibration.wiring_faults import Wiring
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed.rig.found_pattern import Origin
from testbed.store.own_code import CodeRecord
from testbed.surface.search.aim import Aim


class SearchSettings(msgspec.Struct, frozen=True):
    layout: PanelLayout
    frequency_hz: float
    method: str
    budget: int
    seed: int
    minimise: bool
    block: tuple[int, int]
    """The (rows, columns) that switch as one."""
    warm_start: bool
    bench: BenchGeometry | None
    wiring: Wiring | None
    """The correction of the panel's wiring under which the patterns hold, or None if the rig is not known."""
    unit: str
    """What `measure` returned. The readings are kept as linear powers."""
    code: CodeRecord | None = None
    """The record of the source, if the method is the user's."""
    objective: Aim | None = None
    least_readings: int | None = None
    """If no budget was given: the search may stop from here on, and `budget` is its cap."""

    @property
    def origin(self) -> Origin:
        return Origin(self.layout, self.frequency_hz, self.wiring)
