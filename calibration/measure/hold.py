"""Who has the transmitter, at which gains, and what is put back afterwards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from calibration.measure.borrowed_panel import BorrowedPanel
from firmware_interface.contract import Panel, Radio, Transmitter
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError, RisTestbedError
from firmware_interface.samples import IQ

_opening_gains_db: WeakKeyDictionary[Radio, float] = WeakKeyDictionary()
"""Each radio's gain before any measurement, which is the user's until the user sets another."""


class _Tenure:
    """A stretch of time in which only measurements have used the transmitter. It owns it between two of them."""


class Hold:
    """One measurement's use of a rig, from entering its `with` block to leaving it. Blocks may nest or overlap.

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
        devices.require(f"a {name}", "tx", "rx")
        self.tx, self.rx = devices.tx, devices.rx
        self.panel_if_any = devices.panel if devices.has("panel") else None
        self._devices, self._name, self._given_db = devices, name, tx_gain_db
        self._defaults_db = {self.rx: default_rx_gain_db, self.tx: default_tx_gain_db}
        self._gains_db: dict[Radio, float] = {}
        self._choices_seen: dict[Radio, int] = {}
        self._start_signal: Callable[[], None] | None = None
        self._waveform: IQ | None = None
        self._tunings_back: list[Callable[[], object]] = []
        self._depth = 0
        self.tenure = _Tenure()
        self.borrowed_panel = BorrowedPanel(self.panel_if_any)
        """What it shows lasts until the block ends."""

    @property
    def panel(self) -> Panel:
        return self._devices.panel

    @property
    def tx_gain_db(self) -> float:
        return self._gains_db[self.tx]

    @property
    def rx_gain_db(self) -> float:
        return self._gains_db[self.rx]

    @property
    def is_held(self) -> bool:
        return self._depth > 0

    def __enter__(self) -> Self:
        self._depth += 1
        if self._depth == 1:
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
        self._start_signal = self._waveform = None
        gains = [partial(_put_gain_back, radio) for radio in (self.tx, self.rx)]
        hand_back = partial(self._hand_back, was_cut_short=error is not None)
        _run_all([hand_back, self._tune_back, *gains, self.borrowed_panel.put_back], hide_errors=error is not None)

    def forget_gains(self) -> None:
        """The next block starts afresh, and not from the gains at which the last one ended."""
        if not self._depth:
            self._gains_db.clear()

    def claim(self) -> None:
        """Call before each reading. Afterwards the gains and the signal on the air are this measurement's."""
        if not self._depth:
            raise MeasurementError(
                f"this {self._name} is outside its `with` block, so it sends nothing: measure inside the block"
            )
        self._follow_user()
        if self._start_signal is not None and _tenure_of(self.tx) is not self.tenure:
            raise MeasurementError(
                f"the {self._name}'s signal is no longer on the air: the transmitter was stopped, or given another "
                "waveform, inside its `with` block. Start the block again to measure on."
            )
        if self.tx.owner is not self:
            self._take()

    def send(self, start_signal: Callable[[], None]) -> None:
        """Put a signal on the air, and again whenever another measurement has had the transmitter in between."""
        self._start_signal = self._waveform = None
        self.claim()
        self._start_signal = start_signal  # if it fails, the next claim finds that the signal is lost
        start_signal()
        self.tx.owner = self

    def is_sending(self, start_signal: Callable[[], None]) -> bool:
        """Whether the signal that was given to `send` is still on the air."""
        return self._start_signal is start_signal and self.tx.owner is self

    def transmit(self, iq: IQ) -> None:
        self.send(partial(self.tx.transmit, iq))
        self._waveform = iq

    def require_only_sender(self) -> None:
        """For a signal that cannot be told from its copy: raise if another transmitter's measurement is sending it."""
        for name, other in self._devices.transmitters.items():
            sent = other.owner._waveform if isinstance(other.owner, Hold) and other is not self.tx else None
            if sent is not None and self._waveform is not None and np.array_equal(sent, self._waveform):
                raise MeasurementError(
                    f"{name} is sending the same signal as this {self._name}, so the receiver cannot tell them apart: "
                    "end one `with` block before the other begins"
                )

    def fall_silent(self) -> None:
        """Stop the transmitter until the next `send`."""
        self.send(self.tx.stop)

    def set_tx_gain(self, gain_db: float) -> float:
        return self.set_gain(self.tx, gain_db)

    def set_rx_gain(self, gain_db: float) -> float:
        return self.set_gain(self.rx, gain_db)

    def set_gain(self, radio: Radio, gain_db: float) -> float:
        self._gains_db[radio] = radio.borrow_gain(gain_db)
        return self._gains_db[radio]

    def borrow_tuning(self, tune_back: Callable[[], object]) -> None:
        """Call it before retuning. `tune_back` runs in silence, when the block ends or another measurement begins."""
        self._tunings_back.append(tune_back)

    def _tune_back(self) -> None:
        steps, self._tunings_back = self._tunings_back[::-1], []
        _run_all(steps, hide_errors=False)

    def _choose_gains(self) -> None:
        """A hold that is entered again keeps its gains, unless the user has set others in place of ones not given."""
        for radio, default_db in self._defaults_db.items():
            if radio not in _opening_gains_db:
                _opening_gains_db[radio] = radio.settings().gain_db
            given_db = self._given_db if radio is self.tx else None
            wishes_db = given_db, radio.chosen_gain_db, default_db, _opening_gains_db[radio]
            if radio not in self._gains_db:
                self._gains_db[radio] = next(gain_db for gain_db in wishes_db if gain_db is not None)
            if radio not in self._choices_seen or given_db is not None:
                self._choices_seen[radio] = radio.gain_choices
        self._follow_user()

    def _follow_user(self) -> None:
        for radio, seen in self._choices_seen.items():
            if radio.gain_choices != seen and radio.chosen_gain_db is not None:
                self._gains_db[radio], self._choices_seen[radio] = radio.chosen_gain_db, radio.gain_choices

    def _take(self) -> None:
        previous, self.tenure = self.tx.owner, _tenure_of(self.tx) or _Tenure()
        if isinstance(previous, Hold) and self._can_listen_with(previous):
            if self.rx.settings().gain_db != self.rx_gain_db:
                self.set_rx_gain(self.rx.ranges().gain_db.nearest(self.rx_gain_db))
            self.tx.owner = self
            return
        self.tx.stop()  # another's signal must not go out at this one's gain
        self.tx.owner = self.tenure
        if isinstance(previous, Hold):
            previous._tune_back()
        self.set_rx_gain(self.rx.ranges().gain_db.nearest(self.rx_gain_db))  # a retuning may have moved the range
        self.set_tx_gain(self.tx_gain_db)
        if self._start_signal is not None:
            self._start_signal()
        self.tx.owner = self

    def _can_listen_with(self, owner: "Hold") -> bool:
        """Whether the owner is sending just what this one would, as when several receivers read one tone."""
        if self._waveform is None or owner._waveform is None or owner._tunings_back:
            return False
        is_same_gain = self.tx_gain_db == owner.tx_gain_db == self.tx.settings().gain_db
        return is_same_gain and np.array_equal(self._waveform, owner._waveform)

    def _hand_back(self, was_cut_short: bool) -> None:
        tenure = _tenure_of(self.tx)
        if was_cut_short:
            self._devices.silence()
        else:
            self.tx.stop()
        self.tx.owner = tenure


