"""The form of a node's address. It stands apart from the keys, so that reading a rig file does not load ZeroMQ."""

import ipaddress
import re

from firmware_interface.errors import InputError

ADDRESS_PATTERN = r"^tcp://([A-Za-z0-9_.*-]+):([0-9]{1,5})$"


def is_loopback(address: str) -> bool:
    parts = re.match(ADDRESS_PATTERN, address)
    if not parts or int(parts[2]) > 65535:
        raise InputError(f"{address!r} is not an address: write tcp://HOST:PORT, for example tcp://127.0.0.1:5560")
    try:
        return ipaddress.ip_address(parts[1]).is_loopback
    except ValueError:
        return False
