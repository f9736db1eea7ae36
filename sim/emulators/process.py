"""The emulators in a child process, where they do not compete with an experiment for the interpreter."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from firmware_interface.pluto.firmware import Version, parse_version
from firmware_interface.radio_keys import RadioKeys
from sim.settings import SimSettings

DEFAULT_FIRMWARE = "v0.37"
_PACKAGES = str(Path(__file__).parents[2])


def check_firmware(firmware: str) -> Version:
    if not (version := parse_version(firmware)):
        raise InputError(f'firmware = "{firmware}" is not a version of the Pluto\'s firmware: write it as "v0.33"')
    return version


class BenchSpec(msgspec.Struct, frozen=True, kw_only=True):
    """What to emulate. The radios boot untuned: the frequency and rate here only anchor the scene."""

    sim: SimSettings = SimSettings()
    layout: PanelLayout | None = PanelLayout()
    transmitters: dict[str, RadioKeys] = msgspec.field(default_factory=lambda: {"tx": RadioKeys()})
    receivers: dict[str, RadioKeys] = msgspec.field(default_factory=lambda: {"rx": RadioKeys()})
    bench: BenchGeometry | None = None
    frequency_hz: float = 5.53e9
    sample_rate_hz: float = 4e6
    stock: bool = False
    """Radios as they leave the factory, which stop at 3.8 GHz."""
    firmware: str = DEFAULT_FIRMWARE
    """The radios report this version, and have its faults."""
    two_chains: bool = False
    """Radios in 2r2t mode, with a second transmitter and receiver on the same LOs."""
    standard_port: bool = False
    """iiod's own port on 127.0.0.2 and up, for libiio before 0.24, whose URIs take no port."""

    def __post_init__(self) -> None:
        check_firmware(self.firmware)


class Addresses(msgspec.Struct, frozen=True):
    """Where a bench's emulators are. None stands for one that it lacks."""

    tx_uri: str | None
    rx_uri: str | None
    panel_port: str | None
    """The port of the only tile, or of the first."""
    radio_uris: dict[str, str]
    """The URI of every radio, by its name."""
    tile_ports: tuple[str, ...]
    turntable_port: str | None
    analyser_resource: str
    rtl_tcp_port: int
    stage: str


def require_terminals() -> None:
    if not hasattr(os, "openpty"):
        raise InputError('the emulated panel needs a pseudo-terminal: use Linux, macOS or WSL, or the rig "sim"')


@contextmanager
def bench_process(spec: BenchSpec) -> Iterator[Addresses]:
    """The child ends when its standard input closes, so it cannot outlive this process, even a killed one."""
    require_terminals()
    # In a session of its own it misses the terminal's Ctrl-C, and is still there when the drivers close.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "sim.emulators"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([_PACKAGES, os.environ.get("PYTHONPATH", _PACKAGES)])},
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(msgspec.json.encode(spec) + b"\n")
            child.stdin.flush()
            if not (line := child.stdout.readline()):
                raise DeviceError(f"the emulators stopped while starting, with status {child.wait()}")
            reply = msgspec.json.decode(line, type=Addresses | str)
            if isinstance(reply, str):
                raise InputError(reply)
            yield reply
        finally:
            child.kill()
