"""Who has the transmitter, at which gains, and what is put back afterwards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from numpy.typing import ArrayLike

from firmware_interface.contract import Devices, Radio
from firmware_interface.errors import MeasurementError, RisTestbedError
from firmware_interface.samples import IQ

_HANDED_BACK = object()
"""The owner after one measurement has ended, from which an outer one may take the transmitter again."""


class Hold:
    """One measurement's use of a rig, from entering its `with` block to leaving it. Blocks may nest.

    Each radio starts at the gain given, else at the one that the user last set, else at its default, else where it is.
    A gain that the user sets during the block replaces it, and stays. All else is put back, and the transmitter is left
    silent. `name` is what errors call the measurement.
    """

    def __init__(
        self,
        devices: Devices,
        name: str,
        tx_gain_db: float | None = None,
        default_tx_gain_db: float | None = None,
        default_rx_gain_db: float | None = None,
    ) -> None:
        self.tx, self.rx, self.panel = devices.tx, devices.rx, devices.panel
        self._name, self._given_db = name, tx_gain_db
        self._default_tx_db, self._default_rx_db = default_tx_gain_db, default_rx_gain_db
        self._gains_db: dict[Radio, float] = {}
        self._choices_seen: dict[Radio, int] = {}
        self._start_signal: Callable[[], None] | None = None
        self._put_backs: list[Callable[[], object]] = []
        self._depth = 0

    @property
    def tx_gain_db(self) -> float:
        return self._gains_db[self.tx]

    @property
    def rx_gain_db(self) -> float:
        return self._gains_db[self.rx]

    def __enter__(self) -> Self:
        self._depth += 1
        if self._depth == 1:
            self._put_backs, self._pattern_saved = [], False
            try:
                self._choose_gains()
                self._take()
            except BaseException as error:
                self.__exit__(type(error), error)
                raise
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._start_signal = None
        self.tx.stop()
        self.tx.owner = _HANDED_BACK
        for put_back in reversed(self._put_backs):
            try:
                put_back()
            except RisTestbedError:
                if error is None:  # otherwise it would hide the cause
                    raise

    def claim(self) -> None:
        """Call before each reading. Afterwards the gains and the signal on the air are this measurement's."""
        if not self._depth:
            raise MeasurementError(
                f"this {self._name} is outside its `with` block, so it sends nothing: measure inside the block"
            )
        self._follow_user()
        if self.tx.owner is None and self._start_signal is not None:
            raise MeasurementError(
                f"the {self._name}'s signal is no longer on the air: the transmitter was stopped, or given another "
                "waveform, inside its `with` block. Start the block again to measure on."
            )
        if self.tx.owner is not self:
            self._take()

    def send(self, start_signal: Callable[[], None]) -> None:
        """Put a signal on the air, and again whenever another measurement has had the transmitter in between."""
        self._start_signal = None
        self.claim()
        start_signal()
        self.tx.owner, self._start_signal = self, start_signal

    def transmit(self, iq: IQ) -> None:
        self.send(partial(self.tx.transmit, iq))

    def fall_silent(self) -> None:
        """Until the next `send`."""
        self.send(self.tx.stop)
        self._start_signal = None

    def set_tx_gain(self, gain_db: float) -> float:
        return self.set_gain(self.tx, gain_db)

    def set_rx_gain(self, gain_db: float) -> float:
        return self.set_gain(self.rx, gain_db)

    def show(self, pattern: ArrayLike) -> None:
        """Show `pattern` until the block ends."""
        if not self._pattern_saved:
            self.on_exit(partial(self.panel.set_pattern, self.panel.read_pattern()))
            self._pattern_saved = True
        self.panel.set_pattern(pattern)

    def on_exit(self, put_back: Callable[[], object]) -> None:
        """These run in reverse order, once the transmitter is silent."""
        self._put_backs.append(put_back)

    def _choose_gains(self) -> None:
        """A hold that is entered again keeps its gains, unless the user has set others since."""
        wishes_db = {
            self.rx: [self.rx.chosen_gain_db, self._default_rx_db],
            self.tx: [self._given_db, self.tx.chosen_gain_db, self._default_tx_db],
        }
        for radio, gains_db in wishes_db.items():
            found_db = radio.settings().gain_db
            self.on_exit(partial(_put_gain_back, radio, found_db, radio.gain_choices))
            self._gains_db.setdefault(radio, next((db for db in gains_db if db is not None), found_db))
            self._choices_seen.setdefault(radio, radio.gain_choices)
        self._follow_user()

    def _follow_user(self) -> None:
        for radio, seen in self._choices_seen.items():
            if radio.gain_choices != seen and radio.chosen_gain_db is not None:
                self._gains_db[radio], self._choices_seen[radio] = radio.chosen_gain_db, radio.gain_choices

    def _take(self) -> None:
        self.tx.stop()  # another's signal must not go out at this one's gain
        self.set_rx_gain(self.rx.ranges().gain_db.nearest(self.rx_gain_db))  # a retuning may have moved the range
        self.set_tx_gain(self.tx_gain_db)
        if self._start_signal is not None:
            self._start_signal()
        self.tx.owner = self

    def set_gain(self, radio: Radio, gain_db: float) -> float:
        self._gains_db[radio] = radio.borrow_gain(gain_db)
        return self._gains_db[radio]


def _put_gain_back(radio: Radio, found_db: float, found_choices: int) -> None:
    if radio.gain_choices != found_choices and radio.chosen_gain_db is not None:
        found_db = radio.chosen_gain_db
    if not radio.closed and radio.settings().gain_db != found_db:
        radio.borrow_gain(radio.ranges().gain_db.nearest(found_db))


@contextmanager
def users_gains_restored(devices: Devices) -> Iterator[None]:
    """For a job that sets the gains of several measurements as a user would. It ends silent, with the user's own."""
    found = {radio: (radio.settings().gain_db, radio.chosen_gain_db) for radio in (devices.rx, devices.tx)}
    try:
        yield
    finally:
        devices.tx.stop()
        for radio, (gain_db, chosen_db) in found.items():
            radio.borrow_gain(gain_db)
            radio.chosen_gain_db = chosen_db
