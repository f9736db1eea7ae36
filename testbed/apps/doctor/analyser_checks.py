"""Checks over the air with an analyser, in place of a tone."""

from collections.abc import Iterator

from calibration.estimates import decibels
from firmware_interface.errors import MeasurementError
from testbed.apps.doctor.bench_check import check_bench
from testbed.apps.doctor.findings import Diagnosis
from testbed.apps.doctor.panel_checks import check_panel_effect
from testbed.measure import PowerMeter
from testbed.rig import Rig


def check_analyser(rig: Rig, name: str) -> Iterator[Diagnosis]:
    try:
        with PowerMeter(rig, receivers=name) as meter:
            yield Diagnosis("s21", "ok", f"{decibels(meter.read()):z.1f} dB at {rig.settings.frequency_hz / 1e6:g} MHz")
            effects = list(check_panel_effect(meter, rig.panel.layout)) if rig.has("panel") else []
    except MeasurementError as error:
        yield Diagnosis("s21", "failed", str(error))
        return
    yield from effects
    # Beside radios, `[bench]` is where their antennas are, and the analyser's may be elsewhere.
    if effects and effects[0].status == "ok" and not rig.has("rx"):
        yield from check_bench(rig, name)
