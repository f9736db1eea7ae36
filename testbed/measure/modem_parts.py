"""How a waveform and a code reach a node: by name and settings. The node must already have a user's class."""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.user_code import load_reference
from testbed.phy.codes import Code, LdpcCode
from testbed.phy.modem import Modem, Waveform
from testbed.phy.modem.waveforms import BUILT_IN, built_in_name
from testbed.phy.parts import make_part, settings_of
from testbed.rig import Rig
from testbed.rig.choices import RemoteDevice
from testbed.rig.nodes.hosted_code import class_digest
from testbed.rig.nodes.plain_data import Packed, pack, unpack

Kind = TypeVar("Kind")
OwnClass = Callable[[str, str], type]

_LDPC = "ldpc"
_in_this_process: WeakValueDictionary[str, Modem] = WeakValueDictionary()


class _ModemPart(msgspec.Struct, frozen=True):
    name: str
    settings: Packed
    digest: str | None = None
    """The digest of a user's class, or None for a built-in one."""


class ModemParts(msgspec.Struct, frozen=True):
    """A request's argument that stands for a modem's waveform and code. It holds no code."""

    waveform: _ModemPart | None = None
    code: _ModemPart | None = None
    token: str | None = None
    """Names the modem itself, for a node that is a thread of this process."""

    @classmethod
    def of(cls, modem: Modem, rig: Rig, device: str) -> "ModemParts":
        """For the node that holds `device`. It is valid for as long as the caller keeps `modem`."""
        if not isinstance(rig.settings.devices[rig.resolve(device)], RemoteDevice):
            _in_this_process[token := secrets.token_hex(8)] = modem
            return cls(token=token)
        waveform = _described(modem.waveform, built_in_name(type(modem.waveform)))
        if modem.code is None:
            return cls(waveform)
        return cls(waveform, _described(modem.code, _LDPC if type(modem.code) is LdpcCode else None))

    def made(self, own_class: OwnClass) -> tuple[Waveform, Code | None]:
        """In the node, whose `own_class` finds a class that it was started with."""
        if self.waveform is None:
            if (modem := _in_this_process.get(self.token or "")) is None:
                raise InputError("the request names no waveform that this node has")
            return modem.waveform, modem.code
        waveform = _made(self.waveform, Waveform, own_class)  # type: ignore[type-abstract]
        return waveform, _made(self.code, Code, own_class) if self.code else None  # type: ignore[type-abstract]


def _described(part: object, built_in: str | None) -> _ModemPart:
    kind = type(part)
    settings = pack(settings_of(part), f"a setting of {kind.__name__}")
    return _ModemPart(built_in, settings) if built_in else _ModemPart(kind.__qualname__, settings, class_digest(kind))


def _made(part: _ModemPart, base: type[Kind], own_class: OwnClass) -> Kind:
    kind: Any = None
    if part.digest is not None:
        kind = own_class(part.name, part.digest)
    elif part.name == _LDPC:
        kind = LdpcCode
    elif part.name in BUILT_IN:
        kind = load_reference(BUILT_IN[part.name], "waveform")
    if not (kind and issubclass(kind, base) and isinstance(settings := unpack(part.settings), dict)):
        raise InputError(f"{part.name[:200]!r} is no {base.__name__.lower()} that this node has")
    return cast(Kind, make_part(kind, settings))
