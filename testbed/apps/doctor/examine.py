"""Runs the checks in order, and goes on past a failure wherever the later ones still mean something."""

import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from msgspec.structs import replace

from firmware_interface.errors import InputError, RisTestbedError
from firmware_interface.panel.line import PortBusyError
from firmware_interface.pluto.library import load_libiio
from firmware_interface.pluto.settings import PlutoSettings
from testbed.apps.doctor.analyser_checks import check_analyser
from testbed.apps.doctor.device_checks import check_identities, check_identity, check_panel, check_ranges
from testbed.apps.doctor.findings import Diagnosis
from testbed.apps.doctor.link_checks import check_link
from testbed.rig import Rig, RigSettings, load_rig
from testbed.rig.backends import open_devices

log = logging.getLogger(__name__)


def examine_rig(rig: str | Path | RigSettings) -> list[Diagnosis]:
    """Check a rig from its libraries to a tone across the link. This transmits, at the rig's `tx_gain_db`."""
    settings = load_rig(rig)
    log.info("rig: %s", settings.to_table())
    findings = []
    for finding in _findings(settings):
        log.info("%s", finding)
        findings.append(finding)
    return findings


@contextmanager
def trace_to(path: Path) -> Iterator[None]:
    """Write all device traffic, with times, to a new file."""
    try:
        handler = logging.FileHandler(path, "x", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the trace to {path}: {error.strerror}. Name a new file.") from None
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    levels = {logger: logger.level for logger in map(logging.getLogger, ("firmware_interface", "testbed"))}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
        handler.close()


def _findings(settings: RigSettings) -> Iterator[Diagnosis]:
    libraries = _check_libraries(settings)
    yield libraries
    if libraries.status == "failed":
        if not settings.is_emulated:
            yield from _check_alone(settings, [name for name in settings.devices if not _is_pluto(settings, name)])
        return
    try:
        rig = Rig(settings)
    except RisTestbedError as error:
        yield from _explain(settings, error)
        return
    try:
        with rig:
            yield from check_identities(rig)
            yield from check_ranges(rig)
            found_showing = rig.panel.read_pattern() if rig.has("panel") else None
            if found_showing is not None:
                yield from check_panel(rig)
            yield from _check_air(rig)
            if found_showing is not None:
                rig.panel.set_pattern(found_showing)
    except RisTestbedError as error:
        yield Diagnosis("devices", "failed", str(error))


def _check_air(rig: Rig) -> Iterator[Diagnosis]:
    """Each receiver hears the first transmitter, and each further transmitter is heard by the first receiver."""
    first_tx, first_rx = next(iter(rig.transmitters), None), next(iter(rig.receivers), None)
    for rx in rig.receivers:
        yield from _about(rx, check_link(rig.using(first_tx, rx)))
    for tx in rig.transmitters:
        if first_rx is None:
            yield Diagnosis(_named("tone", tx), "warning", "not checked: no receiver is there to hear it")
        elif tx != first_tx:
            findings = check_link(rig.using(tx, first_rx))
            yield from _about(tx, (finding for finding in findings if finding.check != "noise"))
    for name, instrument in rig.instruments.items():
        if "s21" in instrument.calls():
            yield from _about(name, check_analyser(rig, name))


def _about(device: str, findings: Iterator[Diagnosis]) -> Iterator[Diagnosis]:
    return (replace(finding, check=_named(finding.check, device)) for finding in findings)


def _named(check: str, device: str) -> str:
    return check if device in ("tx", "rx") else f"{check} ({device})"


def _check_libraries(settings: RigSettings) -> Diagnosis:
    packages = [f"{name} {_version(name)}" for name in ("ris-testbed", "pyadi-iio", "pylibiio", "pyserial")]
    seen = f"Python {platform.python_version()} on {platform.system()}, {', '.join(packages)}"
    needed = settings.is_emulated or any(_is_pluto(settings, name) for name in settings.devices)
    try:
        iio, _ = load_libiio()
    except InputError as error:
        if needed:
            return Diagnosis("libraries", "failed", seen, str(error))
        return Diagnosis("libraries", "ok", f"{seen}; no usable libiio, which this rig does not need")
    return Diagnosis("libraries", "ok", f"{seen}, libiio {iio.version[0]}.{iio.version[1]}")


def _is_pluto(settings: RigSettings, name: str) -> bool:
    return isinstance(settings.devices[name], PlutoSettings)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _explain(settings: RigSettings, error: RisTestbedError) -> Iterator[Diagnosis]:
    """Opening stops at the first fault. Try each device alone, so that one run names them all."""
    if isinstance(error, PortBusyError):  # a run is probably in progress, and opening its radios would spoil it
        yield Diagnosis("panel", "failed", str(error))
        return
    shares_air = settings.is_simulated or settings.is_emulated
    alone = (
        [] if shares_air else list(_check_alone(settings, sorted(settings.devices, key=lambda name: name != "panel")))
    )
    yield from alone
    if str(error) not in (finding.seen for finding in alone):
        yield Diagnosis("devices", "failed", str(error))


def _check_alone(settings: RigSettings, devices: list[str]) -> Iterator[Diagnosis]:
    for device in devices:
        try:
            with ExitStack() as stack:
                finding = check_identity(device, open_devices(settings, stack, [device]).devices[device])
        except RisTestbedError as error:
            yield Diagnosis(device, "failed", str(error))
        else:
            yield finding
