"""Runs the checks in order, and goes on past a failure wherever the later ones still mean something."""

import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from firmware_interface.errors import InputError, RisTestbedError
from firmware_interface.panel.line import PortBusyError
from firmware_interface.pluto.library import load_libiio
from firmware_interface.pluto.settings import PlutoSettings
from testbed.apps.doctor.device_checks import check_identities, check_identity, check_panel, check_ranges
from testbed.apps.doctor.findings import Finding
from testbed.apps.doctor.link_checks import check_link
from testbed.rig import Rig, RigSettings, load_rig
from testbed.rig.backends import open_devices

log = logging.getLogger(__name__)


def examine_rig(rig: str | Path | RigSettings) -> list[Finding]:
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


def _findings(settings: RigSettings) -> Iterator[Finding]:
    libraries = _check_libraries(settings)
    yield libraries
    if libraries.status == "failed":
        if not settings.is_emulated:
            yield from _check_alone(settings, ["panel"])
        return
    try:
        rig = Rig(settings)
    except RisTestbedError as error:
        yield from _explain(settings, error)
        return
    try:
        with rig:
            yield from check_identities(rig)
            yield check_ranges(rig)
            found_showing = rig.panel.read_pattern()
            yield from check_panel(rig)
            yield from check_link(rig)
            rig.panel.set_pattern(found_showing)
    except RisTestbedError as error:
        yield Finding("devices", "failed", str(error))


def _check_libraries(settings: RigSettings) -> Finding:
    packages = [f"{name} {_version(name)}" for name in ("ris-testbed", "pyadi-iio", "pylibiio", "pyserial")]
    seen = f"Python {platform.python_version()} on {platform.system()}, {', '.join(packages)}"
    needed = settings.is_emulated or any(isinstance(end, PlutoSettings) for end in (settings.tx, settings.rx))
    try:
        iio, _ = load_libiio()
    except InputError as error:
        if needed:
            return Finding("libraries", "failed", seen, str(error))
        return Finding("libraries", "ok", f"{seen}; no usable libiio, which this rig does not need")
    return Finding("libraries", "ok", f"{seen}, libiio {iio.version[0]}.{iio.version[1]}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _explain(settings: RigSettings, error: RisTestbedError) -> Iterator[Finding]:
    """Opening stops at the first fault. Try each device alone, so that one run names them all."""
    if isinstance(error, PortBusyError):  # a run is probably in progress, and opening its radios would spoil it
        yield Finding("panel", "failed", str(error))
        return
    shares_air = settings.is_simulated or settings.is_emulated
    alone = [] if shares_air else list(_check_alone(settings, ["panel", "tx", "rx"]))
    yield from alone
    if str(error) not in (finding.seen for finding in alone):
        yield Finding("devices", "failed", str(error))


def _check_alone(settings: RigSettings, devices: list[str]) -> Iterator[Finding]:
    for device in devices:
        try:
            with ExitStack() as stack:
                finding = check_identity(device, open_devices(settings, stack, [device]).devices[device])
        except RisTestbedError as error:
            yield Finding(device, "failed", str(error))
        else:
            yield finding
