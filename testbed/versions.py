"""The software that made a result, for its record."""

import importlib.metadata
import platform
from functools import cache

_PACKAGES = ("ris-testbed", "numpy", "scipy", "numba", "torch", "scikit-learn", "pyzmq", "pyadi-iio")


@cache
def versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return packages | {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
