"""What a measurement is, the one that wraps a function of the user's, and how their results become a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import plain_number
from testbed.experiments.axes import ROW_COLUMNS
from testbed.experiments.plan import Plan
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import Experiment, Stop
from testbed.experiments.symbols import ReceivedSymbols
from testbed.rig import Rig, RigSettings
from testbed.store.arrays import LabelledArray, labelled_array
from testbed.store.own_code import OwnCode

GAIN_COLUMNS = ("tx_gain_db", "rx_gain_db")


@dataclass
class Measured:
    """What a point's measurements returned, sorted by where it is stored."""

    cells: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, LabelledArray] = field(default_factory=dict)
    symbols: ReceivedSymbols | None = None
    owners: dict[str, str] = field(default_factory=dict)
    """Where there are several measurements, the label of the one that gave each name."""

    def add(self, label: str, returned: object, axes: Mapping[str, Any], is_alone: bool = True) -> None:
        """A name that an axis or an earlier measurement has taken gets a prefix, so that nothing is overwritten.

        Only a measurement that `is_alone` may replace the row's gains, since the others start from those.
        """
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) and name for name in returned):
            raise InputError(
                f'{label} has to return a dict of numbers, text and arrays by name, such as {{"evm_db": -21.0}}, '
                f"and returned {repr(returned)[:80]}"
            )
        for name, value in returned.items():
            if name in GAIN_COLUMNS:
                name = name if is_alone else f"{label}_{name}"
            elif name in ROW_COLUMNS or name in axes:
                name = f"measured_{name}"
            while name in self.cells or name in self.arrays:
                name = f"{label}_{name}"
            self._keep(name, value)
            if not is_alone:
                self.owners[name] = label

    @property
    def numbers(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.cells.items() if isinstance(value, int | float)}

    def _keep(self, name: str, value: Any) -> None:
        if isinstance(value, ReceivedSymbols):
            self.symbols = value
        elif (cell := plain_number(value)) is None or isinstance(cell, int | float | str):
            self.cells[name] = int(cell) if isinstance(cell, bool) else cell
        elif (array := labelled_array(name, value)).values.ndim or array.values.dtype.kind == "c":
            self.arrays[name] = array
        else:
            self._keep(name, array.values.item())


@dataclass(frozen=True)
class PointCost:
    """What one point costs. Each pair is the least and the most."""

    seconds: tuple[float, float]
    disk_bytes: tuple[float, float] = (0, 0)


Trial = Callable[[Stop], tuple[float, Measured]]
"""Measures the point on a simulated rig under this stopping rule, and gives the seconds that it took."""


class Measurement:
    """`measurement(rig, point)` gives numbers, text and arrays by name. All else is optional."""

    needs: tuple[str, ...] = ()
    """The devices that it cannot do without."""
    keys: tuple[str, ...] = ()
    """The keys and axes of an experiment that mean something only with this measurement."""
    may_change_pattern = False
    """If it may not, finding another pattern on the panel afterwards means that the panel has failed."""
    runs_elsewhere = False
    """Whether it runs in a node, where the run cannot see if it changed the pattern."""

    def __call__(self, rig: Rig, point: PointView) -> Mapping[str, Any]:
        raise NotImplementedError

    def axes(self, experiment: Experiment) -> dict[str, list[Any]]:
        """The axes that it brings to the grid."""
        return {}

    def check(self, rig: Rig, point: PointView, plan: Plan) -> None:
        """Raise InputError, before `point`, the first, for what it could not measure on this open rig."""

    def calculated_cost(self, rig: RigSettings, point: PointView) -> PointCost | None:
        """The cost of a point on real devices. None if only running it would tell."""
        return None

    def timed_cost(self, rig: RigSettings, point: PointView, trial: Trial) -> PointCost:
        trial(point.experiment.stop)  # it chooses the pattern and loads the kernels, which a run does once
        seconds, measured = trial(point.experiment.stop)
        array_bytes = sum(array.values.nbytes for array in measured.arrays.values())
        return PointCost((seconds, seconds), (array_bytes, array_bytes))


@dataclass
class OwnMeasurement(Measurement):
    function: OwnCode
    beside: str | None
    """The device in whose node it runs."""
    may_change_pattern = True

    def __post_init__(self) -> None:
        self.needs = (self.beside,) if self.beside else ()
        self.runs_elsewhere = self.beside is not None

    def __call__(self, rig: Rig, point: PointView) -> Mapping[str, Any]:
        if self.beside is None:
            return self.function(rig, point)
        from testbed.rig.beside import run_beside

        return run_beside(rig, self.beside, self.function, point.as_plain())


def gains_read_back(rig: Rig) -> dict[str, float]:
    radios = rig.transmitters.get(rig.tx_name), rig.receivers.get(rig.rx_name)
    return {name: radio.settings().gain_db for name, radio in zip(GAIN_COLUMNS, radios, strict=True) if radio}
