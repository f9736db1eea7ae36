"""The devices, channels and attributes of an IIO context, and their description in XML."""

import errno
import os
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from xml.etree import ElementTree

# libiio warns about a description that does not declare its elements.
_ELEMENTS = {
    "context": "name description",
    "context-attribute": "name value",
    "device": "id name",
    "channel": "id type name",
    "scan-element": "index format",
    "attribute": "name filename",
    "debug-attribute": "name",
}


def refusal(number: int) -> OSError:
    """An error that the client is sent as a negative number."""
    return OSError(number, os.strerror(number))


def _read_only(_: str) -> None:
    raise refusal(errno.EACCES)


@dataclass
class Attribute:
    read: Callable[[], object]
    write: Callable[[str], None] = _read_only
    shared: bool = False
    """One setting for all channels of a kind, whose file name therefore has no index."""


@dataclass
class IioChannel:
    id: str
    output: bool
    attributes: dict[str, Attribute]
    name: str = ""
    sample_format: str = ""
    """Set for a channel that carries samples."""


@dataclass
class IioDevice:
    id: str
    name: str
    channels: list[IioChannel]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    debug_attributes: dict[str, Attribute] = field(default_factory=dict)

    def attributes_at(self, place: list[str]) -> dict[str, Attribute]:
        """`place` is the words of a READ or WRITE between the device and the attribute."""
        if not place:
            return self.attributes
        kind, *channel_id = place
        if not channel_id:
            return self.debug_attributes if kind.upper() == "DEBUG" else {}
        for channel in self.channels:
            if channel.output == (kind.upper() == "OUTPUT") and channel_id[0] in (channel.id, channel.name):
                return channel.attributes
        raise refusal(errno.ENXIO)


def describe(facts: dict[str, str], devices: list[IioDevice]) -> bytes:
    """The reply to PRINT."""
    add = ElementTree.SubElement
    context = ElementTree.Element("context", name="network", description=facts["hw_model"])
    for name, value in facts.items():
        add(context, "context-attribute", name=name, value=value)
    for device in devices:
        parent = add(context, "device", id=device.id, name=device.name)
        for channel in device.channels:
            kind = "output" if channel.output else "input"
            node = add(parent, "channel", {"name": channel.name} if channel.name else {}, id=channel.id, type=kind)
            if channel.sample_format:
                add(node, "scan-element", index=channel.id[-1], format=channel.sample_format)
            for name, attribute in channel.attributes.items():
                owner = channel.id.rstrip(string.digits) if attribute.shared else channel.id
                parts = ("out" if channel.output else "in", owner, channel.name, name)
                add(node, "attribute", name=name, filename="_".join(filter(None, parts)))
        for name in device.attributes:
            add(parent, "attribute", name=name)
        for name in device.debug_attributes:
            add(parent, "debug-attribute", name=name)
    declarations = "".join(
        f"<!ELEMENT {element} ANY><!ATTLIST {element} {' '.join(f'{key} CDATA #IMPLIED' for key in keys.split())}>"
        for element, keys in _ELEMENTS.items()
    )
    header = f'<?xml version="1.0" encoding="utf-8"?><!DOCTYPE context [{declarations}]>'
    return header.encode() + ElementTree.tostring(context)
