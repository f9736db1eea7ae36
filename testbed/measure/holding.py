"""What every measurement on an open rig shares: a `with` block in which it holds the radios."""

from contextlib import ExitStack
from typing import Any, Self

from calibration.measure.hold import Hold
from testbed.rig import Rig


class RigMeasurement:
    """Each block starts at `tx_gain_db`, else at the gains that the user last set, else at the rig file's."""

    def __init__(self, rig: Rig, tx_gain_db: float | None, name: str | None = None) -> None:
        """`name` is what errors call it, if not its class's."""
        self.rig = rig
        self.hold = Hold(rig, name or type(self).__name__, tx_gain_db, rig.settings.tx_gain_db, rig.settings.rx_gain_db)
        """Its gains, and its use of the transmitter."""

    def __enter__(self) -> Self:
        is_outermost = not self.hold.is_held
        with ExitStack() as on_failure:
            on_failure.callback(self.hold.forget_gains)
            on_failure.enter_context(self.hold)
            if is_outermost:
                self._begin()
            on_failure.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self.hold.__exit__(*error)
        finally:
            self.hold.forget_gains()

    def _begin(self) -> None:
        """Put the measurement's signal on the air, if it has a steady one."""
