"""The unit of a `measure` function: the one that its caller names, unless it is the product's own meter."""

from calibration.reading_units import POWER, Unit, unit_named
from firmware_interface.errors import InputError
from testbed.measure import PowerMeter


def unit_of(measure: object, name: str) -> Unit:
    if isinstance(measure, PowerMeter):
        check_meter_unit(name)
    return unit_named(name)


def check_meter_unit(name: str) -> None:
    if unit_named(name) != POWER:
        raise InputError(f"unit = {name!r} is wrong for a rig's power meter, which returns linear power: leave it out")