def _tenure_of(tx: Transmitter) -> _Tenure | None:
    """None once the user has stopped the transmitter or given it a waveform."""
    owner = tx.owner.tenure if isinstance(tx.owner, Hold) else tx.owner
    return owner if isinstance(owner, _Tenure) else None


def _put_gain_back(radio: Radio) -> None:
    gain_db = _opening_gains_db.get(radio) if radio.chosen_gain_db is None else radio.chosen_gain_db
    if gain_db is not None and not radio.closed:
        radio.borrow_gain(radio.ranges().gain_db.nearest(gain_db))


def _run_all(steps: Iterable[Callable[[], object]], hide_errors: bool) -> None:
    """One that fails keeps no other from running. Hiding errors leaves the one that ended the block to be seen."""
    errors = []
    for step in steps:
        try:
            step()
        except RisTestbedError as error:
            errors.append(error)
    if errors and not hide_errors:
        raise errors[0]


@contextmanager
def users_gains_restored(devices: Devices) -> Iterator[None]:
    """For a job that sets the gains of several measurements as a user would. It ends silent, with the user's own."""
    chosen_db = {radio: radio.chosen_gain_db for radio in (devices.rx, devices.tx)}
    with Hold(devices, "job"):
        try:
            yield
        finally:
            for radio, gain_db in chosen_db.items():
                radio.chosen_gain_db = gain_db
