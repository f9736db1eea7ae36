"""Measurements across the link, made through the nodes: received power and error rates."""

import lazy_loader

# A power reading should not wait for the modem to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
