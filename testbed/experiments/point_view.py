"""A point as measurements and pattern functions see it."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from testbed.experiments.settings import Experiment


class PointView(dict[str, Any]):
    """The value of each axis, by name. Unless axes have these names, `seed` and `number` can be looked up too."""

    def __init__(
        self,
        values: Mapping[str, Any],
        number: int,
        seed: int,
        experiment: Experiment,
        show: Callable[..., None] = lambda **_: None,
        folder: Path | None = None,
    ) -> None:
        # A function that changes a position must not change the plan.
        super().__init__({name: copy.deepcopy(value) for name, value in values.items()})
        self.number = number
        """Its place in the order of measurement, from 0."""
        self.seed = seed
        """For random numbers that are the same after a resume, and on any worker."""
        self.experiment = experiment
        """The experiment's keys, with this point's value of any that is swept."""
        self.show = show
        """Takes fields of the live view. It raises once the run is cancelled."""
        self.folder = folder
        """The run folder, or a worker's stand-in, for recordings."""

    def as_plain(self) -> dict[str, Any]:
        """For a function that runs in another process."""
        return {"seed": self.seed, "number": self.number} | self

    def __missing__(self, name: str) -> Any:
        if name in (plain := self.as_plain()):
            return plain[name]
        raise KeyError(f"the grid has no axis {name}: it has {', '.join(self)}")
