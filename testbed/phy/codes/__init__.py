"""Error-correcting codes: the interface that a modem uses, and the LDPC codes of IEEE 802.11."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
