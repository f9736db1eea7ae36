"""A rig that the user has open, and lends to a run."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from firmware_interface.errors import DeviceError, InputError
from testbed.experiments.arranging import radios_of, tune_back, tunings_of
from testbed.rig import Rig, RigSettings


def settings_in_force(rig: Rig) -> RigSettings:
    """With the carrier, the rate and the gains that the user has set on it, as any measurement would find them."""
    if any(device.closed for device in rig.devices.values()):
        raise InputError(
            "the rig is closed: run the experiment inside its `with open_rig(...)` block, or give its file"
        )
    gains = {
        f"{name}_gain_db" if name in ("tx", "rx") else f"{radio.kind}s.{name}.gain_db": radio.chosen_gain_db
        for name, radio in radios_of(rig).items()
        if radio.chosen_gain_db is not None
    }
    settings = _main_pair(rig).settings
    return settings.with_keys(gains) if gains else settings


def radios_in_use(rig: Rig) -> dict[str, str]:
    """The keys of an experiment that say what `Rig.using` has said."""
    names = {"transmitter": rig.tx_name, "receiver": rig.rx_name}
    return {key: name for key, name in names.items() if name not in ("tx", "rx")}


@contextmanager
def borrowed(rig: Rig) -> Iterator[Rig]:
    """It is silenced, and gets its tuning, gains and pattern back. Instruments stay where the run leaves them."""
    rig.silence()
    tunings, frequency_hz = tunings_of(rig), rig.settings.frequency_hz
    gains = {radio: (radio.settings().gain_db, radio.chosen_gain_db) for radio in tunings}
    pattern = rig.panel.read_pattern() if rig.has("panel") else None
    try:
        yield _main_pair(rig)
    finally:
        with suppress(DeviceError):  # the run has met the fault too, and names it
            rig.silence()
            tune_back(tunings)
            if not tunings:
                rig.set_frequency(frequency_hz)
            for radio, (gain_db, chosen_gain_db) in gains.items():
                radio.borrow_gain(gain_db)
                radio.chosen_gain_db = chosen_gain_db
            if pattern is not None:
                rig.panel.set_pattern(pattern)


def _main_pair(rig: Rig) -> Rig:
    view = copy.copy(rig)
    view.tx_name, view.rx_name = "tx", "rx"
    return view
