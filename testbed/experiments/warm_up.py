"""Fills numba's disk cache from a second process, so that a first run compiles while it trains."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from testbed.measure import FrameLink
from testbed.rig import open_rig


@contextmanager
def compiling_in_background() -> Iterator[None]:
    """Waits for the compiler at the end of the block. If it fails, the caller compiles, and sees why."""
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL) as compiler:
        try:
            yield
            compiler.wait()
        finally:
            compiler.kill()


if __name__ == "__main__":
    with open_rig("sim") as rig, FrameLink(rig, "qpsk") as link:
        rig.tx.set_gain(rig.settings.tx_gain_db)
        link.count(max_symbols=1)
