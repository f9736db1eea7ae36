"""Wireless experiments on radios and a reconfigurable surface. The public names are listed in `__init__.pyi`."""

import sys
from types import FunctionType
from typing import Any

import lazy_loader

from testbed.documented_modules import DocumentedModules, child_module
from testbed.name_clashes import claim_package_names

claim_package_names()
# First, since an updated clone keeps folders of these names that hold only caches.
sys.meta_path.insert(0, DocumentedModules())

# Loaded on first use, so that the command line starts at once and a receiver never imports torch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """Every public function is handed out through here, so each takes numpy's numbers."""
    public = _load(name) if name in __all__ else child_module(__name__, name)
    if isinstance(public, FunctionType):
        from firmware_interface.plain_numbers import takes_numpy_numbers

        public = takes_numpy_numbers(public)
        public.__module__ = __name__  # where pickle will find this very function
    globals()[name] = public
    return public
