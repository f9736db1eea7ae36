"""A Pluto's firmware versions, and the ones at which its behaviour changed."""

import re

Version = tuple[int, int]

FIRST_WITH_GAINS_IN_DB: Version = (0, 30)
"""Earlier versions list the transmit gains as attenuation in mdB."""
FIRST_WITH_MANAGED_LO: Version = (0, 30)
"""Earlier versions cannot calibrate while the transmit LO is powered down."""
FIRST_THAT_AWAITS_FREEING: Version = (0, 34)
"""Earlier versions refuse a new block count while they still free the last buffer."""
WANTED_VERSION = FIRST_THAT_AWAITS_FREEING


def parse_version(text: str) -> Version | None:
    """(0, 37) for "v0.37" or "v0.37-dirty". None for firmware that is numbered in another way."""
    found = re.match(r"v(\d+)\.(\d+)(?![.\d])", text)
    return (int(found[1]), int(found[2])) if found else None
