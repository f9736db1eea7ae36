"""The absolute level, from a cable and an attenuator of known loss."""

import math

import numpy as np

from calibration.estimates import Estimate, Record
from calibration.measure.panel_effect import measure_panel_effect
from calibration.probe import probing
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError, MeasurementError

LOUD_DBFS, SOFT_DBFS = -12.0, -18.0
LINEAR_DB = 0.1
MOST_MARGIN_DB = 0.3


class Level(Record, frozen=True):
    """Captured dBFS = sent dBFS + tx gain + rx gain + the reference - the path loss."""

    at_ports_db: Estimate
    """The reference for a loss between the radios' ports. Its margin leaves out the error of the stated cable loss."""
    antenna_gains_dbi: float
    """The gain of both antennas together, as the user stated it."""
    tx_gain_db: float
    rx_gain_db: float
    """The level was measured at these two gains. At others, the gain errors add."""

    @property
    def reference_db(self) -> float:
        """The rig file's `level_reference_db`, for a loss between isotropic antennas."""
        return round(self.at_ports_db.value + self.antenna_gains_dbi, 3)


def check_cable(cable_loss_db: float, antenna_gains_dbi: float) -> None:
    if not 0 <= cable_loss_db <= 150:
        raise InputError(f"a cable loss of {cable_loss_db:g} dB is not possible: give a positive loss, up to 150 dB")
    if not -40 <= antenna_gains_dbi <= 80:
        raise InputError(f"{antenna_gains_dbi:g} dBi is not possible for two antennas together: give -40 to 80")


def measure_level(devices: Devices, cable_loss_db: float, tx_gain_db: float, antenna_gains_dbi: float = 0.0) -> Level:
    """With the radios joined by `cable_loss_db`, at `tx_gain_db` and the present rx gain, or as near as is linear."""
    check_cable(cable_loss_db, antenna_gains_dbi)
    rx_gain_db = devices.rx.settings().gain_db
    with probing(devices) as probe:
        probe.level(-30.0)
        if devices.has("panel") and measure_panel_effect(probe.power_of, devices.panel.layout, seed=0).is_clear():
            raise MeasurementError(
                "the panel changes the received power, so the signal goes through the air: take both antennas off, "
                "and join the radios by the cable and attenuator"
            )
        probe.hold.set_rx_gain(rx_gain_db)
        for gain_db in np.arange(tx_gain_db, probe.tx.ranges().gain_db.low - 1e-9, -10.0):
            probe.hold.set_tx_gain(gain_db)
            probe.send(LOUD_DBFS)
            probe.level(only_down=True)
            loud = probe.tone_dbfs(0.02)
            probe.send(SOFT_DBFS)
            soft = probe.tone_dbfs(0.02)
            if soft.margin > MOST_MARGIN_DB:
                break
            compression_db = (LOUD_DBFS - SOFT_DBFS) - (loud.value - soft.value)
            if compression_db < LINEAR_DB + math.hypot(loud.margin, soft.margin):
                gains_db = probe.tx.settings().gain_db, probe.rx.settings().gain_db
                reference_db = soft.value - SOFT_DBFS - sum(gains_db) + cable_loss_db
                margin_db = math.hypot(soft.margin, LINEAR_DB)
                return Level(Estimate(reference_db, margin_db), antenna_gains_dbi, *gains_db)
    raise MeasurementError("the signal is too weak to read its level: use less attenuation, or raise tx_gain_db")
