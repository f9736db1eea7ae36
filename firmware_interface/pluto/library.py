"""Loads libiio and pyadi-iio when a Pluto opens, so that everything else works without them."""

import ctypes.util
import importlib
from types import ModuleType

from firmware_interface.errors import InputError

INSTALL_STEPS = (
    "Install libiio 0.24 to 0.26: `sudo apt install libiio0 libiio-utils` on Debian or Ubuntu, "
    "`conda install -c conda-forge libiio-c=0.26`, or the v0.26 release package on macOS and Windows. "
    "Then `pip install pyadi-iio==0.0.21 pylibiio==0.25`. Simulated rigs need none of this."
)


def load_libiio() -> tuple[ModuleType, ModuleType]:
    """The modules `iio` and `adi`, or an error that says what is missing or mismatched."""
    try:
        iio = importlib.import_module("iio")
        if iio.version[0] >= 1:
            raise InputError(
                f"libiio {iio.version[0]}.{iio.version[1]} is installed, under which pyadi-iio sends only part "
                f"of a waveform and cannot stop it. {INSTALL_STEPS}"
            )
        return iio, importlib.import_module("adi")
    except ImportError as error:
        raise InputError(f"the Pluto's Python packages do not load: {error}. {INSTALL_STEPS}") from error
    except (AttributeError, OSError, TypeError) as error:
        # Without the library the bindings search the interpreter itself, and miss a symbol just as with 1.x.
        found = ctypes.util.find_library("iio") or ctypes.util.find_library("libiio")
        cause = (
            f"{found} does not match the pylibiio bindings, as happens when one is 1.x and the other 0.x ({error})"
            if found
            else "the libiio library is not installed"
        )
        raise InputError(f"{cause}. {INSTALL_STEPS}") from error
