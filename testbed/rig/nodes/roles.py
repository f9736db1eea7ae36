"""The three roles, each of which stands for a kind of device and, unless another is named, for the main one."""

from firmware_interface.contract import Kind

ROLE_OF_KIND: dict[Kind, str] = {"transmitter": "tx", "receiver": "rx", "panel": "ris"}
KIND_OF_ROLE: dict[str, Kind] = {role: kind for kind, role in ROLE_OF_KIND.items()}


def device_of_role(role: str) -> str:
    """The name that a rig file gives the device. Any device's own name is a role too."""
    return "panel" if role == "ris" else role
