"""A rig's emulated Plutos and tiles on one air, with instruments around them, served by threads of this process."""

from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Self

from firmware_interface.devices import require_devices
from firmware_interface.errors import DeviceError
from sim.emulators.iiod import PlutoServer
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.pluto import EmulatedPluto
from sim.emulators.process import Addresses, BenchSpec
from sim.emulators.remote_stage import StageServer
from sim.emulators.rtl_tcp import RtlTcpServer
from sim.emulators.scpi_analyser import AnalyserServer
from sim.emulators.serial_port import SerialPort
from sim.emulators.shared_air import SharedAir
from sim.emulators.turntable_firmware import TurntableFirmware
from sim.equipment import MAIN_PAIR
from sim.serials import emulated_named_serial, emulated_serial

IIOD_PORT = 30431


class EmulatedBench:
    """`radios` by name, `tiles`, `turntable` and `analyser` serve until `close`.

    Each has `faults` to inject, `reboot` and `close`. `turntable` is None where there is no panel in a room to turn.
    """

    def __init__(self, spec: BenchSpec = BenchSpec()) -> None:  # noqa: B008  (frozen)
        self.air = air = SharedAir(spec)
        self.stage = air.stage
        self.radios: dict[str, PlutoServer] = {}
        self.tiles: list[SerialPort[PanelFirmware]] = []
        self.turntable: SerialPort[TurntableFirmware] | None = None
        with ExitStack() as stack:
            for name in (*spec.transmitters, *spec.receivers):
                pluto = EmulatedPluto(air, name, _serial(spec, name), not spec.stock, spec.firmware, spec.two_chains)
                self.radios[name] = stack.enter_context(closing(_serve(pluto, spec.standard_port)))
            if spec.layout is not None:
                for tile in range(len(spec.layout.tile_blocks())):
                    firmware = PanelFirmware(spec.layout.tile_layout, partial(air.set_tile_pattern, tile))
                    self.tiles.append(stack.enter_context(closing(SerialPort(firmware))))
                if spec.sim.without().channel.has_geometry:
                    turning = TurntableFirmware(lambda angle_deg: air.stage.turn_panel((angle_deg, 0.0, 0.0)))
                    self.turntable = stack.enter_context(closing(SerialPort(turning)))
            self.analyser = stack.enter_context(closing(AnalyserServer(air.stage)))
            dongle = stack.enter_context(closing(RtlTcpServer(air)))
            stage = stack.enter_context(closing(StageServer(air.stage)))
            self._stack = stack.pop_all()
        uris = {name: radio.uri for name, radio in self.radios.items()}
        self.addresses = Addresses(
            tx_uri=uris.get("tx"),
            rx_uri=uris.get("rx"),
            panel_port=self.tiles[0].path if self.tiles else None,
            radio_uris=uris,
            tile_ports=tuple(tile.path for tile in self.tiles),
            turntable_port=self.turntable.path if self.turntable else None,
            analyser_resource=self.analyser.resource,
            rtl_tcp_port=dongle.port,
            stage=stage.address,
        )

    @property
    def tx(self) -> PlutoServer:
        self._require("tx")
        return self.radios["tx"]

    @property
    def rx(self) -> PlutoServer:
        self._require("rx")
        return self.radios["rx"]

    @property
    def panel(self) -> SerialPort[PanelFirmware]:
        """The only tile, or the first."""
        self._require("panel")
        return self.tiles[0]

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require(self, name: str) -> None:
        require_devices([*self.radios, "panel"] if self.tiles else self.radios, f"bench.{name}", name)


def _serial(spec: BenchSpec, name: str) -> str:
    if name in MAIN_PAIR:
        return emulated_serial(spec.sim, MAIN_PAIR.index(name))
    return emulated_named_serial(spec.sim, name, "transmitter" if name in spec.transmitters else "receiver")


def _serve(pluto: EmulatedPluto, standard_port: bool) -> PlutoServer:
    if not standard_port:
        return PlutoServer(pluto)
    for host in range(2, 255):
        with suppress(OSError):
            server = PlutoServer(pluto, (f"127.0.0.{host}", IIOD_PORT))
            server.uri = server.uri.removesuffix(f":{IIOD_PORT}")
            return server
    raise DeviceError(f"port {IIOD_PORT} is not free on any of 127.0.0.2 to 127.0.0.254: stop the iiod that holds it")
