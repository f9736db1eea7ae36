"""Training on the link itself, through the nodes, with no model of the channel."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
