"""The transmitters that this process failed to silence. It says so as the last thing that it prints."""

import atexit
import sys
from contextlib import suppress

TRANSMITTERS: dict[str, str] = {}
"""The warning for each, until it is confirmed silent."""


def print_warnings() -> None:
    if TRANSMITTERS:
        with suppress(OSError, ValueError, AttributeError):  # standard output may be closed or missing
            sys.stdout.flush()  # or what waits in its buffer would come after
        print(*TRANSMITTERS.values(), sep="\n", file=sys.stderr, flush=True)


# Exit functions run in reverse, so this follows the traceback, and the closing of every rig.
atexit.register(print_warnings)
