"""Wireless experiments on two Plutos and a 1-bit RIS panel. The public names are listed in `__init__.pyi`."""

import lazy_loader

from testbed.name_clashes import claim_package_names

claim_package_names()

# Loaded on first use, so that the command line starts at once and a receiver never imports torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
