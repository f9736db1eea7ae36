"""Rig files, opening the devices they name, and the nodes beside them. Only this package chooses a backend."""

import lazy_loader

# The command line's `--help` needs `unconfirmed`, and must not wait for numpy and ZeroMQ.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
