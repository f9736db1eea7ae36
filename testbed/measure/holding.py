"""A measurement's hold on an open rig."""

from calibration.measure.hold import Hold
from testbed.rig import Rig


def hold_rig(rig: Rig, name: str, tx_gain_db: float | None) -> Hold:
    """At `tx_gain_db`, else at the gains that the user last set, else at the rig file's."""
    return Hold(rig, name, tx_gain_db, rig.settings.tx_gain_db, rig.settings.rx_gain_db)
