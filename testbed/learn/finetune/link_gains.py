"""The transmit gain at which a link errs least: above it distortion wins, and below it noise."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from testbed.measure import FrameLink
from testbed.rig import Rig
from testbed.rig.shutdown import uninterrupted

_DESCENT_STEPS_DB = (4, 1, 0.25)
"""Each step size narrows down the gap that the one before it has left."""


def users_gains_db(rig: Rig) -> tuple[float, float]:
    """The transmit and receive gains that were last set, or else those of the rig file."""
    tx_gain_db = rig.tx.chosen_gain_db
    return rig.settings.tx_gain_db if tx_gain_db is None else tx_gain_db, rig.rx.settings().gain_db


class LinkGains:
    """Sets the transmit gain, and with it the highest receive gain, up to the user's, that does not clip."""

    def __init__(self, rig: Rig, probe: FrameLink, fixed_db: float | None) -> None:
        """`probe` sends the bursts that clipping is judged on. With `fixed_db`, no other gain is ever tried."""
        self._rig, self._probe, self._is_fixed = rig, probe, fixed_db is not None
        self._allowed_db = replace(rig.tx.ranges().gain_db, high=rig.tx.highest_gain_db())
        self._rx_gains_db: dict[float, float] = {}
        start_db, self._highest_rx_gain_db = users_gains_db(rig)
        self.tx_db = self.set(start_db if fixed_db is None else fixed_db)

    def set(self, gain_db: float) -> float:
        with uninterrupted():  # so that the two gains always belong together
            self.tx_db = self._rig.tx.set_gain(gain_db)
            self._rig.rx.set_gain(self._rx_gains_db.get(self.tx_db, self._highest_rx_gain_db))
            if self.tx_db not in self._rx_gains_db:
                self._rx_gains_db[self.tx_db] = self._rig.rx.set_gain(self._probe.avoid_clipping())
        return self.tx_db

    @property
    def rx_db(self) -> float:
        """The receive gain that goes with the present transmit gain."""
        return self._rx_gains_db[self.tx_db]

    def lower_until(self, fails: Callable[[], bool]) -> None:
        """Go down to the highest gain at which the link `fails`, and keep it from then on. A fixed gain stays."""
        if self._is_fixed:
            return
        passing_db = self.tx_db
        for step_db in _DESCENT_STEPS_DB:
            while (next_db := self._allowed_db.nearest(passing_db - step_db)) != passing_db:
                self.set(next_db)
                if fails():
                    break
                passing_db = next_db
        self._is_fixed = True

    def tune(self, error_rate: Callable[[], float], steps_db: Sequence[float]) -> dict[float, float]:
        """Walk downhill from the present gain, in each step size in turn, and stay at the best gain.

        Returns the error rate at every gain tried.
        """
        best_db, rates = self.tx_db, {self.tx_db: error_rate()}
        signed_steps_db = [] if self._is_fixed else [sign * size for size in steps_db for sign in (1, -1)]
        for step_db in signed_steps_db:
            while rates[best_db] > 0 and (next_db := self._allowed_db.nearest(best_db + step_db)) != best_db:
                if next_db not in rates:
                    self.set(next_db)
                    rates[next_db] = error_rate()
                still_unheard = rates[best_db] == 1 and step_db > 0
                if rates[next_db] >= rates[best_db] and not still_unheard:
                    break
                best_db = next_db
        self.set(best_db)
        return dict(sorted(rates.items()))
