"""A measurement that takes many patterns at once, and the one that wraps such a function of the user's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern
from testbed.experiments.measurement import Measurement
from testbed.experiments.point_view import PointView
from testbed.rig import Rig
from testbed.store.own_code import OwnCode


@dataclass(frozen=True)
class BatchSession:
    measure: Callable[[list[PointView], list[Pattern]], Sequence[Mapping[str, Any] | MeasurementError]]
    """Shows the patterns itself, and gives each point's numbers, text and arrays by name, or else why it has none."""
    kept: Any = None
    """Plain data with which a later session continues this one's set, if it needs any."""


class BatchMeasurement(Measurement):
    """Takes consecutive points that differ only in their pattern as one batch, and is never called for one point.

    On real devices a session lasts for as many batches as nothing else needs the rig. On a simulated rig each batch
    has its own, so that no result depends on which worker had the batch before.
    """

    needs: tuple[str, ...] = ("panel",)
    batch_points = 64
    """The most points in a batch. A kill loses the work of one batch."""
    set_keys: tuple[str, ...] = ()
    """The keys of an experiment with which a new set begins, as it does with the carrier or the room."""
    keeps_sets = False
    """Whether its sessions have anything in `kept`."""
    session_s = 0.0
    """How long a session takes to begin on real devices."""

    def session(self, rig: Rig, point: PointView, set_number: int, kept: Any) -> AbstractContextManager[BatchSession]:
        """On a rig that is set for `point`. `kept` is that of the set's first session, or None if this is the first."""
        raise NotImplementedError


@dataclass
class OwnBatchMeasurement(BatchMeasurement):
    function: OwnCode

    @contextmanager
    def session(self, rig: Rig, point: PointView, set_number: int, kept: Any) -> Iterator[BatchSession]:
        def measure(points: list[PointView], patterns: list[Pattern]) -> Sequence[Mapping[str, Any]]:
            returned = self.function(rig, points, np.array(patterns))
            if not isinstance(returned, list | tuple) or len(returned) != len(points):
                raise InputError(
                    f"{self.function.name} takes (rig, points, patterns), so it has to return a list with a dict for "
                    f"each of its {len(points)} points, and returned {repr(returned)[:80]}"
                )
            return returned

        yield BatchSession(measure)
