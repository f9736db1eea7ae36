"""Two emulated Plutos and a panel on one air, served by threads of this process."""

from contextlib import ExitStack, closing, suppress
from typing import Self

from firmware_interface.errors import DeviceError
from sim.emulators.iiod import PlutoServer
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.panel_port import PanelPort
from sim.emulators.pluto import EmulatedPluto
from sim.emulators.process import Addresses, BenchSpec
from sim.emulators.shared_air import RADIOS, SharedAir
from sim.serials import emulated_serial

IIOD_PORT = 30431


class EmulatedBench:
    """`tx`, `rx` and `panel` serve until `close`. Each has `faults` to inject, `reboot` and `close`."""

    def __init__(self, spec: BenchSpec = BenchSpec()) -> None:  # noqa: B008  (frozen)
        self.air = SharedAir(spec.sim, spec.layout, spec.bench, spec.frequency_hz, spec.sample_rate_hz)
        plutos = [
            EmulatedPluto(
                self.air, number, emulated_serial(spec.sim, number), not spec.stock, spec.firmware, spec.two_chains
            )
            for number in RADIOS
        ]
        with ExitStack() as stack:
            self.tx, self.rx = (stack.enter_context(closing(_serve(pluto, spec.standard_port))) for pluto in plutos)
            self.panel = stack.enter_context(closing(PanelPort(PanelFirmware(spec.layout, self.air.set_pattern))))
            self._stack = stack.pop_all()
        self.addresses = Addresses(self.tx.uri, self.rx.uri, self.panel.path)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _serve(pluto: EmulatedPluto, standard_port: bool) -> PlutoServer:
    if not standard_port:
        return PlutoServer(pluto)
    for host in range(2, 255):
        with suppress(OSError):
            server = PlutoServer(pluto, (f"127.0.0.{host}", IIOD_PORT))
            server.uri = server.uri.removesuffix(f":{IIOD_PORT}")
            return server
    raise DeviceError(f"port {IIOD_PORT} is not free on any of 127.0.0.2 to 127.0.0.254: stop the iiod that holds it")
