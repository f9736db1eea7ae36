"""On a first run, a second process compiles the receiver's later steps while this one compiles its earlier steps.

They meet in numba's disk cache. If the second process fails or is late, this one compiles the rest as usual.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from testbed.phy.models import load_model
from testbed.phy.modem.decisions import SoftDecider
from testbed.phy.modem.equaliser import equalise
from testbed.phy.modem.packets import from_messages
from testbed.phy.modem.receiver import BurstReceiver, Lock

_SYMBOLS, _SAMPLES = 64, 4096  # any burst will do, in a capture that holds it


@cache
def start_compiling_ahead() -> None:
    """Start the second process, unless the steps are compiled, there is one core, or this is a parent's worker."""
    if _is_compiled() or (os.cpu_count() or 1) == 1 or multiprocessing.parent_process():
        return
    script = f"import gc; gc.disable(); from {__name__} import compile_payload_steps; compile_payload_steps()"
    with suppress(OSError):
        quiet = subprocess.DEVNULL
        compiler = subprocess.Popen([sys.executable, "-P", "-c", script], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(compiler.kill)
        threading.Thread(target=compiler.wait, name="first compilation", daemon=True).start()


def compile_payload_steps() -> None:
    """Receives a burst of noise, which needs no detection and no header."""
    noise = np.random.default_rng(0).standard_normal(2 * _SAMPLES, np.float32).view(np.complex64)
    lock = Lock(start=0, delay=0.0, offset=0.0, scale=1.0, noise=1.0, header_bits=0, header_margin=0.0)
    model, symbols = load_model("qpsk"), np.empty(_SYMBOLS, np.complex64)
    BurstReceiver(_SYMBOLS, SoftDecider(model.points), sps=2, repeats=1).receive(noise, lock, symbols)
    from_messages(model.decode(symbols)[None], 1, model.bits)


def _is_compiled() -> bool:
    """Whether the slowest kernel to compile is in the cache. With NUMBA_DISABLE_JIT it is a plain function."""
    stats = getattr(equalise, "stats", None)
    return stats is None or any(Path(stats.cache_path).glob(f"*.{equalise.__qualname__}-*.nbi"))
