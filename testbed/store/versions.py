"""The software that made a result, for its record."""

import hashlib
import importlib.metadata
import platform
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_PACKAGES = ("ris-testbed", "numpy", "scipy", "numba", "torch", "scikit-learn", "pyzmq", "pyadi-iio")
_OWN_PACKAGES = ("calibration", "firmware_interface", "sim", "testbed")


@cache
def code_digest() -> str:
    """A digest of this package's source when first asked. It tells apart two checkouts that state the same version."""
    return digest_on_disk()


def digest_on_disk() -> str:
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for name in sorted(
        path.relative_to(root).as_posix() for own in _OWN_PACKAGES for path in (root / own).rglob("*.py")
    ):
        digest.update(f"{name}\0{(root / name).read_text('utf-8')}\0".encode())  # as text, whatever the line ends
    return digest.hexdigest()[:16]


@cache
def versions() -> dict[str, str]:
    packages = {name: _installed_version(name) for name in _PACKAGES}
    system = f"{platform.system()} {platform.machine()}"
    return packages | {"code": code_digest(), "python": platform.python_version(), "system": system}


def name_code(stated: Mapping[str, str]) -> str:
    """The code that a process's `versions` stand for, in words for an error."""
    return f"ris-testbed {stated.get('ris-testbed')} with code {stated.get('code')}"


def _installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"  # a node's host needs no torch, for example
