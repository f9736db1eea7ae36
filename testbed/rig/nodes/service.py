"""Work that runs next to a device. A service's public methods are its requests, typed by their annotations."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, cast, get_type_hints

import msgspec
import msgspec.inspect

from firmware_interface.contract import Clock, Device, Panel, Receiver, Transmitter
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from testbed.store.versions import code_digest, digest_on_disk

_SERVICES: dict[str, type["Service"]] = {}


class Service:
    """The base class of code that runs in the node beside a device, and keeps its state between requests.

    A node makes one instance per coordinator, at its first request, and drops it when the coordinator leaves.

    Arguments and results are msgspec types, dataclasses, bytes and numpy arrays.
    """

    role: ClassVar[str]
    """The device that it runs beside unless another is named: "tx", "rx", "ris" for the panel, or any other's name."""
    repeatable: ClassVar[bool] = False
    """For an rx service in another process than the transmitter: whether a request during which that dropped out
    may simply run again. If not, it raises DeviceError."""

    def __init__(self, device: Device, clock: Clock) -> None:
        self.device = device
        self.clock = clock

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _SERVICES[service_name(cls)] = cls

    @property
    def tx(self) -> Transmitter:
        return cast(Transmitter, self.device)

    @property
    def rx(self) -> Receiver:
        return cast(Receiver, self.device)

    @property
    def panel(self) -> Panel:
        return cast(Panel, self.device)


def service_name(service: type[Service]) -> str:
    return f"{service.__module__}:{service.__qualname__}"


def is_own_service(service: type[Service]) -> bool:
    """Whether it is the user's, and so no part of the code that is compared on joining."""
    return not service.__module__.startswith("testbed.")


def own_services() -> list[type[Service]]:
    return list(filter(is_own_service, _SERVICES.values()))


def find_service(name: str) -> type[Service]:
    """A request can load this package's services, and no other code."""
    module = name.partition(":")[0]
    try:
        if name not in _SERVICES and module.startswith("testbed."):
            _import_unchanged(module)
        return _SERVICES[name]
    except (KeyError, ModuleNotFoundError):
        remedy = "start the node with `--code FILE.py`, the file that defines it"
        if module.startswith("testbed."):
            remedy = "install the same ris-testbed version on both hosts"
        raise InputError(f"there is no service {name[:200]!r} here: {remedy}") from None


def _import_unchanged(module: str) -> None:
    """What a node loads late must be the code whose digest it stated."""
    if module not in sys.modules and importlib.util.find_spec(module) and code_digest() != digest_on_disk():
        raise InputError("its ris-testbed was changed on the disk after it started: restart the node")
    importlib.import_module(module)


@dataclass(frozen=True)
class RequestType:
    signature: inspect.Signature
    arguments: type[msgspec.Struct]
    result: Any
    plain_arguments: frozenset[str]
    """Those that take a number or a sequence of numbers, for which a numpy array may stand in."""


def _request_type(service: type[Service], method: str) -> RequestType:
    function = getattr(service, method, None)
    if method.startswith("_") or not inspect.isfunction(function):
        raise InputError(f"{service.__name__} has no request {method[:200]!r}")
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if missing := [key for key in (*(parameter.name for parameter in parameters), "return") if key not in hints]:
        raise InputError(f"{service.__name__}.{method} is a request, so it needs a type annotation for {missing[0]}")
    fields: list[Any] = [(parameter.name, hints[parameter.name]) for parameter in parameters]
    arguments = msgspec.defstruct(method, fields, forbid_unknown_fields=True)
    plain = frozenset(name for name, hint in fields if _takes_plain_numbers(msgspec.inspect.type_info(hint)))
    return RequestType(inspect.Signature(parameters), arguments, hints["return"], plain)


request_type = cast(Callable[[type[Service], str], RequestType], cache(_request_type))


def _takes_plain_numbers(kind: msgspec.inspect.Type) -> bool:
    match kind:
        case msgspec.inspect.Metadata(type=inner) | msgspec.inspect.CollectionType(item_type=inner):
            return _takes_plain_numbers(inner)
        case msgspec.inspect.UnionType(types=inners):
            return any(map(_takes_plain_numbers, inners))
        case msgspec.inspect.TupleType(item_types=inners):
            return all(map(_takes_plain_numbers, inners))
        case msgspec.inspect.CustomType(cls=cls):
            return cls is complex
    return isinstance(kind, msgspec.inspect.IntType | msgspec.inspect.FloatType | msgspec.inspect.BoolType)


@dataclass(frozen=True)
class WholeNode:
    devices: Devices
    own_function: Callable[[str, str], Callable[..., Any]]
    """Gives the user's function of that name and digest, if the node was started with it."""
    own_class: Callable[[str, str], type]
    """Likewise for a waveform or a code."""
    is_held: Callable[[], bool]
    """False from the moment that the coordinator is given up for gone."""


class WholeNodeService(Service):
    """Reaches every device of its node, and not only the one that the request names."""

    def __init__(self, device: Device, node: WholeNode) -> None:
        super().__init__(device, node.devices.clock)
        self.node = node
