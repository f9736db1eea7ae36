"""Which points are measured together, and what a worker is told about them. It follows from the plan alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

import numpy as np

from testbed.experiments.job import Job, Values
from testbed.experiments.plan import Plan, Point
from testbed.store.run_record import PatternChoice, SetRecord

_MOVING_NOTHING = ("sample_rate_hz", "search_budget")


@dataclass
class Task:
    """A batch, which is one point unless a measurement takes more."""

    points: list[Point]
    """They include those that have their rows, since a simulated batch must be the same after a resume."""
    choices: dict[int, PatternChoice | None]
    """For each point that needs its row, by number: the pattern that the run has already chosen, if any."""
    set_number: int = 0
    set_records: dict[str, SetRecord] = field(default_factory=dict)
    """What the run has kept of this set, by measurement."""
    earlier_starts: list[Point] = field(default_factory=list)
    """The first point of each earlier batch of the set, if the run has kept nothing of it yet."""


def batch_size(job: Job) -> int:
    """The smallest that the measurements which take batches ask for."""
    return min((each.batch_points for each in job.batch_measurements.values()), default=1)


def apart_from_pattern(values: Values) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != "pattern"}


def batches_of(job: Job, plan: Plan) -> Iterator[list[Point]]:
    points, size = (plan[number] for number in range(len(plan))), batch_size(job)
    for _, alike in groupby(points, lambda point: apart_from_pattern(point.values)):
        while batch := list(islice(alike, size)):
            yield batch


class Sets:
    """A set is all points with the same radios, carrier and room, and the same `set_keys` of the measurements."""

    def __init__(self, job: Job, plan: Plan) -> None:
        keys = {key for each in job.batch_measurements.values() for key in each.set_keys}
        self._plan = plan
        self._names = [
            axis.name
            for axis in job.axes
            if axis.is_slow
            or axis.name in keys
            or (axis.is_condition and axis.key_of != "bench" and axis.name not in _MOVING_NOTHING)
        ]
        self._starts: dict[int, list[Point]] = defaultdict(list)

    def add(self, batch: list[Point]) -> tuple[int, list[Point]]:
        """Call it with every batch in turn. It gives the number of its set, and the starts of that set's batches."""
        axes, first = self._plan.axes, batch[0]
        places = [axes[name].index(first.values[name]) for name in self._names]
        number = int(np.ravel_multi_index(places, [len(axes[name]) for name in self._names]))
        self._starts[number].append(first)
        return number, self._starts[number]
