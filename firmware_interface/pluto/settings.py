"""A rig file's `{ device = "pluto", ... }`."""

import re
from typing import Annotated

import msgspec

from firmware_interface.errors import InputError
from firmware_interface.radio_keys import RadioKeys

# libiio scans for a radio when the part after the colon is empty, and takes whichever answers first.
_EXPLICIT_URI = re.compile(r"(ip|usb|serial):[!-~]+|local:")


class PlutoSettings(RadioKeys, frozen=True, kw_only=True, tag_field="device", tag="pluto"):
    """Where a Pluto is, and how to tell that it is the right one."""

    uri: str
    """The address of one radio, such as `"ip:192.168.3.1"` or `"usb:1.4.5"`. The driver never scans for one."""
    serial: str | None = None
    """The radio's `hw_serial`. Any other radio at `uri` is refused, which catches swapped cables."""
    both_ends: bool = False
    """Set this on both tx and rx when they are one Pluto."""
    timeout_s: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 1.5
    """How long the radio may take over one answer, beyond the time its samples need. The watchdog allows twice this,
    and each write that tunes the radio gets 5 s more."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _EXPLICIT_URI.fullmatch(self.uri):
            raise InputError(
                f'uri = "{self.uri}" does not name one radio: write it as "ip:192.168.3.1" or "usb:1.4.5". '
                "`iio_info -s` lists the radios attached"
            )
