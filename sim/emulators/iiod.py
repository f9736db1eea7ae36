"""The text protocol of iiod 0.21 to 0.24, the server inside a Pluto, on a loopback port."""

import errno
import socketserver
from collections.abc import Iterator

from firmware_interface.pluto.firmware import FIRST_THAT_AWAITS_FREEING, Version
from sim.emulators.faults import Faults
from sim.emulators.iio_tree import Attribute, IioDevice, refusal
from sim.emulators.loopback_server import ANY_LOOPBACK_PORT, LoopbackServer
from sim.emulators.pluto import EmulatedPluto
from sim.emulators.pluto_buffers import ReceiveQueue, TransmitQueue

_MAX_LINE_BYTES = 1024
_MAX_VALUE_BYTES = 1 << 16


def _number(value: int) -> bytes:
    return b"%d\n" % value


def _iiod_version(firmware: Version) -> bytes:
    return b"0.21" if firmware < FIRST_THAT_AWAITS_FREEING else b"0.24"


class PlutoServer(LoopbackServer):
    """Serves `pluto` at `uri` until `close`."""

    def __init__(self, pluto: EmulatedPluto, address: tuple[str, int] = ANY_LOOPBACK_PORT) -> None:
        self.pluto = pluto
        self.faults = Faults()
        super().__init__(_Client, address)
        self.uri = f"ip:{self.host}:{self.port}"

    def reboot(self) -> None:
        self.drop_connections()
        self.pluto.boot()


class _Client(socketserver.StreamRequestHandler):
    """One connection. A command's method yields its reply piece by piece, or raises its error number."""

    disable_nagle_algorithm = True
    server: PlutoServer

    def handle(self) -> None:
        self._pluto = self.server.pluto
        self._buffers: dict[str, ReceiveQueue | TransmitQueue] = {}
        try:
            while line := self.rfile.readline(_MAX_LINE_BYTES).decode("latin-1"):
                if line.upper().split() == ["EXIT"]:
                    break
                if line.strip():
                    self._serve(line)
        finally:
            for buffer in self._buffers.values():
                self._pluto.close_buffer(buffer)

    def _serve(self, line: str) -> None:
        fault = self.server.faults.take(line)
        kind = fault and fault.kind
        if kind == "reboot":
            self.server.reboot()
            raise ConnectionAbortedError
        if kind == "dropped_connection":
            self.server.drop_connections()
            raise ConnectionAbortedError
        self._cut_short = kind == "short_read"
        delay_s = fault.delay_s if fault else 0.0
        for piece in self._reply(line.split()):
            if delay_s:
                self.server.closing.wait(delay_s)
                delay_s = 0.0
            if kind != "lost_reply":
                self.request.sendall(piece)

    def _reply(self, words: list[str]) -> Iterator[bytes]:
        try:
            yield from self._dispatch([words[0].upper(), *words[1:]])
        except ConnectionError:
            raise
        except OSError as error:
            yield _number(-(error.errno or errno.EIO))
        except (ValueError, OverflowError):
            yield _number(-errno.EINVAL)

    def _dispatch(self, words: list[str]) -> Iterator[bytes]:
        match words:
            case ["PRINT"]:
                yield _number(len(self._pluto.description)) + self._pluto.description + b"\n"
            case ["VERSION"]:
                yield b"%b.emulate\n" % _iiod_version(self._pluto.version)
            case ["TIMEOUT", milliseconds]:
                self._pluto.timeout_s = int(milliseconds) / 1000
                yield _number(0)
            case ["SET", device, "BUFFERS_COUNT", count]:
                self._pluto.set_block_count(self._device(device), int(count))
                yield _number(0)
            case ["GETTRIG", _]:
                raise refusal(errno.ENOENT)
            case ["READ", device, *place] if _names_no_attribute(place):
                yield self._read_all(self._device(device).attributes_at(place))
            case ["READ", device, *place, name]:
                value = self._read(self._attribute(device, place, name))
                yield _number(len(value)) + value + b"\n"
            case ["WRITE", device, *place, name, length]:
                value = self._take(int(length), _MAX_VALUE_BYTES)
                with self._pluto.changing():
                    self._attribute(device, place, name).write(value.rstrip(b"\0").decode("latin-1").strip())
                yield _number(len(value))
            case ["OPEN", device, samples, mask, *cyclic] if cyclic in ([], ["CYCLIC"]):
                found = self._device(device)
                if found.id in self._buffers:
                    raise refusal(errno.EBUSY)
                self._buffers[found.id] = self._pluto.open_buffer(found, int(samples), int(mask, 16), bool(cyclic))
                yield _number(0)
            case ["CLOSE", device]:
                if (buffer := self._buffers.pop(self._device(device).id, None)) is None:
                    raise refusal(errno.ENXIO)
                self._pluto.close_buffer(buffer)
                yield _number(0)
            case ["READBUF", device, length]:
                yield from self._read_buffer(device, int(length))
            case ["WRITEBUF", device, length]:
                if not isinstance(queue := self._buffers.get(self._device(device).id), TransmitQueue):
                    raise refusal(errno.EBADF)
                yield _number(0)
                queue.push(self._take(int(length), queue.block_bytes))
                yield _number(int(length))
            case _:
                raise refusal(errno.EINVAL)

    def _read_buffer(self, device: str, length: int) -> Iterator[bytes]:
        if not isinstance(queue := self._buffers.get(self._device(device).id), ReceiveQueue):
            raise refusal(errno.EBADF)
        wanted = length // (2 * queue.sample_bytes) * queue.sample_bytes if self._cut_short else length
        mask = b"%08x\n" % queue.mask
        sent = 0
        while wanted - sent >= queue.sample_bytes:
            size = min(wanted - sent, queue.block_bytes)
            header, mask = _number(size) + mask, b""
            for piece in queue.next_block(size):
                yield header + piece
                header = b""
            sent += size
        if sent < length or not sent:
            yield _number(0)

    def _read(self, attribute: Attribute) -> bytes:
        with self._pluto.air.lock:
            return f"{attribute.read()}\0".encode()

    def _read_all(self, attributes: dict[str, Attribute]) -> bytes:
        """Each value after its length as four big-endian bytes, and padded to a multiple of four."""
        values = map(self._read, attributes.values())
        packed = b"".join(len(value).to_bytes(4, "big") + value + bytes(-len(value) % 4) for value in values)
        return _number(len(packed)) + packed + b"\n"

    def _take(self, length: int, limit: int) -> bytes:
        """The bytes that follow a command. There is no telling where the next one starts after a bad length."""
        if not 0 <= length <= limit or len(data := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        return data

    def _device(self, name: str) -> IioDevice:
        for device in self._pluto.devices:
            if name in (device.id, device.name):
                return device
        raise refusal(errno.ENODEV)

    def _attribute(self, device: str, place: list[str], name: str) -> Attribute:
        if (attribute := self._device(device).attributes_at(place).get(name)) is None:
            raise refusal(errno.ENOENT)
        return attribute


def _names_no_attribute(words: list[str]) -> bool:
    return words in ([], ["DEBUG"], ["BUFFER"]) or (len(words) == 2 and words[0] in ("INPUT", "OUTPUT"))
