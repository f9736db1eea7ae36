"""The rig file's key for a radio's gain, for the remedies that `doctor` and `check-devices` name."""

from testbed.rig import Rig


def tx_gain_key(rig: Rig) -> str:
    return "tx_gain_db" if rig.tx_name == "tx" else f"transmitters.{rig.tx_name}.gain_db"


def rx_gain_key(rig: Rig) -> str:
    return "rx_gain_db" if rig.rx_name == "rx" else f"receivers.{rig.rx_name}.gain_db"
