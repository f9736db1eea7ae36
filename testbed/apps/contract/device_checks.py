"""What every device must do, and the instruments whose calls have the usual names."""

from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.settings import DeviceInfo
from testbed.apps.contract.trial import CannotCheckError, CheckedRig, expect, expect_near
from testbed.rig.rig import open_rig

TURN_DEG, TURN_TOLERANCE_DEG = 10.0, 0.5
MOVE_M, MOVE_TOLERANCE_M = 0.02, 0.002


def describes_itself_and_lets_go(trial: CheckedRig) -> None:
    device = trial.device
    info, status = device.info(), device.status()
    try:
        msgspec.convert(msgspec.to_builtins(info), DeviceInfo)
        msgspec.convert(status, dict[str, str | float])
    except (TypeError, msgspec.ValidationError) as error:
        expect(False, f"info() gives {info} and status() {status}, which a run cannot record: {error}")
    expect(info.model, "info() names no model")
    trial.rig.close()
    device.close()
    expect(device.closed, "it is not closed with its rig: override `_close`, and leave `close` alone")
    with open_rig(trial.settings) as again:
        second = again.devices[trial.name].info()
    expect(second == info, f"it was {info}, and is {second} on opening again")


def keeps_the_conventions(trial: CheckedRig) -> None:
    """A turntable turns by 10° and back, and a positioner moves by 2 cm and back."""
    instrument: Any = trial.device
    calls = instrument.calls()
    expect(calls, "it has no calls: give it a method whose name has no leading underscore")
    conventions = {"turn": _expect_turntable, "move": _expect_positioner, "s21": _expect_analyser}
    if not conventions.keys() & set(calls):
        raise CannotCheckError(f"it has none of the calls {', '.join(conventions)}, and its own are not tried")
    for call, expect_convention in conventions.items():
        if call in calls:
            expect_convention(instrument, trial)


def _expect_turntable(turntable: Any, _: CheckedRig) -> None:
    expect("angle_deg" in turntable.calls(), "it has turn(angle_deg), and so needs angle_deg()")
    start_deg = turntable.angle_deg()
    for angle_deg in (start_deg - TURN_DEG if start_deg > 0 else start_deg + TURN_DEG, start_deg):
        turntable.turn(angle_deg)
        remedy = "`turn` takes an absolute angle, and returns once the table is there."
        expect_near(turntable.angle_deg(), angle_deg, TURN_TOLERANCE_DEG, "angle_deg() after a turn", remedy)


def _expect_positioner(positioner: Any, trial: CheckedRig) -> None:
    expect("position_m" in positioner.calls(), "it has move(position_m), and so needs position_m()")
    start_m = np.array(_present_place_m(positioner, trial), float)
    expect(start_m.shape == (3,), f"position_m() gives {start_m}, not (right, up, out)")
    for position_m in (np.add(start_m, (MOVE_M, 0, 0)), start_m):
        positioner.move(position_m.tolist())
        missed_m = float(np.linalg.norm(position_m - positioner.position_m()))
        remedy = "`move` takes an absolute place, and returns once the antenna is there."
        expect_near(missed_m, 0, MOVE_TOLERANCE_M, "its distance in metres from the place asked for", remedy)


def _present_place_m(positioner: Any, trial: CheckedRig) -> Any:
    """One that cannot tell before its first move is taken to hold its antenna where the rig file says."""
    try:
        return positioner.position_m()
    except InputError as error:
        antenna = getattr(trial.settings.devices[trial.name], "options", {}).get("antenna", "rx")
        if (stated_m := trial.settings.position_of(antenna)) is None:
            raise CannotCheckError(f"neither it nor the rig file says where {antenna} is") from error
        return stated_m


def _expect_analyser(analyser: Any, trial: CheckedRig) -> None:
    """Within the band that the rig's radios would occupy."""
    for shares in ([0.0], [-0.4, -0.2, 0.0, 0.2, 0.4], [0.4, -0.4, 0.1]):
        gains = np.asarray(analyser.s21(trial.settings.frequency_hz + trial.settings.sample_rate_hz * np.array(shares)))
        expect(
            gains.shape == (len(shares),) and np.iscomplexobj(gains) and np.isfinite(gains).all() and gains.any(),
            f"s21 gives {gains} for {len(shares)} frequencies: it must give a linear complex gain for each",
        )
